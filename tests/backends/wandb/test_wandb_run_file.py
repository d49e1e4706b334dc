"""W&B does not document its transaction log, so our files are held against the installed SDK's own."""

import json
import math
import subprocess
import sys
from pathlib import Path

from helpers import history, save, statuses
from wandb_server import WandbServer

from exporters.backends.wandb.run_file import records_of

FIRST = [{"step": 1, "loss": 0.1, "grad_norm": math.nan, "note": 'a "text" 损失'}, {"step": 1, "eval_loss": 1e-9}]
SECOND = [{"step": 2, "loss": 3}, {"step": 2, "train_loss": 0.25, "train_runtime": 60.0}]
SESSIONS = [
    [
        {"train/global_step": 1, "train/loss": 0.1, "train/grad_norm": math.nan, "train/note": 'a "text" 损失'},
        {"train/global_step": 1, "eval/loss": 1e-9},
    ],
    [
        {"train/global_step": 2, "train/loss": 3},
        {"train/global_step": 2, "closing/train_loss": 0.25, "closing/train_runtime": 60.0},
    ],
]
WITH_THE_SDK = """
import json, sys, wandb
rows, results, options = json.load(sys.stdin)
off = {"x_disable_stats": True, "x_disable_meta": True, "x_disable_machine_info": True, "x_save_requirements": False}
settings = wandb.Settings(**off, console="off", disable_git=True, host="")
with wandb.init(mode="offline", dir="sdk", entity="team", project="project", settings=settings, **options) as run:
    run.define_metric("train/global_step")
    run.define_metric("*", step_metric="train/global_step", step_sync=False)
    for step, row in rows:
        for name in row:
            if name.startswith("closing/"):
                run.define_metric(name, hidden=True, summary="none")
        run.log(row, step=step, commit=True)
    run.summary.update(results)
"""
TIMES = ("_timestamp", "_runtime")


def timeless(text):
    values = {key: value for key, value in json.loads(text).items() if key not in TIMES}
    return json.dumps(values | ({"_wandb": list(values["_wandb"])} if "_wandb" in values else {}), sort_keys=True)


def synced(server, folder, monkeypatch):
    """What one more file has sent, without times, the SDK's telemetry, and how it was split into requests."""
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    server.requests.clear()
    subprocess.run([sys.executable, "-m", "wandb", "sync", folder], check=True, capture_output=True)
    [run] = server.runs.values()
    streamed = [json.loads(each.body) for each in server.requests if each.path.endswith("file_stream")]
    chunks = [
        each["files"]["wandb-history.jsonl"] for each in streamed if "wandb-history.jsonl" in each.get("files", ())
    ]
    definitions = run.config["_wandb"]["m"]
    return {
        "operations": {json.loads(each.body)["query"].split("(")[0].split()[1] for each in server.queries()},
        "fields": {key: value for key, value in run.fields.items() if key not in ("config", "host", "program")},
        "config": {key: value for key, value in run.config.items() if key != "_wandb"},
        "rows": [(n, timeless(row)) for each in chunks for n, row in enumerate(each["content"], each["offset"])],
        "summary": json.loads(timeless(run.summary_text)),
        "state": run.state,
        "definitions": {
            each.get("1") or each["2"]: each | ({"5": definitions[each["5"] - 1]["1"]} if "5" in each else {})
            for each in definitions
        },
    }


def test_the_server_gets_the_same_from_our_files_as_from_the_sdks(wandb, monkeypatch):
    Path("sdk").mkdir()
    with WandbServer() as other:
        for number, entries in enumerate((FIRST, FIRST + SECOND)):
            with monkeypatch.context() as offline:
                offline.setenv("WANDB_MODE", "offline")
                [result] = wandb.export(save("run", entries), params={"a": {"b": [1]}}, tags={"t": "1"}, group="g")
            ours = synced(wandb.server, result.location, monkeypatch)
            [run] = wandb.server.runs.values()
            options = {"id": run.id, "name": "run", "tags": ["t=1"], "group": "g", "notes": run.fields["notes"]}
            options |= {"config": ours["config"], "resume": "allow" if number else None}
            # The SDK derives the rest of the summary, but offline only from the rows of its own file.
            logged = {name for row in SESSIONS[number] for name in row}
            results = {key: value for key, value in run.summary.items() if key not in logged and key[0] != "_"}
            order = json.dumps([list(enumerate(SESSIONS[number], 2 * number)), results, options])
            earlier = set(Path("sdk/wandb").glob("offline-run-*"))
            subprocess.run([sys.executable, "-c", WITH_THE_SDK], input=order, text=True, check=True)
            [folder] = set(Path("sdk/wandb").glob("offline-run-*")) - earlier
            theirs = synced(other, folder, monkeypatch)

            if number:  # ours also keep the earlier file's definitions, and a NaN that `summary.update` drops
                assert math.isnan(ours["summary"].pop("train/grad_norm"))
                assert theirs.pop("definitions").items() <= ours.pop("definitions").items()
            assert len(ours["rows"]) == 2 and ("RunResumeStatus" in ours["operations"]) == bool(number)
            assert json.dumps(ours.pop("summary")) == json.dumps(theirs.pop("summary"))
            assert ours == theirs


def test_every_file_says_in_its_first_record_that_it_is_ours(wandb, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    assert statuses(wandb.export(save("run", history(2))) + wandb.export(save("run", history(3)))) == [
        "created",
        "appended",
    ]
    firsts = [next(records_of(path)).run for path in Path("wandb").glob("*/*.wandb")]
    assert ["trainer_replay_family" in [item.key for item in run.config.update] for run in firsts] == [True, True]


REFUSED_FILE = """
from exporters.backends import Target
from exporters.backends.wandb.retry_policy import Logs, RetryPolicy
from exporters.backends.wandb.sdk import Service
service = Service()
try:
    (path := service.folder / "run.wandb").write_bytes(b":W&B\\xe1\\xbe\\x09")
    RetryPolicy(Target(), "URL", Logs(service.folder)).call(lambda: service.sync(path, {}))
finally:
    service.stop()
"""


def test_a_file_that_the_sdk_cannot_take_is_an_error(wandb):
    done = subprocess.run([sys.executable, "-c", REFUSED_FILE], capture_output=True, text=True)
    assert "TrackerError: W&B at URL: the SDK could not sync the run's file" in done.stderr


def test_a_setting_that_the_sdk_refuses_is_an_error(wandb):
    code = "from exporters.backends.wandb import sdk; sdk._PRIVATE['x_retired'] = True; sdk.Service()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "TrackerError: the SDK refuses a setting" in done.stderr and "install an earlier wandb" in done.stderr
