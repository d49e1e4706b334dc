"""Follows, entry by entry, whether the losses and the gradient norm are finite."""

from __future__ import annotations

import math
from functools import lru_cache

from exporters.model import Entry, HistoryStats

_LEAST_SUDDEN_FALL = 0.1  # a loss that is learned down to 0 passes through smaller values first


def note_divergence(entry: Entry, found: HistoryStats) -> None:
    """Updates `non_finite_since`. Call it while `last_trained` is still an earlier entry."""
    for key, value in zip(entry.keys, entry.values):
        if not _is_vital(key) or isinstance(value, str):
            continue
        stands_for_nan = key == "loss" and value == 0 and _zero_hides_nan(entry, found)
        if stands_for_nan or not math.isfinite(value):
            found.non_finite_since.setdefault(key, entry.step)
        else:
            found.non_finite_since.pop(key, None)


@lru_cache(1024)
def _is_vital(key: str) -> bool:
    return key in ("loss", "grad_norm") or (key.startswith("eval_") and key.endswith("_loss"))


def _zero_hides_nan(entry: Entry, found: HistoryStats) -> bool:
    """The Trainer leaves NaN out of its mean loss, and so logs 0 once there is nothing else."""
    if "grad_norm" in entry.keys:
        return False  # the norm tells, and GRPO's loss really is 0 at times
    if "loss" in found.non_finite_since:
        return True
    before = found.last_trained.metrics["loss"] if found.last_trained else 0
    return not isinstance(before, str) and before >= _LEAST_SUDDEN_FALL
