"""What an export does with a source, once it is known which of the tracker's runs are its own."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NamedTuple

from exporters.backends.contract import Backend, Details, LiveRun, StoredRun
from exporters.entries.selection import Selection
from exporters.errors import TrackerError
from exporters.matching.rules import Verdict
from exporters.model import Run, Status
from exporters.replay.difference import Fault, describe
from exporters.replay.identify.candidates import Family, TrackerRun
from exporters.replay.identify.examining import Match, Pair, cannot_change
from exporters.replay.identify.exported import ExportedSearch
from exporters.replay.identify.live import STILL_WRITTEN, LiveMatch, LiveSearch, is_being_written
from exporters.replay.identify.misplaced import misplaced_copies
from exporters.replay.plan import KEEPS_ITS_TIMES, Plan, make_plan
from exporters.replay.projection import ProjectedRun
from exporters.replay.record.fields import ID_PREFIX_DIGITS, RunRecord, name_digest
from exporters.support import wording

DELETED = "this run was deleted from the tracker; restore it there, or give --new-run to export it again"


class Outcome(NamedTuple):
    status: Status
    target: TrackerRun | None = None
    points: int = 0
    error: str | None = None
    wrote: bool = False  # or would have; a run that only gains details is `unchanged` all the same
    legs: tuple[str, ...] = ()  # the live runs that were marked as its attempts
    files: tuple[str, ...] = ()  # those that were just attached

    @property
    def stored(self) -> StoredRun | None:
        """The tracker's run, if it holds the source."""
        return self.target.stored if self.target and self.status not in ("skipped", "differs", "failed") else None


@dataclass(frozen=True)
class Job:
    """One source on its way to one tracker."""

    run: Run
    details: Details
    notices: list[str]
    x_axis: str | None
    new_run: bool = False
    lowest_copy: int = 0
    replaces: Collection[str] = ()  # the names of the copies that a new one is to take the place of
    rules_out: Callable[[RunRecord], bool] | None = None  # a run of ours, however well its history fits
    live: LiveSearch | None = None
    repair: bool = False
    is_companion: bool = False
    selection: Selection = field(default_factory=Selection)  # what `run` was filtered and renamed by
    whole: Run | None = None  # `run` before that
    origin: Details = field(default_factory=Details)  # those of the details that are set only once

    def details_for(self, target: TrackerRun) -> Details:
        """The first CI job to state a run's origin has the last word, or it would mix two jobs' commit and branch."""
        wanted, held = self.details, target.stored.details
        offered, there = {*self.origin.params, *self.origin.tags}, {*held.params, *held.tags}
        settled = offered if "ci_job" in there else offered & there
        return replace(wanted, params=without(wanted.params, settled), tags=without(wanted.tags, settled))


class Decision(NamedTuple):
    """Something is to be written."""

    match: Pair
    plan: Plan
    new_id: str | None = None
    adopted: LiveRun | None = None


def decide(job: Job, search: ExportedSearch, family: Family, backend: Backend) -> Decision | Outcome:
    run = job.run
    if job.replaces:
        return _create(job, max(_next_copy(run, family), job.lowest_copy), family, backend)
    if not (job.new_run or job.is_companion) and (misplaced := misplaced_copies(run, search, backend)):
        name = misplaced[0].target.stored.name
        raise TrackerError(f"run {name} has these values at other steps; --replace puts them at this source's")
    match = search.best
    if (
        job.live
        and not job.new_run
        and leaves_room_for_live(match)
        and (decision := _use_live_run(job, job.live, family))
    ):
        return decision
    if match is None:
        job.notices.extend(() if job.lowest_copy or job.is_companion else search.why_separate())
        return _create(job, job.lowest_copy, family, backend)
    stored, record = match.target.stored, match.record
    is_unchecked = match.judgement.verdict is Verdict.UNCHECKED
    if job.new_run and (stored.deleted or record.complete or is_unchecked or _doubles_left(match)):
        return _create(job, max(_next_copy(run, family), record.copy + 1, job.lowest_copy), family, backend)
    if stored.deleted:
        return Outcome("skipped", match.target)
    return _append(job, match, backend)


def _next_copy(run: Run, family: Family) -> int:
    return max((each.record.copy + 1 for each in family.candidates(run)), default=0)


def leaves_room_for_live(ours: Match | None) -> bool:
    """A run of ours wins over a live one, unless the user deleted it: that is what people do with a duplicate."""
    return ours is None or (ours.target.stored.deleted and not ours.record.live)


def _append(job: Job, match: Match, backend: Backend) -> Decision | Outcome:
    name = match.target.stored.name
    if match.judgement.verdict is Verdict.UNCHECKED:
        remedy = "export that run's furthest source with its losses first, or give --new-run"
        raise TrackerError(f"run {name} {match.judgement.reason}; {remedy}")
    if doubles := _doubles_left(match):
        raise TrackerError(f"an earlier export left {doubles} in run {name}; --new-run makes a clean copy")
    plan = make_plan(match, job.details_for(match.target), job.x_axis, job.selection, creates=False)
    if not plan.writes:
        job.notices.extend(plan.notices)
        return Outcome("unchanged", match.target)
    if refusal := backend.capabilities.append_refusal:
        raise cannot_change(refusal)
    if _is_logged_to_again(job, match):
        raise TrackerError(f"run {name} {STILL_WRITTEN} by its own logger; export again once that has stopped")
    return Decision(match, plan)


def _doubles_left(match: Match) -> str | None:
    """A sentence on the points that an incomplete run has twice. A retry must not call such a run complete."""
    is_in_doubt = not (match.record.complete or match.record.live)  # the callbacks themselves log some points twice
    slots = match.differences.doubled_slots() if match.differences and is_in_doubt else ()
    return describe(Fault.doubled(name, step) for name, step in slots)


def _is_logged_to_again(job: Job, match: Match) -> bool:
    """Whether a repaired run's own logger is writing to it, as when its training is resumed."""
    record = match.record
    live = job.live.listing.behind(match.target.stored) if job.live and record.live else None
    if live is None or not is_being_written(live, record.claim.entry_count):
        return False
    # An interrupted export leaves the run open too, but dates no point after the record's end.
    return record.complete or live.last_point_ms() > record.end_ms


def _use_live_run(job: Job, search: LiveSearch, family: Family) -> Decision | Outcome | None:
    """None if a run is to be created."""
    best, notices = search.best, job.notices
    if best is None:
        notices += _doubts(search)
    if not job.repair:
        notices += _offers_of_repair(search)
    elif best and (obstacle := best.obstacle_to_repair()):
        notices.append(f"live run {best}, is not repaired: {obstacle}")
    elif best and search.listing.reserve(best.live):
        return _adopt(job, best, family)
    elif best:
        notices.append(f"live run {best}, is not repaired: another branch of the training has just been given it")
        return None
    if not (best and best.is_whole):
        return None
    if job.details.tags or job.x_axis:
        notices.append("without --repair, a run that was logged live gets no tags, params or axis")
    if job.selection.metrics:
        notices.append("without --repair, a run that was logged live gets no final values from --metric")
    if job.run.dating == "given":
        notices.append(KEEPS_ITS_TIMES)
    return Outcome("unchanged", best.as_it_is())


def _doubts(search: LiveSearch) -> Iterator[str]:
    if probable := search.probable:
        first, others = probable[0], f" (and {len(probable) - 1} more)" if probable[1:] else ""
        yield f"live run {first}{others}, may be the same training, and is left alone: {first.judgement.reason}"
    if search.unread:
        yield f"it may also be among {wording.count(search.unread, 'similar live run')} that went unread"


def _offers_of_repair(search: LiveSearch) -> Iterator[str]:
    whole = search.best if search.best and search.best.is_whole else None
    if whole and (lacking := whole.what_it_lacks()):
        yield f"it was logged live, without {lacking}; --repair adds them"
    if parts := [each for each in search.related if not each.is_whole and (each.live.can_be_marked or not whole)]:
        listed = "; ".join(map(str, sorted(parts, key=lambda each: each.last_shared_step)))
        yield f"part of it was logged live, in run {listed}. --repair makes one run of them where it can"


def _adopt(job: Job, found: LiveMatch, family: Family) -> Decision:
    """As if a record had said what the live run holds, so that the rest is an ordinary append."""
    run_id, differences = _new_id(job.run, 0, family), found.differences
    record = replace(_first_record(job.run, run_id, 0), complete=True, live=True, pieced=True)
    record = replace(record, last_step=differences.last_held_step, end_ms=found.live.last_point_ms())
    match = Pair(replace(found.as_it_is(), record=record), record, differences.source, differences)
    return Decision(
        match,
        make_plan(match, job.details_for(match.target), job.x_axis, job.selection, creates=True),
        run_id,
        found.live,
    )


def _create(job: Job, copy: int, family: Family, backend: Backend) -> Decision:
    run, run_id = job.run, _new_id(job.run, copy, family)
    names = readable_names(run, 0 if job.replaces else copy)
    free = (name for name in names if name in job.replaces or not (family.has_name(name) or backend.has_name(name)))
    stored, record = StoredRun("", next(free, f"{run.name}-{run_id[:6]}"), {}), _first_record(run, run_id, copy)
    source = ProjectedRun(run, backend, {}, record.series_prefix, is_new=True)
    match = Pair(TrackerRun(run.fingerprint.family, stored, record), record, source)
    return Decision(
        match, make_plan(match, job.details_for(match.target), job.x_axis, job.selection, creates=True), run_id
    )


def _new_id(run: Run, copy: int, family: Family) -> str:
    """A digest of the whole history, so it is the same offline and after a kill, and differs within a sweep."""
    fingerprint = run.fingerprint
    rest = f"{fingerprint.family} {sorted(fingerprint.arguments.traits.items())} {copy}"
    # A run that this very source began can have been continued by another branch.
    ids = (hashlib.sha256(fingerprint.entry_checksums.packed + rest.encode() + b"+" * turn) for turn in count())
    return next(each.hexdigest()[:20] for each in ids if not family.has_id(each.hexdigest()))


def readable_names(run: Run, copy: int) -> Iterator[str]:
    yield run.name
    last_step = f"-step-{run.results['final_step']}"
    if copy:
        yield f"{run.name}-copy-{copy + 1}"
    elif last_step not in run.name:
        yield run.name + last_step


def _first_record(run: Run, run_id: str, copy: int) -> RunRecord:
    return RunRecord(name_digest(run.wanted_name), run_id[:ID_PREFIX_DIGITS], copy, series_prefix=run.series_prefix)


def without(fields: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in keys}
