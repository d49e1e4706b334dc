"""Which of a source's points a tracker's run lacks, has twice or contradicts. A slot is a series at a step."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import compress, count
from typing import NamedTuple

from exporters.backends.contract import Point
from exporters.entries.streams import comparable, keeping
from exporters.matching.values import agree
from exporters.model import Entry, Value
from exporters.precision import Precision
from exporters.replay.history import Series, SeriesKey, SourceHistory, StepValue, TrackerHistory
from exporters.replay.projection import ProjectedRun
from exporters.replay.record.fields import RunRecord, point_checksum
from exporters.support import wording
from exporters.support.redact import HIDDEN
from exporters.trainer import EPOCH, is_timing

LOGGED_LIVE = Precision(from_step=0)  # within float32: a callback rounds token counts that we keep exact
_FAULTS_SHOWN = 5


@dataclass
class Difference:
    """How one series differs."""

    wanted: Series
    missing: bytearray  # a flag for each wanted point: nothing in its slot agrees with it
    extra: list[StepValue] = field(default_factory=list)  # held, agreeing with nothing, and from no closing entry
    doubled: list[StepValue] = field(default_factory=list)  # held more often than wanted
    conflicts: list[int] = field(default_factory=list)  # steps where each side has a value that the other lacks

    def missing_points(self) -> Iterator[StepValue]:
        return compress(self.wanted, self.missing)


class Differences:
    """What a tracker's run lacks of a source, and has beyond it. Append, resume, a wider filter and `verify` use it."""

    def __init__(self, wanted: SourceHistory, held: TrackerHistory, record: RunRecord) -> None:
        self.wanted, self.held, self.source, self.last_held_step = wanted, held, wanted.source, held.last_step
        self._timings_vary = record.timings_vary and record.pieced
        self._wanted, self._closing_positions, self._held = wanted.series, wanted.closing_positions, held.series
        self._precision = self.source.run.precision.least_exact(record.precision)
        self._under_earlier_names = {name: each.by_step() for name, each in held.under_earlier_names.items()}
        self._is_live, self._closing_points = record.live, record.closing_points
        self.by_series = {
            key: self._difference(key) for key, series in self._wanted.items() if not _same(series, self._held.get(key))
        }

    @classmethod
    def of(cls, source: ProjectedRun, record: RunRecord, held: Iterable[Point]) -> Differences:
        return cls(SourceHistory(source, record.closing_steps), TrackerHistory(source, held), record)

    @property
    def compared(self) -> int:
        """How many of the source's own values were looked for."""
        own = self.source.wanted - self.source.derived
        return sum(len(series) for (name, _), series in self._wanted.items() if name in own)

    @property
    def found(self) -> int:
        """How many of those are there."""
        own = self.source.wanted - self.source.derived
        return self.compared - sum(sum(each.missing) for (name, _), each in self.by_series.items() if name in own)

    def first_conflict(self, with_timings: bool = True) -> int | None:
        series = (each for (name, _), each in self.by_series.items() if with_timings or not is_timing(name))
        return min((step for each in series for step in each.conflicts), default=None)

    @property
    def main_series(self) -> Difference | None:
        return self.by_series.get((self.source.main_series or "", False))

    @property
    def excused(self) -> dict[str, set[int]]:
        """By series, the steps at which the run has another number that is no conflict, such as a closing entry's."""
        return {
            name: {step for step, _ in each.missing_points()}.intersection(held.steps).difference(each.conflicts)
            for (name, is_text), each in self.by_series.items()
            if not is_text and (held := self._held.get((name, False)))
        }

    @property
    def fills_holes(self) -> bool:
        """Whether a missing point lies before the last one that its series has in the tracker."""
        return any(
            min(difference.missing_points(), default=(math.inf,))[0] < max(self._held[key].steps)
            for key, difference in self.by_series.items()
            if key in self._held and key[0] in self.source.wanted
        )

    def has_under_earlier_name(self, name: str, step: int, value: Value) -> bool:
        held = self._under_earlier_names.get(name, {}).get(step, [])
        return not self._without_partner(name, step, [value], held)

    def lacks_history_of(self, name: str) -> bool:
        """Whether a number is missing that is of no closing entry."""
        key = name, False
        flags = self.by_series[key].missing if key in self.by_series else b""
        return any(position not in self._closing_positions[key] for position in compress(count(), flags))

    def missing_entries(self) -> Iterator[Entry]:
        """One for each entry of the run, with only the values that are missing and that no filter keeps out."""
        source, stored_value = self.source, self.source.backend.stored_value
        flags = {key: iter(each.missing) for key, each in self.by_series.items() if key[0] in source.wanted}
        if self._under_earlier_names and self._lacks_only_newer_names():
            flags = {}
        nothing = iter(())
        # An axis that is given again for an early row of a live run would make its own chart run backwards.
        axes_from_step = self.last_held_step if self._is_live else 0
        for entry in source.unfiltered_entries():
            mask = [
                next(flags.get((name, isinstance(stored_value(name, value), str)), nothing), False)
                for name, value in zip(entry.keys, entry.values)
            ]
            if source.backend.capabilities.keeps_rows and any(mask) and entry.step >= axes_from_step:
                mask = [is_missing or name in source.axes for is_missing, name in zip(mask, entry.keys)]
            yield keeping(entry, mask)

    def doubled_slots(self) -> Iterator[tuple[str, int]]:
        """A tracker that keeps rows may rightly repeat any series but the main one."""
        for (name, _), difference in self.by_series.items():
            if name == self.source.main_series or not self.source.backend.capabilities.keeps_rows:
                yield from ((name, step) for step, _ in difference.doubled)

    def _lacks_only_newer_names(self) -> bool:
        """True if every missing point is there under its old name. Otherwise the renamed series is sent whole."""
        wanted = ((name, each) for (name, _), each in self.by_series.items() if name in self.source.wanted)
        return all(
            self.has_under_earlier_name(name, *point) for name, each in wanted for point in each.missing_points()
        )

    def _difference(self, key: SeriesKey) -> Difference:
        name, is_text = key
        wanted, held = self._wanted[key], self._held.get(key) or Series(is_text)
        held_slots, wanted_slots = held.by_step(), wanted.by_step()
        found = Difference(wanted, bytearray(len(wanted)))
        unmatched: dict[int, set[Value | None]] = {}
        may_vary = self._timings_vary and is_timing(name)
        closing_steps = {wanted.steps[position] for position in self._closing_positions[key]}
        for step in held_slots.keys() | wanted_slots.keys():
            ours, theirs = wanted_slots.get(step, []), held_slots.get(step, [])
            has_another_timing = may_vary and 0 < len(ours) <= len(theirs) and step not in closing_steps
            if ours != theirs and not has_another_timing:
                unmatched[step] = set(map(comparable, self._without_partner(name, step, ours, theirs)))
                # Beside the source's value, a live run can have that of an attempt which was trained again.
                is_retrained = self._is_live and ours and not unmatched[step]
                foreign = [] if is_retrained else self._without_partner(name, step, theirs, ours)
                found.extra += [(step, value) for value in foreign if not self._is_closing(name, step, value)]
                found.doubled += [(step, value) for value in _surplus(ours, theirs)]
        contested = {step for step, _ in found.extra}
        for position, (step, value) in enumerate(wanted):
            if comparable(value) in unmatched.get(step, ()):
                found.missing[position] = True
                if step in contested and position not in self._closing_positions[key]:
                    found.conflicts.append(step)
        return found

    def _without_partner(self, name: str, step: int, values: list[Value], others: list[Value]) -> list[Value]:
        identical = set(map(comparable, others))
        return [
            value
            for value in values
            if comparable(value) not in identical and not any(self._agree(name, step, value, each) for each in others)
        ]

    def _agree(self, name: str, step: int, one: Value, other: Value) -> bool:
        """Whether two values that are not identical can be the same one."""
        if isinstance(one, str) or isinstance(other, str):
            # Another release may withhold more of a text, or less.
            return HIDDEN in str(one) or HIDDEN in str(other)
        precision = self._precision.at(step)
        if not precision.is_exact and name in self.source.derived:  # from counters that a log may not show
            return True
        key = EPOCH if name == self.source.names.get(EPOCH) else ""
        return agree(key, one, other, precision.least_exact(LOGGED_LIVE) if self._is_live else precision)

    def _is_closing(self, name: str, step: int, value: Value) -> bool:
        return point_checksum(name, step, value) in self._closing_points


def _same(wanted: Series, held: Series | None) -> bool:
    return held is not None and wanted.steps == held.steps and wanted.values == held.values


def _surplus(wanted: list[Value], held: list[Value]) -> list[Value]:
    """The source's values that a slot holds more often than the source has them."""
    if len(held) < 2:
        return []
    too_many = Counter(map(comparable, held)) - Counter(map(comparable, wanted))
    distinct_values = {comparable(value): value for value in wanted}
    return [value for key, value in distinct_values.items() for _ in range(too_many[key])]


class Fault(NamedTuple):
    step: int
    text: str

    @classmethod
    def doubled(cls, name: str, step: int) -> Fault:
        return cls(step, f"{name} at step {step} is doubled")

    @classmethod
    def extra(cls, name: str, step: int, value: Value) -> Fault:
        return cls(step, f"{name} at step {step} has a value that the source lacks, {value!r:.80}")


def describe(faults: Iterable[Fault]) -> str | None:
    """A sentence on the first of them, or None."""
    total = 0

    def counted() -> Iterator[Fault]:
        nonlocal total
        for fault in faults:
            total += 1
            yield fault

    shown = "; ".join(fault.text for fault in heapq.nsmallest(_FAULTS_SHOWN, counted()))
    return f"{wording.count(total, 'difference')}: {shown}{'; ...' * (total > _FAULTS_SHOWN)}" if total else None
