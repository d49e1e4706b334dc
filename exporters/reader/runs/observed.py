"""Dates a run by the times at which its log calls were seen."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from exporters.model import Entry, Run
from exporters.reader.runs.clock import Timetable
from exporters.reader.runs.pins import Pin, PinnedClock
from exporters.support.streams import Stream, history_stats


class Observations(NamedTuple):
    """In milliseconds since the Unix epoch."""

    began_ms: int | None  # unknown after a resume
    logged_ms: Mapping[int, int]  # by position in the history


def with_observed_times(run: Run, seen: Observations) -> Run:
    """Entries that were not seen, those of earlier jobs, are estimated from the others."""

    def elapsed(entry: Entry) -> Entry:
        return entry._replace(time_ms=entry.time_ms - run.start_ms)

    estimated = Stream(lambda: map(elapsed, run.entries))
    pins = [
        Pin(entry.step, entry.time_ms, seen.logged_ms[position])
        for position, entry in enumerate(estimated)
        if position in seen.logged_ms
    ]
    if not pins:
        return run
    clock = PinnedClock([Pin(0, 0, seen.began_ms), *pins] if seen.began_ms else pins, is_measured=False)
    start_ms = clock.time_ms(0)
    timetable = Timetable(clock.elapsed(estimated))
    entries = Stream(lambda: timetable.anchored(run.entries, start_ms, 1.0))
    results = {**run.results, "clock": "from the Trainer's log calls"}
    stats = history_stats(entries)
    return replace(run, entries=entries, stats=stats, start_ms=start_ms, results=results, timed=True, dating="true")
