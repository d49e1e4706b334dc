"""Corrects an estimated clock by the entries whose times are known."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from exporters.entries.streams import Stream, history_stats
from exporters.model import Run
from exporters.reader.runs.clock import Timetable

_PAUSE = 2  # a stretch that took this many times the usual has a gap between two attempts in it
_MOST_RATES = 1000  # from which the usual one is taken


class KnownTimes:
    """The entries whose true time is known. Packed, since an event file has a time for every entry."""

    def __init__(self) -> None:
        self.steps = array("q")
        self.elapsed_ms = array("q")  # by the estimate, which gives each entry another
        self.times_ms = array("q")  # since the Unix epoch

    def __len__(self) -> int:
        return len(self.steps)

    def add(self, step: int, elapsed_ms: int, time_ms: int) -> None:
        self.steps.append(step)
        self.elapsed_ms.append(elapsed_ms)
        self.times_ms.append(time_ms)

    def rate(self, index: int) -> float:
        """True time over estimated time, in the stretch that ends at this entry."""
        return (self.times_ms[index] - self.times_ms[index - 1]) / (self.elapsed_ms[index] - self.elapsed_ms[index - 1])


class CorrectedClock:
    """An estimate fitted to the known times. If it `is_measured`, its durations are real but for the pauses."""

    def __init__(self, known: KnownTimes, is_measured: bool) -> None:
        self._known, self._is_measured = known, is_measured
        ends = range(1, len(known), len(known) // _MOST_RATES + 1)
        rates = [known.rate(index) for index in ends if known.steps[index] > known.steps[index - 1]]
        # Pauses only lengthen a stretch, so the usual rate is among the lower ones.
        self._usual_rate = sorted(rates)[len(rates) // 4] if rates and not is_measured else 1.0
        self._first_rate = self._without_pause(rates[0]) if rates and not is_measured else 1.0
        self.start_ms = self.time_ms(0)

    def time_ms(self, elapsed_ms: float) -> int:
        """An entry's true time, counted back from the next known one, since an attempt resumes after a known one."""
        known = self._known
        index = bisect_left(known.elapsed_ms, elapsed_ms)
        if index == len(known.steps):
            index, rate = index - 1, self._usual_rate
        elif known.elapsed_ms[index] == elapsed_ms:
            rate = 0.0
        else:
            rate = self._without_pause(known.rate(index)) if index else self._first_rate
        return max(known.times_ms[index] + round((elapsed_ms - known.elapsed_ms[index]) * rate), 1)

    def corrected(self, estimated_ms: Iterable[float]) -> Timetable:
        return Timetable(self.time_ms(elapsed_ms) - self.start_ms for elapsed_ms in estimated_ms)

    def _without_pause(self, rate: float) -> float:
        if self._is_measured:
            return min(rate, 1.0)
        return rate if rate <= _PAUSE * self._usual_rate else self._usual_rate


class Observations(NamedTuple):
    """When the callback saw the Trainer's log calls, in milliseconds since the Unix epoch."""

    began_ms: int | None  # unknown after a resume
    logged_ms: Mapping[int, int]  # by position in the history


def with_observed_times(run: Run, seen: Observations) -> Run:
    """The run with the times that the callback saw. Those of earlier attempts are estimated from them."""
    known, estimated_ms = KnownTimes(), array("d")
    if seen.began_ms:
        known.add(0, 0, seen.began_ms)
    for position, entry in enumerate(run.entries):
        estimated_ms.append(entry.time_ms - run.start_ms)
        if position in seen.logged_ms:
            known.add(entry.step, entry.time_ms - run.start_ms, seen.logged_ms[position])
    if len(known) == bool(seen.began_ms):
        return run
    clock = CorrectedClock(known, is_measured=False)
    timetable = clock.corrected(estimated_ms)
    entries = Stream(lambda: timetable.anchored(run.entries, clock.start_ms, 1.0))
    results = {**run.results, "clock": "from the Trainer's log calls"}
    dated = replace(run, entries=entries, stats=history_stats(entries), start_ms=clock.start_ms, results=results)
    return replace(dated, timed=True, dating="true")
