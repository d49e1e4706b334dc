"""What is particular to W&B. The SDK is real; the server is the stand-in."""

import getpass
import json
import math
import os
import shutil
import socket
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pytest
from helpers import EXAMPLE, history, losses, noticed, save, statuses, write

import exporters


@pytest.mark.fresh_children
def test_nothing_of_the_exporting_machine_enters_the_run(wandb, monkeypatch, tmp_path):
    for name in ("NAME", "TAGS", "NOTES", "SWEEP_ID", "RUN_ID", "RUN_GROUP", "JOB_TYPE"):
        monkeypatch.setenv(f"WANDB_{name}", "leaked")
    write("config-defaults.yaml", "leaked:\n  value: 1\n")
    assert statuses(wandb.export(save("run", history(3)))) == ["created"]
    run = wandb.only_run().raw
    assert set(run.uploads) <= {"config.yaml", "wandb-summary.json"}
    for private in ("leaked", str(tmp_path), sys.prefix, f"'{socket.gethostname()}'", f"'{getpass.getuser()}'"):
        assert private not in repr(run)


@pytest.mark.parametrize(("x_axis", "metric"), [(None, "train/global_step"), ("tokens", "train/tokens_seen")])
def test_the_step_metric(wandb, x_axis, metric):
    wandb.export(EXAMPLE, x_axis=x_axis)
    # The SDK sends definitions by protobuf field number: 1 is the name, 2 a glob, 5 the step metric's position.
    definitions = wandb.only_run().params["_wandb"]["m"]
    [rule] = [each for each in definitions if each.get("2") == "*" or each.get("1") == "train/loss"]
    assert definitions[rule["5"] - 1]["1"] == metric


def test_params_without_content_arrive_and_are_not_sent_again(wandb):
    params = {"kwargs": {}, "nested": {"inner": {}, "set": 1}, "list": [], "in_list": [{}], "none": None, "text": ""}
    [created], [again] = (wandb.export(save("run", history(3)), params=params, timeout=10) for _ in range(2))
    assert statuses([created, again]) == ["created", "unchanged"] and again.notices == ()
    config = wandb.server.runs[wandb.project, created.run_id].config
    assert {key: config[key] for key in params} == params | {"kwargs": "{}", "nested": {"inner": "{}", "set": 1}}


def test_rows_that_are_slow_to_appear_are_waited_for(wandb):
    wandb.server.lag = 3
    assert statuses(wandb.export(save("run", history(30)), verify=True)) == ["created"]


def test_an_upload_that_is_accepted_and_never_stored_fails(wandb):
    wandb.server.fault = lambda request: request.path.endswith("file_stream") and (200, {})
    [result] = wandb.export(save("run", history(30)), timeout=4)
    assert result.status == "failed" and "did not store 30 rows" in result.error


def test_an_append_sends_only_the_new_rows_with_later_times(wandb):
    wandb.export(save("run", history(100)))
    wandb.export(save("run", history(101)))
    rows = wandb.only_run().raw.rows
    assert [row["_step"] for row in rows] == list(range(101))
    assert rows[100]["_timestamp"] > rows[99]["_timestamp"]


def test_an_offline_run_grows_and_an_online_export_checks_it_after_the_sync(wandb, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    [created] = wandb.export(path := save("run", history(30)), tags={"a": "1"})
    assert created.status == "created" and noticed(created, "nothing was uploaded")
    assert statuses(wandb.export(path, verify=True)) == ["unchanged"]
    assert list(Path("wandb").glob("offline-run-*")) == [Path(created.location)]
    for steps in (35, 40):
        [grown] = wandb.export(save("run", history(steps)), verify=True)
        assert (grown.status, grown.points) == ("appended", 10)
    assert not wandb.server.requests
    monkeypatch.delenv("WANDB_MODE")
    subprocess.run(created.view, shell=True, check=True)
    run = wandb.only_run()
    assert run.series["train/loss"] == losses(history(40)) and run.tags == {"a": "1"}
    rows, summary = run.raw.rows, run.raw.summary
    assert [row["_step"] for row in rows] == list(range(40)) and summary["train/global_step"] == 40
    started = datetime.fromisoformat(summary["trainer_replay/started"]).timestamp()
    assert [row["_runtime"] for row in rows] == pytest.approx([row["_timestamp"] - started for row in rows], abs=1e-3)
    assert summary["_wandb"]["runtime"] == round(rows[-1]["_runtime"]) >= 30
    assert [(each.status, each.points) for each in wandb.export(save("run", history(50)), verify=True)] == [
        ("appended", 20)
    ]


def test_a_watch_needs_no_network(wandb, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    passes = exporters.watch(save("run", history(2)), interval=0, **wandb.destination)
    assert statuses(next(passes)) == ["created"]
    save("run", history(5))
    assert [(each.status, each.points) for each in next(passes)] == [("appended", 6)]
    passes.close()
    assert statuses(wandb.verify("run")) == ["verified"] and not wandb.server.requests


@pytest.mark.parametrize("is_removed", [True, False])
def test_an_offline_run_that_has_lost_rows_is_not_sent_again(wandb, monkeypatch, is_removed):
    monkeypatch.setenv("WANDB_MODE", "offline")
    first, _ = (Path(wandb.export(save("run", history(steps)))[0].location) for steps in (3, 6))
    [file] = first.glob("*.wandb")
    if is_removed:
        shutil.rmtree(first)
    else:
        file.write_bytes(file.read_bytes()[:-200])
    [result] = wandb.verify("run")
    assert result.status == "failed" and ("is gone" if is_removed else "is damaged") in result.error


def test_the_runtime_is_the_trainings(wandb):
    entries = [{"step": step, "loss": 0.5} for step in range(1, 11)]
    wandb.export(save("run", [*entries, {"step": 10, "train_loss": 0.5, "train_runtime": 36_000}]))
    run = wandb.only_run().raw
    assert (run.summary["_wandb"]["runtime"], run.rows[4]["_runtime"]) == (36_000, 18_000)
    summary = run.summary | {"verdict": {}, "best": math.nan}
    run.summary_text = json.dumps(summary)
    assert statuses(wandb.export("run", tags={"a": "1"})) == ["unchanged"] and run.fields["tags"] == ["a=1"]
    assert json.dumps(run.summary, sort_keys=True) == json.dumps(summary, sort_keys=True)


def test_a_dry_run_leaves_nothing_in_wandb_dir(wandb, monkeypatch, tmp_path):
    (folder := tmp_path / "empty").mkdir()
    monkeypatch.setenv("WANDB_DIR", str(folder))
    for mode in ("online", "offline"):
        monkeypatch.setenv("WANDB_MODE", mode)
        assert statuses(wandb.export(EXAMPLE, dry_run=True)) == ["created"] and not os.listdir(folder)


@pytest.mark.parametrize(("name", "value", "words"), [("MODE", "disabled", "disabled"), ("API_KEY", "", "API key")])
def test_a_setting_that_would_store_nothing_is_an_error(wandb, monkeypatch, name, value, words):
    monkeypatch.setenv(f"WANDB_{name}", value)
    [result] = exporters.export(EXAMPLE, "wandb")
    assert result.status == "failed" and words in result.error


CALLER = """
import json, os, sys, mlflow, wandb, exporters
mlflow.set_tracking_uri(sys.argv[2])
quiet = wandb.Settings(x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True, console="off")
with mlflow.start_run() as theirs, wandb.init(project="live", settings=quiet) as live:
    before = dict(os.environ)
    results = exporters.export(sys.argv[1], ["wandb", "mlflow=" + sys.argv[2]], project=sys.argv[3])
    assert dict(os.environ) == before and mlflow.active_run() is theirs and wandb.run is live
    live.log({"mine": 1})
    print(json.dumps([each.status for each in results]))
"""


def test_the_callers_environment_and_live_runs_are_left_as_they_were(wandb, mlflow):
    arguments = [sys.executable, "-c", CALLER, EXAMPLE, mlflow.uri, mlflow.project]
    env = os.environ | {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}
    assert json.loads(subprocess.check_output(arguments, env=env)) == ["created", "created"]
    [live] = wandb.server.runs_in("live")
    assert [row.get("mine") for row in live.rows] == [1]
