"""The real plugins, clients and servers that stand between us and MLflow, all on loopback."""

import json
import math
import uuid

import pytest
from helpers import history, losses, save, statuses
from loopback import Loopback, Proxy
from postgres import PASSWORD
from trackers import Mlflow

ARN = "arn:aws:sagemaker:eu-west-1:000000000000:mlflow-tracking-server/named"


def points_in(request):
    return json.loads(request.body).get("metrics", []) if request.path.endswith("log-batch") else []


@pytest.mark.fresh_children
def test_sagemaker_requests_are_signed_for_the_named_arn_and_routed_to_it(mlflow, monkeypatch):
    throttled = iter([(429, {"message": "Rate exceeded"})])
    with Proxy(mlflow.uri) as sagemaker:
        sagemaker.fault = lambda request: points_in(request) and next(throttled, None)
        monkeypatch.setenv("SAGEMAKER_MLFLOW_CUSTOM_ENDPOINT", sagemaker.url)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", ARN.replace("named", "other").replace("eu-west-1", "us-east-2"))
        path = save("run", history(5))
        [result] = mlflow.export(path, to=f"mlflow={ARN}")
        assert "Unable to locate credentials); set AWS_PROFILE" in result.error and not sagemaker.requests

        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
        assert statuses(mlflow.export(path, to=f"mlflow={ARN}")) == ["created"]
    assert next(throttled, None) is None
    assert {request.headers["x-mlflow-sm-tracking-server-arn"] for request in sagemaker.requests} == {ARN}
    assert all("/eu-west-1/sagemaker-mlflow/" in request.headers["Authorization"] for request in sagemaker.requests)
    assert mlflow.only_run().series["loss"] == losses(history(5))


@pytest.mark.fresh_children
def test_databricks_is_not_sent_again_what_landed_without_an_answer(mlflow, monkeypatch):
    def lose_the_answer_to_writes(request):
        if request.path.endswith("runs/create"):
            workspace.answer(request)
            raise ConnectionError
        if points_in(request):
            workspace.answer(request)
            return 503, {"error_code": "TEMPORARILY_UNAVAILABLE", "message": "try again"}, {"Retry-After": 1}

    mlflow.project = f"/Shared/{mlflow.project}"
    with Proxy(mlflow.uri) as workspace, Loopback() as elsewhere:
        workspace.fault = lose_the_answer_to_writes
        monkeypatch.setenv("DATABRICKS_HOST", workspace.url)
        monkeypatch.setenv("DATABRICKS_TOKEN", "made-up")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", elsewhere.url)
        assert statuses(mlflow.export(save("run", history(5)), to="mlflow=databricks")) == ["created"]
    assert not elsewhere.requests
    [creation] = [request for request in workspace.requests if request.path.endswith("runs/create")]
    assert "databricks-sdk-py" in creation.headers["User-Agent"]
    # The server here would drop a repeated point, so the requests are counted.
    assert sum(len(points_in(request)) for request in workspace.requests) == 10
    assert mlflow.only_run().series["loss"] == losses(history(5))


def test_a_server_with_basic_auth(mlflow_with_login, monkeypatch):
    path = save("run", history(5))
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_PASSWORD", "wrong-word")
        [result] = mlflow_with_login.export(path)
    assert "HTTP 401: You are not authenticated" in result.error and "MLFLOW_TRACKING_PASSWORD" in result.error
    assert statuses(mlflow_with_login.export(path)) == ["created"]
    assert mlflow_with_login.only_run().series["loss"] == losses(history(5))


def test_postgresql_through_a_server_and_directly(postgres_uri, mlflow_on_postgres_url):
    served = Mlflow(mlflow_on_postgres_url, uuid.uuid4().hex)
    entries = [entry | {"odd": value} for entry, value in zip(history(3), [0.1 + 0.2, math.nan, 1e-300])]
    assert statuses(served.export(save("run", entries[:2]))) == ["created"]
    assert statuses(served.export(save("run", entries), to=f"mlflow={postgres_uri}")) == ["appended"]
    assert repr(served.only_run().series["odd"]) == "[(1, 0.30000000000000004), (2, nan), (3, 1e-300)]"

    [result] = served.export("run", to=f"mlflow={postgres_uri.replace(PASSWORD, 'wrong-word')}")
    assert "database refused" in result.error and "authentication failed" in result.error
    assert "wrong-word" not in repr(result)
