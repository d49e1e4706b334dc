"""Each rule, with two histories that it decides."""

import logging
from dataclasses import replace

import pytest
from trainer_files import attempt, grpo, sft, sibling, summary, unrelated

from exporters.matching.arguments import arguments_of
from exporters.matching.compare import compare
from exporters.matching.evidence import Checkpoint, Folder
from exporters.matching.match import match
from exporters.matching.points import Points
from exporters.matching.rules import RULES
from exporters.matching.side import Side
from exporters.matching.values import agree
from exporters.model import Entry
from exporters.precision import EXACT, FLOAT32, FOUR_DIGITS, Precision

SAME, DIFFERENT = {"location": Folder.SAME}, {"location": Folder.DIFFERENT}
WHOLE = attempt(0, 100)


def points(history):
    entries = [Entry(step, 0, (*each,), (*each.values(),), *["train_loss" in each] * 2) for step, each in history]
    return Points.of(entries, EXACT, has_every_entry=True)


def timed(history, pace=1.0):
    return [(step, metrics | {"step_time": pace + step / 7}) for step, metrics in history]


def only_loss(history):
    return [(step, {"loss": metrics["loss"]}) for step, metrics in history]


def side(history, params=None, **known):
    """What is `known` is a field of the side or of its points."""
    own = points(history)
    own = replace(own, **{key: known.pop(key) for key in list(known) if hasattr(own, key) and key != "precision"})
    ending = {
        "last_step": history[-1][0],
        **dict.fromkeys(("is_finished", "has_summary"), "train_loss" in history[-1][1]),
    }
    keys = {key for _, metrics in history for key in metrics}
    return Side("a side", arguments_of(params or {}), **ending, points=lambda: own, keys=keys, **known)


def decide(ours, theirs, **known):
    return match(*(each if isinstance(each, Side) else side(each) for each in (ours, theirs)), **known)


BRANCH = attempt(0, 50) + attempt(50, 70, variant=1)
ZEROS = [(step, {"loss": 0.0}) for step in range(1, 9)]
CASES = {
    "other-arguments": (side(WHOLE, {"seed": 1}), side(WHOLE, {"seed": 2}), {}),
    "finished-elsewhere": (WHOLE, attempt(0, 50) + summary(50), DIFFERENT),
    "superseded": (WHOLE, side(WHOLE, latest=points(BRANCH)), {}),
    "unsaved-steps-trained-again": (WHOLE, side(BRANCH, precision=Precision(60, relative=FLOAT32)), SAME),
    "same-values-again": (timed(WHOLE), timed(attempt(0, 50)) + timed(attempt(50, 70), 2), SAME),
    "finished-on-other-values": (attempt(0, 100, sibling), attempt(0, 100, sibling, 1) + summary(100), SAME),
    "resumed-at-checkpoint": (attempt(0, 50), attempt(50, 90), {"checkpoint": Checkpoint.KNOWN}),
    "may-have-resumed": (WHOLE, attempt(50, 90, variant=1), {"checkpoint": Checkpoint.POSSIBLE}),
    "nothing-shared": (attempt(0, 50, grpo), attempt(0, 50, grpo, 1), SAME),
    "same-process-then-abandoned": (timed(WHOLE), timed(attempt(0, 50)) + timed(attempt(50, 70), 2), {}),
    "trained-again": (side(WHOLE, resumed_steps=lambda: [60]), BRANCH, {}),
    "resumed-and-agrees": (timed(WHOLE), timed(attempt(50, 70), 2), {}),
    "abandoned-in-folder": (WHOLE, BRANCH, SAME),
    "diverges": (timed(WHOLE), timed(WHOLE, 2), SAME),
    "other-entries": (side(ZEROS, entry_checksums={8: 1}), side(ZEROS, entry_checksums={8: 2}), SAME),
    "finished-twice": (ZEROS + summary(8), ZEROS + summary(8, 7.5), {}),
    "last-loss-unchecked": (attempt(0, 50), side(attempt(0, 40), lacks_last_loss=True), {}),
    "finished-again": (WHOLE + summary(100), WHOLE + summary(100, 7.5), SAME),
    "same-process": (timed(WHOLE), timed(attempt(0, 10)), DIFFERENT),
    "attempt-finished-sooner": (
        WHOLE,
        side(attempt(0, 50) + summary(50), precision=Precision(relative=FOUR_DIGITS)),
        {},
    ),
    "only-zeros": (ZEROS, ZEROS, {}),
    "other-folder": (WHOLE, WHOLE, DIFFERENT),
    "trained-further": (WHOLE, attempt(0, 50) + summary(50), {}),
    "same-entries": (side(ZEROS, entry_checksums={8: 1}), side(ZEROS, entry_checksums={8: 1}), {}),
    "same-values": (attempt(0, 100, grpo), attempt(90, 100, grpo), {}),
    "same-folder": (only_loss(WHOLE), only_loss(attempt(0, 10)), SAME),
    "too-few-values": (only_loss(WHOLE), only_loss(attempt(0, 20)), {}),
}


@pytest.mark.parametrize("name", [rule.name for rule in RULES])
def test_a_rule_decides_its_case_and_debug_names_it(name, caplog):
    ours, theirs, known = CASES[name]
    with caplog.at_level(logging.DEBUG, "exporters"):
        assert decide(ours, theirs, **known).rule.name == name
    assert f"by the rule {name}: " in caplog.text


@pytest.mark.parametrize("stuck", [0.0, float("nan"), 0.6931])
def test_a_stuck_series_shows_nothing(stuck):
    history = [(step, {"loss": stuck, "epoch": step / 100}) for step in range(1, 50)]
    assert decide(history, history).rule.name in ("too-few-values", "only-zeros")


def test_the_first_step_alone_shows_nothing_since_a_sweep_shares_it():
    assert decide([(1, sft(1))], [(1, sft(1))], **SAME).rule.name == "too-few-values"


def test_branches_that_log_at_other_steps_diverge():
    other = attempt(0, 30) + attempt(30, 60, unrelated(1), every=7)
    assert compare(points(WHOLE), points(other)).diverges_at == 37


@pytest.mark.parametrize(
    ("one", "other", "precision", "expected"),
    [
        (1.23456, 1.235, Precision(relative=FOUR_DIGITS), True),
        (1.23456, 1.236, Precision(relative=FOUR_DIGITS), False),
        (1e-60, 0.0, Precision(relative=FLOAT32), True),
        (1e39, float("inf"), Precision(relative=FLOAT32), True),
        (0.1, 0.1 + 1e-12, EXACT, False),
        (float("nan"), float("nan"), EXACT, True),
        (float("nan"), 1.0, Precision(relative=FLOAT32), False),
    ],
)
def test_values_agree_at_the_less_exact_precision(one, other, precision, expected):
    assert agree("reward", one, other, precision) is agree("reward", other, one, precision) is expected


def test_arguments_are_compared_however_a_tracker_spells_them():
    ours = arguments_of({"learning_rate": 1e-4, "lr_scheduler_type": "linear", "warmup_ratio": None, "max_steps": 5})
    spelled = {"learning_rate": "0.0001", "lr_scheduler_type": "SchedulerType.LINEAR", "warmup_ratio": "0.0"}
    assert ours.differing(arguments_of(spelled | {"max_steps": 9, "seed": 1})) == []
    assert ours.differing(arguments_of(spelled | {"lr_scheduler_type": "cosine"})) == ["lr_scheduler_type"]
