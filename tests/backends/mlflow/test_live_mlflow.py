"""Runs that were logged live, in a real MLflow server."""

import json
import sqlite3
import time
from contextlib import closing

import pytest
from helpers import EXAMPLE, history, losses, noticed, save, statuses, write
from loopback import Proxy
from mlflow_proxy import Azure, GitLab, backend_in_this_process

PARENT = "mlflow.parentRunId"
LONG_AGO_MS = 1_600_000_000_000


@pytest.fixture(autouse=True)
def in_this_process():
    with backend_in_this_process():
        yield


def log_run(client, project, name, points, params=None, tags=None, status="FINISHED", start_ms=LONG_AGO_MS):
    """Each point is a key, a value, a time and a step."""
    from mlflow.entities import Metric, Param

    experiment = client.get_experiment_by_name(project)
    experiment_id = experiment.experiment_id if experiment else client.create_experiment(project)
    run_id = client.create_run(experiment_id, start_ms, tags, name).info.run_id
    client.log_batch(run_id, [Metric(*point) for point in points], [Param(*each) for each in (params or {}).items()])
    if status != "RUNNING":
        client.set_terminated(run_id, status, max(point[2] for point in points) + 3_600_000)
    return run_id


def points_of(entries, start_ms=LONG_AGO_MS):
    return [(key, each[key], start_ms + each["step"], each["step"]) for each in entries for key in ("loss", "epoch")]


def copy_live_runs(mixed, tracker):
    """Through the client, since each release of MLflow opens only its own schema. Returns the ids by their old ones."""
    ids = {}
    with closing(sqlite3.connect(mixed / "mlflow.db")) as database:
        for old, name, status, start in database.execute("SELECT run_uuid, name, status, start_time FROM runs"):
            points, params, tags = (
                database.execute(f"SELECT key, value{more} FROM {table} WHERE run_uuid = ?", [old]).fetchall()
                for table, more in (("metrics", ", timestamp, step"), ("params", ""), ("tags", ""))
            )
            earlier = start - LONG_AGO_MS  # or an open run might look busy
            points = [(key, value, time_ms - earlier, step) for key, value, time_ms, step in points]
            ids[old[:6]] = log_run(tracker.client, tracker.project, name, points, dict(params), dict(tags), status)
    return ids


def contents(tracker, run_id):
    client = tracker.client
    run = client.get_run(run_id)
    histories = (client.get_metric_history(run_id, key) for key in run.data.metrics)
    points = {(each.key, each.step, each.timestamp, each.value) for series in histories for each in series}
    return {"info": dict(run.info), "params": run.data.params, "tags": run.data.tags, "points": points}


def assert_only_added(before, after):
    assert before["points"] <= after["points"]
    assert before["params"].items() <= after["params"].items() and before["tags"].items() <= after["tags"].items()
    old, new = before["info"], after["info"]
    assert all(old[key] == new[key] for key in ("run_name", "start_time", "artifact_uri"))
    assert (old["end_time"] or 0) <= (new["end_time"] or 0) and old["status"] in ("RUNNING", new["status"])


def test_an_archive_becomes_one_run_for_each_training(mlflow, mixed):
    ids = copy_live_runs(mixed, mlflow)
    before = {run_id: contents(mlflow, run_id) for run_id in ids.values()}
    first = mlflow.export(mixed / "runs", repair=True, verify=True)
    assert sorted((each.status, each.live) for each in first) == [("appended", True)] * 4 + [("created", False)] * 7
    assert statuses(mlflow.export(mixed / "runs", repair=True)) == ["unchanged"] * 11

    runs = mlflow.client.search_runs([mlflow.client.get_experiment_by_name(mlflow.project).experiment_id])
    parents = {run.info.run_id: run.data.tags[PARENT] for run in runs if PARENT in run.data.tags}
    assert len(runs) == 13 and parents == {ids["e04b9e"]: ids["645e28"], ids["5f91f0"]: ids["645e28"]}
    for run_id, old in before.items():
        assert_only_added(old, contents(mlflow, run_id))
    for whole, last_step in (("645e28", 80), ("41b284", 60)):
        steps = [point.step for point in mlflow.client.get_metric_history(ids[whole], "loss")]
        assert sorted(steps) == list(range(5, last_step + 1, 5))


def test_nothing_changes_unasked_and_neither_a_deleted_nor_a_busy_run_is_repaired(mlflow):
    client, entries, now_ms = mlflow.client, history(8), int(time.time() * 1000)
    ids = [
        log_run(client, mlflow.project, "deleted", points_of(entries)),
        log_run(client, mlflow.project, "busy", points_of(entries[:5], now_ms), status="RUNNING", start_ms=now_ms),
        log_run(client, mlflow.project, "whole", points_of(history(8, parts_at=1))),
    ]
    client.delete_run(ids[0])
    before = [contents(mlflow, run_id) for run_id in ids]
    [beside] = mlflow.export(save("run", entries), repair=True)
    [whole] = mlflow.export(save("other", history(8, parts_at=1)), tags={"a": "b"}, verify=True)
    assert beside.status == "created" and noticed(beside, "may still be being written")
    assert (whole.status, whole.live, whole.run_id) == ("unchanged", True, ids[2])
    assert [contents(mlflow, run_id) for run_id in ids] == before


def test_a_repair_that_stops_at_any_write_is_finished_by_the_next(mlflow):
    def stop_after_the_allowed_writes(request):
        is_new_write = request.method == "POST" and "search" not in request.path and request.body not in seen
        if stopped or (is_new_write and len(seen) == allowed):
            stopped.append(request)
            return 400, {"error_code": "BAD_REQUEST", "message": "stopped"}
        if is_new_write:
            seen.append(request.body)

    path = save("run", history(8))
    with Proxy(mlflow.uri) as proxy:
        proxy.fault = stop_after_the_allowed_writes
        for allowed in range(1, 20):
            seen, stopped, project = [], [], f"{mlflow.project}-{allowed}"
            run_id = log_run(mlflow.client, project, "live", points_of(history(8)[2:6]), status="FAILED")
            before = contents(mlflow, run_id)
            mlflow.export(path, to=f"mlflow={proxy.url}", project=project, repair=True)
            [result] = mlflow.export(path, project=project, repair=True, verify=True)
            assert result.ok and result.run_id == run_id
            after = contents(mlflow, run_id)
            assert_only_added(before, after)
            assert sorted((step, value) for key, step, _, value in after["points"] if key == "loss") == losses(
                history(8)
            )
            if not stopped:
                break
    assert allowed > 4 and not stopped
    assert statuses(mlflow.export(save("run", history(9)), project=project, verify=True)) == ["appended"]
    assert mlflow.client.get_run(run_id).info.status == "FAILED"


def test_legs_keep_their_parents_and_make_no_cycle(mlflow):
    client, entries = mlflow.client, history(12)

    def part(steps, parent=None, project=mlflow.project):
        return log_run(client, project, "live", points_of(entries[:steps]), tags={PARENT: parent} if parent else {})

    above = part(4, "0" * 32)
    top, free = part(5), part(6)
    whole = part(9, top)
    [result] = mlflow.export(save("run", entries), repair=True)
    parents = [client.get_run(each).data.tags.get(PARENT) for each in (above, top, free, whole)]
    assert result.run_id == whole and parents == ["0" * 32, None, whole, top]

    unseen_ancestor = part(7)
    client.set_tag(top, PARENT, part(1, unseen_ancestor, project=f"{mlflow.project}-other"))
    [result] = mlflow.export("run", repair=True)
    assert "nested under its own attempt" in result.error and PARENT not in client.get_run(unseen_ancestor).data.tags


@pytest.mark.parametrize("stand_in", [Azure, GitLab])
def test_a_repair_keeps_within_a_services_rules(mlflow, stand_in):
    from mlflow import MlflowClient

    write("run/config.json", {"learning_rate": 0.5} | {f"ours{n}": n for n in range(9)})
    with stand_in(mlflow.uri) as service:
        options = {"mlflow.service": "azure", "mlflow.lag": "0.2"} if stand_in is Azure else {}
        where = {"to": f"mlflow={service.uri}", "options": options, "repair": True, "verify": True}
        params, tags = {f"p{n}": "1" for n in range(199)}, {f"t{n}": "1" for n in range(40)}
        client = MlflowClient(service.uri)
        leg = log_run(client, mlflow.project, "leg", points_of(history(4)))
        run_id = log_run(client, mlflow.project, "live", points_of(history(6)), params, tags)
        if stand_in is Azure:
            service.catch_up()
        [repaired] = mlflow.export(save("run", history(8)), tags={f"u{n}": "" for n in range(9)}, **where)
        later = [*mlflow.export(save("run", history(9)), **where), *mlflow.export("run", **where)]
    assert statuses([repaired, *later]) == ["appended", "appended", "unchanged"]
    runs = mlflow.runs()
    assert runs["live"].series["loss"] == losses(history(9)) and runs["leg"].tags[PARENT] == run_id != leg
    assert runs["live"].params["learning_rate"] == "0.5"
    assert bool(noticed(repaired, "has no room for")) == (stand_in is Azure)


def crowd(database_path, model_id, count, kept_params=("output_dir", "learning_rate", "seed", "max_steps")):
    """Copies of a run with other last values. One in ten has its output folder."""
    with closing(sqlite3.connect(database_path, timeout=60)) as database, database:
        database.execute("CREATE TEMP TABLE copies (id, n)")
        database.executemany("INSERT INTO copies VALUES (?, ?)", [(f"{n:04}{model_id[4:]}", n) for n in range(count)])
        other_folder = "CASE WHEN key = 'output_dir' AND n % 10 THEN value || n ELSE value END"
        for table, changes, condition in (
            ("runs", {}, "1"),
            ("tags", {}, "1"),
            ("params", {"value": other_folder}, f"key IN (SELECT value FROM json_each('{json.dumps(kept_params)}'))"),
            ("latest_metrics", {"value": "value + n + 1"}, "1"),
            ("metrics", {"value": "value + n + 1"}, "key = 'loss' AND n % 10 = 0"),
        ):
            columns = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(({"run_uuid": "id"} | changes).get(column, column) for column in columns)
            rows = f"SELECT {values} FROM {table}, copies WHERE run_uuid = ? AND {condition}"
            database.execute(f"INSERT INTO {table} {rows}", [model_id])


def test_two_repairs_beside_a_thousand_runs_take_few_requests(mlflow, mlflow_folder, mixed):
    ids = copy_live_runs(mixed, mlflow)
    crowd(mlflow_folder / "server.db", ids["aec149"], 1000)
    with Proxy(mlflow.uri) as proxy:
        sources = [mixed / "runs" / name for name in ("live-full", "live-logger-died")]
        results = mlflow.export(sources, to=f"mlflow={proxy.url}", repair=True)
    assert [each.run_id for each in results] == [ids["aec149"], ids["41b284"]]
    assert statuses(results) == ["appended"] * 2 and len(proxy.requests) <= 70
    read = {each.path.split("run_uuid=")[1][:32] for each in proxy.requests if "get-history" in each.path}
    assert read == {each.run_id for each in results}  # the others finished on other losses


def test_looking_for_live_runs_creates_nothing(mlflow, sqlite, tmp_path):
    for tracker in (mlflow, sqlite):
        [result] = tracker.export(EXAMPLE, repair=True, dry_run=True)
        assert result.status == "created" and not noticed(result, "report_to names mlflow")
    assert mlflow.client.get_experiment_by_name(mlflow.project) is None and not (tmp_path / "runs.db").exists()
