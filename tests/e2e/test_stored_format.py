"""What the first release stored, and programs written against it. The files in stored/ are frozen: never change them.

In stored/v1/cases, that release exported each folder of exported/ to each tracker. grown/ has the same runs later on.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import EXAMPLE, RESUMED, ROOT, losses, statuses, write
from wandb_server import StoredRun

FROZEN = ROOT / "tests" / "stored" / "v1"
FIRST_LEG, WHOLE = RESUMED / "sft-first-leg", RESUMED / "sft-resumed" / "trainer_state.json"
CASES = FROZEN / "cases"
EXPORTED, GROWN = CASES / "exported", CASES / "grown"
PROGRAMS = ROOT / "tests" / "stored" / "release-1"

# The hidden names have a metric that the release took for a secret, the second in the entry that makes the family.
WHOLE_CASES = ["hidden-name", "hidden-name-first", "log", "log-tail"]


def restore(tracker):
    """Puts the frozen export of FIRST_LEG into the tracker, with none of our code."""
    if tracker.kind == "tensorboard":
        shutil.copytree(FROZEN / "tensorboard", tracker.folder.parent)
    else:
        restore_run(tracker, json.loads((FROZEN / f"{tracker.kind}.json").read_text()))


def restore_cases(tracker):
    if tracker.kind == "tensorboard":
        shutil.copytree(CASES / "tensorboard", tracker.folder.parent)
        return
    for line in (CASES / f"{tracker.kind}.jsonl").read_text().splitlines():
        restore_run(tracker, json.loads(line))


def restore_run(tracker, held):
    if tracker.kind == "wandb":
        lines = [(0, json.loads(text)["_step"], text) for text in held["rows"]]
        state = held.get("state", "finished")
        run = StoredRun(held["id"], tracker.project, held["fields"], lines, held["summary"], state)
        tracker.server.runs[run.project, run.id] = run
        return
    from mlflow.entities import Metric, Param

    client = tracker.client
    experiment = client.get_experiment_by_name(tracker.project)
    experiment_id = experiment.experiment_id if experiment else client.create_experiment(tracker.project)
    run_id = client.create_run(experiment_id, held["start_ms"], held["tags"]).info.run_id
    client.log_batch(run_id, [Metric(*m) for m in held["metrics"]], [Param(*p) for p in held["params"].items()])
    if held.get("status") != "RUNNING":
        client.set_terminated(run_id)


def by_run(results):
    return dict(zip((result.run for result in results), statuses(results)))


def logged(case, key):
    history = json.loads((GROWN / case / "trainer_state.json").read_text())["log_history"]
    return [(entry["step"], pytest.approx(entry[key])) for entry in history if key in entry]


def test_a_version_1_run_is_recognised_verified_and_appended_to(tracker):
    restore(tracker)
    assert statuses(tracker.verify(FIRST_LEG)) == ["verified"]
    assert statuses(tracker.export(FIRST_LEG, params={"seed": 42})) == ["unchanged"]
    assert statuses(tracker.export(WHOLE, verify=True)) == ["appended"]
    curve = losses(json.loads(WHOLE.read_text())["log_history"])
    assert tracker.only_run().series[tracker.name("loss")] == [(step, pytest.approx(loss)) for step, loss in curve]


def test_a_record_of_a_later_version_is_refused_and_left_alone(mlflow):
    restore(mlflow)
    run = mlflow.only_run()
    later = json.loads(run.tags["trainer_replay.record"]) | {"version": 1000}
    mlflow.client.set_tag(run.raw.info.run_id, "trainer_replay.record", json.dumps(later))
    before = mlflow.runs()
    [result] = mlflow.export(WHOLE)
    assert result.status == "failed" and "upgrade" in result.error
    assert mlflow.runs() == before


def test_runs_from_logs_with_hidden_names_or_interrupted_are_finished_verified_and_appended_to(tracker):
    restore_cases(tracker)
    names, cases = tracker.runs().keys(), [*WHOLE_CASES, "interrupted"]
    checked = tracker.verify([EXPORTED / case for case in cases])
    assert by_run(checked) == dict.fromkeys(WHOLE_CASES, "verified") | {"interrupted": "differs"}
    again = tracker.export([EXPORTED / case for case in cases])
    assert by_run(again) == dict.fromkeys(WHOLE_CASES, "unchanged") | {"interrupted": "appended"}
    grown = tracker.export([GROWN / case for case in cases], verify=True)
    assert by_run(grown) == dict.fromkeys(cases, "appended")
    runs = tracker.runs()
    assert runs.keys() == names
    for case in cases:
        for key in ("loss", "eval_loss"):
            assert runs[case].series[tracker.name(key)] == logged(case, key), case


def test_a_filtered_run_is_recognised_verified_and_appended_to(tracker):
    restore_cases(tracker)
    assert statuses(tracker.export(EXPORTED / "filtered", exclude="grad_norm", verify=True)) == ["unchanged"]
    assert statuses(tracker.export(GROWN / "filtered", exclude="grad_norm", verify=True)) == ["appended"]
    series = tracker.runs()["filtered"].series
    assert series[tracker.name("loss")] == logged("filtered", "loss")
    assert tracker.name("grad_norm") not in series


def test_a_companion_is_remembered_verified_and_appended_to(tensorboard):
    restore_cases(tensorboard)
    names = tensorboard.runs().keys()
    assert statuses(tensorboard.verify(EXPORTED / "companion")) == ["verified"]
    assert statuses(tensorboard.export(EXPORTED / "companion")) == ["unchanged"]
    assert statuses(tensorboard.export(GROWN / "companion", verify=True)) == ["appended"]
    runs = tensorboard.runs()
    assert runs.keys() == names
    by_tokens = [(100 * step, loss) for step, loss in logged("companion", "loss")]
    assert runs["companion-by-tokens"].series["train/loss"] == by_tokens


def test_an_offline_wandb_run_is_recognised_and_after_a_sync_verified_and_appended_to(wandb, monkeypatch):
    shutil.copytree(CASES / "wandb-offline", "wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    [offline] = wandb.export(EXPORTED / "offline")
    assert statuses([offline]) == ["unchanged"]
    assert list(Path("wandb").glob("offline-run-*")) == [Path(offline.location)]
    monkeypatch.delenv("WANDB_MODE")
    subprocess.run(offline.view, shell=True, check=True)
    [synced] = wandb.export(EXPORTED / "offline", verify=True)
    assert (synced.ok, synced.points) == (True, 0), synced
    assert statuses(wandb.export(GROWN / "offline", verify=True)) == ["appended"]
    assert wandb.only_run().series["train/loss"] == logged("offline", "loss")


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_first_releases_plugin_passes_its_own_test(monkeypatch):
    shutil.copytree(PROGRAMS / "csv-plugin", "plugin")
    write("plugin/frozen-1.dist-info/METADATA", "Name: frozen\nVersion: 1\n")
    entry_point = "[trainer_replay.backends]\ncsv = trainer_replay_csv:CsvBackend\n"
    write("plugin/frozen-1.dist-info/entry_points.txt", entry_point)
    monkeypatch.setenv("PYTHONPATH", str(Path("plugin").absolute()))
    assert " passed" in python("-m", "pytest", "plugin/test_csv_backend.py")


def test_the_first_releases_python_examples_print_what_they_did():
    shutil.copytree(EXAMPLE, "examples/tiny-gpt2")
    assert python(PROGRAMS / "readme_example.py") == "tiny-gpt2 created tensorboard/tiny-gpt2\n"
    curve = [loss for _, loss in losses(json.loads((EXAMPLE / "trainer_state.json").read_text())["log_history"])]
    printed = python(PROGRAMS / "python_api_example.py").splitlines()
    assert printed == [f"tiny-gpt2 {curve}", "created 137 tensorboard/api/tiny-gpt2 None"]
