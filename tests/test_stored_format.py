"""Runs that format version 1 stored. The files in stored/v1 are frozen: never write them anew."""

import json
import shutil

import pytest
from helpers import RESUMED, ROOT, losses, statuses
from wandb_server import StoredRun

FROZEN = ROOT / "tests" / "stored" / "v1"
FIRST_LEG, WHOLE = RESUMED / "sft-first-leg", RESUMED / "sft-resumed" / "trainer_state.json"


def restore(tracker):
    """Puts the frozen export of FIRST_LEG into the tracker, with none of our code."""
    if tracker.kind == "tensorboard":
        shutil.copytree(FROZEN / "tensorboard", tracker.folder.parent)
        return
    held = json.loads((FROZEN / f"{tracker.kind}.json").read_text())
    if tracker.kind == "wandb":
        lines = [(0, json.loads(text)["_step"], text) for text in held["rows"]]
        run = StoredRun(held["id"], tracker.project, held["fields"], lines, held["summary"], "finished")
        tracker.server.runs[run.project, run.id] = run
        return
    from mlflow.entities import Metric, Param

    client = tracker.client
    run_id = client.create_run(client.create_experiment(tracker.project), held["start_ms"], held["tags"]).info.run_id
    client.log_batch(run_id, [Metric(*m) for m in held["metrics"]], [Param(*p) for p in held["params"].items()])
    client.set_terminated(run_id)


def test_a_version_1_run_is_recognised_verified_and_appended_to(tracker):
    restore(tracker)
    assert statuses(tracker.verify(FIRST_LEG)) == ["verified"]
    assert statuses(tracker.export(FIRST_LEG, params={"seed": 42})) == ["unchanged"]
    assert statuses(tracker.export(WHOLE, verify=True)) == ["appended"]
    logged = losses(json.loads(WHOLE.read_text())["log_history"])
    assert tracker.only_run().series[tracker.name("loss")] == [(step, pytest.approx(loss)) for step, loss in logged]


def test_a_record_of_a_later_version_is_refused_and_left_alone(mlflow):
    restore(mlflow)
    run = mlflow.only_run()
    later = json.loads(run.tags["trainer_replay.record"]) | {"version": 2}
    mlflow.client.set_tag(run.raw.info.run_id, "trainer_replay.record", json.dumps(later))
    before = mlflow.runs()
    [result] = mlflow.export(WHOLE)
    assert result.status == "failed" and "upgrade" in result.error
    assert mlflow.runs() == before
