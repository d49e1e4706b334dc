"""What earlier releases stored. The files in stored/ are frozen: never change them.

The first release wrote format 1, and the second and third format 2. Each exported the folders of its exported/ to each
tracker. grown/ has the same runs later on.
"""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from helpers import RESUMED, ROOT, losses, noticed, statuses
from wandb_server import StoredRun

import exporters

STORED = ROOT / "tests" / "stored"
V1, V2, V3 = STORED / "v1" / "cases", STORED / "v2", STORED / "v3"
FIRST_LEG, WHOLE = RESUMED / "sft-first-leg", RESUMED / "sft-resumed" / "trainer_state.json"

# These have a metric that the release took for a secret, the second in the entry that makes the family.
HIDDEN_NAMES = ["hidden-name", "hidden-name-first"]
ZERO_LOSSES = ["zero-loss", "zero-sibling-a", "zero-sibling-b"]  # the siblings have the same arguments too
ENDINGS = ["finished", "unfinished", "stopped", "stopped-with-summary", "best"]  # "stopped" short of max_steps
SECRETS = ["withheld", "not-withheld"]  # made-up ones, among the params
SINGLE_FILES = ["console", "events", "other-scalars", "wandb-file"]  # named as sources, in place of their folders

# For each release, its runs' names and the keywords with which they were exported.
CASES = {
    V1: [
        ([*HIDDEN_NAMES, "log", "log-tail", "interrupted", "companion"], {}),  # a companion's x-axis is remembered
        (["filtered"], {"exclude": "grad_norm"}),
    ],
    V2: [
        ([*ZERO_LOSSES, "no-loss", "whole", "events", "console", "interrupted", "repaired"], {}),
        (["filtered"], {"exclude": "grad_norm"}),
    ],
    V3: [
        ([*ENDINGS, *SECRETS, *SINGLE_FILES], {}),
        (["filtered", "replaced"], {"exclude": "grad_norm"}),
        (["renamed"], {"rename": "grad_norm=gradient"}),
        (["described"], {"name": "described", "group": "sweep", "tags": {"team": "a"}, "params": {"mine": 1}}),
        (["companion"], {"x_axis": "tokens"}),
        (["attached"], {"attach": ["notes.txt", "completions"]}),
    ],
}
OFFLINE_CASES = {V1: [(["offline"], {})], V2: [(["offline"], {})], V3: CASES[V3]}

RELEASES = {"v1": V1, "v2": V2, "v3": V3}
each_release = pytest.mark.parametrize("release", RELEASES.values(), ids=RELEASES)
each_tracker_and_release = pytest.mark.parametrize(
    ("tracker", "release"),
    [
        pytest.param(kind, release, id=f"{kind}-{name}")
        for kind in ("tensorboard", "mlflow", "wandb", "trackio")
        for name, release in RELEASES.items()
        if (kind, release) != ("trackio", V1)  # which had no such backend
    ],
    indirect=["tracker"],
)


def restore_first_leg(tracker):
    if tracker.kind == "tensorboard":
        shutil.copytree(STORED / "v1" / "tensorboard", tracker.folder.parent)
    else:
        restore_run(tracker, json.loads((STORED / "v1" / f"{tracker.kind}.json").read_text()))


def restore(tracker, release):
    """Puts a release's runs into the tracker, with none of our code. Returns the cases that this tracker has."""
    if tracker.kind == "tensorboard":
        shutil.copytree(release / "tensorboard", tracker.folder.parent)
    elif tracker.kind == "trackio":
        with closing(sqlite3.connect(tracker.database)) as database:
            database.executescript((release / "trackio.sql").read_text())
    else:
        for line in (release / f"{tracker.kind}.jsonl").read_text().splitlines():
            restore_run(tracker, json.loads(line))
    lacking = ["repaired"] if tracker.kind == "trackio" else []  # it has no live runs
    lacking += ["companion"] if release == V1 and tracker.kind != "tensorboard" else []
    return [([name for name in names if name not in lacking], keywords) for names, keywords in CASES[release]]


def restore_run(tracker, held):
    (restore_wandb_run if tracker.kind == "wandb" else restore_mlflow_run)(tracker, held)


def restore_wandb_run(tracker, held):
    if held.get("deleted"):
        tracker.server.deleted.add((tracker.project, held["id"]))
        return
    lines = [(0, json.loads(text)["_step"], text) for text in held["rows"]]
    files = {name: text.encode() for name, text in held.get("files", {}).items()}
    state = held.get("state", "finished")
    run = StoredRun(held["id"], tracker.project, held["fields"], lines, held["summary"], state, files)
    tracker.server.runs[run.project, run.id] = run


def restore_mlflow_run(tracker, held):
    from mlflow.entities import Metric, Param

    client = tracker.client
    experiment = client.get_experiment_by_name(tracker.project)
    experiment_id = experiment.experiment_id if experiment else client.create_experiment(tracker.project)
    run_id = client.create_run(experiment_id, held["start_ms"], held["tags"]).info.run_id
    client.log_batch(run_id, [Metric(*m) for m in held["metrics"]], [Param(*p) for p in held["params"].items()])
    for name, text in held.get("files", {}).items():
        client.log_text(run_id, text, name)
    if held.get("status") != "RUNNING":
        client.set_terminated(run_id, end_time=held.get("end_ms"))
    if held.get("deleted"):
        client.delete_run(run_id)


def restore_offline(release, monkeypatch):
    shutil.copytree(release / "wandb-offline", "wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    return OFFLINE_CASES[release]


def sync(monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    subprocess.run(["wandb", "sync", *sorted(Path("wandb").glob("offline-run-*"))], check=True)


def source(stage, name):
    folder = stage / ("described-folder" if name == "described" else name)
    return next(folder.iterdir()) if name in SINGLE_FILES else folder


def play(command, tracker, stage, cases, **more):
    """Calls export, verify or remove with each case's keywords. Returns the status of each run, by its name."""
    found = {}
    for names, keywords in cases:
        taken = {key: value for key, value in keywords.items() if key != "attach" or command is exporters.export}
        results = command([source(stage, name) for name in names], **tracker.destination | taken | more)
        found |= zip((result.run for result in results), statuses(results))
    return found


def every(cases, status, **others):
    return {name: others.get(name, status) for names, _ in cases for name in names}


def assert_as_exported(tracker, release, cases):
    stage = release / "exported"
    assert play(exporters.verify, tracker, stage, cases) == every(cases, "verified", interrupted="differs")
    assert play(exporters.export, tracker, stage, cases) == every(cases, "unchanged", interrupted="appended")


def assert_grows(tracker, release, cases):
    assert play(exporters.export, tracker, release / "grown", cases, verify=True) == every(cases, "appended")


def grown_curves(release, name):
    if release != V1 and name != "offline":
        return json.loads((release / "grown" / "curves.json").read_text())[name]
    history = json.loads((release / "grown" / name / "trainer_state.json").read_text())["log_history"]
    return {key: [(entry["step"], entry[key]) for entry in history if key in entry] for key in ("loss", "eval_loss")}


def assert_holds_grown_curves(tracker, runs, release, cases):
    for names, keywords in cases:
        for name in names:
            series = runs[name].series
            for key, curve in grown_curves(release, name).items():
                assert series.get(tracker.name(key), []) == [(x, pytest.approx(y)) for x, y in curve], (name, key)
            if keywords.keys() & {"exclude", "rename"}:
                assert tracker.name("grad_norm") not in series, name
            if "rename" in keywords:
                assert len(series[tracker.name("gradient")]) == len(series[tracker.name("loss")])
    if tracker.kind == "tensorboard" and "companion" in runs:
        by_tokens = [(100 * step, loss) for step, loss in runs["companion"].series["train/loss"]]
        tag = "train/loss" if release == V1 else "by-tokens/train/loss"
        assert runs["companion-by-tokens"].series[tag] == by_tokens


def assert_removed(tracker, stage, cases):
    """A run that was logged live is never removed."""
    expected = every(cases, "removed", repaired="skipped")
    assert play(exporters.remove, tracker, stage, cases) == expected
    assert tracker.runs().keys() == expected.keys() & {"repaired"}


@each_tracker_and_release
def test_stored_runs_are_unchanged_verified_appended_to_and_then_removed(tracker, release):
    cases = restore(tracker, release)
    names = tracker.runs().keys()
    assert_as_exported(tracker, release, cases)
    assert_grows(tracker, release, cases)
    runs = tracker.runs()
    assert runs.keys() == names
    assert_holds_grown_curves(tracker, runs, release, cases)
    assert_removed(tracker, release / "grown", cases)


@each_tracker_and_release
def test_stored_runs_are_removed_as_they_are(tracker, release):
    assert_removed(tracker, release / "exported", restore(tracker, release))


@each_release
def test_offline_wandb_runs_are_unchanged_verified_and_appended_to(wandb, monkeypatch, release):
    cases = restore_offline(release, monkeypatch)
    folders = set(Path("wandb").glob("offline-run-*"))
    assert_as_exported(wandb, release, cases)
    added = set(Path("wandb").glob("offline-run-*")) - folders
    # They correct the two stopped runs that were stored as finished, and give "best" its scores.
    assert len(added) == (3 if release == V3 else 0)
    assert_as_exported(wandb, release, cases)
    assert set(Path("wandb").glob("offline-run-*")) == folders | added
    assert_grows(wandb, release, cases)
    sync(monkeypatch)
    runs = wandb.runs()
    assert len(runs) == len(folders)
    assert_holds_grown_curves(wandb, runs, release, cases)
    for run in runs.values():
        assert [row["_step"] for row in run.raw.rows] == list(range(len(run.raw.rows)))
    assert play(exporters.verify, wandb, release / "grown", cases) == every(cases, "verified")


@each_release
def test_offline_wandb_runs_are_verified_appended_to_and_removed_after_a_sync(wandb, monkeypatch, release):
    cases = restore_offline(release, monkeypatch)
    sync(monkeypatch)
    for names, keywords in cases:
        synced = wandb.export([source(release / "exported", name) for name in names], verify=True, **keywords)
        assert [(result.ok, result.points) for result in synced] == [(True, 0)] * len(names), synced
    assert_grows(wandb, release, cases)
    assert_holds_grown_curves(wandb, wandb.runs(), release, cases)
    assert_removed(wandb, release / "grown", cases)


@each_release
def test_offline_wandb_runs_are_removed_as_they_are(wandb, monkeypatch, release):
    cases = restore_offline(release, monkeypatch)
    assert play(exporters.remove, wandb, release / "exported", cases) == every(cases, "removed")
    assert not list(Path("wandb").glob("offline-run-*"))


@pytest.mark.parametrize("tracker", ["mlflow", "wandb"], indirect=True)
def test_a_stored_attachment_is_known_as_ours_and_so_replaced(tracker):
    restore(tracker, V3)
    assert statuses(tracker.export(V3 / "grown" / "attached", attach="notes.txt")) == ["appended"]
    run = tracker.runs()["attached"].raw
    if tracker.kind == "wandb":
        assert run.uploads["notes.txt"] == b"second\n"
    else:
        assert Path(tracker.client.download_artifacts(run.info.run_id, "notes.txt", ".")).read_text() == "second\n"


def test_a_stopped_run_that_was_stored_as_finished_is_corrected(mlflow):
    restore(mlflow, V3)
    for name in "stopped", "stopped-with-summary":
        assert statuses(mlflow.export(V3 / "exported" / name, verify=True)) == ["unchanged"]
        run = mlflow.runs()[name]
        assert (run.raw.info.status, run.tags["outcome.finished"]) == ("KILLED", "False")
        assert run.raw.data.tags["mlflow.note.content"].startswith("Training had not finished by step 30 of 100")


def test_a_stored_run_gains_the_scores_of_its_best_checkpoint(tracker):
    restore(tracker, V3)
    [first], [second] = (tracker.export(V3 / "exported" / "best", verify=True) for _ in range(2))
    assert statuses([first, second]) == ["unchanged"] * 2
    assert noticed(first, "added or updated best/step, best/eval_loss") and not noticed(second, "added or updated")


def test_a_real_version_1_run_is_unchanged_verified_and_appended_to(tracker):
    restore_first_leg(tracker)
    assert statuses(tracker.verify(FIRST_LEG)) == ["verified"]
    assert statuses(tracker.export(FIRST_LEG, params={"seed": 42})) == ["unchanged"]
    assert statuses(tracker.export(WHOLE, verify=True)) == ["appended"]
    curve = losses(json.loads(WHOLE.read_text())["log_history"])
    assert tracker.only_run().series[tracker.name("loss")] == [(step, pytest.approx(loss)) for step, loss in curve]


def test_a_real_version_1_run_is_removed(tracker):
    restore_first_leg(tracker)
    assert statuses(exporters.remove(FIRST_LEG, params={"seed": 42}, **tracker.destination)) == ["removed"]
    assert not tracker.runs()


def test_a_record_of_a_later_version_is_refused_and_left_alone(mlflow):
    restore_first_leg(mlflow)
    run = mlflow.only_run()
    later = json.loads(run.tags["trainer_replay.record"]) | {"version": 1000}
    mlflow.client.set_tag(run.raw.info.run_id, "trainer_replay.record", json.dumps(later))
    before = mlflow.runs()
    [result] = mlflow.export(WHOLE)
    assert result.status == "failed" and "upgrade" in result.error
    assert mlflow.runs() == before


def test_a_stored_run_loses_its_secrets_when_it_is_replaced(tracker):
    def details():
        run = tracker.runs()["not-withheld"]
        return repr((run.params, run.tags))

    restore(tracker, V3)
    assert "MadeUp" in details()
    [result] = tracker.export(V3 / "exported" / "not-withheld", replace=True, verify=True)
    assert result.ok, result
    assert "MadeUp" not in details() and "0a1b2c3d" not in details() and "train.py" in details()
