"""A training is known by all that it measured: its loss may be 0 throughout, or have another name, or be missing."""

import json

import pytest
from helpers import noticed, read_one, series, statuses
from trainer_files import (
    DAY,
    START,
    approximate_curve,
    attempt,
    curve,
    days_late,
    evaluations,
    grpo,
    printed,
    setfit,
    summary,
    write_console,
    write_events,
    write_file,
    write_state,
)

import exporters


@pytest.mark.parametrize("metrics", [grpo, setfit, evaluations])
def test_an_event_file_dates_its_run(metrics):
    write_state("out/checkpoint-100", attempt(0, 100, metrics))
    write_events("out/runs/a", attempt(0, 100, metrics) + summary(100))
    assert days_late(exporters.read("out")) == [0]


@pytest.mark.parametrize("metrics", [grpo, setfit])
def test_console_output_joins_its_run(tensorboard, metrics):
    write_state("out/checkpoint-100", attempt(0, 100, metrics))
    first = write_console("slurm-1.out", attempt(0, 50, metrics))
    second = write_console("slurm-2.out", attempt(50, 100, metrics) + summary(100))
    assert [(result.run, result.error) for result in tensorboard.export(["out", first, second])] == [("out", None)]


def test_console_output_without_bars_joins_though_its_first_loss_is_zero():
    history = attempt(0, 100)
    history[0][1]["loss"] = 0.0
    write_state("out/checkpoint-60", history[:6])
    write_file("job.log", "".join(printed(metrics, has_bars=False) + "\n" for _, metrics in history))
    assert series(read_one(["out", "job.log"]), "loss") == curve(history, "loss")


def test_losses_of_zero_do_not_join_another_runs_log():
    saved, logged = attempt(0, 50, grpo), attempt(0, 70, grpo, variant=1)
    write_state("all/a/checkpoint-50", saved)
    lines = (json.dumps(metrics | {"global_step/max_steps": f"{step}/100"}) + "\n" for step, metrics in logged)
    write_file("all/b/logging.jsonl", "".join(lines))
    assert [series(run, "reward") for run in exporters.read("all")] == [curve(saved, "reward"), curve(logged, "reward")]


def test_losses_of_zero_do_not_hide_steps_that_were_trained_again(tensorboard):
    def falling_to_zero(step, variant):
        return grpo(step, variant) | {"loss": 0.01 * step if step <= 50 else 0.0}

    first, second = attempt(0, 80, falling_to_zero), attempt(50, 100, falling_to_zero, variant=1)
    files = [write_events("a", first), write_events("b", second + summary(100), START + DAY)]
    assert statuses(tensorboard.export(files)) == ["created"]
    assert tensorboard.only_run().series["train/reward"] == approximate_curve(first[:5] + second, "reward")


def test_no_notice_says_that_runs_diverge_where_only_their_losses_begin_to(tensorboard):
    def zero_before_step_80(step, variant):
        return grpo(step, variant) | {"loss": step * variant / 1e5 if step >= 80 else 0.0}

    for variant in (1, 2):
        write_state(f"all/{variant}", attempt(0, 100, zero_before_step_80, variant))
    results = tensorboard.export("all")
    assert statuses(results) == ["created", "created"]
    assert [result.notices for result in results if noticed(result, "step 80")] == []


def test_a_state_and_its_rounded_console_output_change_nothing_when_exported_again(tensorboard):
    history = attempt(0, 100, grpo) + summary(100)
    sources = [write_state("out", history), write_console("slurm-1.out", history, version=5)]
    assert all(result.ok for result in tensorboard.export(sources))
    files = sorted(tensorboard.folder.rglob("*tfevents*"))
    for _ in range(2):
        assert all(result.ok for result in tensorboard.export(sources))
        assert sorted(tensorboard.folder.rglob("*tfevents*")) == files
