"""Runs that the Trainer's own callback logged to W&B. tests/support/live_wandb/record.py recorded them."""

import copy
import json
import math
import time
from functools import partial

import pytest
from helpers import ROOT, losses, noticed, save, statuses, write
from wandb_server import StoredRun

import exporters
from exporters.backends.wandb.adoption import with_new_definitions
from exporters.backends.wandb.mapping import PUT_ASIDE

RECORDED = json.loads((ROOT / "tests" / "support" / "live_wandb" / "recorded.json").read_text())
STATES = RECORDED["states"]


def restore(wandb, *run_ids):
    """Puts the runs in the stand-in, as logged a day ago."""
    shift = time.time() - 86_400 - RECORDED["runs"]["whole"]["summary"]["_timestamp"]

    def dated(row):
        return json.dumps(row | {"_timestamp": row["_timestamp"] + shift})

    for run_id in run_ids:
        held = copy.deepcopy(RECORDED["runs"][run_id])
        lines = [(0, row["_step"], dated(row)) for row in held["rows"]]
        run = StoredRun(run_id, wandb.project, held["fields"], lines, dated(held["summary"]), held["state"])
        run.uploads, run.created = held["files"], run.rows[0]["_timestamp"]
        wandb.server.runs[wandb.project, run_id] = run
    return {run.id: run for run in wandb.server.runs_in(wandb.project)}


def sources(*names):
    return [write(f"runs/{name}/trainer_state.json", STATES[name]) for name in names]


def logged_losses(run):
    return [(row["train/global_step"], row["train/loss"]) for row in run.rows if "train/loss" in row]


def writes(server):
    return [each for each in server.requests if each.path != "/graphql" or b"mutation" in each.body]


def refuse(words, request):
    return (400, {"errors": [{"message": "no"}]}) if words in request.body else None


def assert_only_added_to(run, before):
    assert run.rows[: len(before.rows)] == before.rows
    assert [row["_step"] for row in run.rows] == list(range(len(run.rows)))
    assert run.uploads == before.uploads and run.summary["_step"] == run.rows[-1]["_step"]
    assert run.summary["_wandb"]["runtime"] == math.ceil(before.summary["_wandb"]["runtime"])
    assert {key: value for key, value in run.fields.items() if key not in ("config", "tags", "id")} == {
        key: value for key, value in before.fields.items() if key not in ("config", "tags")
    }
    assert run.fields["tags"][:2] == before.fields["tags"]
    config, earlier = run.config, before.config
    definitions, earlier_definitions = config["_wandb"].pop("m"), earlier["_wandb"].pop("m")
    assert definitions[: len(earlier_definitions)] == earlier_definitions
    assert {key: config[key] for key in earlier} == earlier
    assert config["trainer_replay_put_aside"] == ""


def test_an_archive_is_recognised_and_then_repaired(wandb):
    runs, server = restore(wandb, "whole", "crashed", "first", "second"), wandb.server
    before, paths = copy.deepcopy(runs), sources("crashed", "resumed", "whole")

    [whole] = wandb.export(paths[2], verify=True)
    assert (whole.status, whole.live, whole.run_id) == ("unchanged", True, "whole")
    assert statuses(wandb.export(paths, repair=True, dry_run=True)) == ["appended", "created", "appended"]
    assert not writes(server)

    results = wandb.export(paths, repair=True, verify=True, tags={"by": "repair"})
    assert statuses(results) == ["appended", "created", "appended"] and len(server.runs) == 5
    for name, result in zip(("crashed", "resumed", "whole"), results):
        assert logged_losses(server.runs[wandb.project, result.run_id]) == losses(STATES[name]["log_history"])
    for name in ("crashed", "whole"):
        assert_only_added_to(runs[name], before[name])
        assert (runs[name].state, runs[name].fields["tags"][2:]) == ("finished", ["by=repair"])
        closing = STATES[name]["log_history"][-1]
        assert runs[name].summary["train_runtime"] == closing["train_runtime"]
        assert runs[name].summary["train/global_step"] == 12
        assert runs[name].summary["train/loss"] == pytest.approx(logged_losses(runs[name])[-1][1], rel=1e-15)
    for name in ("first", "second"):
        before[name].fields["tags"].append(f"leg-of=resumed ({results[1].run_id[:8]})")
        before[name].fields["id"] = f"{wandb.project}:{name}"
        assert runs[name] == before[name]

    server.requests.clear()
    assert statuses(wandb.export(paths, repair=True, verify=True)) == ["unchanged"] * 3
    assert not writes(server)

    assert statuses(exporters.remove(paths, **wandb.destination)) == ["skipped", "removed", "skipped"]
    assert len(server.runs) == 4 and runs["first"].fields["tags"] == before["first"].fields["tags"][:-1]


def test_deleted_running_and_repeated_runs_are_left_alone(wandb):
    runs = restore(wandb, "whole", "crashed", "first")
    wandb.server.delete(runs.pop("first"))
    runs["crashed"].state = "running"  # its last point is a day old, but its heart beats
    runs["whole"].summary_text = json.dumps(runs["whole"].summary | {"train_runtime": 99.0})
    before = copy.deepcopy(runs)
    results = wandb.export(sources("crashed", "resumed", "whole"), repair=True)
    assert statuses(results) == ["created"] * 3 and noticed(results[0], "may still be being written")
    assert runs == before and (wandb.project, "first") not in wandb.server.runs


def test_without_repair_a_part_among_many_runs_is_named_and_stays_as_it_is(wandb):
    for number in range(120):
        summary = [{}, {"train/loss": 9.0, "train/global_step": math.nan}, {"train/loss": 9.0, "train/global_step": 1}]
        stranger = StoredRun(f"other-{number}", wandb.project, summary_text=json.dumps(summary[number % 3]))
        wandb.server.runs[wandb.project, stranger.id] = stranger
    runs = restore(wandb, "crashed")
    summary = runs["crashed"].summary
    runs["crashed"].summary_text = json.dumps(summary | {"train/loss": {"min": summary["train/loss"]}})
    before = copy.deepcopy(runs)
    [result] = wandb.export(sources("crashed"))
    assert result.status == "created" and noticed(result, "live-crashed") and runs == before
    assert sum(b'"filters":"{}"' in each.body.replace(b" ", b"") for each in wandb.server.queries()) == 3


def test_a_repair_that_was_cut_off_is_finished_and_later_checkpoints_append(wandb):
    run, server = restore(wandb, "crashed")["crashed"], wandb.server
    run.summary_text = json.dumps(run.summary | {"eval/loss": 0.5, "verdict": "good"})  # set by its owner
    before, entries = copy.deepcopy(run), STATES["crashed"]["log_history"]
    checkpoint = save("runs/crashed", [entry for entry in entries if entry["step"] <= 10])

    for refused in (b"wandb-history.jsonl", rb"put_aside\": {\"value\": \"\""):  # the rows, then the very last request
        server.fault = partial(refuse, refused)
        assert wandb.export(checkpoint, repair=True, timeout=10)[0].status == "failed"
    server.fault = None
    assert statuses(wandb.export(checkpoint, verify=True)) == ["appended"]
    assert statuses(wandb.export(sources("crashed"), verify=True)) == ["appended"]
    assert_only_added_to(run, before)
    assert logged_losses(run) == losses(entries) and len(server.runs) == 1
    assert (run.summary["eval/loss"], run.summary["verdict"]) == (0.5, "good")
    assert run.summary["train_runtime"] == entries[-1]["train_runtime"]


def test_an_append_keeps_what_the_owner_changed_since_the_repair(wandb):
    run, entries = restore(wandb, "crashed")["crashed"], STATES["crashed"]["log_history"]
    config = json.loads(run.fields["config"]) | {"mine": {"value": {}, "desc": "why"}}
    run.fields["config"] = json.dumps(config)
    for step, best in ((10, 0.25), (12, 0.75)):
        run.summary_text = json.dumps(run.summary | {"eval/best": best, "_wandb": {"runtime": 7200, "other": 1}})
        source = save("runs/crashed", [entry for entry in entries if entry["step"] <= step])
        assert statuses(wandb.export(source, repair=True)) == ["appended"]
        assert (run.summary["eval/best"], run.summary["_wandb"]) == (best, {"runtime": 7200, "other": 1})
        assert json.loads(run.fields["config"])["mine"] == config["mine"]
        # As the second release left it.
        stale = json.dumps({"internal": config["_wandb"]["value"], "summary": {"eval/best": best}})
        run.fields["config"] = json.dumps(json.loads(run.fields["config"]) | {PUT_ASIDE: {"value": stale}})
    times = [row["_runtime"] for row in run.rows]
    assert times == sorted(times) and times[-1] >= 7200


def test_rows_that_are_counted_and_never_readable_are_passed_over(wandb):
    runs = restore(wandb, "whole", "crashed")
    held = len(runs["crashed"].rows)
    for run in runs.values():
        run.never_readable = 2
    results = wandb.export(sources("crashed", "whole"), repair=True, verify=True, timeout=8)
    assert [(each.ok, each.live) for each in results] == [(True, True)] * 2
    assert logged_losses(runs["crashed"]) == losses(STATES["crashed"]["log_history"])
    assert runs["crashed"].rows[held]["_step"] == held + 2


def test_a_teammates_runs_get_a_notice_and_no_edit(wandb):
    runs = restore(wandb, "crashed", "first")
    for run in runs.values():
        run.read_only = True
    before = copy.deepcopy(runs)
    results = wandb.export(sources("crashed", "resumed"), repair=True)
    assert statuses(results) == ["created"] * 2 and all(noticed(each, "read-only") for each in results)
    assert runs == before


def test_new_definitions_point_at_the_same_axis_as_before():
    theirs = [{"1": "train/loss", "5": 2}, {"1": "train/global_step"}]
    ours = [{"1": "train/global_step"}, {"2": "*", "5": 1}, {"1": "train/loss", "5": 4}, {"1": "train/new", "5": 1}]
    assert with_new_definitions(theirs, ours) == [*theirs, {"1": "train/new", "5": 2}]
