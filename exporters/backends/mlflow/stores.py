"""What kind of store a tracking URI names, and what has to be installed to open it."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlparse

from exporters.backends import TrackerError, TrackerUnreachable, cause

if TYPE_CHECKING:
    from mlflow import MlflowClient

FILE_SCHEMES = ("", "file")
SQL_SCHEMES = ("sqlite", "postgresql", "mysql", "mssql")
# SageMaker's plugin imports importlib-metadata without asking for it, and MLflow 3.19 does not bring it.
_PLUGINS = {"arn": "sagemaker-mlflow importlib-metadata", "azureml": "azureml-mlflow"}
_PACKAGES = {"psycopg": "psycopg[binary]", "psycopg2": "psycopg2-binary", "MySQLdb": "mysqlclient"}
_ONLY_IN_FULL_MLFLOW = ("sqlalchemy", "alembic")
_DATABASE_NOT_UP = re.compile("Connection refused|starting up|shutting down|too many|timeout|timed out", re.IGNORECASE)


def tracking_uri(where: str) -> str:
    """Turns a Windows path into a file URI, since MLflow would take its drive for a scheme."""
    has_drive = re.match("[A-Za-z]:", where)
    return Path(where).absolute().as_uri() if has_drive else where


def scheme_of(uri: str) -> str:
    """The scheme, without an SQL driver's name. Databricks' default profile is a bare word, which is no folder."""
    return "databricks" if uri in ("databricks", "databricks-uc") else urlparse(uri).scheme.partition("+")[0]


def sqlite_file(uri: str) -> Path:
    try:
        from sqlalchemy.engine import make_url
    except ModuleNotFoundError as error:
        raise _not_installed(error, "sqlite") from error
    database = make_url(uri).database
    if not database or ":memory:" in database:
        raise TrackerError("an SQLite database in memory would be gone when the export ends; name a file")
    return Path(database.removeprefix("file:"))


def open_client(uri: str) -> MlflowClient:
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    scheme = scheme_of(uri)
    try:
        if scheme in SQL_SCHEMES and scheme != "sqlite":
            _try_database(uri)
        return MlflowClient(uri)
    except MlflowException as error:
        if not hasattr(error, "supported_uri_schemes"):  # an unknown scheme's error, whose class varies by version
            raise
        if scheme in _PLUGINS:
            raise TrackerUnreachable(f"MLflow needs a plugin for {scheme}: pip install {_PLUGINS[scheme]}") from error
        raise TrackerUnreachable(
            f"MLflow knows no scheme {scheme}: install the plugin that adds it, or name a server as http://HOST:PORT, "
            f"a database as one of {', '.join(SQL_SCHEMES)}, or a folder as ./FOLDER"
        ) from error
    except ModuleNotFoundError as error:
        raise _not_installed(error, scheme) from error


def _not_installed(error: ModuleNotFoundError, scheme: str) -> TrackerUnreachable:
    module = (error.name or "").partition(".")[0]
    if module in _ONLY_IN_FULL_MLFLOW:
        return TrackerUnreachable(
            f"MLflow's client alone opens no database, since it lacks {module}: "
            "install the extra trainer-replay[mlflow], or name a server"
        )
    return TrackerUnreachable(f'MLflow needs {module} for {scheme}: pip install "{_PACKAGES.get(module, module)}"')


def _try_database(uri: str) -> None:
    """Connects once, and raises if that fails. MLflow would try for minutes, even with a wrong password."""
    from mlflow.exceptions import MlflowException
    from mlflow.protos.databricks_pb2 import TEMPORARILY_UNAVAILABLE
    from sqlalchemy import create_engine
    from sqlalchemy.exc import ArgumentError, DBAPIError
    from sqlalchemy.pool import NullPool

    try:
        create_engine(uri, poolclass=NullPool).connect().close()
    except (ArgumentError, DBAPIError) as error:
        reason = cause(getattr(error, "orig", error))
        if _DATABASE_NOT_UP.search(reason):
            raise MlflowException(reason, TEMPORARILY_UNAVAILABLE) from error
        raise TrackerUnreachable(
            f"MLflow's database refused: {reason}; check the driver, user, password, host and database in the URI"
        ) from error
