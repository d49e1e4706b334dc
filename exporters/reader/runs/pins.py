"""Bends an estimated clock through the entries whose times are known."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from exporters.model import Entry

_PAUSE = 2  # a stretch that took this many times the usual has a gap between two jobs in it


class Pin(NamedTuple):
    step: int
    elapsed_ms: int  # by the estimate, which gives each entry another
    time_ms: int  # since the Unix epoch


def noting(entries: Iterable[Entry], counts: Collection[int], noted: dict[int, Entry]) -> Iterator[Entry]:
    """Notes the last entry of each history that has one of these `counts` of entries, closing ones aside."""
    count = 0
    for entry in entries:
        if not entry.closing:
            count += 1
            if count in counts:
                noted[count] = entry
        yield entry


class PinnedClock:
    """`is_measured` says that the estimate's durations are real ones, and lack only the pauses."""

    def __init__(self, pins: Sequence[Pin], is_measured: bool) -> None:
        self._pins, self._is_measured = pins, is_measured
        self._elapsed = [pin.elapsed_ms for pin in pins]
        rates = [_rate(before, after) for before, after in pairwise(pins) if after.step > before.step]
        # Pauses only lengthen a stretch, so the usual rate is among the lower ones.
        self._usual_rate = sorted(rates)[len(rates) // 4] if rates and not is_measured else 1.0
        self._first_rate = self._without_pause(rates[0]) if rates and not is_measured else 1.0

    def time_ms(self, elapsed_ms: int) -> int:
        """Counts back from the next pin, since a job resumes at a checkpoint, and so a pause follows a pin."""
        index = bisect_left(self._elapsed, elapsed_ms)
        if index == len(self._pins):
            pin, rate = self._pins[-1], self._usual_rate
        elif index == 0:
            pin, rate = self._pins[0], self._first_rate
        else:
            pin = self._pins[index]
            rate = self._without_pause(_rate(self._pins[index - 1], pin))
        return max(pin.time_ms + round((elapsed_ms - pin.elapsed_ms) * rate), 1)

    def elapsed(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Takes estimated milliseconds since the run began, and gives the corrected ones."""
        start_ms = self.time_ms(0)
        for entry in entries:
            yield Entry(entry.step, self.time_ms(entry.time_ms) - start_ms, *entry[2:])

    def _without_pause(self, rate: float) -> float:
        if self._is_measured:
            return min(rate, 1.0)
        return rate if rate <= _PAUSE * self._usual_rate else self._usual_rate


def _rate(before: Pin, after: Pin) -> float:
    return (after.time_ms - before.time_ms) / (after.elapsed_ms - before.elapsed_ms)
