"""Hosted MLflow services, as stand-ins, and what their profiles make of a run."""

import json
from contextlib import contextmanager

import pytest
from helpers import TOKEN, history, losses, noticed, save, statuses, write
from loopback import Proxy
from mlflow_proxy import Azure, GitLab, WithoutColons, add_a_strangers_run, backend_in_this_process

from exporters.backends import Details, Target, TrackerError
from exporters.backends.mlflow.backend import MlflowBackend
from exporters.backends.mlflow.details import Fitting
from exporters.backends.mlflow.services import SERVICES, RunAddress, choose_service

WORKSPACE = "/subscriptions/s/resourceGroups/g/providers/Microsoft.MachineLearningServices/workspaces/w"


@pytest.fixture(autouse=True)
def in_this_process():
    with backend_in_this_process():
        yield


@contextmanager
def hosted(stand_in, mlflow):
    with stand_in(mlflow.uri) as service:
        options = {"mlflow.service": "azure", "mlflow.lag": "0.2"} if stand_in is Azure else {}
        yield service, {"to": f"mlflow={service.uri}", "options": options}


@pytest.mark.parametrize("stand_in", [Azure, GitLab])
def test_a_wide_run_with_300_params_is_created_appended_and_verified(mlflow, stand_in):
    add_a_strangers_run(mlflow)
    entries = [entry | {f"rewards/r{n}": n / 2 for n in range(20) if entry["step"] % 30 == 0} for entry in history(300)]
    config = {"learning_rate": 1e-6, "seed": 7, "model_type": "qwen2"} | {f"p{n}": "x" * 2 * n for n in range(296)}
    write("run/config.json", config)
    with hosted(stand_in, mlflow) as (_, where):
        where["params"] = {"mine": 1}
        [created] = mlflow.export(save("run", entries[:280]), tags={"stage": "early"}, **where)
        again = mlflow.export("run", **where)
        grown = mlflow.export(save("run", entries), tags={"stage": "late", "stage.rev-9": "x"}, **where)
        last = mlflow.export("run", tags={"stage": "late"}, **where)
        results = [created, *again, *grown, *last, *mlflow.verify("run", **where)]
    assert statuses(results) == ["created", "unchanged", "appended", "unchanged", "verified"]
    assert not noticed(last[0], "updated") and not noticed(last[0], "changed the tag")
    run = mlflow.runs()["run"]
    assert run.series["loss"] == losses(entries)
    assert {"learning_rate", "seed", "model_type", "mine"} <= run.params.keys()
    if stand_in is Azure:
        assert len(run.params) == 192 and noticed(created, "Azure ML takes 200 params")
    else:
        assert len(run.params) == 300 and noticed(created, "first 250 characters")
        assert (run.tags["stage"], run.tags["stage.rev-2"], run.tags["stage.rev-9_"]) == ("early", "late", "x")


def test_a_later_export_adds_only_the_params_that_the_run_has_room_for(mlflow):
    with hosted(Azure, mlflow) as (_, where):
        mlflow.export(save("run", history(2)), params={f"p{n}": n for n in range(198)}, **where)
        [later] = mlflow.export("run", params={f"q{n}": n for n in range(5)}, **where)
    assert later.status == "unchanged" and noticed(later, "has no room for q2, q3")
    assert len(mlflow.runs()["run"].params) == 200


def test_gitlab_gets_each_file_once_though_it_lists_none(mlflow):
    save("run", history(2))
    write("run/notes.json", {"a": 1})
    write("run/plots/loss.json", {"b": 1})
    with hosted(GitLab, mlflow) as (service, where):
        where["attach"] = ["notes.json", "plots"]
        results = [*mlflow.export("run", **where), *mlflow.export("run", **where)]
        write("run/plots/loss.json", {"b": 2})
        results += mlflow.export("run", **where)
    assert statuses(results) == ["created", "unchanged", "appended"]
    files = {path.partition("/files/")[2]: json.loads(body) for path, body in service.files.items()}
    assert (files["notes.json"], files["plots/loss.json"]) == ({"a": 1}, {"b": 2})
    assert sum(each.method == "PUT" and each.path.endswith("notes.json") for each in service.requests) == 1


def test_a_server_without_metric_history_is_named_as_the_reason(mlflow):
    with hosted(GitLab, mlflow) as (service, where):
        service.has_history = False
        [checked] = mlflow.export(save("run", history(2)), verify=True, **where)
        assert statuses(mlflow.export(save("run", history(4)), **where)) == ["appended"]
    assert checked.status == "failed" and "no metric history" in checked.error and "the URI" not in checked.error
    assert mlflow.only_run().series["loss"] == losses(history(4))


def with_colons(steps):
    return [entry | {"f1:a": entry["step"], "f1_a": 0.5, "top:p@5": 2.0} for entry in history(steps)]


def test_no_name_has_a_colon(mlflow):
    with hosted(WithoutColons, mlflow) as (_, where):
        where |= {"params": {"p:q": 1}, "tags": {"t:u": "v"}, "verify": True}
        results = [mlflow.export(save("run", with_colons(steps)), **where)[0] for steps in (2, 3)]
    run = mlflow.only_run()
    assert statuses(results) == ["created", "appended"]
    assert run.series["f1_a_2"] == [(1, 1), (2, 2), (3, 3)] and len(run.series["top_p_5"]) == 3
    assert (run.params["p_q"], run.tags["t_u"]) == ("1", "v")


def test_what_an_earlier_release_stored_with_a_colon_keeps_its_name(mlflow, monkeypatch):
    with monkeypatch.context() as earlier:
        for module in ("backend", "details"):
            earlier.setattr(f"exporters.backends.mlflow.{module}.legal_name", lambda key, *_: key.replace("@", "_"))
        mlflow.export(save("run", with_colons(2)), params={"p:q": 1}, tags={"t:u": "v"})
    before = mlflow.only_run()
    assert statuses(mlflow.verify("run")) == ["verified"]
    grown = mlflow.export(save("run", with_colons(3)), params={"p:q": 1}, tags={"t:u": "w"}, verify=True)
    run = mlflow.only_run()
    assert statuses(grown) == ["appended"] and run.series.keys() == before.series.keys()
    assert run.series["f1:a"] == [(1, 1), (2, 2), (3, 3)] and len(run.series["top:p_5"]) == 3
    assert run.params == before.params and run.tags["t:u"] == "w" and "t_u" not in run.tags


def test_a_live_run_is_repaired_under_its_names_with_colons(mlflow):
    client, entries = mlflow.client, with_colons(12)
    run_id = client.create_run(client.create_experiment(mlflow.project)).info.run_id
    for entry in entries[:10]:
        for key in entry.keys() - {"step"}:
            client.log_metric(run_id, key.replace("@", "_"), entry[key], step=entry["step"])
    client.set_terminated(run_id)
    before = mlflow.only_run()
    results = [*mlflow.export(save("run", entries), repair=True), *mlflow.verify("run")]
    run = mlflow.only_run()
    assert statuses(results) == ["appended", "verified"] and run.series.keys() == before.series.keys()
    assert len(run.series["f1:a"]) == len(run.series["top:p_5"]) == 12


def test_lagging_reads_double_nothing_after_lost_replies(mlflow):
    lost = set()

    def lose_the_first_reply(request):
        kind = "create" if request.path.endswith("runs/create") else b'"metrics"' in request.body
        if kind and kind not in lost:
            lost.add(kind)
            service.answer(request)
            return 504, {}

    with hosted(Azure, mlflow) as (service, where):
        service.lag, service.fault, where["options"]["mlflow.lag"] = 0.5, lose_the_first_reply, "0.7"
        assert statuses(mlflow.export(save("run", history(3)), verify=True, **where)) == ["created"]
    batches = [json.loads(each.body) for each in service.requests if each.path.endswith("log-batch")]
    assert len(lost) == 2 and sum(len(batch.get("metrics", ())) for batch in batches) == 6
    assert mlflow.only_run().series["loss"] == losses(history(3))


def test_an_export_ends_only_when_its_writes_can_be_read(mlflow):
    with hosted(Azure, mlflow) as (service, where):
        service.lag, where["options"]["mlflow.lag"] = 0.4, "0.01"
        results = [*mlflow.export(save("run", history(3)), **where), *mlflow.export("run", verify=True, **where)]
    assert statuses(results) == ["created", "unchanged"]


def test_too_many_metrics_fail_before_anything_is_written(mlflow):
    save("run", [{"step": 1, **{f"m{n}": n for n in range(51)}}])
    with hosted(Azure, mlflow) as (service, where):
        [result] = mlflow.export("run", **where)
    assert "takes 50 metrics in a run, and this one has 51" in result.error and "--exclude" in result.error
    assert {request.method for request in service.requests} <= {"GET"}


def test_refused_params_hold_no_point_back(mlflow):
    with hosted(Azure, mlflow) as (service, where):
        params = {f"p{n}": n for n in range(201)}
        [result] = mlflow.export(save("run", history(3)), params=params, to=where["to"])
        service.catch_up()
    assert "the points are stored" in result.error and "Limit=200" in result.error
    assert mlflow.only_run().series["loss"] == losses(history(3))


def test_a_run_that_two_machines_create_at_once_is_reported(mlflow):
    with Proxy(mlflow.uri) as proxy:
        proxy.fault = lambda request: request.path.endswith("runs/create") and proxy.answer(request) and None
        [result] = mlflow.export(save("run", history(3)), to=f"mlflow={proxy.url}")
    assert "another export created run run at the same time" in result.error
    assert statuses(mlflow.export("run", verify=True)) == ["differs"]  # until the empty one is gone
    assert statuses(mlflow.export("run", replace=True, verify=True)) == ["replaced"] and mlflow.only_run()


def test_the_variables_of_the_live_callback_and_nul(mlflow, monkeypatch):
    monkeypatch.setenv("MLFLOW_TAGS", json.dumps({"team": "a", "size": 7, "stage": "old", "note": TOKEN}))
    monkeypatch.setenv("MLFLOW_MAX_LOG_PARAMS", "2")
    write("run/config.json", {"mine": 0, "seed": 1, "learning_rate": 0.5, "vocab_size": 2})
    described = {"tags": {"stage": "new"}, "params": {"mine": "a\0b"}}
    [result] = mlflow.export(save("run", history(1)), name="r\0n", **described)
    run = mlflow.runs()["r\ufffdn"]
    assert noticed(result, "in the run's name")
    assert run.params == {"learning_rate": "0.5", "mine": "a\ufffdb"} and noticed(result, "stands for it in mine")
    assert noticed(result, "MLFLOW_MAX_LOG_PARAMS is 2, so these are left out: seed, vocab_size")
    assert (run.tags["team"], run.tags["size"], run.tags["stage"]) == ("a", "7", "new") and TOKEN not in str(run.tags)
    experiment = mlflow.client.get_experiment_by_name(mlflow.project)
    assert experiment.tags["mlflow.experimentKind"] == "custom_model_development"

    mlflow.client.log_param(run.raw.info.run_id, "released", "a\0b")
    [result] = mlflow.export("run", params={"released": "a\0b"}, tags=described["tags"], verify=True)
    assert result.status == "unchanged" and not noticed(result, "cannot change")
    monkeypatch.setenv("MLFLOW_TAGS", "team=a")
    assert "must be a JSON object" in mlflow.export("run")[0].error


def test_a_workspace_has_no_experiment_zero_and_is_in_the_link(mlflow, monkeypatch):
    monkeypatch.setenv("MLFLOW_WORKSPACE", "team-a")
    with Proxy(mlflow.uri) as proxy:  # which drops the workspace's header, since this server has none
        proxy.fault = lambda request: "server-info" in request.path and (200, {"workspaces_enabled": True})
        [result] = mlflow.export(save("run", history(2, parts_at=1)), to=f"mlflow={proxy.url}", project=None)
    assert result.status == "created" and result.location.endswith(f"/runs/{result.run_id}?workspace=team-a")
    assert any(each.path.endswith("experiment_name=Default") for each in proxy.requests)
    assert not any(each.path.endswith("experiments/get?experiment_id=0") for each in proxy.requests)


def test_databricks_wants_a_path_for_an_experiment(mlflow):
    options = {"mlflow.service": "databricks"}
    [result] = mlflow.export(save("run", history(1)), options=options)
    assert f"--experiment /Users/YOUR_LOGIN/{mlflow.project}" in result.error
    [result] = mlflow.export("run", options=options, project=f"/Shared/{mlflow.project}")
    assert result.location.startswith(f"{mlflow.uri}/ml/experiments/")


@pytest.mark.parametrize(
    ("uri", "name", "link"),
    [
        (
            f"azureml://x.api.azureml.ms/mlflow/v1.0{WORKSPACE}",
            "azure",
            f"https://ml.azure.com/runs/r?wsid={WORKSPACE}",
        ),
        ("https://x.api.azureml.ms/mlflow", "azure", None),
        ("https://git.example/api/v4/projects/7/ml/mlflow", "gitlab", "https://git.example/projects/7"),
        ("https://git.example/api/v4/projects/a%2Fb/ml/mlflow", "gitlab", "https://git.example/a/b/-/ml/experiments/1"),
        ("arn:aws:sagemaker:eu-west-1:1:mlflow-tracking-server/x", "sagemaker", None),
        ("https://databricks.example", "open-source", "https://databricks.example/#/experiments/1/runs/r"),
        ("databricks-runs", "open-source", None),
    ],
)
def test_the_uri_names_the_service(uri, name, link):
    service = choose_service(Target(), uri)
    assert service == SERVICES[name]
    assert service.link(RunAddress(uri, uri if uri.startswith("http") else None, "1", "r")) == link


@pytest.mark.parametrize("options", [{"service": "azur"}, {"lag": "-1"}])
def test_a_wrong_option_is_named(options):
    with pytest.raises(TrackerError, match=f"mlflow.{next(iter(options))} is"):
        choose_service(Target(options=options), "databricks")


def test_keys_that_differ_only_in_case_are_numbered_only_for_mysql():
    def params(uri):
        return Fitting(choose_service(Target(), uri), notices).fit(Details({"Seed": 1, "seed": 2})).params

    notices = []
    assert params("sqlite:///runs.db") == {"Seed": "1", "seed": "2"} and not notices
    assert params("mysql+pymysql://db/runs") == {"Seed_2": "1", "seed": "2"} and "Seed as Seed_2" in notices[0]
    backend = MlflowBackend(Target("mysql+pymysql://127.0.0.1/runs"))  # connects to nothing until it is asked
    assert [backend.metric_name("Loss", taken) for taken in ([], ["loss"], ["loss", "LOSS_2"])] == [
        "Loss",
        "Loss_2",
        "Loss_3",
    ]


def test_the_users_tags_come_before_results_within_azures_limits():
    notices = []
    tags = {"k" * 200: "v" * 2000} | {f"t{n}": "" for n in range(29)}
    fitted = Fitting(SERVICES["azure"], notices).fit(Details({}, tags, {f"r{n}": n for n in range(9)}))
    assert (len(fitted.tags), len(fitted.results), fitted.tags["k" * 85]) == (30, 5, "v" * 1000)
    assert "left out: r5, r6, r7, r8" in notices[0]
