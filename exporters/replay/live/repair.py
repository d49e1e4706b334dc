"""Whether a live run may be added to, and what the user is told about it."""

from __future__ import annotations

import time
from dataclasses import replace

from exporters.backends.contract import LiveRun, StoredRun
from exporters.replay.compare import Comparison
from exporters.replay.family import TrackerRun
from exporters.replay.live.likeness import Likeness
from exporters.replay.live.search import Search
from exporters.replay.match import Match
from exporters.replay.record import RunRecord
from exporters.support.wording import count, short_list

STILL_WRITTEN = "may still be being written"
_LEAST_QUIET_MS = 10 * 60_000
_MOST_QUIET_MS = 6 * 3_600_000
_QUIET_INTERVALS = 3


def is_being_written(live: LiveRun, loss_count: int) -> bool:
    """A killed run is never closed, so one that has missed several of its usual logs counts as dead."""
    if live.is_closed():
        return False
    last_ms = live.last_point_ms()
    interval_ms = (last_ms - live.start_ms) / max(loss_count, 1)
    quiet_ms = min(max(_QUIET_INTERVALS * interval_ms, _LEAST_QUIET_MS), _MOST_QUIET_MS)
    return time.time() * 1000 - last_ms < quiet_ms


def obstacle(likeness: Likeness) -> str | None:
    """Why it cannot be repaired."""
    comparison = likeness.comparison
    if is_being_written(likeness.live, len(likeness.shared_steps)):
        return f"it {STILL_WRITTEN}"
    if comparison.fills_holes and not comparison.source.backend.capabilities.orders_by_step:
        return "it lacks points before its last ones, and this tracker draws them in the order of arrival"
    return None


def as_it_is(likeness: Likeness) -> TrackerRun:
    return TrackerRun(likeness.comparison.source.run.fingerprint.family, likeness.live.stored, RunRecord(live=True))


def to_adopt(likeness: Likeness, identity: RunRecord) -> Match:
    """As if a record had said what it holds, so that the rest is an ordinary append."""
    live, comparison = likeness.live, likeness.comparison
    last_step, end_ms = comparison.last_held_step, live.last_point_ms()
    record = replace(identity, complete=True, live=True, pieced=True, last_step=last_step, end_ms=end_ms)
    return Match(replace(as_it_is(likeness), record=record), record, comparison.source, comparison)


def what_it_lacks(comparison: Comparison) -> str | None:
    wanted = comparison.source.wanted
    missing = {name: sum(each.missing) for (name, _), each in comparison.differences.items() if name in wanted}
    names = [name for name, values in missing.items() if values]
    return f"{count(sum(missing.values()), 'value')} of {short_list(names, 3)}" if names else None


def mark_legs(search: Search, whole: StoredRun, dry_run: bool, notices: list[str]) -> tuple[str, ...]:
    """Returns their names."""
    marked = []
    for leg in search.unmarked_legs(whole):
        if is_being_written(leg.live, len(leg.shared_steps)):
            notices.append(f"live run {leg}, {STILL_WRITTEN}, so it is not marked as a leg")
            continue
        leg.live.can_be_marked = False
        if not dry_run:
            leg.live.mark_as_leg_of(whole)
        notices.append(f"live run {leg}, {'would be' if dry_run else 'is now'} marked as a leg of it")
        marked.append(leg.live.stored.name)
    return tuple(marked)
