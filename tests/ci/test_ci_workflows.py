"""The example workflows' commands, against a server with a login, where only [mlflow-client] is installed."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from ci_jobs import COMMIT, github_job, gitlab_job, outputs
from helpers import EXAMPLE, ODD, ROOT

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
    assert {"config.json", "train_results.json"} <= files
    return run


def test_the_github_workflow(shell, mlflow_with_login):
    script = GITHUB_STEPS["Publish"]
    assert "[mlflow-client]" in GITHUB_STEPS["Install"]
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
    chosen_by = ["github.sha", *(f"inputs.{name}" for name in WORKFLOW[True]["workflow_dispatch"]["inputs"])]  # `on`
    assert all(f"${{{{ {each} }}}}" in WORKFLOW["concurrency"] for each in chosen_by)


def test_the_gitlab_job(shell, mlflow_with_login):
    assert "[mlflow-client]" in GITLAB["before_script"][0]
    run = publish_twice(shell, "\n".join(GITLAB["script"]), gitlab_job, mlflow_with_login)
    assert run.tags["ci_job"] == "https://gitlab.com/acme/tuning/-/jobs/1"
    assert run.tags["mlflow.source.git.repoURL"] == "https://gitlab.com/acme/tuning"


def test_a_database_names_the_extra_that_it_needs(shell):
    done = shell("trainer-replay export output --to mlflow=sqlite:///runs.db", {})
    assert done.returncode == 1 and "install the extra trainer-replay[mlflow]" in done.stderr
    assert not Path("runs.db").exists()
