"""--ci: a run's origin, and what the job is told."""

import os
import threading
from pathlib import Path
from xml.etree import ElementTree

import pytest
from ci_jobs import COMMIT, github_job, gitlab_job, outputs
from helpers import history, noticed, save, statuses, write

import exporters
from exporters.backends.common import link_to_job, new_description


@pytest.fixture(autouse=True)
def outside_ci(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("GITHUB_", "GITLAB_", "CI_")):
            monkeypatch.delenv(name)
    save("run", history(3))


def summary_rows(place=0):
    summary = Path("summary.md").read_text()
    table = [part for part in summary.split("\n\n") if "<table>" in part][place]  # Markdown resumes at a blank line
    return [["".join(cell.itertext()) for cell in row] for row in ElementTree.fromstring(table)][1:]


def test_outside_ci_it_is_wrong_usage(tensorboard):
    with pytest.raises(exporters.UsageError, match="needs GitHub Actions or GitLab CI"):
        tensorboard.export("run", ci=True)
    assert not tensorboard.folder.exists()


@pytest.mark.parametrize(
    ("job", "changes", "expected"),
    [
        (github_job, {}, {"ci_branch": "main", "ci_job": "https://github.com/acme/tuning/actions/runs/1/attempts/1"}),
        (github_job, {"GITHUB_HEAD_REF": "fix", "GITHUB_REF_NAME": "7/merge"}, {"ci_branch": "fix"}),
        (github_job, {"GITHUB_REF_TYPE": "tag"}, {"ci_branch": None}),
        (gitlab_job, {}, {"ci_branch": "main", "ci_job": "https://gitlab.com/acme/tuning/-/jobs/1"}),
        (gitlab_job, {"CI_MERGE_REQUEST_SOURCE_BRANCH_NAME": "fix"}, {"ci_branch": "fix"}),
        (gitlab_job, {"CI_PROJECT_URL": "https://me:p@ss@git.test/a"}, {"ci_repository": "https://git.test/a"}),
    ],
)
def test_the_origin_comes_from_the_jobs_variables(tensorboard, job, changes, expected):
    os.environ.update(job(1) | changes)
    tensorboard.export("run", ci=True)
    tags = tensorboard.only_run().tags
    assert (tags["ci_commit"], tags["ci_actor"]) == (COMMIT, "author-1")
    assert {key: tags.get(key) for key in expected} == expected


def test_a_later_job_changes_nothing_of_the_origin_but_a_tag_does(tensorboard):
    os.environ.update(github_job(1) | {"GITHUB_REF_TYPE": "tag"})
    tensorboard.export("run", ci=True)
    first = tensorboard.only_run().tags
    os.environ.update(github_job(2))
    save("run", history(5))
    assert statuses(tensorboard.export("run", ci=True)) == ["appended"]
    assert tensorboard.only_run().tags == first
    tensorboard.export("run", ci=True, tags={"ci_commit": "corrected"})
    assert tensorboard.only_run().tags == first | {"ci_commit": "corrected"}


def test_wandb_has_the_whole_link_in_its_config(wandb):
    for number, status in ((1, "created"), (2, "unchanged")):
        os.environ.update(github_job(number))
        [result] = wandb.export("run", ci=True)
        assert result.status == status and not noticed(result, "ci_")
    assert wandb.only_run().params["ci_job"] == "https://github.com/acme/tuning/actions/runs/1/attempts/1"
    assert outputs() == {"run_id": result.run_id, "url": result.location, "status": "unchanged"}


def test_the_link_to_the_job_leaves_room_for_how_training_ended():
    link = link_to_job("https://ci.test/a (b)")
    assert link == "Published by [this CI job](https://ci.test/a%20%28b%29)."
    assert new_description(link, {"finished": True, "final_step": 5}) is None
    stopped = new_description(link, {"finished": False, "final_step": 3})
    assert stopped == f"Training had not finished by step 3 (trainer-replay). {link}"
    resumed = new_description(stopped, {"finished": True, "final_step": 5})
    assert resumed == f"Training finished at step 5 (trainer-replay). {link}"


def test_names_stay_text_and_a_failure_decides_the_status(tensorboard):
    os.environ.update(github_job(1))
    write("a\n\nstatus=created <b>|[x](y)&/trainer_state.json", '{"log_history": [')
    good, bad = tensorboard.export(".", ci=True)
    assert outputs() == {"run_id": good.run_id, "url": "", "status": "failed"}
    failed, created = summary_rows()
    assert r"a\n\nstatus=created <b>|[x](y)&" in failed[0] and failed[2] == bad.status == "failed"
    assert created[:4] == [good.run, "tensorboard", "created", "6"]


def test_a_watch_tells_the_job_once(tensorboard):
    os.environ.update(github_job(1))
    stop = threading.Event()
    for _ in exporters.watch("run", ci=True, stop=stop, interval=0, **tensorboard.destination):
        save("run", history(5))
        stop.set()
    assert [row[2] for row in summary_rows()] == ["appended"] == [outputs()["status"]]


def test_a_summary_that_cannot_be_written_costs_no_result(tensorboard):
    os.environ.update(github_job(1) | {"GITHUB_STEP_SUMMARY": "missing/summary.md"})
    [result] = tensorboard.export("run", ci=True)
    assert noticed(result, "GITHUB_STEP_SUMMARY cannot be written") and outputs()["status"] == "created"


@pytest.mark.parametrize("function", [exporters.export, exporters.inspect])
def test_the_summary_has_the_main_metric_and_each_rule(function):
    os.environ.update(github_job(1))
    save("new", [{"step": 1, "reward": 0.25}, {"step": 2, "reward": 0.5}])
    save("old", [{"step": 1, "reward": 0.75}])
    function("new", require=["max(reward)<1", "reward>=baseline", "[a](b)x<1"], baseline="old", ci=True)
    assert summary_rows()[0][-2] == "reward 0.5 ▁█"
    assert summary_rows(1) == [
        ["new", "reward>=baseline", "0.5", "old 0.75", "-0.25", "fail"],
        ["new", "[a](b)x<1", "", "", "", "fail"],
        ["new", "max(reward)<1", "0.5", "", "", "pass"],
    ]


def test_inspect_outside_ci_is_wrong_usage_too():
    with pytest.raises(exporters.UsageError, match="needs GitHub Actions or GitLab CI"):
        exporters.inspect("run", ci=True)
