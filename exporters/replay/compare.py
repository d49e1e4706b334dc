"""Compares a source's points with a tracker's. A slot is a series at a step."""

from __future__ import annotations

import math
import operator
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import compress, count
from typing import Any

from exporters.backends.contract import Point
from exporters.model import EPOCH, Entry, Value
from exporters.replay.projection import ProjectedRun
from exporters.replay.record import RunRecord, point_checksum
from exporters.support.redact import HIDDEN
from exporters.support.streams import comparable, keeping

SeriesKey = tuple[str, bool]  # the name, and whether the values are text
StepValue = tuple[int, Value]

FLOAT32_STEP = 2e-7  # two values that round alike in a log can still round apart in a tracker


class Series:
    """Sixteen bytes a point: a tracker returns points in its own order, so both sides have to be held."""

    def __init__(self, is_text: bool) -> None:
        self.steps = array("q")
        self.values: Any = [] if is_text else array("d")

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[StepValue]:
        return zip(self.steps, self.values)

    def add(self, step: int, value: Value) -> None:
        self.steps.append(step)
        self.values.append(value)

    def by_step(self) -> dict[int, list[Value]]:
        slots = defaultdict(list)
        for step, value in self:
            slots[step].append(value)
        return slots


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


class Comparison:
    """Append, resume, a wider filter and `verify` are all this."""

    def __init__(self, source: ProjectedRun, record: RunRecord, held: Iterable[Point]) -> None:
        self.source = source
        self._precision = source.run.precision.coarsest(record.precision)
        self._is_live = record.live
        self._closing_points, self._closing_steps = record.closing_points, record.closing_steps
        self._closing_positions: defaultdict[SeriesKey, set[int]] = defaultdict(set)
        self._wanted = self._collect_wanted()
        self._held = _collect(held, {name for name, _ in self._wanted})
        self.differences = {
            key: self._difference(key) for key, series in self._wanted.items() if not _same(series, self._held.get(key))
        }

    @property
    def compared(self) -> int:
        """How many of the source's own values were looked for."""
        own = self.source.wanted - self.source.derived
        return sum(len(series) for (name, _), series in self._wanted.items() if name in own)

    @property
    def found(self) -> int:
        """How many of those are there."""
        own = self.source.wanted - self.source.derived
        return self.compared - sum(sum(each.missing) for (name, _), each in self.differences.items() if name in own)

    @property
    def last_held_step(self) -> int:
        return max((max(series.steps) for series in self._held.values()), default=-1)

    @property
    def first_conflict(self) -> int | None:
        return min((step for each in self.differences.values() for step in each.conflicts), default=None)

    @property
    def losses(self) -> Difference | None:
        return self.differences.get((self.source.loss or "", False))

    @property
    def shares_a_value(self) -> bool:
        """Unrelated runs share their axes, so those do not count."""
        return any(
            key not in self.differences or not all(self.differences[key].missing)
            for key in self._held.keys() & self._wanted.keys()
            if key[0] not in self.source.axes
        )

    @property
    def fills_holes(self) -> bool:
        """Whether a missing point lies before the last one that its series has in the tracker."""
        return any(
            min(difference.missing_points(), default=(math.inf,))[0] < max(self._held[key].steps)
            for key, difference in self.differences.items()
            if key in self._held and key[0] in self.source.wanted
        )

    def agreeing(self, name: str) -> Iterator[StepValue]:
        """The source's numbers in a series that the tracker has."""
        wanted, difference = self._wanted.get((name, False), ()), self.differences.get((name, False))
        return compress(wanted, map(operator.not_, difference.missing)) if difference else iter(wanted)

    def superseded_steps(self, name: str) -> Iterator[int]:
        """Where the tracker's latest number in a series is none of the source's, though an earlier one may be."""
        key = name, False
        if key not in self.differences or key not in self._held:
            return
        latest = dict(iter(self._held[key]))
        for step, ours in self._wanted[key].by_step().items():
            if step in latest and self._without_partner(name, step, [latest[step]], ours):
                yield step

    def lacks_history_of(self, name: str) -> bool:
        """Whether a number is missing that is of no closing entry."""
        key = name, False
        flags = self.differences[key].missing if key in self.differences else b""
        return any(position not in self._closing_positions[key] for position in compress(count(), flags))

    def missing_entries(self) -> Iterator[Entry]:
        """One for each entry of the run, with only the values that are missing and that no filter keeps out."""
        source, stored_value = self.source, self.source.backend.stored_value
        flags = {key: iter(each.missing) for key, each in self.differences.items() if key[0] in source.wanted}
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

    def _collect_wanted(self) -> dict[SeriesKey, Series]:
        wanted: dict[SeriesKey, Series] = {}
        stored_value, loss = self.source.backend.stored_value, self.source.loss
        for entry in self.source.unfiltered_entries():
            # Where format 1 stored some closing entry, any held value but a training entry's may be from that.
            never_conflicts = entry.closing or (entry.step in self._closing_steps and loss not in entry.keys)
            for name, value in zip(entry.keys, entry.values):
                value = stored_value(name, value)
                key = name, isinstance(value, str)
                if key not in wanted:
                    wanted[key] = Series(key[1])
                if never_conflicts:
                    self._closing_positions[key].add(len(wanted[key]))
                wanted[key].add(entry.step, value)
        return wanted

    def _difference(self, key: SeriesKey) -> Difference:
        name, is_text = key
        wanted, held = self._wanted[key], self._held.get(key) or Series(is_text)
        held_slots, wanted_slots = held.by_step(), wanted.by_step()
        found = Difference(wanted, bytearray(len(wanted)))
        unmatched: dict[int, set[Value | None]] = {}
        for step in held_slots.keys() | wanted_slots.keys():
            ours, theirs = wanted_slots.get(step, []), held_slots.get(step, [])
            if ours != theirs:
                unmatched[step] = set(map(comparable, self._without_partner(name, step, ours, theirs)))
                # Beside the source's value, a live run can have that of a leg which was trained again.
                is_retrained = self._is_live and ours and not unmatched[step]
                strangers = [] if is_retrained else self._without_partner(name, step, theirs, ours)
                found.extra += [(step, value) for value in strangers if not self._is_closing(name, step, value)]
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
        if self._is_live and _is_float32_of_the_other(one, other):  # a callback rounds token counts that we keep exact
            return True
        precision = self._precision
        if not precision.is_rough_at(step):
            return False
        if name in self.source.derived:  # from counters that a log may not show
            return True
        absolute = max(precision.absolute, precision.epoch if name == self.source.names.get(EPOCH) else 0)
        return math.isclose(one, other, rel_tol=precision.relative + FLOAT32_STEP, abs_tol=absolute)

    def _is_closing(self, name: str, step: int, value: Value) -> bool:
        return point_checksum(name, step, value) in self._closing_points


def _is_float32_of_the_other(one: float, other: float) -> bool:
    rounded_one, rounded_other = array("f", (one, other))
    return one == rounded_other or other == rounded_one


def _collect(points: Iterable[Point], names: set[str]) -> dict[SeriesKey, Series]:
    collected: dict[SeriesKey, Series] = {}
    for name, step, value in points:
        if name in names:
            key = name, isinstance(value, str)
            if key not in collected:
                collected[key] = Series(key[1])
            collected[key].add(step, value)
    return collected


def _same(wanted: Series, held: Series | None) -> bool:
    return held is not None and wanted.steps == held.steps and wanted.values == held.values


def _surplus(wanted: list[Value], held: list[Value]) -> list[Value]:
    """The source's values that a slot holds more often than the source has them."""
    if len(held) < 2:
        return []
    too_many = Counter(map(comparable, held)) - Counter(map(comparable, wanted))
    distinct_values = {comparable(value): value for value in wanted}
    return [value for key, value in distinct_values.items() for _ in range(too_many[key])]
