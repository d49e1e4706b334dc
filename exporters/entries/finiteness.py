"""Follows, entry by entry, whether the losses, the reward and the gradient norm are finite."""

import math
import re
from functools import lru_cache

from exporters.model import Entry, HistoryStats
from exporters.trainer import as_number, is_training

_LEAST_SUDDEN_FALL = 0.1  # a loss that is learned down to 0 passes through smaller values first
# Not each reward function's own series, nor a deviation: TRL logs NaN there when a batch gives it nothing to measure.
_VITAL = re.compile(
    r"(eval_(.+_)?)?(loss|reward|kl|rewards/margins)"
    r"|grad_norm|embedding_loss|loss/(policy|value)_avg|objective/(kl|scores|rlhf_reward)"
)


def note_non_finite(entry: Entry, found: HistoryStats) -> None:
    """Updates `non_finite_since`. Call it while `last_trained` is still an earlier entry."""
    for position, key in _vital(entry.keys):
        if (value := as_number(entry.values[position])) is None:
            continue
        stands_for_nan = key == "loss" and value == 0 and _zero_hides_nan(entry, found)
        if stands_for_nan or not math.isfinite(value):
            found.non_finite_since.setdefault(key, entry.step)
        else:
            found.non_finite_since.pop(key, None)


def zero_may_hide_nan(keys: tuple[str, ...]) -> bool:
    """True for a loss without a gradient norm. With one, the norm shows a NaN, and GRPO's loss can really be 0."""
    return is_training(keys) and "grad_norm" not in keys


@lru_cache(256)
def _vital(keys: tuple[str, ...]) -> list[tuple[int, str]]:
    return [(position, key) for position, key in enumerate(keys) if _VITAL.fullmatch(key)]


def _zero_hides_nan(entry: Entry, found: HistoryStats) -> bool:
    """True if the loss fell to 0 at once, or stays there after that: the Trainer leaves NaN out of its mean."""
    if not zero_may_hide_nan(entry.keys):
        return False
    if "loss" in found.non_finite_since:
        return True
    before = found.last_trained.metrics["loss"] if found.last_trained else 0
    return not isinstance(before, str) and before >= _LEAST_SUDDEN_FALL
