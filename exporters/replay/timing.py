"""Dates the entries that are sent.

A source's clock is mostly an estimate, and a later checkpoint gives another. Times must still rise through the run,
and a point that is sent again must carry the time that it had before, since that is how an SQL store knows the repeat.
So the record keeps each export's clock, for the steps that it claimed.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator

from exporters.model import Entry, Run
from exporters.replay.record.fields import ClockSpan, RunRecord

_SPANS_KEPT = 3
_MS_A_STEP = 1000  # the reader's estimate where the files have no clock


def extended_clock(run: Run, record: RunRecord, lacking: Iterable[Entry]) -> tuple[tuple[ClockSpan, ...], int]:
    """The record's spans with one for the steps that are new to it, and the time at which the run then ends."""
    if record.last_step < 0:
        return (_own_clock(run, 0),), run.stats.end_ms
    spans = record.clock or (_ending_at(run, record),)
    if record.live and not record.clock:  # its points have true times, so the rest goes on from them
        return spans, max(record.end_ms, spans[0].origin_ms + run.stats.end_ms - run.start_ms)
    # What an interrupted export sent at its last step may still be on its way.
    from_step = record.last_step if record.complete else record.last_step + 1
    is_later = run.stats.highest_step > record.last_step or run.stats.end_ms > record.end_ms
    added = _continuation(run, record.end_ms, from_step, lacking) if is_later else ()
    if not added:
        return spans, record.end_ms
    earlier = [each for each in spans if each.from_step < from_step]
    end_ms = added[-1].origin_ms + round((run.stats.end_ms - run.start_ms) * added[-1].scale)
    return (*earlier, *added)[-_SPANS_KEPT:], max(end_ms, record.end_ms)


def has_its_times(run: Run, record: RunRecord) -> bool:
    """Whether the tracker's run begins when the source does and, if it goes as far, ends with it."""
    begins_alike = bool(record.clock) and record.clock[0].origin_ms == run.start_ms
    return begins_alike and (record.last_step != run.stats.highest_step or record.end_ms == run.stats.end_ms)


def ends_on_its_own_clock(run: Run, record: RunRecord) -> bool:
    return bool(record.clock) and (record.clock[-1].origin_ms, record.clock[-1].scale) == (run.start_ms, 1.0)


def dated(entries: Iterable[Entry], run: Run, spans: tuple[ClockSpan, ...]) -> Iterator[Entry]:
    """Takes every entry of the source, and gives those that have values."""
    if spans == (_own_clock(run, 0),):
        yield from (entry for entry in entries if entry.values)
        return
    starts = [span.from_step for span in spans]
    latest_ms = [span.origin_ms for span in spans]
    for entry in entries:
        index = max(bisect_right(starts, entry.step) - 1, 0)  # the oldest span that is kept serves earlier steps too
        span = spans[index]
        elapsed_ms = entry.step * _MS_A_STEP if span.by_step else entry.time_ms - run.start_ms
        latest_ms[index] = max(span.origin_ms + round(elapsed_ms * span.scale), latest_ms[index] + 1)
        if entry.values:
            yield entry._replace(time_ms=latest_ms[index])


def _own_clock(run: Run, from_step: int) -> ClockSpan:
    stats = run.stats
    beyond_the_steps_ms = stats.end_ms - run.start_ms - stats.highest_step * _MS_A_STEP
    by_step = not run.timed and not stats.revisited and 0 <= beyond_the_steps_ms <= min(stats.entries, _MS_A_STEP)
    return ClockSpan(from_step, run.start_ms, 1.0, by_step)


def _ending_at(run: Run, record: RunRecord) -> ClockSpan:
    """A clock by which the run's last held step falls at its end, for a record that has no clock."""
    held_until_ms = max((entry.time_ms for entry in run.entries if entry.step <= record.last_step), default=0)
    return _own_clock(run, 0)._replace(origin_ms=record.end_ms - max(held_until_ms - run.start_ms, 0))


def _continuation(run: Run, floor_ms: int, from_step: int, lacking: Iterable[Entry]) -> tuple[ClockSpan, ...]:
    if run.dating == "true" and (spans := _catching_up(run, floor_ms, from_step, lacking)):
        return spans
    span = _after(run, floor_ms, from_step, lacking)
    return (span,) if span else ()


def _catching_up(run: Run, floor_ms: int, from_step: int, lacking: Iterable[Entry]) -> tuple[ClockSpan, ...]:
    """Entries keep their true times. Those that would come before `floor_ms` are fitted in ahead of the others."""
    own = _own_clock(run, from_step)
    new = (entry for entry in lacking if entry.values and entry.step >= from_step)
    first = previous = next(new, None)
    if first is None or previous is None:
        return ()
    if first.time_ms > floor_ms:
        return (own,)
    for early, entry in enumerate(new, 1):
        room_ms = entry.time_ms - floor_ms - early - 2  # a millisecond for each, and for rounding
        if room_ms > 0 and entry.step > previous.step:
            scale = room_ms / (entry.time_ms - first.time_ms)
            origin_ms = floor_ms + 1 - round((first.time_ms - run.start_ms) * scale)
            return own._replace(origin_ms=origin_ms, scale=scale), own._replace(from_step=entry.step)
        previous = entry
    return ()


def _after(run: Run, floor_ms: int, from_step: int, lacking: Iterable[Entry]) -> ClockSpan | None:
    """A clock by which all that is lacking from a step on comes after `floor_ms`. None if nothing is."""
    own, previous_ms = _own_clock(run, from_step), run.start_ms
    for index, entry in enumerate(lacking):
        if entry.values and entry.step >= from_step:
            if entry.time_ms > floor_ms:
                return own
            room_ms = run.stats.end_ms - floor_ms - (run.stats.entries - index)
            if room_ms > 0 and not run.timed:  # the file's time is better evidence than one second a step
                scale = room_ms / (run.stats.end_ms - entry.time_ms)
                origin_ms = run.stats.end_ms - round((run.stats.end_ms - run.start_ms) * scale)
                return own._replace(origin_ms=origin_ms, scale=scale)
            return own._replace(origin_ms=run.start_ms + floor_ms - previous_ms)
        previous_ms = entry.time_ms
    return None
