"""Compares the points that should be in a tracker with those that are."""

from __future__ import annotations

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from exporters.model import Value
from exporters.streams import comparable

SeriesKey = tuple[str, bool]  # the name, and whether the values are text
StepValue = tuple[int, Value]


class Series:
    """Sixteen bytes a point: a tracker returns points in its own order, so one side has to be held."""

    def __init__(self, text: bool) -> None:
        self.steps = array("q")
        self.values: Any = [] if text else array("d")

    def __iter__(self) -> Iterator[StepValue]:
        return zip(self.steps, self.values)


@dataclass
class Difference:
    """Of one series."""

    wanted: Series
    missing: bytearray  # a flag for each wanted point
    extra: list[StepValue] = field(default_factory=list)


def collect(points: Iterable[tuple[str, int, Value]]) -> dict[SeriesKey, Series]:
    collected: dict[SeriesKey, Series] = {}
    for name, step, value in points:
        key = name, isinstance(value, str)
        series = collected.get(key) or collected.setdefault(key, Series(key[1]))
        series.steps.append(step)
        series.values.append(value)
    return collected


def differences(
    wanted: dict[SeriesKey, Series], held: dict[SeriesKey, Series], rounded: bool
) -> dict[SeriesKey, Difference]:
    """Only the series that differ. With `rounded`, a value may have come from a log that keeps eight decimals."""
    found = {}
    for key, series in wanted.items():
        theirs = held.get(key) or Series(key[1])
        if series.steps != theirs.steps or series.values != theirs.values:
            found[key] = _difference(series, theirs, rounded and not key[1])
    return found


def _difference(wanted: Series, held: Series, rounded: bool) -> Difference:
    unmatched = Counter((step, comparable(value)) for step, value in held)
    missing = bytearray(len(wanted.steps))
    for position, (step, value) in enumerate(wanted):
        if unmatched[point := (step, comparable(value))]:
            unmatched[point] -= 1
        else:
            missing[position] = True
    extra: defaultdict[int, list[Any]] = defaultdict(list)
    for step, left in unmatched.elements():
        extra[step].append(math.nan if left is None else left)
    for position in range(len(missing)) if rounded else ():
        if missing[position] and (others := extra.get(wanted.steps[position])):
            for other in others:
                if math.isclose(other, wanted.values[position], rel_tol=2e-7, abs_tol=5.1e-9):
                    others.remove(other)
                    missing[position] = False
                    break
    return Difference(wanted, missing, [(step, value) for step, values in extra.items() for value in values])
