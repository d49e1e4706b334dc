"""The example workflows' commands, against a server with a login, where only [mlflow-client,plot] is installed."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from ci_jobs import COMMIT, github_job, gitlab_job, outputs
from helpers import EXAMPLE, ODD, ROOT, save

WORKFLOW = yaml.safe_load((ROOT / "examples/publish-to-mlflow.yml").read_text())
GITHUB = WORKFLOW["jobs"]["publish"]
GITHUB_STEPS = {step.get("name"): step.get("run") for step in GITHUB["steps"]}
GITLAB = yaml.safe_load((ROOT / "examples/publish-to-mlflow.gitlab-ci.yml").read_text())["publish"]


@pytest.fixture(scope="session")
def client_only():
    """The folder of its programs."""
    programs = ROOT / ".venv-client" / "bin"
    if not (programs / "trainer-replay").exists():
        pytest.skip("scripts/test sets up .venv-client")
    return programs


@pytest.fixture
def shell(client_only, mlflow_with_login):
    shutil.copytree(EXAMPLE, "output")
    settings = {
        "PATH": str(client_only),
        "PYTHONPATH": str(ROOT),
        "RUN": "output",
        "MLFLOW_EXPERIMENT_NAME": mlflow_with_login.project,
        "MLFLOW_TRACKING_URI": mlflow_with_login.uri,
    }

    def run(script, variables):
        command = [shutil.which("bash"), "-e", "-c", script]
        return subprocess.run(command, env=os.environ | settings | variables, capture_output=True, text=True)

    return run


def publish_twice(shell, script, job, tracker):
    """Returns the run, which the second job has left as it was."""
    first = shell(script, job(1))
    assert first.returncode == 0, first.stderr
    run = tracker.only_run()
    second = shell(script, job(2))
    assert second.returncode == 0 and "unchanged" in second.stdout, second.stderr
    again = tracker.only_run()
    assert again.tags == run.tags and len(again.series["loss"]) == 12
    assert run.raw.info.run_name == "main-c0ffee01"
    assert [run.tags[f"mlflow.source.git.{fact}"] for fact in ("commit", "branch")] == [COMMIT, "main"]
    os.environ["MLFLOW_TRACKING_URI"] = tracker.uri  # where the client looks for artifacts
    files = {file.path for file in tracker.client.list_artifacts(run.raw.info.run_id)}
    assert {"curves.png", "config.json", "train_results.json"} <= files
    return run


def test_the_github_workflow(shell, mlflow_with_login):
    script = GITHUB_STEPS["Publish"]
    assert "[mlflow-client,plot]" in GITHUB_STEPS["Install"]
    assert shell(script, github_job(1) | {"MLFLOW_TRACKING_URI": ""}).returncode != 0

    run = publish_twice(shell, script, github_job, mlflow_with_login)
    info = run.raw.info
    url = f"{mlflow_with_login.uri}/#/experiments/{info.experiment_id}/runs/{info.run_id}"
    assert outputs() == {"run_id": info.run_id, "url": url, "status": "unchanged"}
    assert f'<a href="{url}"><code>main-c0ffee01</code></a>' in Path("summary.md").read_text()
    assert run.tags["ci_job"] == "https://github.com/acme/tuning/actions/runs/1/attempts/1"
    assert run.tags["mlflow.user"] == "author-1"
    assert run.tags["mlflow.note.content"] == f"Published by [this CI job]({run.tags['ci_job']})."
    on_the_page = [key for key in run.tags if not key.startswith("mlflow.")]
    assert on_the_page[0] == "ci_job" and on_the_page.index("outcome.finished") < on_the_page.index("trainer_replay.id")

    assert shell(script, github_job(3) | {"RUN": str(ODD / "empty-history")}).returncode == 1
    assert outputs() == {"run_id": "", "url": "", "status": "failed"}


def test_github_replaces_a_waiting_job_only_by_one_with_the_same_files():
    assert "${{ github.sha }}" in WORKFLOW["concurrency"] and "${{" not in GITHUB["env"]["RUN"]


def train(seed, last_loss):
    shutil.rmtree("output")
    losses = [4 + seed / 7, 3 + seed / 7, *[last_loss] * 3]
    save("output", [{"step": step, "loss": loss} for step, loss in enumerate(losses, 1)], max_steps=5)


def test_a_pull_request_is_held_against_mains_newest_run(shell, mlflow_with_login):
    script = GITHUB_STEPS["Publish"]
    pull_request = {"GITHUB_EVENT_NAME": "pull_request", "GITHUB_REF_NAME": "7/merge", "GITHUB_HEAD_REF": "fix"}
    train(1, last_loss=2.25)
    assert shell(script, github_job(1)).returncode == 0

    train(2, last_loss=2.75)
    worse = shell(script, github_job(2) | pull_request)
    assert worse.returncode == 1 and "mean(loss,3) is 2.75, and the baseline's is 2.25" in worse.stderr
    published = mlflow_with_login.runs()["pr-7-c0ffee02"]
    assert len(published.series["loss"]) == 5 and outputs()["url"].endswith(published.raw.info.run_id)
    summary = Path("summary.md").read_text()
    assert f'<a href="{outputs()["url"]}"><code>pr-7-c0ffee02</code></a>' in summary
    assert "<td>2.75</td><td><code>main-c0ffee01</code> 2.25</td><td>+0.5</td><td><b>fail</b></td>" in summary

    train(3, last_loss=2.125)
    better = shell(script, github_job(3) | pull_request)
    assert better.returncode == 0, better.stderr
    assert "<td>-0.125</td><td>pass</td>" in Path("summary.md").read_text()


def test_the_gitlab_job(shell, mlflow_with_login):
    assert "[mlflow-client,plot]" in GITLAB["before_script"][0]
    run = publish_twice(shell, "\n".join(GITLAB["script"]), gitlab_job, mlflow_with_login)
    assert run.tags["ci_job"] == "https://gitlab.com/acme/tuning/-/jobs/1"
    assert run.tags["mlflow.source.git.repoURL"] == "https://gitlab.com/acme/tuning"

    train(2, last_loss=9.5)
    merge_request = {"CI_PIPELINE_SOURCE": "merge_request_event", "CI_MERGE_REQUEST_IID": "7"}
    worse = shell("\n".join(GITLAB["script"]), gitlab_job(3) | merge_request)
    # Main logs less often, so its window of three entries covers all five of these.
    assert worse.returncode == 1 and "is 7.21429, and the baseline's is 2.28735" in worse.stderr
    assert "mr-7-c0ffee03" in mlflow_with_login.runs()


def test_a_database_names_the_extra_that_it_needs(shell):
    done = shell("trainer-replay export output --to mlflow=sqlite:///runs.db", {})
    assert done.returncode == 1 and "install the extra trainer-replay[mlflow]" in done.stderr
    assert not Path("runs.db").exists()
