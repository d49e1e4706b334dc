"""Decides where in a history a results file, such as all_results.json, belongs. It names an epoch, but no step."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from exporters.matching.values import agree
from exporters.model import Entry, Value
from exporters.precision import Precision
from exporters.reader.formats.normalize import Normalizer
from exporters.reader.history import NO_TIME, History
from exporters.trainer import number_or_text

_STRICT_SPELLINGS = ("NaN", "Infinity", "-Infinity")
_ROUNDING = 0.01  # older Trainers, and the logs, round the epoch to two decimals


class WithResults(NamedTuple):
    history: History
    unplaced: dict[str, Any]  # the results that belong to no known step
    notices: tuple[str, ...]


def with_final_results(history: History, files: Mapping[str, Mapping[str, Any]], step: int) -> WithResults:
    """Adds what only a results file has to the history, as a closing entry."""
    unplaced: dict[str, Any] = {}
    notices = []
    for name, results in files.items() if history else ():
        normalize = Normalizer(Counter())
        metrics = normalize({**results, "step": step})[1]
        # Our strict JSON spelled these as text. Other spellings stay text, as stored checksums have them so.
        metrics |= {key: number_or_text(value) for key, value in metrics.items() if value in _STRICT_SPELLINGS}
        at_end = [entry for entry in history.in_order() if entry.step == step]
        ahead = _epochs_ahead(metrics.pop("epoch", None), history, at_end, step)
        new = {key: value for key, value in metrics.items() if not _is_held(key, value, at_end, history.precision)}
        is_foreign = ahead < 0 or (ahead > 0 and history.format.is_appended)
        if is_foreign or _is_of_another_attempt(new.get("train_loss"), history, step):
            notices.append(f"left out {name}: it is from other training than this history's last")
        elif ahead:
            notices.append(f"{name} is not known to be of step {step}, so it gives final values, but no points")
            unplaced |= results
        elif new:
            _, _, keys, values, _ = normalize({**new, "step": step})
            closed = history.with_closing(Entry(step, NO_TIME, keys, values, "train_loss" in new, True), len(history))
            history = replace(closed, origins=normalize.origins | history.origins)
    return WithResults(history, unplaced, tuple(notices))


def _is_held(key: str, value: Value, entries: list[Entry], precision: Precision) -> bool:
    return any(agree(key, value, each.metrics[key], precision.at(each.step)) for each in entries if key in each.keys)


def _is_of_another_attempt(new_train_loss: Value | None, history: History, step: int) -> bool:
    """True if the last attempt has a summary with another loss, or an earlier one has a summary with this loss."""
    if new_train_loss is None:
        return False
    summaries = (each.entry for each in history.closings if each.entry.summary and "train_loss" in each.entry.keys)
    return any(entry.step == step or entry.metrics["train_loss"] == new_train_loss for entry in summaries)


def _epochs_ahead(epoch: object, history: History, at_end: list[Entry], step: int) -> float:
    """How far the results are past the last step. Rounded epochs give 0 only where training may have ended there."""
    planned = history.fields.get("max_steps")
    stopped_short = isinstance(planned, int | float) and step < planned and not any(entry.summary for entry in at_end)
    exact = history.fields.get("epoch") if history.fields.get("global_step") == step else None
    ours = exact if exact is not None else next((e.metrics["epoch"] for e in at_end if "epoch" in e.keys), None)
    if not (isinstance(epoch, int | float) and isinstance(ours, int | float)):
        return math.inf if stopped_short else 0
    if abs(epoch - ours) <= _ROUNDING:
        return math.inf if stopped_short and epoch != exact else 0
    return epoch - ours
