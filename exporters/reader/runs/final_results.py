"""Decides where in a history all_results.json belongs. The file names an epoch, but no step."""

from __future__ import annotations

import math
import zlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

from exporters.model import Entry
from exporters.reader.formats.normalize import Normalizer
from exporters.reader.history import NO_TIME, History
from exporters.reader.runs.merge import in_order
from exporters.streams import comparable

_ROUNDING = 0.01  # older Trainers, and the logs, round the epoch to two decimals


def add_final_results(history: History, results: Mapping[str, Any], step: int, notices: list[str]) -> dict[str, Any]:
    """Adds what only all_results.json has as a closing entry. Returns the results that belong to no known step."""
    normalize = Normalizer(Counter())
    metrics = normalize({**results, "step": step})[1]
    # Strict JSON spelled these as text.
    metrics |= {key: float(value) for key, value in metrics.items() if value in ("NaN", "Infinity", "-Infinity")}
    at_end = [entry for entry in in_order(history) if entry.step == step]
    held = {(key, comparable(value)) for entry in at_end for key, value in entry.metrics.items()}
    ahead = _epochs_ahead(metrics.pop("epoch", None), history, at_end, step)
    new = {key: value for key, value in metrics.items() if (key, comparable(value)) not in held}
    of_another_leg = "train_loss" in new and any(
        entry.summary and (entry.step == step or entry.metrics.get("train_loss") == new["train_loss"])
        for _, _, entry in history.closings
    )
    # A log is written as training goes, so the results of its own run are never ahead of it.
    if of_another_leg or ahead < 0 or (ahead and history.is_log):
        notices.append("left out all_results.json: it is from other training than this history's last")
    elif ahead:
        notices.append(f"all_results.json is not known to be of step {step}, so its values are results, not points")
        return dict(results)
    elif new:
        _, _, keys, values, packed = normalize({**new, "step": step})
        entry = Entry(step, NO_TIME, keys, values, "train_loss" in new, True)
        history.closings.append((len(history), zlib.crc32(packed), entry))
        history.origins = normalize.origins | history.origins
    return {}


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
