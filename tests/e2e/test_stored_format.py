"""What earlier releases stored. The files in stored/ are frozen: never change them.

The first release wrote format 1 and the second format 2. In stored/v1/cases and stored/v2, the release exported each
folder of exported/ to each tracker. grown/ has the same runs later on.
"""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from helpers import RESUMED, ROOT, losses, statuses
from wandb_server import StoredRun

FROZEN = ROOT / "tests" / "stored" / "v1"
FIRST_LEG, WHOLE = RESUMED / "sft-first-leg", RESUMED / "sft-resumed" / "trainer_state.json"
CASES = FROZEN / "cases"
EXPORTED, GROWN = CASES / "exported", CASES / "grown"
V2 = ROOT / "tests" / "stored" / "v2"

# The hidden names have a metric that the release took for a secret, the second in the entry that makes the family.
WHOLE_CASES = ["hidden-name", "hidden-name-first", "log", "log-tail"]

# The zero ones have a loss of 0 throughout, and the siblings have the same arguments too.
V2_WHOLE_CASES = ["whole", "zero-loss", "zero-sibling-a", "zero-sibling-b", "no-loss", "events", "console"]
EVERY_TRACKER = pytest.mark.parametrize("tracker", ["tensorboard", "mlflow", "wandb", "trackio"], indirect=True)


def restore(tracker):
    """Puts the frozen export of FIRST_LEG into the tracker, with none of our code."""
    if tracker.kind == "tensorboard":
        shutil.copytree(FROZEN / "tensorboard", tracker.folder.parent)
    else:
        restore_run(tracker, json.loads((FROZEN / f"{tracker.kind}.json").read_text()))


def restore_cases(tracker, cases=CASES):
    if tracker.kind == "tensorboard":
        shutil.copytree(cases / "tensorboard", tracker.folder.parent)
    elif tracker.kind == "trackio":
        with closing(sqlite3.connect(tracker.database)) as database:
            database.executescript((cases / "trackio.sql").read_text())
    else:
        for line in (cases / f"{tracker.kind}.jsonl").read_text().splitlines():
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
        client.set_terminated(run_id, end_time=held.get("end_ms"))


def by_run(results):
    return dict(zip((result.run for result in results), statuses(results)))


def logged(case, key, cases=CASES):
    history = json.loads((cases / "grown" / case / "trainer_state.json").read_text())["log_history"]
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


def v2_sources(stage, cases):
    """An event file and console output are read only if they are named."""
    folders = [V2 / stage / case for case in cases]
    return [next(folder.iterdir()) if folder.name in ("events", "console") else folder for folder in folders]


def assert_grown(tracker, runs, cases):
    curves = json.loads((V2 / "grown" / "curves.json").read_text())
    for case in cases:
        for key, curve in curves[case].items():
            assert runs[case].series[tracker.name(key)] == [(step, pytest.approx(value)) for step, value in curve], case


@EVERY_TRACKER
def test_version_2_runs_are_recognised_finished_verified_and_appended_to(tracker):
    restore_cases(tracker, V2)
    before = tracker.runs()
    whole = V2_WHOLE_CASES + ([] if tracker.kind == "trackio" else ["repaired"])  # Trackio has no live runs
    cases = [*whole, "interrupted"]
    checked = tracker.verify(v2_sources("exported", cases))
    assert by_run(checked) == dict.fromkeys(whole, "verified") | {"interrupted": "differs"}
    again = tracker.export(v2_sources("exported", cases))
    assert by_run(again) == dict.fromkeys(whole, "unchanged") | {"interrupted": "appended"}
    grown = tracker.export(v2_sources("grown", cases), verify=True)
    assert by_run(grown) == dict.fromkeys(cases, "appended")
    runs = tracker.runs()
    assert runs.keys() == before.keys() and runs["filtered"] == before["filtered"]
    assert_grown(tracker, runs, cases)


@EVERY_TRACKER
def test_a_filtered_version_2_run_is_recognised_verified_and_appended_to(tracker):
    restore_cases(tracker, V2)
    assert statuses(tracker.export(V2 / "exported" / "filtered", exclude="grad_norm", verify=True)) == ["unchanged"]
    assert statuses(tracker.export(V2 / "grown" / "filtered", exclude="grad_norm", verify=True)) == ["appended"]
    runs = tracker.runs()
    assert_grown(tracker, runs, ["filtered"])
    assert tracker.name("grad_norm") not in runs["filtered"].series


@pytest.mark.parametrize("cases", [CASES, V2], ids=["v1", "v2"])
def test_an_offline_wandb_run_is_recognised_and_after_a_sync_verified_and_appended_to(wandb, monkeypatch, cases):
    shutil.copytree(cases / "wandb-offline", "wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    [offline] = wandb.export(cases / "exported" / "offline")
    assert statuses([offline]) == ["unchanged"]
    assert list(Path("wandb").glob("offline-run-*")) == [Path(offline.location)]
    monkeypatch.delenv("WANDB_MODE")
    subprocess.run(offline.view, shell=True, check=True)
    [synced] = wandb.export(cases / "exported" / "offline", verify=True)
    assert (synced.ok, synced.points) == (True, 0), synced
    assert statuses(wandb.export(cases / "grown" / "offline", verify=True)) == ["appended"]
    assert wandb.only_run().series["train/loss"] == logged("offline", "loss", cases)


@pytest.mark.parametrize("cases", [CASES, V2], ids=["v1", "v2"])
def test_an_offline_wandb_run_is_verified_and_appended_to_while_offline(wandb, monkeypatch, cases):
    shutil.copytree(cases / "wandb-offline", "wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    assert statuses(wandb.verify(cases / "exported" / "offline")) == ["verified"]
    [grown] = wandb.export(cases / "grown" / "offline", verify=True)
    assert statuses([grown]) == ["appended"]
    monkeypatch.delenv("WANDB_MODE")
    subprocess.run(grown.view, shell=True, check=True)
    run = wandb.only_run()
    assert run.series["train/loss"] == logged("offline", "loss", cases)
    assert [row["_step"] for row in run.raw.rows] == list(range(len(run.raw.rows)))
    assert statuses(wandb.verify(cases / "grown" / "offline")) == ["verified"]
