"""When a run counts as finished, and what the trackers then say of it."""

import json
import subprocess
from pathlib import Path

import pytest
from helpers import ROOT, TORCH_PYTHON, history, read_one, save, statuses

from exporters.model import Ending

STOP = {"TrainerControl": {"args": {"should_training_stop": True}}}
SUMMARY = {"step": 5, "train_runtime": 9.0, "train_loss": 1.5}


def early_stopping(patience, counter=0, threshold=0.0):
    arguments = {"early_stopping_patience": patience, "early_stopping_threshold": threshold}
    return {"EarlyStoppingCallback": {"args": arguments, "attributes": {"early_stopping_patience_counter": counter}}}


def evaluated(*scores):
    """Five steps, of which the first have these scores, and the summary."""
    entries = [*history(5), *({"step": step, "eval_score": score} for step, score in enumerate(scores, 1))]
    return [*sorted(entries, key=lambda entry: entry["step"]), SUMMARY]


def state(entries, **fields):
    return save("run", entries, **{"global_step": 5, "max_steps": 9} | fields)


@pytest.mark.parametrize(
    ("entries", "fields", "expected"),
    [
        (history(5), {"max_steps": 5}, Ending.FINISHED),
        (history(5), {}, Ending.SHORT),
        (history(5), {"max_steps": 0}, Ending.UNKNOWN),
        ([], {"max_steps": 5}, Ending.UNKNOWN),
        (evaluated(), {"max_steps": 0}, Ending.FINISHED),
        (evaluated(), {}, Ending.STOPPED),
        (history(5), {"stateful_callbacks": STOP}, Ending.STOPPED),
        (history(5), {"stateful_callbacks": {"TrainerControl": []}}, Ending.SHORT),
        (history(5), {"stateful_callbacks": STOP | early_stopping(2, counter=2)}, Ending.FINISHED),
        (history(5), {"stateful_callbacks": STOP | early_stopping(2, counter=1)}, Ending.STOPPED),
        (history(7), {"stateful_callbacks": STOP | early_stopping(2, counter=2)}, Ending.SHORT),
    ],
)
def test_a_run_is_finished_at_max_steps_or_by_early_stopping(entries, fields, expected):
    run = read_one(state(entries, **fields))
    assert (run.ending, run.finished) == (expected, expected is Ending.FINISHED)


@pytest.mark.parametrize(
    ("scores", "best", "callbacks", "finished"),
    [
        ((1, 2, 5, 4, 3), 5, early_stopping(2), True),
        ((5, 4, 1, 2, float("nan")), 1, early_stopping(2), True),
        ((1, 2, 3, 5, 4), 5, early_stopping(2), False),
        ((1, 2, 5, 5.25, 5.5), 5.5, early_stopping(2, threshold=0.5), True),
        ((1, 2, 5, 4, 3), 5, STOP, False),
        # A state from before callbacks were listed.
        ((1, 2, 3, 5, 4), 5, None, True),
        ((1, 2, 3, 4, 5), 5, None, False),
        ((1, 5, 4, 3), 5, None, False),
        ((1, 2, 3, 5, 4), None, None, False),
    ],
)
def test_without_a_save_the_evaluations_show_early_stopping(scores, best, callbacks, finished):
    assert read_one(state(evaluated(*scores), best_metric=best, stateful_callbacks=callbacks)).finished is finished


def test_a_log_that_went_on_from_a_finished_state_has_its_own_max_steps():
    state(history(5), max_steps=5)
    lines = [{"current_steps": each["step"], "total_steps": 9, "loss": each["loss"]} for each in history(7)]
    Path("run/trainer_log.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    run = read_one("run")
    assert (run.results["final_step"], run.results["max_steps"], run.finished) == (7, 9, False)


@pytest.mark.parametrize("order", [("run", "bare.json"), ("bare.json", "run")])
def test_a_summary_without_max_steps_does_not_outweigh_a_state_that_was_stopped(tensorboard, order):
    state(evaluated())
    Path("bare.json").write_text(json.dumps(evaluated()))
    for source in (*order, *order):
        assert tensorboard.export(source, verify=True)[0].ok
    [stored] = tensorboard.folder.rglob("trainer-replay.json")
    assert json.loads(stored.read_text())["details"]["results"]["finished"] is False


def test_a_stopped_run_that_is_resumed_stays_one_run(tensorboard):
    assert statuses(tensorboard.export(state(evaluated(), stateful_callbacks=STOP))) == ["created"]
    [result] = tensorboard.export(state(history(9), global_step=9), verify=True)
    assert (result.status, result.finished, len(tensorboard.runs())) == ("appended", True, 1)


@pytest.mark.usefixtures("real_trainer")
def test_the_ways_in_which_a_real_trainer_ends():
    subprocess.run([TORCH_PYTHON, ROOT / "tests" / "support" / "stopped_trainings.py"], check=True, timeout=600)
    finished = ["complete", "early-at-a-save", "early-between-saves", "early-before-any-save", "early-without-saves"]
    stopped = ["sigterm", "time-limit", "time-limit-with-patience-left", "out-of-data"]
    expected = dict.fromkeys(finished, Ending.FINISHED) | dict.fromkeys(stopped, Ending.STOPPED)
    assert {name: read_one(name).ending for name in expected} == expected
    assert read_one("early-at-a-save/checkpoint-6").finished and not read_one("sigterm/checkpoint-5").finished
