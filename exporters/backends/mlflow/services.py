"""The services that speak MLflow's API, and how each differs. docs/reference/services.md is the user's page."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple
from urllib.parse import quote, unquote

from exporters.backends import Target, TrackerError
from exporters.backends.mlflow import limits


class RunAddress(NamedTuple):
    uri: str
    site: str | None  # the URI without credentials, if it is a web address
    experiment_id: str
    run_id: str


def workspace() -> str | None:
    """The workspace of an open-source server, unless it is the default one."""
    name = os.environ.get("MLFLOW_WORKSPACE", "").strip()
    return None if name in ("", "default") else name


def _open_source_link(run: RunAddress) -> str | None:
    query = f"?workspace={quote(name, safe='')}" if (name := workspace()) else ""
    return run.site and f"{run.site}/#/experiments/{run.experiment_id}/runs/{run.run_id}{query}"


def _azure_link(run: RunAddress) -> str | None:
    found = re.search(r"/subscriptions/[^?]+/workspaces/[^/?]+", run.uri)
    return found and f"https://ml.azure.com/runs/{run.run_id}?wsid={found[0]}"


def _databricks_link(run: RunAddress) -> str | None:
    return f"{run.site or _databricks_host(run.uri)}/ml/experiments/{run.experiment_id}/runs/{run.run_id}"


@cache
def _databricks_host(uri: str) -> str:
    from mlflow.utils.databricks_utils import get_databricks_host_creds

    return str(get_databricks_host_creds(uri).host).rstrip("/")


def _gitlab_link(run: RunAddress) -> str | None:
    """The experiment's page, as the API does not tell a run's. A project's number leads only to its front page."""
    if not (found := re.match(r"(.*)/api/v4/projects/([^/]+)/", run.site or "")):
        return None
    host, project = found.groups()
    if project.isdigit():
        return f"{host}/projects/{project}"
    return f"{host}/{unquote(project)}/-/ml/experiments/{run.experiment_id}"


@dataclass(frozen=True, kw_only=True)
class Service:
    """A service's limits and ways. The defaults are those of open-source MLflow."""

    title: str = "MLflow"
    uri_pattern: str = ""
    link: Callable[[RunAddress], str | None] = _open_source_link
    points_per_request: int = limits.POINTS_PER_REQUEST
    most_metrics: int | None = None  # names, in one run
    most_params: int | None = None
    most_tags: int | None = None
    param_length: int = limits.PARAM_LENGTH
    tag_length: int = limits.TAG_LENGTH
    tag_name_length: int = limits.NAME_LENGTH  # less our prefix
    lag_seconds: float = 0  # how long a write may take to become readable
    writes_tags_once: bool = False
    filters_searches: bool = True
    lists_files: bool = True
    has_experiment_zero: bool = True
    experiments_are_paths: bool = False
    ignores_case: bool = False  # of keys


# In the order in which their patterns are tried.
SERVICES = {
    # Microsoft's page "Service limits in Azure Machine Learning"; for params, its server's refusals.
    "azure": Service(
        title="Azure ML",
        uri_pattern=r"azureml:|https?://[^/]*\.api\.azureml\.ms(:\d+)?(/|$)",
        link=_azure_link,
        points_per_request=250,
        most_metrics=50,
        most_params=200,
        most_tags=50,
        param_length=500,  # a precaution: none is stated, and this was MLflow's own for years
        tag_length=1000,
        tag_name_length=85,
        lag_seconds=10,
        has_experiment_zero=False,
    ),
    "databricks": Service(
        title="Databricks",
        uri_pattern=r"databricks(:|$)",
        link=_databricks_link,
        most_params=1600,
        most_tags=1600,
        has_experiment_zero=False,
        experiments_are_paths=True,
    ),
    # GitLab's source: lib/api/ml/mlflow, and Ml::ExperimentTracking::CandidateRepository.
    "gitlab": Service(
        title="GitLab",
        uri_pattern=r"https?://.*/api/v4/projects/[^/]+/ml/mlflow/?$",
        link=_gitlab_link,
        param_length=250,
        writes_tags_once=True,
        filters_searches=False,
        lists_files=False,  # a run's files are a package, at an address that MLflow's client cannot list
        has_experiment_zero=False,
    ),
    "sagemaker": Service(title="SageMaker", uri_pattern=r"arn:aws[\w-]*:sagemaker:"),
    "open-source": Service(),
}
_IGNORING_CASE = r"(mysql|mariadb|mssql)[+:]"


def choose_service(target: Target, uri: str) -> Service:
    by_uri = next(name for name, service in SERVICES.items() if re.match(service.uri_pattern, uri))
    name = target.options.get("service", by_uri)
    if name not in SERVICES:
        raise TrackerError(f"mlflow.service is one of {', '.join(SERVICES)}, not {name}")
    service = SERVICES[name]
    lag = str(target.options.get("lag", service.lag_seconds))
    if not re.fullmatch(r"\d+(\.\d+)?", lag):
        raise TrackerError(f"mlflow.lag is a number of seconds, not {lag}")
    return replace(service, lag_seconds=float(lag), ignores_case=bool(re.match(_IGNORING_CASE, uri)))
