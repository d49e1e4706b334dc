"""What an MLflow URI is taken for, and which failures are tried again."""

import json
import logging
import os
import sys

import pytest
import requests
from helpers import history, losses, save, statuses
from loopback import Loopback, Proxy, dead_server

from exporters.backends import Target, TrackerError
from exporters.backends.mlflow.connection import Connection
from exporters.backends.mlflow.transport import HttpFailure, single_attempt

ARN = "arn:aws:sagemaker:eu-west-1:000000000000:mlflow-tracking-server/named"
AZURE = "azureml://127.0.0.1/mlflow/v1.0/subscriptions/s/resourceGroups/g/workspaces/w"


@pytest.fixture
def connect():
    yield lambda uri, seconds=30: Connection(Target(where=uri, timeout_seconds=seconds))
    logging.disable(logging.NOTSET)


def look_up(client):
    return client.get_experiment("0")


def failure(connection):
    with pytest.raises(TrackerError) as caught:
        connection.call(look_up)
    return str(caught.value)


@pytest.mark.parametrize(
    ("uri", "kind"),
    [
        *[(uri, "server") for uri in (ARN, AZURE, "databricks", "databricks://me", "http://127.0.0.1", "plugin://x")],
        *[(uri, "database") for uri in ("sqlite:///a.db", "postgresql://127.0.0.1/a", "mysql+pymysql://127.0.0.1/a")],
        *[(uri, "folder") for uri in ("mlruns", "./a:b", "file:///mlruns", "C:\\mlruns", "d:/mlruns")],
    ],
)
def test_whatever_is_no_folder_or_database_is_a_server(connect, uri, kind):
    connection = connect(uri)
    assert (connection.is_server, connection.is_file_store) == (kind == "server", kind == "folder")


def test_a_path_with_a_drive_is_opened_as_that_folder(connect, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    folder = str(tmp_path / "mlruns") if os.name == "nt" else "C:\\mlruns"
    connection = connect(folder)
    connection.call(lambda client: client.create_experiment("new"))
    assert connection.path == tmp_path / folder and connection.exists


@pytest.mark.parametrize(
    ("uri", "remedy"),
    [
        (ARN, "pip install sagemaker-mlflow importlib-metadata"),
        (AZURE, "pip install azureml-mlflow"),
        ("postgres://127.0.0.1/a", "knows no scheme postgres"),
        ("postgresql+psycopg2://127.0.0.1/a", 'pip install "psycopg2-binary"'),
        ("mysql://127.0.0.1/a", 'pip install "mysqlclient"'),
        ("mysql+pymysql://127.0.0.1/a", 'pip install "pymysql"'),
        ("mysql+typo://127.0.0.1/a", "check the driver"),
    ],
)
def test_a_missing_plugin_or_driver_gives_the_remedy(connect, monkeypatch, uri, remedy):
    from mlflow.tracking._tracking_service.utils import _tracking_store_registry

    for scheme in ("arn", "azureml"):
        monkeypatch.delitem(_tracking_store_registry._registry, scheme, raising=False)
    for driver in ("psycopg2", "MySQLdb", "pymysql"):
        monkeypatch.setitem(sys.modules, driver, None)
    assert remedy in failure(connect(uri))


@pytest.mark.parametrize(
    ("status", "body", "words", "remedy"),
    [
        (401, {"message": "401 Unauthorized"}, "401 Unauthorized", "MLFLOW_TRACKING_TOKEN"),
        (403, {"error": "insufficient_scope"}, "insufficient_scope", "who may edit"),
        (403, b"Invalid Host header", "Invalid Host header", "--allowed-hosts"),
        (413, b"<html><head><title>x</title></head><h1>Too Large</h1></html>", "413: Too Large", "1 MB"),
        (413, {"message": "too big"}, "too big", "1 MB"),
        (404, {"message": "404 Project Not Found"}, "Project Not Found", "check that the URI"),
        (200, b"<html>Sign in</html>", "Sign in", "check that the URI"),
        (422, {"message": {"name": ["is too long"]}}, "is too long", ""),
        (400, [], "HTTP 400", ""),
        (501, b"", "Not Implemented", ""),
    ],
)
def test_a_refusal_that_will_not_pass_is_asked_for_once(connect, status, body, words, remedy):
    with Loopback() as server:
        server.fault = lambda request: (status, body)
        message = failure(connect(server.url))
    assert words in message and remedy in message
    assert len(server.requests) == 1


@pytest.mark.parametrize("status", [408, 429, 503])
def test_a_failure_that_may_pass_is_tried_until_the_timeout_and_then_quoted(connect, status):
    with Loopback() as server:
        connection = connect(server.url, 1)
        assert connection.client
        server.fault = lambda request: (status, {"message": "back at noon"})
        assert f"no progress for 1 s: HTTP {status}: back at noon" in failure(connection)
    assert len(server.requests) > 1


def test_tls_to_a_plain_server_gives_the_remedy(connect):
    with Loopback() as server:
        assert "starts with http://" in failure(connect(server.url.replace("http", "https")))


def test_the_timeout_holds_when_databricks_is_silent(connect, monkeypatch):
    with Loopback() as server:
        server.delay = 30
        monkeypatch.setenv("DATABRICKS_HOST", server.url)
        monkeypatch.setenv("DATABRICKS_TOKEN", "made-up")
        assert "no progress for 1 s: timed out" in failure(connect("databricks", 1))
    assert len(server.requests) == 1


@pytest.mark.parametrize(("status", "remedy"), [(401, "DATABRICKS_TOKEN"), (403, "DATABRICKS_TOKEN"), (413, "1 MB")])
def test_a_refusal_by_databricks_is_asked_for_once(connect, monkeypatch, status, remedy):
    with Loopback() as server:
        server.fault = lambda request: (status if "/mlflow/" in request.path else 404, {"message": "not so"})
        monkeypatch.setenv("DATABRICKS_HOST", server.url)
        monkeypatch.setenv("DATABRICKS_TOKEN", f"made-up-{status}")
        message = failure(connect("databricks"))
    assert f"HTTP {status}: not so" in message and remedy in message
    assert sum("/mlflow/" in request.path for request in server.requests) == 1


def test_databricks_without_credentials_gives_the_remedy(connect, monkeypatch):
    with Loopback() as server:
        server.fault = lambda request: (404, {})
        monkeypatch.setenv("DATABRICKS_HOST", server.url)
        assert "set DATABRICKS_HOST and DATABRICKS_TOKEN" in failure(connect("databricks"))


def test_a_database_that_is_down_is_tried_until_the_timeout(connect):
    with dead_server() as url:
        message = failure(connect(url.replace("http", "postgresql+psycopg2"), 0.5))
    assert "no progress for 0.5 s" in message and "refused" in message


def test_a_batch_that_lands_after_the_next_export_is_not_doubled(mlflow):
    queued = []

    def give_up_on_points(request):
        if request.path.endswith("log-batch") and json.loads(request.body).get("metrics"):
            queued.append(request)
            return (504 if len(queued) == 1 else 403), {}  # the refusal ends the export

    with Proxy(mlflow.uri) as gateway:
        gateway.fault = give_up_on_points
        os.utime(save("run/checkpoint-2", history(2)), (1.7e9, 1.7e9))
        assert mlflow.export("run", to=f"mlflow={gateway.url}")[0].status == "failed"
        save("run/checkpoint-4", history(4))
        assert statuses(mlflow.export("run")) == ["appended"]
        assert gateway.answer(queued[0])[0] == 200
    assert mlflow.only_run().series["loss"] == losses(history(4))


def test_requests_is_left_as_it_was():
    plain, session = requests.adapters.HTTPAdapter.send, requests.Session()
    session.mount("http://", adapter := requests.adapters.HTTPAdapter(max_retries=3))
    with dead_server() as url, pytest.raises(HttpFailure), single_attempt(5):
        with single_attempt(5):
            pass
        session.get(f"{url}/api/2.0/mlflow/runs/get")
    assert requests.adapters.HTTPAdapter.send is plain and adapter.max_retries.total == 3
