"""Says which differences between a source and a tracker are faults."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from exporters.backends.contract import Details
from exporters.model import SUMMARY_KEYS, Entry, Run
from exporters.replay import evidence
from exporters.replay.compare import Comparison, Difference
from exporters.replay.family import TrackerRun
from exporters.replay.record import RunRecord, TrainingProgress
from exporters.support.wording import count

_SHOWN = 5


class Fault(NamedTuple):
    step: int
    text: str


def verdict(comparison: Comparison, target: TrackerRun, wanted: Details) -> str | None:
    """A sentence on the first faults, or None."""
    source = comparison.source
    in_series = (
        fault
        for (name, _), difference in comparison.differences.items()
        if name in source.wanted
        for fault in _series_faults(comparison, target.record, name, difference)
    )
    return describe(chain(in_series, summary_faults(source.run, target, wanted)))


def describe(faults: Iterable[Fault]) -> str | None:
    total = 0

    def counted() -> Iterator[Fault]:
        nonlocal total
        for fault in faults:
            total += 1
            yield fault

    shown = "; ".join(fault.text for fault in heapq.nsmallest(_SHOWN, counted()))
    return f"{count(total, 'difference')}: {shown}{'; ...' * (total > _SHOWN)}" if total else None


def surplus_faults(comparison: Comparison, sent: Iterable[Entry]) -> Iterator[Fault]:
    """What a second writer leaves: points that we sent are there twice, or another branch's losses are among them."""
    doubled = Counter(_doubled_slots(comparison))
    first_step = math.inf
    for entry in sent:
        first_step = min(first_step, entry.step)
        yield from (_doubled(name, entry.step) for name in entry.keys if doubled.pop((name, entry.step), 0))
    source = comparison.source
    for step, value in comparison.losses.extra if comparison.losses else ():
        if first_step <= step <= source.run.stats.highest_step:
            yield _extra(str(source.loss), step, value)


def doubles(comparison: Comparison) -> Iterator[Fault]:
    return (_doubled(name, step) for name, step in _doubled_slots(comparison))


def _doubled_slots(comparison: Comparison) -> Iterator[tuple[str, int]]:
    source = comparison.source
    for (name, _), difference in comparison.differences.items():
        if name == source.loss or not source.backend.capabilities.keeps_rows:
            yield from ((name, step) for step, _ in difference.doubled)


def _series_faults(comparison: Comparison, record: RunRecord, name: str, difference: Difference) -> Iterator[Fault]:
    source = comparison.source
    extra = dict(difference.extra)
    for step, value in difference.missing_points():
        if step in extra:
            yield Fault(step, f"{name} at step {step} is {extra.pop(step)!r:.80}, not {value!r:.80}")
        else:
            yield Fault(step, f"{name} at step {step} is missing")

    is_loss = name == source.loss
    is_only_source = evidence.is_the_claim(source.run, record) and not record.pieced
    # Another row at the same step repeats the axes and may repeat an evaluation, but never the training loss.
    judges_doubles = is_loss or is_only_source or not source.backend.capabilities.keeps_rows
    if judges_doubles and not record.live:  # the callbacks themselves log some points twice
        yield from (_doubled(name, step) for step, _ in difference.doubled)

    judged_before = math.inf if is_only_source else _first_step_of_later_training(source.run, record)
    closing_steps = set() if is_only_source else record.closing_steps
    # A log and a state file have different entries, though never different losses.
    others_may_add = record.pieced or not (is_only_source or source.run.precision.is_exact)
    for step, value in difference.extra:
        is_judged = step in extra and step < judged_before
        if is_judged and (is_loss or not (others_may_add or step in closing_steps)):
            yield _extra(name, step, value)


def _first_step_of_later_training(run: Run, record: RunRecord) -> float:
    """From here on, the run may rightly hold what a longer source added."""
    revisited = math.inf if record.first_revisited is None else record.first_revisited
    return min(run.stats.last_step, revisited)


def summary_faults(run: Run, target: TrackerRun, wanted: Details) -> Iterator[Fault]:
    record, held = target.record, target.stored.details.results
    is_furthest = record.progress == TrainingProgress.of(run)
    if is_furthest and not record.pieced and evidence.is_the_claim(run, record) and run.stats.closing_steps:
        for key in SUMMARY_KEYS:
            if key in wanted.results and key in run.metrics and held.get(key) != wanted.results[key]:
                text = f"{key} in the summary is {held.get(key, 'missing')}, not {wanted.results[key]}"
                yield Fault(record.progress.final_step, text)


def _doubled(name: str, step: int) -> Fault:
    return Fault(step, f"{name} at step {step} is doubled")


def _extra(name: str, step: int, value: object) -> Fault:
    return Fault(step, f"{name} at step {step} has a value that the source lacks, {value!r:.80}")
