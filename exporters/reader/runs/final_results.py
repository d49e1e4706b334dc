"""Decides where in a history a results file, such as all_results.json, belongs. It names an epoch, but no step."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from exporters.model import Entry, Value
from exporters.precision import EXACT, Precision
from exporters.reader.fingerprint import closing_checksum
from exporters.reader.formats.normalize import Normalizer
from exporters.reader.history import NO_TIME, Closing, History
from exporters.reader.runs.trails import agree
from exporters.support.streams import comparable

_ROUNDING = 0.01  # older Trainers, and the logs, round the epoch to two decimals


def add_final_results(
    history: History, files: Mapping[str, Mapping[str, Any]], step: int, notices: list[str]
) -> dict[str, Any]:
    """Adds what only a results file has as a closing entry. Returns the results that belong to no known step."""
    later: dict[str, Any] = {}
    for name, results in files.items():
        later |= _add_file(history, name, results, step, notices)
    return later


def _add_file(history: History, name: str, results: Mapping[str, Any], step: int, notices: list[str]) -> dict[str, Any]:
    normalize = Normalizer(Counter())
    metrics = normalize({**results, "step": step})[1]
    # Strict JSON spelled these as text.
    metrics |= {key: float(value) for key, value in metrics.items() if value in ("NaN", "Infinity", "-Infinity")}
    at_end = [entry for entry in history.in_order() if entry.step == step]
    ahead = _epochs_ahead(metrics.pop("epoch", None), history, at_end, step)
    rounding = history.precision if history.precision.is_rough_at(step) else EXACT
    new = {key: value for key, value in metrics.items() if not _is_held(key, value, at_end, rounding)}
    is_foreign = ahead < 0 or (ahead > 0 and history.format.is_appended)
    if is_foreign or _is_of_another_leg(new.get("train_loss"), history, step):
        notices.append(f"left out {name}: it is from other training than this history's last")
    elif ahead:
        notices.append(f"{name} is not known to be of step {step}, so its values are results, not points")
        return dict(results)
    elif new:
        _, _, keys, values, packed = normalize({**new, "step": step})
        entry = Entry(step, NO_TIME, keys, values, "train_loss" in new, True)
        history.closings.append(Closing(len(history), closing_checksum(packed), entry))
        history.origins = normalize.origins | history.origins
    return {}


def _is_held(key: str, value: Value, entries: list[Entry], rounding: Precision) -> bool:
    held = (entry.metrics[key] for entry in entries if key in entry.keys)
    return any(_is_same(value, other, rounding) for other in held)


def _is_same(value: Value, other: Value, rounding: Precision) -> bool:
    if comparable(value) == comparable(other):
        return True
    if rounding.is_coarse:
        return agree("", value, other, rounding)
    return isinstance(value, float) and isinstance(other, float) and abs(value - other) <= rounding.absolute


def _is_of_another_leg(new_train_loss: Value | None, history: History, step: int) -> bool:
    """The last leg has a summary with another loss, or an earlier leg has one with this loss."""
    if new_train_loss is None:
        return False
    summaries = (each.entry for each in history.closings if each.entry.summary and "train_loss" in each.entry.keys)
    return any(entry.step == step or entry.metrics["train_loss"] == new_train_loss for entry in summaries)


def _epochs_ahead(epoch: object, history: History, at_end: list[Entry], step: int) -> float:
    """0 if the results are of the last step. Rough evidence is enough only where training may have ended there."""
    planned = history.fields.get("max_steps")
    stopped_short = isinstance(planned, int | float) and step < planned and not any(entry.summary for entry in at_end)
    exact = history.fields.get("epoch") if history.fields.get("global_step") == step else None
    ours = exact if exact is not None else next((e.metrics["epoch"] for e in at_end if "epoch" in e.keys), None)
    if not (isinstance(epoch, int | float) and isinstance(ours, int | float)):
        return math.inf if stopped_short else 0
    if abs(epoch - ours) <= _ROUNDING:
        return math.inf if stopped_short and epoch != exact else 0
    return epoch - ours
