"""Where each service shows a run."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple
from urllib.parse import quote, unquote


class RunAddress(NamedTuple):
    uri: str
    site: str | None  # the URI without credentials, if it is a web address
    experiment_id: str
    run_id: str


Link = Callable[[RunAddress], str | None]


def workspace() -> str | None:
    """The workspace of an open-source server, unless it is the default one."""
    name = os.environ.get("MLFLOW_WORKSPACE", "").strip()
    return None if name in ("", "default") else name


def open_source(run: RunAddress) -> str | None:
    query = f"?workspace={quote(name, safe='')}" if (name := workspace()) else ""
    return run.site and f"{run.site}/#/experiments/{run.experiment_id}/runs/{run.run_id}{query}"


def azure(run: RunAddress) -> str | None:
    found = re.search(r"/subscriptions/[^?]+/workspaces/[^/?]+", run.uri)
    return found and f"https://ml.azure.com/runs/{run.run_id}?wsid={found[0]}"


def databricks(run: RunAddress) -> str | None:
    return f"{run.site or _databricks_host(run.uri)}/ml/experiments/{run.experiment_id}/runs/{run.run_id}"


@cache
def _databricks_host(uri: str) -> str:
    from mlflow.utils.databricks_utils import get_databricks_host_creds

    return str(get_databricks_host_creds(uri).host).rstrip("/")


def gitlab(run: RunAddress) -> str | None:
    """The API does not tell a run's page. A project's number leads only to the project's front page."""
    if not (found := re.match(r"(.*)/api/v4/projects/([^/]+)/", run.site or "")):
        return None
    host, project = found.groups()
    if project.isdigit():
        return f"{host}/projects/{project}"
    return f"{host}/{unquote(project)}/-/ml/experiments/{run.experiment_id}"
