"""The variables that GitHub Actions and GitLab CI document for a job. Only the first job has COMMIT."""

from pathlib import Path

COMMIT = "c0ffee01" * 5


def github_job(number):
    return {
        "GITHUB_ACTIONS": "true",
        "GITHUB_SERVER_URL": "https://github.com",
        "GITHUB_REPOSITORY": "acme/tuning",
        "GITHUB_SHA": f"c0ffee{number:02}" * 5,
        "GITHUB_REF_NAME": "main",
        "GITHUB_REF_TYPE": "branch",
        "GITHUB_HEAD_REF": "",
        "GITHUB_ACTOR": f"author-{number}",
        "GITHUB_RUN_ID": str(number),
        "GITHUB_RUN_ATTEMPT": "1",
        "GITHUB_OUTPUT": str(Path("outputs.txt").absolute()),
        "GITHUB_STEP_SUMMARY": str(Path("summary.md").absolute()),
    }


def gitlab_job(number):
    return {
        "GITHUB_ACTIONS": "",
        "GITLAB_CI": "true",
        "CI_PROJECT_NAME": "tuning",
        "CI_PROJECT_URL": "https://gitlab.com/acme/tuning",
        "CI_REPOSITORY_URL": "https://gitlab-ci-token:made-up-token@gitlab.com/acme/tuning.git",
        "CI_COMMIT_SHA": f"c0ffee{number:02}" * 5,
        "CI_COMMIT_BRANCH": "main",
        "CI_COMMIT_REF_NAME": "main",
        "CI_COMMIT_SHORT_SHA": f"c0ffee{number:02}",
        "CI_JOB_URL": f"https://gitlab.com/acme/tuning/-/jobs/{number}",
        "GITLAB_USER_LOGIN": f"author-{number}",
    }


def outputs():
    """As on GitHub, the last value of a name counts."""
    return dict(line.split("=", 1) for line in Path("outputs.txt").read_text().splitlines())
