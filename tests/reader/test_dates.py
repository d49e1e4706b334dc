"""The dates of a run: from event files, from the checkpoints' file times, and through an append."""

import json
import os
import shutil
from email.utils import formatdate
from pathlib import Path

import pytest
from helpers import command, history, noticed, read_one, save, save_log, strict_results
from loopback import Loopback
from remote_sources import Hub

import exporters
from exporters.replay.record.fields import ClockSpan, RunRecord
from exporters.replay.timing import dated, extended_clock

NOON = 1_740_830_400
NOON_TEXT = "2025-03-01T12:00:00Z"
COPIED = "dates are not the training's"


def checkpoints(folder, seconds_by_step):
    for step, seconds in seconds_by_step.items():
        os.utime(save(f"{folder}/checkpoint-{step}", history(step)), (NOON + seconds,) * 2)
    return folder


def since_noon(entries):
    return {entry.step: entry.time_ms / 1000 - NOON for entry in entries}


def truth(mixed, name):
    lines = (mixed / "truth" / f"{name.replace('/', '_')}.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def errors_in_seconds(run, mixed):
    """Of steps that were trained twice, the later job's are the run's."""
    kinds = ("loss", "eval_loss", "train_loss")
    logged = {(call["step"], key): call["time"] for call in truth(mixed, run.name) for key in kinds if key in call}
    return [abs(e.time_ms / 1000 - logged[e.step, key]) for e in run.entries for key in kinds if key in e.keys]


def test_the_checkpoints_times_show_the_gaps_between_jobs(mixed):
    runs = {run.name: run for run in exporters.read(mixed / "runs")}
    resumed = runs["live-resumed"]
    assert abs(resumed.start_ms / 1000 - truth(mixed, "live-resumed")[0]["time"]) < 30
    for run in runs.values():
        assert run.results["clock"] == "estimated from the checkpoints' file times" and not noticed(run, COPIED)
        assert max(errors_in_seconds(run, mixed)) < 2


def test_event_files_date_a_copy_and_win_over_a_given_time(mixed):
    shutil.copytree(mixed / "runs", "copy", copy_function=shutil.copyfile)
    shutil.copytree(mixed / "tb", "copy/tb", copy_function=shutil.copyfile)
    runs = exporters.read("copy")
    live = [run for run in runs if run.name.startswith("live-")]
    assert [run.results["clock"] for run in live] == ["from event files"] * 4
    assert all(max(errors_in_seconds(run, mixed)) < 2 for run in live)
    assert [noticed(run, COPIED) for run in runs] == [run not in live for run in runs]

    given = [run for run in exporters.read("copy", start_time=NOON_TEXT) if noticed(run, "have the true times")]
    assert [run.start_ms for run in given] == [run.start_ms for run in live]


@pytest.mark.parametrize(("estimated_end", "first_true_step"), [(None, 25), (1_798_276_182, 30)])
def test_true_times_survive_an_append(mixed, estimated_end, first_true_step):
    shutil.copytree(mixed / "runs/live-resumed/checkpoint-20", "early")
    if estimated_end:  # after the true time of step 25
        os.utime("early/trainer_state.json", (estimated_end,) * 2)
    else:
        shutil.copy(min((mixed / "tb/live-resumed").iterdir()), "early")
    early, whole = read_one("early"), read_one([mixed / "runs/live-resumed", mixed / "tb/live-resumed/events*"])
    assert whole.results["clock"] == "from event files"
    held = RunRecord(last_step=20, end_ms=early.stats.end_ms, complete=True, clock=(ClockSpan(0, early.start_ms, 1),))
    new = [entry for entry in whole.entries if entry.step > 20]
    spans, end_ms = extended_clock(whole, held, new)
    sent = list(dated(new, whole, spans))
    times = [held.end_ms, *(entry.time_ms for entry in sent)]
    assert times == sorted(set(times)) and end_ms == whole.stats.end_ms
    assert [e for e in sent if e.step >= first_true_step] == [e for e in new if e.step >= first_true_step]


def test_a_pause_comes_straight_after_the_checkpoint_that_was_resumed():
    run = read_one(checkpoints("run", {10: 100, 20: 200, 30: 9000, 40: 9100}))
    times = since_noon(run.entries)
    assert [times[step] for step in (1, 15, 20, 21, 30, 40)] == [10, 150, 200, 8910, 9000, 9100]
    assert (run.start_ms, run.stats.end_ms) == (NOON * 1000, (NOON + 9100) * 1000)


def test_a_given_time_moves_the_checkpoints_times_and_a_logs_clock_replaces_them():
    checkpoints("run", {2: 500, 4: 600})
    assert since_noon(read_one("run", start_time=NOON_TEXT).entries) == {1: 50, 2: 100, 3: 150, 4: 200}
    save_log("run", history(4))
    assert since_noon(read_one("run").entries) == {1: 570, 2: 580, 3: 590, 4: 600}


@pytest.mark.parametrize("times", [{5: 0, 10: 0}, {5: 0, 10: 0.2}, {5: 60, 10: 0, 15: 30}])
def test_the_times_of_a_copy_get_a_notice_until_a_time_is_given(times):
    run = read_one(checkpoints("run", times))
    assert noticed(run, COPIED) and run.results["clock"] == "estimated at one second a step"
    assert not read_one("run", end_time=NOON_TEXT).notices
    assert not read_one("run/checkpoint-10").notices


def test_one_time_for_many_runs_gets_a_notice():
    save("runs/a", history(3))
    save("runs/b", history(3, parts_at=1))
    assert [noticed(run, "2 runs get the same") for run in exporters.read("runs", start_time=NOON_TEXT)] == [True] * 2
    assert not any(run.notices for run in exporters.read("runs"))


def test_a_rerun_changes_no_date_and_says_when_a_given_time_comes_too_late(tensorboard):
    def export(**options):
        [result] = tensorboard.export("run", **options)
        return result.status, noticed(result, "do not move the points")

    checkpoints("run", {5: 0, 10: 0})
    assert export(start_time=NOON_TEXT) == ("created", False)
    stored = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert export(start_time=NOON_TEXT) == ("unchanged", False)
    assert export(start_time="2024-01-01") == ("unchanged", True)
    checkpoints("run", {5: 0, 10: 50})
    assert export() == ("unchanged", False)
    assert stored == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


class DatedFile(Loopback):
    def __init__(self, modified):
        self.modified = modified
        super().__init__()

    def answer(self, request):
        if not request.path.endswith("trainer_state.json"):
            return 404, {}
        return 200, {"log_history": history(3)}, {"Last-Modified": self.modified}


def test_a_web_server_dates_a_file_unless_its_header_is_no_date():
    with DatedFile(formatdate(NOON, usegmt=True)) as server:
        assert read_one(f"{server.url}/run/trainer_state.json").stats.end_ms == NOON * 1000
        server.modified = "yesterday"
        assert read_one(f"{server.url}/run/trainer_state.json").stats.end_ms > NOON * 1000


class DatedHub(Hub):
    def answer(self, request):
        status, content, *rest = super().answer(request)
        if "/tree/" in request.path and "expand=true" in request.path.lower():
            commit = {"id": "0" * 40, "title": "Upload", "date": "2025-03-01T12:00:00.000Z"}
            content = [item | {"lastCommit": commit} for item in content]
        return status, content, *rest


@pytest.mark.parametrize("path", ["", "/trainer_state.json"])
def test_the_hub_dates_a_file_by_its_commit(tensorboard, path):
    with DatedHub(save("model", history(3)).parent) as hub:
        source = f"hf://owner/tiny-gpt2{path}"
        done = command("export", source, "--json", *tensorboard.arguments, env={"HF_ENDPOINT": hub.url})
    assert [each["status"] for each in strict_results(done.stdout)] == ["created"]
    [note] = Path().rglob("trainer-replay.json")
    assert json.loads(note.read_text())["start_ms"] == (NOON - 3) * 1000
    assert not any("paths-info" in request.path or "/commits" in request.path for request in hub.requests)
