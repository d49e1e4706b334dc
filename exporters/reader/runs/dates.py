"""Dates a run's entries by the best evidence that its files hold. docs/reference/dates.md gives the order."""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile, tee
from operator import attrgetter
from typing import Any

from exporters.entries.streams import Stream, history_stats
from exporters.matching.compare import entries_agree
from exporters.matching.points import by_step
from exporters.model import GIVEN_CLOCK, NO_CLOCK, TRUE_CLOCK, Dating, Entry, HistoryStats, Run
from exporters.precision import FLOAT32, Precision
from exporters.reader.formats import timed_files_called
from exporters.reader.formats.contract import BEGAN_MS
from exporters.reader.history import NO_TIME, History
from exporters.reader.runs.clock import Anchor, Clock, Timetable, choose_clock, is_date
from exporters.reader.runs.files import Attempt, ParsedFile, RunFiles
from exporters.reader.runs.known_times import CorrectedClock, KnownTimes
from exporters.reader.sources.git import commit_times

_COPIED = (
    "its files' times are those of a copy, so its dates are not the training's; "
    "give --start-time or --end-time, or include its event files or wandb folder"
)
_OVERRULED = "its {} have the true times, so --start-time and --end-time do not move it"
_QUICKEST_TRAINING_MS = 1000  # from the first checkpoint to the last
_LEAST_SHARE = 0.1  # of the estimated time; a runtime may include a long start-up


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
            return f"{TRUE_CLOCK}{self.evidence}"
        estimate = f"estimated from {self.evidence}" if self.evidence else NO_CLOCK
        return estimate + GIVEN_CLOCK if self.dating == "given" else estimate


def date_entries(
    group: RunFiles,
    history: History,
    entries: Iterable[Entry],
    summary: Mapping[str, Any],
    resumed: Callable[[], bool],
    anchor: Anchor,
) -> Dates:
    lent = _logged_times(group)
    if attempts := _surviving_steps(group):
        # Without the summary, whose arrival must not move the entries that were dated before it.
        clock = choose_clock(history, lent, {}, resumed)
        if dates := _true_dates(entries, history.precision, clock, attempts):
            return replace(dates, notices=(_OVERRULED.format(dates.evidence),) if anchor else ())
    return _estimated_dates(group, history, entries, choose_clock(history, lent, summary, resumed), anchor)


def with_commit_times(groups: list[RunFiles]) -> list[RunFiles]:
    """The runs, knowing when those files were committed whose time may date their end."""
    files = (file for group in groups for file in (group.head, *group.logs, *(each.file for each in group.attempts)))
    times = commit_times(file.found.location for file in files if not file.history.format.has_wall_clock)
    return [replace(group, commit_times=times) for group in groups] if times else groups


def with_shared_time_noticed(runs: list[Run]) -> list[Run]:
    sharing = sum(run.dating == "given" and run.stats.entries > 0 for run in runs)
    if sharing < 2:
        return runs
    notice = f"{sharing:,} runs get the same --start-time or --end-time; export each by itself to give it its own"
    return [replace(run, notices=(*run.notices, notice)) if run.dating == "given" else run for run in runs]


def _surviving_steps(group: RunFiles) -> dict[ParsedFile, float]:
    """The attempts that have true times, oldest first, each with the step from which it was trained again."""
    saved_step = -1 if group.head.history.format.is_secondary else group.head.history.last_step
    attempts: list[Attempt] = []
    for attempt in (each for each in group.attempts if each.file.history.format.has_wall_clock):
        # An attempt that was killed before it came as far as the state did not write that state.
        is_outdone = attempt.file.outline.last_step < saved_step and any(
            each.abandoned_at is None and each.file.outline.last_step >= saved_step for each in attempts
        )
        if not is_outdone and attempt.abandoned_at != attempt.file.outline.first_step:
            attempts.append(attempt)
    ends, end = {}, float("inf")
    for attempt in reversed(attempts):
        ends[attempt.file] = min(end, float("inf") if attempt.abandoned_at is None else attempt.abandoned_at)
        end = end if attempt.is_last_evaluation else min(end, attempt.file.outline.first_step)
    return dict(reversed(ends.items()))


def _true_dates(
    entries: Iterable[Entry], precision: Precision, clock: Clock, attempts: Mapping[ParsedFile, float]
) -> Dates | None:
    """Dates the entries by when the attempts logged them. None if no attempt logged any."""
    known, estimates = KnownTimes(), Timetable()
    ours, to_estimate = tee(entries)
    logged_ms = _logged_ms(ours, attempts, precision.least_exact(Precision(relative=FLOAT32)))
    for time_ms, entry in zip(logged_ms, estimates.noting(clock.elapsed(to_estimate))):
        if len(estimates.elapsed_ms) == 1 and 0 < (began_ms := _began_ms(attempts)) <= time_ms:
            known.add(0, 0, began_ms)
        if is_date(time_ms) and (not known or time_ms >= known.times_ms[-1]):
            known.add(entry.step, entry.time_ms, time_ms)
    if not known:
        return None
    corrected = CorrectedClock(known, clock.is_measured)
    timetable, start_ms = corrected.corrected(estimates.elapsed_ms), corrected.start_ms
    dated = Stream(lambda: timetable.anchored(entries, start_ms, 1.0))
    used = [file for file, end in attempts.items() if file.outline.first_step < end] or attempts
    evidence = timed_files_called(file.history.format for file in used)
    return Dates(dated, history_stats(dated), start_ms, evidence, "true")


def _began_ms(attempts: Mapping[ParsedFile, float]) -> int:
    """When the training's first attempt began, or 0."""
    first = next((file for file, end in attempts.items() if file.outline.first_step < end), None)
    return int(first.history.fields.get(BEGAN_MS, 0)) if first and not first.outline.begins_late else 0


def _logged_ms(entries: Iterable[Entry], attempts: Mapping[ParsedFile, float], precision: Precision) -> Iterator[int]:
    """For each entry, when an attempt logged it. Otherwise the time that it has."""

    def surviving(file: ParsedFile) -> Iterator[Entry]:
        return takewhile(lambda entry: entry.step < attempts[file], file.history.since(0))

    logged = by_step(heapq.merge(*map(surviving, attempts), key=attrgetter("step")))
    step: float = -1
    at_step: list[Entry] = []
    for entry in entries:
        while step < entry.step:
            step, at_step = next(logged, (float("inf"), []))
        for position, other in enumerate(at_step if step == entry.step else ()):
            if entries_agree(entry, other, precision):
                yield at_step.pop(position).time_ms
                break
        else:
            yield entry.time_ms


def _estimated_dates(
    group: RunFiles, history: History, entries: Iterable[Entry], clock: Clock, anchor: Anchor
) -> Dates:
    saves = _checkpoints(group)
    last_entries: dict[int, Entry] = {}
    timetable = Timetable()
    elapsed = timetable.noting(clock.elapsed(entries))
    stats = history_stats(_noting_last_entries(elapsed, saves, last_entries) if len(saves) > 1 else elapsed)
    known = KnownTimes()
    for count, entry in last_entries.items():
        known.add(entry.step, entry.time_ms, _file_ms(saves[count]))
    is_copy = len(known) > 1 and not (all(map(_has_time, saves.values())) and _could_be_trained(known, clock))

    last_written = _last_written(group, history)
    commit_ms = _commit_ms_if_earlier(last_written, group)
    evidence, duration_ms, end_ms = clock.evidence, stats.end_ms, commit_ms or _file_ms(last_written)
    uses_checkpoints = len(known) > 1 and not (is_copy or commit_ms) and evidence != "elapsed_time"
    if uses_checkpoints:
        corrected = CorrectedClock(known, clock.is_measured)
        timetable = corrected.corrected(timetable.elapsed_ms)
        evidence, end_ms = "the checkpoints' file times", corrected.time_ms(stats.end_ms)
        duration_ms = end_ms - corrected.start_ms
    start_ms, scale = anchor.place(duration_ms, end_ms)
    dated = Stream(lambda: timetable.anchored(entries, start_ms, scale))
    is_stretched = uses_checkpoints or scale != 1
    stats.end_ms = max(timetable.dates(start_ms, scale)) if is_stretched and stats.entries else start_ms + duration_ms
    notices = (_COPIED,) if is_copy and not (anchor or commit_ms) else ()
    return Dates(dated, stats, start_ms, evidence, "given" if anchor else "estimated", notices)


def _logged_times(group: RunFiles) -> dict[int, int]:
    """Elapsed milliseconds by step. Where logs overlap, the one that goes furthest counts."""
    histories = (file.history for file in reversed([group.head, *group.logs]))
    timed = (history for history in histories if history.has_times and not history.format.has_wall_clock)
    return {entry.step: entry.time_ms for history in timed for entry in history.in_order() if entry.time_ms != NO_TIME}


def _noting_last_entries(entries: Iterable[Entry], counts: Collection[int], noted: dict[int, Entry]) -> Iterator[Entry]:
    """Notes the last entry of each history that has one of these `counts` of entries, closing ones aside."""
    count = 0
    for entry in entries:
        if not entry.closing:
            count += 1
            if count in counts:
                noted[count] = entry
        yield entry


def _checkpoints(group: RunFiles) -> dict[int, ParsedFile]:
    """The snapshots by their number of entries. Of equal ones the oldest counts, as the others may be its copies."""
    snapshots = (file for file in group.members if file.history and not file.history.format.is_appended)
    return {len(file.history): file for file in sorted(snapshots, key=_file_ms, reverse=True)}


def _could_be_trained(saves: KnownTimes, clock: Clock) -> bool:
    if any(after < before for before, after in pairwise(saves.times_ms)):
        return False
    estimated_ms = saves.elapsed_ms[-1] - saves.elapsed_ms[0]
    least_ms = _LEAST_SHARE * estimated_ms if clock.evidence else _QUICKEST_TRAINING_MS
    return saves.times_ms[-1] - saves.times_ms[0] >= least_ms


def _last_written(group: RunFiles, history: History) -> ParsedFile:
    """The file that has the history's last entry."""
    later = [*group.logs, *(attempt.file for attempt in reversed(group.attempts))]
    return max(later, key=lambda file: file.history.last_step) if len(history) > len(group.head.history) else group.head


def _commit_ms_if_earlier(file: ParsedFile, group: RunFiles) -> int | None:
    """When the file was committed, if its own time is that of a later checkout. Git counts whole seconds."""
    seconds = group.commit_times.get(file.found.location, 0)
    return seconds * 1000 if is_date(seconds * 1000) and seconds < int(file.modified) else None


def _has_time(file: ParsedFile) -> bool:
    return file.found.location.has_time()


def _file_ms(file: ParsedFile) -> int:
    return round(file.modified * 1000)
