"""The callback in a real Trainer, which .ci/run installs in .venv-torch."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from helpers import ROOT, TOKEN, TORCH_PYTHON, command, losses, strict_results
from loopback import dead_server

pytestmark = pytest.mark.usefixtures("real_trainer")


def train(fatal_step=-1, signal_name="SIGKILL", **options):
    script = ROOT / "tests" / "support" / "preempted_training.py"
    arguments = [TORCH_PYTHON, script, json.dumps(options), str(fatal_step), signal_name]
    environment = os.environ | {"PLANTED_TOKEN": TOKEN}
    return subprocess.run(
        arguments, env=environment, capture_output=True, text=True, timeout=600, start_new_session=True
    )


def saved_losses(folder):
    return losses(json.loads(Path(folder, "trainer_state.json").read_text())["log_history"])


def test_a_job_that_is_killed_twice_gives_one_run_in_each_tracker(tensorboard, mlflow, wandb):
    trackers = tensorboard, mlflow, wandb
    tensorboard.folder, wandb.project = tensorboard.folder.with_name(mlflow.project), mlflow.project
    destinations = {"to": [tracker.to for tracker in trackers], "project": mlflow.project}
    for fatal_step, saved_step in (8, 5), (13, 10):
        job = train(fatal_step, **destinations)
        assert job.returncode == -signal.SIGKILL, job.stderr
        assert [step for step, _ in tensorboard.only_run().series["train/loss"]] == list(range(1, saved_step + 1))
    last_job_began_ms = time.time() * 1000
    job = train(**destinations)
    assert job.returncode == 0 and "could not export" not in job.stderr, job.stderr

    expected = saved_losses("line")
    assert [step for step, _ in expected] == list(range(1, 21))
    for tracker in trackers:
        [(name, run)] = tracker.runs().items()
        assert (name, run.series[tracker.name("loss")]) == ("line", expected)
        assert float(run.params["learning_rate"]) == 0.05 and TOKEN not in str(run.params)
    points = mlflow.client.get_metric_history(mlflow.only_run().raw.info.run_id, "loss")
    assert sorted(point.step for point in points if point.timestamp > last_job_began_ms) == list(range(11, 21))
    to_each = [f"--to={tracker.to}" for tracker in trackers]
    again = command("export", "line", *to_each, "--project", mlflow.project, "--json")
    assert [result["status"] for result in strict_results(again.stdout)] == ["unchanged"] * 3


def test_on_a_node_without_a_network_the_jobs_fill_one_offline_run(wandb, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    assert train(8, **wandb.destination).returncode == -signal.SIGKILL
    job = train(**wandb.destination)
    assert job.returncode == 0 and "could not export" not in job.stderr, job.stderr
    run_ids = [folder.name.rpartition("-")[2] for folder in Path("wandb").glob("offline-run-*")]
    assert len(run_ids) > 1 and len(set(run_ids)) == 1 and not wandb.server.requests
    [again] = wandb.export("line")
    assert again.status == "unchanged"
    monkeypatch.delenv("WANDB_MODE")
    subprocess.run(again.view, shell=True, check=True)
    assert wandb.only_run().series["train/loss"] == saved_losses("line") and len(saved_losses("line")) == 20


def test_a_job_that_saves_on_sigterm_gives_one_run(tensorboard):
    for fatal_step, saved_step in (6, 6), (-1, 20):
        job = train(fatal_step, "SIGTERM", **tensorboard.destination)
        assert job.returncode == 0 and "could not" not in job.stderr, job.stderr
        assert tensorboard.only_run().series["train/loss"] == saved_losses("line")[:saved_step]
    assert [result.status for result in tensorboard.export("line")] == ["unchanged"]


def test_with_a_dead_server_it_trains_to_the_end_and_warns():
    with dead_server() as url:
        job = train(to=f"mlflow={url}", timeout=1)
    assert job.returncode == 0 and len(saved_losses("line")) == 20, job.stderr
    assert "trainer-replay: could not export step 20 to mlflow" in job.stderr
