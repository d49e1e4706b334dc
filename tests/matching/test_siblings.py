"""Trainings that begin alike, and have one `output_dir`, stay apart."""

from helpers import statuses
from trainer_files import (
    DAY,
    START,
    approximate_curve,
    attempt,
    days_late,
    sibling,
    summary,
    write_events,
    write_state,
)

import exporters


def test_preempted_siblings_each_get_their_own_attempts(tensorboard):
    files = []
    for number in (0, 1):
        folder, began, args = f"try{number}/out/runs", START + number * 600, {"neftune_noise_alpha": 5 * number}
        first = attempt(0, 60 + 10 * number, sibling, number)
        second = attempt(50, 100, sibling, number) + summary(100, runtime=500 + number)
        files.append(write_events(f"{folder}/first", first, began, **args))
        files.append(write_events(f"{folder}/second", second, began + DAY, **args))
    assert statuses(tensorboard.export(files)) == ["created", "created"]
    held = sorted(run.series["train/loss"] for run in tensorboard.runs().values())
    assert held == [approximate_curve(attempt(0, 100, sibling, number), "loss") for number in (0, 1)]


def test_siblings_are_dated_by_their_own_event_files():
    for number in (0, 1):
        history = attempt(0, 50, sibling, number)
        write_state(f"sweep/try{number}/out/checkpoint-50", history)
        write_events(f"sweep/try{number}/out/runs/first", history)
    assert days_late(exporters.read("sweep")) == [0, 0]


def test_twelve_repeats_that_differ_only_in_a_timing_are_dated_by_their_own_event_files():
    for number in range(12):
        history = [*attempt(0, 40), (40, {"eval_loss": 2.1, "eval_runtime": 1.2345 + number, "epoch": 0.4})]
        write_state(f"all/{number}/checkpoint-40", history)
        write_events(f"all/{number}/runs/a", history, START + number * DAY)
    assert sorted(days_late(exporters.read("all"))) == list(range(12))
