"""Reads a run's origin from the variables that GitHub Actions and GitLab CI set."""

import os
import re

from exporters.errors import UsageError
from exporters.support.redact import scrub


def is_github() -> bool:
    return _variable("GITHUB_ACTIONS") == "true"


def job_origin() -> dict[str, str]:
    """Those of commit, branch, repository, actor and job that are known."""
    if is_github():
        origin = _github()
    elif _variable("GITLAB_CI") == "true":
        origin = _gitlab()
    else:
        raise UsageError(
            "--ci needs GitHub Actions or GitLab CI, and neither GITHUB_ACTIONS nor GITLAB_CI is true; "
            "leave it out, and record a commit with --tag"
        )
    return {fact: scrub(text) for fact, text in origin.items() if text}


def _github() -> dict[str, str]:
    server, name = _address("GITHUB_SERVER_URL"), _variable("GITHUB_REPOSITORY")
    repository = server and name and f"{server}/{name}"
    run, attempt = _variable("GITHUB_RUN_ID"), _variable("GITHUB_RUN_ATTEMPT") or "1"
    pushed_branch = "" if _variable("GITHUB_REF_TYPE") == "tag" else _variable("GITHUB_REF_NAME")
    return {
        "commit": _variable("GITHUB_SHA"),
        "branch": _variable("GITHUB_HEAD_REF") or pushed_branch,  # a pull request's own ref is NUMBER/merge
        "repository": repository,
        "actor": _variable("GITHUB_ACTOR"),
        "job": repository and run and f"{repository}/actions/runs/{run}/attempts/{attempt}",
    }


def _gitlab() -> dict[str, str]:
    return {
        "commit": _variable("CI_COMMIT_SHA"),
        "branch": _variable("CI_MERGE_REQUEST_SOURCE_BRANCH_NAME") or _variable("CI_COMMIT_BRANCH"),
        "repository": _address("CI_PROJECT_URL"),  # CI_REPOSITORY_URL holds the job's token
        "actor": _variable("GITLAB_USER_LOGIN"),
        "job": _address("CI_JOB_URL"),
    }


def _variable(name: str) -> str:
    return os.environ.get(name, "")


def _address(name: str) -> str:
    """The URL in this variable, without a user and password."""
    return re.sub(r"//[^/]*@", "//", _variable(name)).rstrip("/")
