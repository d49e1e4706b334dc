"""Which live runs are taken for a source, and what a repair does, on the in-memory tracker."""

import time
import uuid
from copy import deepcopy

import pytest
from helpers import history, losses, noticed, save, statuses, write

from exporters import export, verify
from exporters.backends import Details, Entry, InMemoryBackend, Target, TrackerError
from exporters.backends.memory import MemoryRun
from exporters.replay.identify.live import LiveListing

LONG_AGO_MS = 1_700_000_000_000


def timed(entries, pace=1.0):
    return [entry | {"train_runtime": entry["step"] * pace} for entry in entries]


def summary(step, runtime=50.0):
    return {"step": step, "train_loss": 1.5, "train_runtime": runtime}


class Tracker:
    def __init__(self, **options):
        where = uuid.uuid4().hex
        self.runs = InMemoryBackend(Target(where)).runs
        self.arguments = {"to": f"memory={where}", "options": {f"memory.{key}": "true" for key in options}}

    def log_live(self, name, entries, start_ms=LONG_AGO_MS, params=None, **fields):
        run = self.runs[name] = self.runs.get(name) or MemoryRun(name, details=Details(params or {}), **fields)
        for entry in entries:
            numbers = {key: value for key, value in entry.items() if key != "step" and not isinstance(value, dict)}
            run.entries.append(Entry(entry["step"], start_ms + entry["step"], (*numbers,), (*numbers.values(),)))
        return run

    def export(self, entries, **options):
        [result] = export(save("run", entries), **self.arguments, **options)
        return result

    def verify(self, entries):
        return statuses(verify(save("run", entries), **self.arguments))


def curve(run, name="loss"):
    return sorted((entry.step, entry.metrics[name]) for entry in run.entries if name in entry.keys)


@pytest.fixture
def tracker():
    return Tracker()


def test_a_whole_run_is_pointed_at_and_repair_adds_only_what_callbacks_drop(tracker):
    entries = [*history(8), {"step": 8, "epoch": 8 / 64, "eval_f1": {"cat": 0.5}}, summary(8)]
    live = tracker.log_live("gentle-grub", entries)
    before = deepcopy(tracker.runs)
    result = tracker.export(entries, verify=True)
    assert (result.status, result.live, result.run) == ("unchanged", True, "gentle-grub") and tracker.runs == before
    assert noticed(result, "without 1 value of eval_f1/cat; --repair")
    assert tracker.export(history(5)).status == "unchanged" and tracker.verify(entries) == ["verified"]

    repaired = tracker.export(entries, repair=True, verify=True)
    assert (repaired.status, repaired.points, curve(live, "eval_f1/cat")) == ("appended", 1, [(8, 0.5)])
    after = deepcopy(tracker.runs)
    assert tracker.export(entries, repair=True).status == "unchanged" and tracker.runs == after
    assert tracker.export(entries, new_run=True).status == "created"


def test_a_part_is_filled_from_its_last_time_and_later_checkpoints_append(tracker):
    live = tracker.log_live("died", history(4), is_closed=False)
    assert tracker.verify(history(8)) == ["differs"]
    result = tracker.export(history(8), repair=True, verify=True)
    assert (result.status, result.live, result.points) == ("appended", True, 8)
    assert live.entries[-1].time_ms == LONG_AGO_MS + 4 + 4000
    tracker.log_live("died", history(10)[8:]).is_closed = True
    assert tracker.export(history(12), verify=True).points == 4
    assert list(tracker.runs) == ["died"] and curve(live) == losses(history(12))


def test_without_repair_a_part_is_named_and_a_later_repair_marks_it(tracker):
    live = tracker.log_live("died", history(4))
    before = deepcopy(live)
    created = tracker.export(history(8))
    assert (created.status, created.live, live) == ("created", False, before) and noticed(created, "died, steps 1 to 4")
    assert tracker.export(history(8), repair=True).status == "unchanged" and live.leg_of == created.run_id


def test_a_live_run_takes_the_place_of_a_duplicate_only_once_it_is_gone(tracker):
    created = tracker.export(history(8))
    tracker.log_live("live", history(8))
    assert tracker.export(history(8), repair=True).run_id == created.run_id and not tracker.runs["live"].leg_of
    del tracker.runs[created.run_id]
    assert tracker.export(history(8)).run_id == "live"


def preempted(tracker):
    entries = timed(history(12))
    tracker.log_live("first", [*entries[:4], *timed(history(6), pace=2)[4:]], is_closed=False)
    tracker.log_live("second", entries[4:8], is_closed=False)
    tracker.log_live("third", [*entries[8:], summary(12)])
    return [*entries, summary(12)]


def test_the_furthest_leg_is_filled_and_the_others_are_marked(tracker):
    entries = preempted(tracker)
    before = deepcopy(tracker.runs)
    planned = tracker.export(entries, repair=True, dry_run=True)
    assert tracker.runs == before and noticed(planned, "first, steps 1 to 4, would be marked")
    result = tracker.export(entries, repair=True, verify=True)
    assert (result.status, result.run, result.points) == ("appended", "third", planned.points)
    assert [run.leg_of for run in tracker.runs.values()] == ["third", "third", None]
    assert curve(tracker.runs["third"]) == losses(entries)
    assert not noticed(tracker.export(entries, repair=True), "attempt")


def test_where_arrival_orders_the_chart_a_part_without_its_beginning_is_not_filled():
    tracker = Tracker(rows=True)
    result = tracker.export(preempted(tracker), repair=True, verify=True)
    assert result.status == "created" and noticed(result, "order of arrival")
    assert [run.leg_of for run in tracker.runs.values()] == [result.run_id] * 3 + [None]


def test_legs_in_one_run_are_whole_though_steps_were_trained_again(tracker):
    tracker.log_live("folder", [*history(6, parts_at=5), *history(8)[4:]])
    assert tracker.export(history(8), repair=True, verify=True).status == "unchanged"
    assert tracker.export(history(10), verify=True).status == "appended" and len(tracker.runs) == 1


NAN = float("nan")
OTHERS = {
    "a sibling with the same first entries": ([*history(8, parts_at=5), summary(8)], {}),
    "a sibling that died": (history(6, parts_at=5), {}),
    "a sibling that died while still alike": (history(4), {"hidden_size": "64"}),
    "a repeat with other timings": (timed(history(8), pace=2), {}),
    "a repeat that differs only in its summary": ([*history(8), summary(8, runtime=51.0)], {}),
    "an empty run": ([], {}),
    "the same schedule": ([{"step": e["step"], "epoch": e["epoch"]} for e in history(8)], {}),
    "two losses": (history(2), {}),
}


@pytest.mark.parametrize("name", OTHERS)
def test_another_training_is_never_taken_for_the_source(tracker, name):
    entries, params = OTHERS[name]
    before = deepcopy(tracker.log_live("run", entries, params=params))
    write("run/config.json", {"hidden_size": 32})
    result = tracker.export([*timed(history(8)), summary(8)], repair=True)
    assert (result.status, result.live, tracker.runs["run"]) == ("created", False, before)


def test_runs_that_diverged_alike_are_not_one(tracker):
    diverged = [{"step": step, "loss": loss} for step, loss in enumerate([0.0, NAN, 0.0, 0.0, NAN], 1)]
    tracker.log_live("run", diverged)
    assert tracker.export(diverged, repair=True).status == "created"


def test_a_run_that_is_still_being_written_is_left_alone(tracker):
    now_ms = round(time.time() * 1000)
    before = deepcopy(tracker.log_live("busy", history(4), now_ms, is_closed=False))
    assert tracker.export(history(4), repair=True).status == "unchanged"
    result = tracker.export(history(8), repair=True)
    assert result.status == "created" and noticed(result, "still be being written") and tracker.runs["busy"] == before


def test_a_repaired_run_that_is_logged_to_again_is_not_appended_to(tracker):
    live = tracker.log_live("run", history(4), is_closed=False)
    tracker.export(history(5), repair=True)
    tracker.log_live("run", history(6)[5:], round(time.time() * 1000))
    assert "still be being written" in tracker.export(history(7)).error and curve(live) == losses(history(6))


def test_an_interrupted_repair_is_finished(tracker, monkeypatch):
    def write_half(self, run, entries, *rest):
        self.runs[run.id].entries += list(entries)[:2]
        raise TrackerError("cut")

    live = tracker.log_live("run", [*history(4), {"step": 4, "epoch": 4 / 64}])
    with monkeypatch.context() as patch:
        patch.setattr(InMemoryBackend, "write", write_half)
        assert tracker.export(history(8), repair=True).status == "failed"
    assert tracker.export(history(8), repair=True, verify=True).status == "appended"
    assert curve(live) == losses(history(8))


def test_of_two_branches_only_one_fills_their_common_part(tracker):
    tracker.log_live("live", history(4))
    sources = [save("a", history(8)), save("b", history(8, parts_at=6))]
    assert statuses(export(sources, **tracker.arguments, repair=True, verify=True)) == ["appended", "created"]
    assert statuses(export(sources, **tracker.arguments, repair=True, verify=True)) == ["unchanged"] * 2


def test_the_search_gives_up_on_many_similar_runs_and_says_so(tracker):
    for number in range(10):
        tracker.log_live(f"other-{number}", history(20, parts_at=2))
    assert noticed(tracker.export(history(8)), "4 similar live runs")


def test_a_branch_that_the_live_run_abandoned_does_not_take_it(tracker):
    before = deepcopy(tracker.log_live("folder", [*history(6, parts_at=5), *history(8)[4:]]))
    result = tracker.export(history(6, parts_at=5), repair=True)
    assert (result.status, tracker.runs["folder"]) == ("created", before)
    assert tracker.export(history(8), repair=True).run == "folder"


@pytest.mark.parametrize(("live_steps", "source_steps"), [(4, 8), (8, 4)])
def test_a_sibling_that_differs_only_in_its_length_is_another_training(tracker, live_steps, source_steps):
    before = deepcopy(tracker.log_live("sibling", [*history(live_steps), summary(live_steps)]))
    result = tracker.export([*history(source_steps), summary(source_steps, runtime=70.0)], repair=True)
    assert (result.status, tracker.runs["sibling"]) == ("created", before)


def test_a_finished_run_that_was_trained_further_is_filled_if_its_timings_agree(tracker):
    tracker.log_live("live", [*timed(history(4)), summary(4)])
    assert tracker.export(timed(history(8)), repair=True, verify=True).run == "live"


def test_a_whole_run_that_another_thread_has_just_adopted_is_not_pointed_at(tracker, monkeypatch):
    """The next export would not find it: it goes by the other source's record from then on."""
    tracker.log_live("live", history(8))
    monkeypatch.setattr(LiveListing, "reserve", lambda self, live: False)
    assert tracker.export(history(8), repair=True, verify=True).status == "created"


def test_a_live_runs_params_are_parsed_once_for_all_sources(tracker):
    class Seed(str):
        parsings = 0

        def __float__(self):
            Seed.parsings += 1
            return 1.0

    tracker.log_live("other", history(20)[10:], params={"seed": Seed("1")})
    sources = [save(f"run-{step}", history(8, parts_at=step)) for step in (2, 3, 4)]
    assert statuses(export(sources, **tracker.arguments, repair=True)) == ["created"] * 3 and Seed.parsings == 1
