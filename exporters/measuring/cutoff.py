"""The point on an axis up to which `--at` measures runs."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import tee
from typing import NamedTuple

from exporters.entries.series import series
from exporters.errors import UsageError
from exporters.model import Entry, Run
from exporters.reader.runs.tokens import TokenAxis
from exporters.trainer import AXIS_CHOICES, AXIS_KEYS, AXIS_NAMES, TOKEN_COUNTERS

NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"


class Cutoff(NamedTuple):
    axis: str
    value: float | None  # None until the runs show how far they all went
    counter: str | None = None  # that counts the tokens, in place of each run's best one

    @classmethod
    def parse(cls, text: str) -> Cutoff:
        """Raises UsageError."""
        axis, equals, number = (part.strip() for part in text.partition("="))
        if axis not in AXIS_NAMES or (equals and not (re.fullmatch(NUMBER, number) and 0 <= float(number) < 1e30)):
            raise UsageError(f"at is {AXIS_CHOICES}, or one of them with a number from 0 up, such as tokens=2e7")
        return cls(axis, (int(float(number)) if float(number).is_integer() else float(number)) if equals else None)

    def among(self, runs: Sequence[Run]) -> tuple[Cutoff, str | None]:
        """The cutoff that compares these runs, and a notice if they count their tokens in different ways."""
        cutoff, notice = self, None
        ways = {_counters(run) for run in runs} - {()} if self.axis == "tokens" else set()
        if len(ways) > 1:
            counter = next((name for name in TOKEN_COUNTERS if all(name in way for way in ways)), None)
            if counter is None:
                used = " and ".join(sorted({way[0] for way in ways}))
                notice = f"the runs have no token counter in common, and {used} may count other tokens; compare by step"
                return self._replace(value=None), notice
            cutoff, notice = self._replace(counter=counter), f"tokens are compared by {counter}, which the runs share"
        if cutoff.value is None:
            reaches = (each for each in map(cutoff._reach, runs) if each is not None)
            cutoff = cutoff._replace(value=min(reaches, default=None))
        return cutoff, notice

    def entries(self, run: Run) -> Iterable[Entry]:
        """The run's series up to here. Empty if it stopped short, or lacks the axis."""
        limit = self.value
        if limit is None or (reached := self._reach(run)) is None or reached < limit:
            return ()
        if self.axis == "step":
            return (entry for entry in series(run) if entry.step <= limit)
        entries, to_place = tee(series(run))
        return (entry for entry, position in zip(entries, self.positions(run, to_place)) if (position or 0) <= limit)

    def _reach(self, run: Run) -> float | None:
        """How far a run went. None if it lacks the axis."""
        if self.axis == "step":
            return run.results["final_step"] if run.stats.entries else None
        positions = self.positions(run, run.unfiltered or run.entries)
        return max((position for position in positions if position is not None), default=None)

    def positions(self, run: Run, entries: Iterable[Entry]) -> Iterator[float | None]:
        """For each entry the furthest value of the axis so far, since not every entry has one."""
        key, position = AXIS_KEYS[self.axis], None
        for entry in TokenAxis(entries, run.precision, (self.counter,)) if self.counter else entries:
            value = entry.values[entry.keys.index(key)] if key in entry.keys else ""
            if not isinstance(value, str) and math.isfinite(value) and (position is None or value > position):
                position = value
            yield position


def _counters(run: Run) -> tuple[str, ...]:
    """The run's token counters, best first. One that is switched off stays at 0."""
    return tuple(name for name in TOKEN_COUNTERS if run.stats.last_values.get(name))
