"""The examples, run as they are written."""

import os
import subprocess

import yaml
from helpers import EXAMPLE, RESUMED, ROOT
from loopback import get_json, serving, wait_for

EXAMPLES = ROOT / "examples"


def test_the_workflow_publishes_once_and_fails_if_verify_does(mlflow):
    workflow = yaml.safe_load((EXAMPLES / "publish-to-mlflow.yml").read_text())
    steps = {step.get("name"): step.get("run") for step in workflow["jobs"]["publish"]["steps"]}
    env = {
        "RUN": str(EXAMPLE),
        "GITHUB_SHA": "c0ffee",
        "MLFLOW_EXPERIMENT_NAME": mlflow.project,
        "MLFLOW_TRACKING_URI": mlflow.uri,
        "MLFLOW_TRACKING_TOKEN": "",  # what GitHub gives for a secret that is not set
    }

    def passes(step, **changes):
        return subprocess.run(["bash", "-e", "-c", steps[step]], env=os.environ | env | changes).returncode == 0

    assert not passes("Publish", MLFLOW_TRACKING_URI="")
    assert passes("Publish") and passes("Publish") and passes("Verify")
    run = mlflow.only_run()
    assert run.tags["commit"] == "c0ffee" and len(run.series["loss"]) == 12
    mlflow.client.log_metric(run.raw.info.run_id, "loss", 9.0, step=5)
    assert not passes("Verify")


def test_the_backfill_script_fills_a_wandb_project(wandb):
    subprocess.run([EXAMPLES / "backfill-wandb.sh", RESUMED, wandb.project], check=True)
    run = wandb.only_run()
    assert run.tags == {"origin": "backfill"} and run.series["train/tokens_seen"][-1] == (40, 1440)


def test_the_viewing_script_opens_tensorboard_on_the_run(tmp_path):
    script = [EXAMPLES / "view-in-tensorboard.sh", EXAMPLE, "--host", "127.0.0.1", "--port", "{port}"]
    with serving(script, tmp_path) as url:
        assert wait_for(lambda: get_json(f"{url}/data/runs")) == ["tiny-gpt2"]
