"""Dates a run's entries by the best evidence that its files hold. docs/dates.md gives the order."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from exporters.model import Dating, Entry, HistoryStats, Run
from exporters.precision import EIGHT_DECIMALS, FLOAT32, FOUR_DIGITS, Precision
from exporters.reader.history import NO_TIME, History
from exporters.reader.runs.clock import Anchor, Clock, Timetable, choose_clock, is_date
from exporters.reader.runs.files import ParsedFile, RunFiles
from exporters.reader.runs.pins import Pin, PinnedClock, noting
from exporters.support.streams import Stream, history_stats

_COPIED = (
    "its files' times are those of a copy, so its dates are not the training's; "
    "give --start-time or --end-time, or include its event files"
)
_OVERRULED = "its event files have the true times, so --start-time and --end-time do not move it"
_QUICKEST_TRAINING_MS = 1000  # from the first checkpoint to the last
_LEAST_SHARE = 0.1  # of the estimated time; a runtime may include a long start-up

# The values that were logged at a step under a name, each with its time.
_Sightings = Mapping[tuple[int, str], list[tuple[float, int]]]


@dataclass(frozen=True)
class Dates:
    entries: Iterable[Entry]
    stats: HistoryStats
    start_ms: int
    evidence: str | None
    dating: Dating
    notices: tuple[str, ...] = ()

    @property
    def description(self) -> str:
        if self.dating == "true":
            return f"from {self.evidence}"
        estimate = f"estimated from {self.evidence}" if self.evidence else "estimated at one second a step"
        return f"{estimate}, and moved to the time that was given" if self.dating == "given" else estimate


def date_entries(
    group: RunFiles,
    history: History,
    entries: Iterable[Entry],
    summary: Mapping[str, Any],
    resumed: Callable[[], bool],
    anchor: Anchor,
) -> Dates:
    lent = _logged_times(group)
    if jobs := [file for file in (group.head, *group.witnesses) if file.history.format.has_wall_clock]:
        # Without the summary, whose arrival must not move the entries that were dated before it.
        clock = choose_clock(history, lent, {}, resumed)
        if pins := _logged_pins(entries, clock, _sightings(jobs), history.precision):
            return _true_dates(entries, clock, pins, anchor)
    return _estimated_dates(group, history, entries, choose_clock(history, lent, summary, resumed), anchor)


def with_shared_time_noticed(runs: list[Run]) -> list[Run]:
    sharing = sum(run.dating == "given" and run.stats.entries > 0 for run in runs)
    if sharing < 2:
        return runs
    notice = f"{sharing:,} runs get the same --start-time or --end-time; export each by itself to give it its own"
    return [replace(run, notices=(*run.notices, notice)) if run.dating == "given" else run for run in runs]


def _true_dates(entries: Iterable[Entry], clock: Clock, pins: list[Pin], anchor: Anchor) -> Dates:
    pinned = PinnedClock(pins, clock.is_measured)
    start_ms = pinned.time_ms(0)
    timetable = Timetable(pinned.elapsed(clock.elapsed(entries)))
    dated = Stream(lambda: timetable.anchored(entries, start_ms, 1.0))
    return Dates(dated, history_stats(dated), start_ms, "event files", "true", (_OVERRULED,) if anchor else ())


def _estimated_dates(
    group: RunFiles, history: History, entries: Iterable[Entry], clock: Clock, anchor: Anchor
) -> Dates:
    saves = _checkpoints(group)
    last_entries: dict[int, Entry] = {}
    timetable = Timetable()
    elapsed = timetable.noting(clock.elapsed(entries))
    stats = history_stats(noting(elapsed, saves, last_entries) if len(saves) > 1 else elapsed)
    pins = [Pin(entry.step, entry.time_ms, _file_ms(saves[count])) for count, entry in last_entries.items()]
    is_copy = len(pins) > 1 and not (all(map(_has_time, saves.values())) and _could_be_trained(pins, clock))

    evidence, duration_ms, end_ms = clock.evidence, stats.end_ms, _file_ms(_last_written(group, history))
    uses_pins = len(pins) > 1 and not is_copy and evidence != "elapsed_time"
    if uses_pins:
        pinned = PinnedClock(pins, clock.is_measured)
        timetable = Timetable(pinned.elapsed(clock.elapsed(entries)))
        evidence, end_ms = "the checkpoints' file times", pinned.time_ms(stats.end_ms)
        duration_ms = end_ms - pinned.time_ms(0)
    start_ms, scale = anchor.place(duration_ms, end_ms)
    dated = Stream(lambda: timetable.anchored(entries, start_ms, scale))
    is_bent = uses_pins or scale != 1
    stats.end_ms = max(timetable.dates(start_ms, scale)) if is_bent and stats.entries else start_ms + duration_ms
    notices = (_COPIED,) if is_copy and not anchor else ()
    return Dates(dated, stats, start_ms, evidence, "given" if anchor else "estimated", notices)


def _logged_times(group: RunFiles) -> dict[int, int]:
    """Elapsed milliseconds by step. Where logs overlap, the one that goes furthest counts."""
    histories = (file.history for file in reversed([group.head, *group.logs]))
    timed = (history for history in histories if history.has_times and not history.format.has_wall_clock)
    return {entry.step: entry.time_ms for history in timed for entry in history.in_order() if entry.time_ms != NO_TIME}


def _sightings(jobs: Iterable[ParsedFile]) -> _Sightings:
    sightings = defaultdict(list)
    for job in jobs:
        for entry in job.history.in_order():
            if is_date(entry.time_ms):
                for key, value in _losses(entry):
                    sightings[entry.step, key].append((value, entry.time_ms))
    return sightings


def _losses(entry: Entry) -> Iterator[tuple[str, float]]:
    """By these an entry is known in another file: `loss`, `eval_loss`, `train_loss` and their like."""
    pairs = zip(entry.keys, entry.values)
    return ((key, value) for key, value in pairs if key.endswith("loss") and not isinstance(value, str))


def _logged_pins(entries: Iterable[Entry], clock: Clock, sightings: _Sightings, precision: Precision) -> list[Pin]:
    """Each entry at the latest time at which a job logged it, short of the time of the entry after it."""
    candidates = []
    for entry, estimated in zip(entries, clock.elapsed(entries)):
        times = [entry.time_ms] if is_date(entry.time_ms) else []
        for key, value in _losses(entry):
            seen = sightings.get((entry.step, key), ())
            times += [time_ms for other, time_ms in seen if _agree(value, other, precision.is_rough_at(entry.step))]
        if times:
            candidates.append((entry.step, estimated.time_ms, times))
    pins: list[Pin] = []
    for step, elapsed_ms, times in reversed(candidates):
        if in_time := [time_ms for time_ms in times if not pins or time_ms <= pins[-1].time_ms]:
            pins.append(Pin(step, elapsed_ms, max(in_time)))
    return pins[::-1]


def _agree(value: float, logged: float, is_rough: bool) -> bool:
    if value != value:
        return logged != logged
    return math.isclose(value, logged, rel_tol=FOUR_DIGITS if is_rough else 2 * FLOAT32, abs_tol=EIGHT_DECIMALS)


def _checkpoints(group: RunFiles) -> dict[int, ParsedFile]:
    """The snapshots by their number of entries. Of equal ones the oldest counts, as the others may be its copies."""
    snapshots = (file for file in group.members if file.history and not file.history.format.is_appended)
    return {len(file.history): file for file in sorted(snapshots, key=_file_ms, reverse=True)}


def _could_be_trained(pins: list[Pin], clock: Clock) -> bool:
    if any(after.time_ms < before.time_ms for before, after in pairwise(pins)):
        return False
    estimated_ms = pins[-1].elapsed_ms - pins[0].elapsed_ms
    least_ms = _LEAST_SHARE * estimated_ms if clock.evidence else _QUICKEST_TRAINING_MS
    return pins[-1].time_ms - pins[0].time_ms >= least_ms


def _last_written(group: RunFiles, history: History) -> ParsedFile:
    """The file that has the history's last entry."""
    continuations = [*group.logs, *reversed(group.witnesses)] if len(history) > len(group.head.history) else []
    return max(continuations, key=lambda file: file.history.last_step, default=group.head)


def _has_time(file: ParsedFile) -> bool:
    return file.found.location.has_time()


def _file_ms(file: ParsedFile) -> int:
    return round(file.modified * 1000)
