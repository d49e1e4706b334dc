"""The services that speak MLflow's API, and how each differs. docs/services.md says what that means for a user."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from exporters.backends import Target, TrackerError
from exporters.backends.mlflow import limits, links


@dataclass(frozen=True, kw_only=True)
class Service:
    """The defaults are those of open-source MLflow."""

    title: str = "MLflow"
    uri_pattern: str = ""
    link: links.Link = links.open_source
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
    has_experiment_zero: bool = True
    experiments_are_paths: bool = False
    ignores_case: bool = False  # of keys


# In the order in which their patterns are tried.
SERVICES = {
    # Microsoft's page "Service limits in Azure Machine Learning"; for params, its server's refusals.
    "azure": Service(
        title="Azure ML",
        uri_pattern=r"azureml:|https?://[^/]*\.api\.azureml\.ms(:\d+)?(/|$)",
        link=links.azure,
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
        link=links.databricks,
        most_params=1600,
        most_tags=1600,
        has_experiment_zero=False,
        experiments_are_paths=True,
    ),
    # GitLab's source: lib/api/ml/mlflow, and Ml::ExperimentTracking::CandidateRepository.
    "gitlab": Service(
        title="GitLab",
        uri_pattern=r"https?://.*/api/v4/projects/[^/]+/ml/mlflow/?$",
        link=links.gitlab,
        param_length=250,
        writes_tags_once=True,
        filters_searches=False,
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
