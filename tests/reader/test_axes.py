"""Tokens, the clock and the outcome."""

import os
from datetime import datetime, timezone

import pytest
from helpers import EXAMPLE, ODD, RESUMED, history, losses, noticed, read_one, save, save_log, series, statuses, write

NOON = datetime(2025, 3, 1, 12, tzinfo=timezone.utc)
NOON_MS = int(NOON.timestamp()) * 1000


def seconds(run):
    return [(entry.time_ms - run.start_ms) / 1000 for entry in run.entries]


def test_the_token_axis_carries_on_after_a_resume():
    run = read_one(RESUMED / "sft-resumed/trainer_state.json")
    axis = dict(series(run, "tokens_seen"))
    assert (axis[20], axis[22], axis[40]) == (720, 792, 1440)
    assert (22, 72) in series(run, "num_tokens")
    assert noticed(run, "starts again at step 22")


def test_evaluations_take_the_last_count():
    run = read_one(save("run", [{"step": 1, "loss": 1, "num_tokens": 7}, {"step": 2, "eval_loss": 1}]))
    assert series(run, "tokens_seen") == [(1, 7), (2, 7)]


def test_a_counter_that_is_always_zero_makes_no_axis():
    run = read_one(save("run", [{"step": 1, "loss": 1, "num_input_tokens_seen": 0}], num_input_tokens_seen=0))
    assert "tokens_seen" not in run.metrics and "final_tokens" not in run.results


@pytest.mark.parametrize(
    ("first", "second", "closing", "expected"),
    [
        ({}, {}, [], [10, 20]),
        ({"step_time": 3}, {"step_time": 5}, [], [30, 80]),
        ({"train_runtime": 4}, {"train_runtime": 9}, [], [4, 9]),
        ({}, {}, [{"step": 20, "train_loss": 1, "train_runtime": 100}], [50, 100, 100.001]),
        # The loss of a resumed leg, divided by all the steps, shows that the runtime is that leg's too.
        ({}, {}, [{"step": 20, "train_loss": 0.5, "train_runtime": 100}], [10, 20, 20.001]),
    ],
)
def test_the_clock_uses_the_best_evidence(first, second, closing, expected):
    run = read_one(save("run", [{"step": 10, "loss": 1, **first}, {"step": 20, "loss": 1, **second}, *closing]))
    assert seconds(run) == expected
    assert run.results["clock"].startswith("estimated")


def test_a_run_ends_at_the_files_time_unless_a_time_is_given():
    path = save("run", history(10))
    os.utime(path, (NOON.timestamp(), NOON.timestamp()))
    assert list(read_one(path).entries)[-1].time_ms == NOON_MS
    assert read_one(path, start_time=NOON).start_ms == NOON_MS
    stretched = read_one(path, start_time="2025-03-01T12:00:00Z", end_time="2025-03-01T14:00:00+01:00")
    assert seconds(stretched)[-1] == 3600


def test_a_swift_log_has_its_own_clock_and_its_last_line_is_no_entry():
    run = read_one(ODD / "swift-log")
    first, last = run.entries
    assert (first.step, last.step, last.time_ms - first.time_ms) == (1, 4, 3_717_000)
    assert set(run.metrics) == {"loss", "epoch", "memory(GiB)"}


def test_a_log_lends_a_state_its_clock_and_its_later_steps():
    save("run/checkpoint-6", history(6))
    save_log("run", history(9))
    run = read_one("run")
    assert series(run, "loss") == losses(history(9))
    assert series(run, "epoch")[0] == (1, 1 / 64)
    assert seconds(run) == list(range(10, 100, 10))


def test_the_lines_of_several_ranks_are_one_entry():
    lines = save_log("run", history(3)).read_text().splitlines(keepends=True)
    run = read_one(write("run/trainer_log.jsonl", "".join(line * 2 for line in lines) + '{"current_st'))
    assert series(run, "loss") == losses(history(3))
    assert noticed(run, "another rank") and noticed(run, "cut short")


@pytest.mark.parametrize("crashed_at", [6, 7])
def test_a_log_with_steps_that_were_trained_again_goes_with_the_resumed_state(crashed_at):
    resumed = history(9, parts_at=6)
    save("run/checkpoint-8", resumed[:8])
    save_log("run", history(crashed_at) + resumed[5:])
    run = read_one("run")
    assert series(run, "loss") == losses(resumed) and noticed(run, f"left out {crashed_at - 5} line")


def test_a_retraining_after_the_last_checkpoint_replaces_the_steps_that_it_abandoned():
    save("run/checkpoint-5", history(5))
    save_log("run", history(7) + history(8, parts_at=6)[5:])
    run = read_one("run")
    assert series(run, "loss") == losses(history(8, parts_at=6)) and noticed(run, "left out 2 lines")


def test_the_outcome():
    whole, checkpoint = read_one(EXAMPLE), read_one(EXAMPLE / "checkpoint-20")
    assert (whole.finished, whole.results["final_step"], whole.results["final_tokens"]) == (True, 60, 7680)
    assert (checkpoint.finished, checkpoint.results["total_flos"]) == (False, 50872320)
    assert read_one(save("run", history(5), max_steps=5)).finished


def test_a_run_that_was_stored_before_axolotls_counter_was_known_gains_the_axis(tensorboard, monkeypatch):
    entries = [{"step": step, "loss": 1 / step, "tokens/total": 123456789 * step} for step in (1, 2, 3)]
    save("out", entries[:2])
    with monkeypatch.context() as earlier:
        earlier.setattr("exporters.reader.history.TOKEN_COUNTERS", ())
        tensorboard.export("out")
    assert statuses(tensorboard.verify("out")) == ["verified"]
    save("out", entries)
    assert series(read_one("out"), "tokens_seen") == [(1, 123456789), (2, 246913578), (3, 370370367)]
    assert statuses([*tensorboard.export("out"), *tensorboard.verify("out")]) == ["appended", "verified"]
