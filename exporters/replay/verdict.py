"""Says which differences between a source and a tracker are faults."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator
from itertools import compress

from exporters.backends.contract import Details, StoredRun
from exporters.model import SUMMARY_KEYS
from exporters.replay.compare import Difference
from exporters.replay.identity import state_marks
from exporters.replay.plan import reach
from exporters.replay.view import View
from exporters.streams import comparable
from exporters.wording import count

_SHOWN = 5


def verdict(view: View, stored: StoredRun, wanted: Details) -> tuple[str | None, int]:
    """A sentence on the first differences, or None, and how many values were compared."""
    found, compared = view.compare(stored)
    total, first = 0, []
    for (name, _), difference in found.items():
        for fault in _faults(view, name, difference):
            total += 1
            first.append(fault)
            if len(first) > 1000:
                first = heapq.nsmallest(_SHOWN, first)
    if view.ledger.reach == reach(view.run) and not view.foreign_steps and view.run.stats.closing_steps:
        for key in SUMMARY_KEYS:
            if (
                key in wanted.results
                and key in view.run.metrics
                and stored.details.results.get(key) != wanted.results[key]
            ):
                total += 1
                held = stored.details.results.get(key, "missing")
                first.append((view.ledger.reach[0], f"{key} in the summary is {held}, not {wanted.results[key]}"))
    shown = "; ".join(text for _, text in heapq.nsmallest(_SHOWN, first))
    return (f"{count(total, 'difference')}: {shown}{'; ...' * (total > _SHOWN)}" if total else None), compared


def _faults(view: View, name: str, difference: Difference) -> Iterator[tuple[int, str]]:
    ledger, ours = view.ledger, view.run.fingerprint
    mixed = view.mixed or ledger.mixed
    has_more = len(ledger.marks) > len(state_marks(view.run)) or 4 * ledger.entries > len(ours.entry_checksums.packed)
    later = min(view.run.stats.last_step, math.inf if ledger.back_to is None else ledger.back_to)

    # Another row at the same step repeats the axes and may repeat an evaluation, but never the training loss.
    may_repeat = view.backend.capabilities.keeps_rows and name != view.names.get("loss")

    others = dict(difference.extra)
    for step, value in compress(difference.wanted, difference.missing):
        if step in others:
            yield step, f"{name} at step {step} is {others.pop(step)!r:.80}, not {value!r:.80}"
        else:
            yield step, f"{name} at step {step} is missing"
    wanted = {(step, comparable(value)) for step, value in difference.wanted if step in others}
    for step, value in difference.extra:
        if step not in others:
            continue
        from_elsewhere = step in view.foreign_steps or (has_more and step >= later)
        if (step, comparable(value)) not in wanted:
            if not (from_elsewhere or mixed):
                yield step, f"{name} at step {step} has a value that the source lacks, {value!r:.80}"
        elif not (may_repeat and (from_elsewhere or (mixed and name in view.axes))):
            yield step, f"{name} at step {step} is doubled"
