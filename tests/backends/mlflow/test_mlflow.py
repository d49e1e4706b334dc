"""What is particular to MLflow."""

import json

import pytest
from helpers import EXAMPLE, history, noticed, save, start, statuses, strict_results
from loopback import Proxy

import exporters


@pytest.mark.fresh_children
def test_a_run_has_its_own_times_and_outcome_in_the_experiment_of_the_environment(mlflow, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow.uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", mlflow.project)
    [result] = exporters.export(EXAMPLE, "mlflow", start_time="2025-03-01T12:00:00Z", end_time="2025-03-01T13:00:00Z")
    run = mlflow.only_run()
    info = run.raw.info
    assert (info.status, info.start_time, info.end_time - info.start_time) == ("FINISHED", 1740830400000, 3_600_000)
    assert (run.tags["outcome.finished"], run.tags["outcome.final_tokens"]) == ("True", "7680")
    assert result.location == f"{mlflow.uri}/#/experiments/{info.experiment_id}/runs/{info.run_id}"


def test_appending_one_percent_sends_one_percent(mlflow):
    mlflow.export(save("run", history(2000)))
    with Proxy(mlflow.uri) as proxy:
        assert statuses(mlflow.export(save("run", history(2020)), to=f"mlflow={proxy.url}")) == ["appended"]
    batches = [json.loads(each.body) for each in proxy.requests if each.path.endswith("log-batch")]
    assert sum(len(batch.get("metrics", ())) for batch in batches) == 40
    assert not any("get-history" in each.path for each in proxy.requests)


def test_many_long_or_illegal_params_arrive_with_notices(mlflow):
    params = {f"p{number}": "x" * 400 for number in range(150)} | {"a@b": "y" * 7000}
    [result] = mlflow.export(save("run", history(1)), params=params)
    assert noticed(result, "a@b as a_b") and noticed(result, "first 6,000 characters")
    assert len(mlflow.only_run().params) == 151


def test_a_deleted_experiment_is_named(mlflow):
    mlflow.client.delete_experiment(mlflow.client.create_experiment(mlflow.project))
    assert "is deleted; restore it" in mlflow.export(EXAMPLE)[0].error


def test_x_axis_says_how_to_choose_it(mlflow):
    assert noticed(mlflow.export(EXAMPLE, x_axis="tokens")[0], "X-axis, Metric, tokens_seen")


def test_exports_by_experiment_name_and_by_id_take_turns(mlflow, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", mlflow.client.create_experiment(mlflow.project))
    path = save("run", history(1500))
    both = [start("export", path, "--json", *arguments) for arguments in (mlflow.arguments, ["--to", mlflow.to])]
    assert sorted(strict_results(each.communicate()[0])[0]["status"] for each in both) == ["created", "unchanged"]
