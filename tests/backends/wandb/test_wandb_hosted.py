"""W&B as its docs and bug reports describe it: inexact, lagging, rate-limited, and archiving."""

import json
import math
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import psutil
import pytest
from helpers import history, losses, noticed, save, statuses, write

from exporters.backends import Target, TrackerError, TrackerUnreachable
from exporters.backends.wandb import limits
from exporters.backends.wandb.batching import ReadAhead, SharedPoll
from exporters.backends.wandb.mapping import inexact
from exporters.backends.wandb.retry_policy import Logs, RetryPolicy
from exporters.errors import is_our_bug

LONG = 0.026032090187072754


def test_drift_nan_archived_rows_and_the_times_of_a_run_that_grows(wandb):
    first = [{"step": 1, "loss": LONG, "grad_norm": math.nan}]
    first += [{"step": 1, "train_loss": LONG, "train_runtime": 36_000.0, "total_flos": 1.0541234567891354e17}]
    path, params = save("run", first), {"optimizer": {"betas": [LONG]}}
    assert statuses(wandb.export(path, params=params)) == ["created"]
    run = wandb.only_run().raw
    started, ended = (datetime.fromisoformat(run.summary[f"trainer_replay/{key}"]) for key in ("started", "ended"))
    assert (ended - started).total_seconds() == run.summary["trainer_replay/duration_seconds"]
    assert run.summary["trainer_replay/duration_seconds"] == pytest.approx(36_000, abs=1)

    wandb.server.archive(run)
    wandb.server.requests.clear()
    [again] = wandb.export(path, params=params, verify=True)
    assert again.status == "unchanged" and not noticed(again, "cannot change") and not noticed(again, "updated")
    assert not any(b"UpsertBucket" in each.body for each in wandb.server.queries())

    grown = save("run", [*first, {"step": 2, "loss": 0.8, "grad_norm": math.nan}])
    assert statuses(wandb.export(grown, timeout=8)) == ["appended"]
    assert datetime.fromisoformat(run.summary["trainer_replay/started"]) == started
    assert datetime.fromisoformat(run.summary["trainer_replay/ended"]) > ended
    wandb.server.archive(run)
    assert statuses(wandb.verify(grown)) == ["verified"]


@pytest.mark.parametrize(
    ("returned", "sent", "same"),
    [
        ({"a": [math.nextafter(LONG, 0)]}, {"a": [LONG]}, True),
        (105412345678913540, 1.0541234567891354e17, True),
        (3, 3.0, True),
        (math.nan, math.nan, True),
        (math.nan, "NaN", True),
        ("NaN", inexact(math.nan), True),
        (math.inf, "Infinity", True),
        (math.inf, "-Infinity", False),
        (LONG * (1 + 1e-14), LONG, False),
        (10**15 + 1, 10**15, False),
        (math.nan, 0.0, False),
        (0.5, "0.5", False),
        (0.5, None, False),
    ],
)
def test_which_returned_values_are_those_that_were_sent(returned, sent, same):
    assert (inexact(returned) == sent, sent != inexact(returned)) == (same, not same)


def test_rows_that_are_counted_but_not_yet_readable_keep_their_steps(wandb):
    server = wandb.server
    server.lag = math.inf
    ending = [{"step": 3, "train_loss": 0.8, "train_runtime": 3}, {"step": 3, "eval_loss": 0.7}]
    [failed] = wandb.export(save("run", history(3) + ending), timeout=3)
    assert "did not store 5 rows" in failed.error
    server.requests.clear()

    def catch_up_after_a_few_polls(request):
        if sum(b"query Runs" in each.body for each in server.requests) > 4:
            server.lag = 0

    server.fault = catch_up_after_a_few_polls
    assert statuses(wandb.export(save("run", history(6)))) == ["appended"]
    assert wandb.only_run().series["train/loss"] == losses(history(6))
    assert [row["_step"] for row in wandb.only_run().raw.rows] == list(range(8))


def test_many_runs_share_queries_outlast_throttling_and_leave_nothing_behind(wandb):
    server, services = wandb.server, set()
    paths = [save(f"run-{n}", [{"step": 1, "loss": n}]) for n in range(12)]
    server.lag, server.query_limit, server.window_seconds = 1, 40, 6  # throttled for longer than the timeout

    def note_the_service(request):
        if not services:
            services.update(each for each in psutil.Process().children(recursive=True) if each.name() == "wandb-core")

    server.fault = note_the_service
    before = set(os.listdir(os.environ["TMPDIR"]))
    assert statuses(wandb.export(paths, timeout=4)) == ["created"] * 12
    assert services and not any(each.is_running() for each in services)
    assert set(os.listdir(os.environ["TMPDIR"])) - before <= {"trainer-replay"}
    assert sorted(run.rows[0]["train/loss"] for run in server.runs.values()) == list(range(12))
    assert server.refused and len(server.queries()) - server.refused <= 10 * 12
    assert sum(b"config.trainer_replay_family" in each.body for each in server.queries()) == 1


def test_a_sync_outlasts_throttling_that_only_its_own_log_shows(wandb):
    times = []

    def throttle_the_rows(request):
        if request.path.endswith("file_stream"):
            times.append(time.monotonic())
            return times[-1] - times[0] < 4 and (429, {"error": "rate limit exceeded"})

    wandb.server.fault = throttle_the_rows
    assert statuses(wandb.export(save("run", history(3)), timeout=3)) == ["created"]
    assert wandb.only_run().series["train/loss"] == losses(history(3))


def test_a_run_that_is_deleted_just_before_its_sync_is_named(wandb):
    wandb.export(save("run", history(3)))
    run = wandb.only_run().raw
    wandb.server.fault = lambda request: wandb.server.delete(run) if b"RunResumeStatus" in request.body else None
    [result] = wandb.export(save("run", history(4)), timeout=8)
    assert "deleted" in f"{result.error} {result.notices}" and not wandb.server.runs


def test_a_run_that_the_search_misses_is_not_written_twice(wandb):
    wandb.export(path := save("run", history(3)))
    wandb.server.fault = lambda request: b"query Runs" in request.body and (200, {"data": {"project": None}})
    [result] = wandb.export(path)
    assert "does not show yet" in result.error and len(wandb.only_run().raw.rows) == 3


def test_throttling_is_named_when_it_outlasts_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "THROTTLED_SECONDS", 0.5)
    write(tmp_path / "wandb/logs/core-debug-1.log", json.dumps({"msg": "retrying", "status": 429}) + "\n{")
    retry_policy, began = RetryPolicy(Target(timeout_seconds=0.1), "URL", Logs(tmp_path)), time.monotonic()
    with pytest.raises(TrackerUnreachable, match=r"429 \(rate limit exceeded\)"):
        retry_policy.until(lambda: False, "1 row")
    assert time.monotonic() - began > 0.5


def test_only_the_sdks_errors_are_blamed_on_wandb(tmp_path):
    from wandb.errors import CommError

    retry_policy = RetryPolicy(Target(), "URL", Logs(tmp_path))
    with pytest.raises(TrackerError, match="W&B at URL: no"), retry_policy.explained():
        raise CommError("no")
    with pytest.raises(TypeError) as raised:
        retry_policy.call(ReadAhead.ask)
    assert is_our_bug(raised.value)


def test_a_look_up_serves_the_keys_that_follow_and_each_only_once():
    queries = []
    look_up = ReadAhead(lambda keys: queries.append(keys) or keys)
    look_up.expect(keys := [str(n) for n in range(60)])
    assert all(key in look_up.ask(key) for key in [*keys, "0"])
    assert queries == [keys[:50], keys[50:], ["0"]]


def test_a_poll_that_is_under_way_answers_no_later_question():
    queries, sent, release = [], threading.Event(), threading.Event()

    def query(keys):
        queries.append(sorted(keys))
        sent.set()
        release.wait()
        return [len(queries)]

    poll = SharedPoll(query, is_throttled=lambda: False)
    with ThreadPoolExecutor(4) as pool:
        first = pool.submit(poll.ask, "a")
        sent.wait()
        later = pool.map(poll.ask, "abc")
        time.sleep(0.2)
        release.set()
        assert (first.result(), list(later)) == ([1], [[2]] * 3)
    assert queries == [["a"], ["a", "b", "c"]]


def test_a_leg_and_its_continuation_both_verify_though_an_evaluation_was_repeated(wandb):
    start, evaluation = {"step": 1, "loss": 1.0}, {"step": 1, "eval_loss": 0.7}
    leg = [start, {"step": 1, "train_loss": 1.0, "train_runtime": 1}, evaluation | {"eval_runtime": 1.1}]
    further = [start, evaluation | {"eval_runtime": 1.2}, {"step": 2, "loss": 0.5}]
    further += [{"step": 2, "train_loss": 0.5, "train_runtime": 1}]
    assert statuses(wandb.export(save("runs/a", leg))) == ["created"]
    assert statuses(wandb.export(save("runs/b", further), verify=True)) == ["appended"]
    assert set(statuses(wandb.export("runs", verify=True))) == {"unchanged"}


def test_rows_that_arrive_after_the_plan_was_made_stop_the_append(wandb):
    entries = [entry | {"grad_norm": 1} for entry in history(6)]
    wandb.export(save("run", entries[:3]), exclude="grad_norm")
    run = wandb.only_run().raw
    late = []

    def land_a_row_at_each_poll_after_a_read(request):
        if b"query Runs" in request.body and any(b"HistoryPage" in each.body for each in wandb.server.requests):
            late.append({"_step": len(run.lines), "score": 9})
            run.lines.append((0, len(run.lines), json.dumps(late[-1])))

    wandb.server.fault = land_a_row_at_each_poll_after_a_read
    [result] = wandb.export(save("run", entries), include="*")  # another filter, so the rows are read
    assert "still arriving" in result.error and run.rows[3:] == late
