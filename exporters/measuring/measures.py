"""One number from a series, such as `max(kl)`. The table, the sorting and `--require` all go by these."""

from __future__ import annotations

import math
import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from exporters.backends.common import sectioned
from exporters.entries.streams import distinct
from exporters.errors import UsageError
from exporters.model import Entry, Run
from exporters.support.redact import scrub
from exporters.trainer import AXIS_CHOICES, AXIS_KEYS, AXIS_NAMES, as_number

NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
GRAMMAR = "a measure is NAME, first(NAME), min(NAME), max(NAME) or mean(NAME), the last three also as mean(NAME,N)"
_CALL = re.compile(r"(first|min|max|mean)\s*\((.*)", re.DOTALL)
_WINDOW = re.compile(r"(.*),\s*([+-]?[\d.]*)\s*", re.DOTALL)


class Measure(NamedTuple):
    text: str  # as the user gave it
    function: str
    name: str
    window: int | None = None  # how many of the last points count; None for all

    @classmethod
    def parse(cls, text: str) -> Measure:
        """Raises UsageError."""
        call = _CALL.fullmatch(text.strip())
        if not call and text.strip():
            return cls(text, "last", text.strip())
        if call and call[2].endswith(")"):
            window = _WINDOW.fullmatch(call[2][:-1])
            name, size = (window[1].strip(), window[2]) if window else (call[2][:-1].strip(), None)
            is_window = call[1] != "first" and re.fullmatch(r"[1-9]\d{0,15}", size or "")
            if name and (size is None or is_window):
                return cls(text, call[1], name, int(size) if size else None)
        raise UsageError(scrub(f"{text!r} cannot be understood: {GRAMMAR}, over the last N points"))


class Measured(NamedTuple):
    value: float
    step: int | None  # of an extreme, or of the NaN that decided


class Cutoff(NamedTuple):
    """Where on an axis the measures stop."""

    axis: str
    value: float | None  # None until the runs show how far they all went

    @classmethod
    def parse(cls, text: str) -> Cutoff:
        """Raises UsageError."""
        axis, equals, number = (part.strip() for part in text.partition("="))
        if axis not in AXIS_NAMES or (equals and not (re.fullmatch(NUMBER, number) and 0 <= float(number) < 1e30)):
            raise UsageError(f"at is {AXIS_CHOICES}, or one of them with a number from 0 up, such as tokens=2e7")
        return cls(axis, (int(float(number)) if float(number).is_integer() else float(number)) if equals else None)


def reach(run: Run, axis: str) -> float | None:
    """How far a run went. None if it lacks the axis."""
    if axis == "step":
        return run.results["final_step"] if run.stats.entries else None
    return max((position for _, position in _positions(run.entries, axis) if position is not None), default=None)


def measure(run: Run, measures: Iterable[Measure], cutoff: Cutoff | None = None) -> dict[Measure, Measured | None]:
    """Takes the measures in one pass, ignoring filters. None where a series or the cutoff is not in the run."""
    tallies = {each: _Tally(each) for each in measures}

    @lru_cache(256)
    def wanted(keys: tuple[str, ...]) -> list[tuple[int, _Tally]]:
        return [(keys.index(each.name), tally) for each, tally in tallies.items() if each.name in keys]

    is_needed = any(each.name in run.stats.keys for each in tallies)
    for entry in _entries_up_to(run, cutoff) if is_needed else ():
        for place, tally in wanted(entry.keys):
            if (value := as_number(entry.values[place])) is not None:
                tally.add(value, entry.step)
    return {each: tally.result() for each, tally in tallies.items()}


def no_such_series(name: str, known: Iterable[str]) -> str:
    """Says that no series has this name, and names the nearest if there is one."""
    from difflib import get_close_matches  # slow to import, and seldom needed

    inner = name.rstrip(")").rpartition("(")[2]  # of a function that we do not have
    known = list(known)
    in_charts = [each for each in known if sectioned(each) == name]
    near = in_charts or get_close_matches(name, known, n=1) or [each for each in known if each == inner]
    return f"no series is called {name}" + (f"; did you mean {near[0]}?" if near else "")


def _entries_up_to(run: Run, cutoff: Cutoff | None) -> Iterable[Entry]:
    entries = distinct(run.unfiltered or run.entries, run.stats.revisited)
    if cutoff is None:
        return entries
    reached, limit = reach(run, cutoff.axis), cutoff.value
    if reached is None or limit is None or reached < limit:
        return ()
    if cutoff.axis == "step":
        return (entry for entry in entries if entry.step <= limit)
    return (entry for entry, position in _positions(entries, cutoff.axis) if (position or 0) <= limit)


def _positions(entries: Iterable[Entry], axis: str) -> Iterator[tuple[Entry, float | None]]:
    """Each entry with the furthest value of the axis so far, since not every entry has one."""
    key, position = AXIS_KEYS[axis], None
    for entry in entries:
        value = entry.values[entry.keys.index(key)] if key in entry.keys else ""
        if not isinstance(value, str) and math.isfinite(value) and (position is None or value > position):
            position = value
        yield entry, position


class _Tally:
    """Holds a window's points, and otherwise only a running result."""

    def __init__(self, measure: Measure) -> None:
        self._measure = measure
        self._window: deque[tuple[float, int]] = deque(maxlen=measure.window)
        self._value: float = 0
        self._step: int | None = None
        self._count = 0

    def add(self, value: float, step: int) -> None:
        if self._measure.window:
            self._window.append((value, step))
            return
        function, held = self._measure.function, self._value
        self._count += 1
        if self._count == 1 or function == "last":
            self._value, self._step = value, step
        elif function == "first" or held != held:
            return
        elif value != value or (function == "min" and value < held) or (function == "max" and value > held):
            self._value, self._step = value, step
        elif function == "mean":
            self._value = float(held) + value

    def result(self) -> Measured | None:
        if self._measure.window:
            whole = _Tally(self._measure._replace(window=None))
            for point in self._window:
                whole.add(*point)
            return whole.result()
        if not self._count:
            return None
        function = self._measure.function
        has_step = function in ("min", "max") or self._value != self._value
        return Measured(
            self._value / self._count if function == "mean" else self._value, self._step if has_step else None
        )
