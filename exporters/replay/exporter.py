"""Brings a tracker's run up to date with a source: match, plan, apply."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from exporters.backends.contract import Backend, Details, LiveRun
from exporters.errors import RunDeleted, TrackerError
from exporters.model import Run, Status
from exporters.replay import evidence
from exporters.replay.apply import Delivery, RecordChanged
from exporters.replay.creation import first_record, new_run_id, run_to_create
from exporters.replay.family import Families, Family, TrackerRun
from exporters.replay.kin import Kin
from exporters.replay.live.decision import choose, leaves_room_for_live
from exporters.replay.live.repair import STILL_WRITTEN, as_it_is, is_being_written, to_adopt
from exporters.replay.live.search import Search
from exporters.replay.match import Match, Partings, best_match, cannot_change
from exporters.replay.origin import keeping_first_origin
from exporters.replay.parting import PartingSteps, explain_parting
from exporters.replay.plan import KEEPS_ITS_TIMES, Plan, make_plan
from exporters.replay.projection import ProjectedRun
from exporters.replay.record import RunRecord
from exporters.replay.verdict import describe, doubles
from exporters.support.log import logger

DELETED = "this run was deleted from the tracker; --new-run exports it again"
_MOST_COPIES = 100
_MOST_PLANS = 3  # for a run whose record keeps changing under us


class Outcome(NamedTuple):
    status: Status
    target: TrackerRun | None = None
    points: int = 0
    error: str | None = None
    wrote: bool = False  # or would have; a run that only gains details is `unchanged` all the same


@dataclass(frozen=True)
class Job:
    run: Run
    details: Details
    notices: list[str]
    x_axis: str | None
    new_run: bool = False
    lowest_copy: int = 0
    is_anothers: Callable[[RunRecord], bool] | None = None  # rules out a run, however well its history fits
    live: Search | None = None
    repair: bool = False
    is_companion: bool = False
    origin: Details = field(default_factory=Details)  # those of the details that are set only once

    def rules_out(self, candidate: TrackerRun) -> bool:
        return self.is_anothers is not None and self.is_anothers(candidate.record)

    def details_for(self, match: Match) -> Details:
        return keeping_first_origin(self.details, self.origin, match.target.stored.details)


class _Decision(NamedTuple):
    match: Match
    plan: Plan
    new_id: str | None = None
    adopted: LiveRun | None = None


class Exporter:
    """Safe for threads: one decides at a time in a family, and one writes at a time to a run."""

    def __init__(self, backend: Backend, kin: Kin, dry_run: bool, advance: Callable[[Run, int], None]) -> None:
        self._backend, self._dry_run, self._advance = backend, dry_run, advance
        self._families, self._kin = Families(backend), kin
        self._parting_steps = PartingSteps(backend)
        self._family_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def export(self, job: Job) -> Outcome:
        for _ in range(_MOST_PLANS):
            try:
                return self._export_once(job)
            except RecordChanged:
                logger.debug("%s: the record has changed, so it is planned again", job.run.name)
        raise TrackerError("another export keeps writing to this run; try again when it has ended")

    def names_in_family(self, run: Run) -> Iterator[str]:
        return (each.stored.name for each in self._families.already_seen(run.fingerprint.family))

    def _export_once(self, job: Job) -> Outcome:
        family = job.run.fingerprint.family
        with self._family_locks[family]:
            decision = self._decide(job, self._families[family])
            if isinstance(decision, Outcome):
                return decision
            target = decision.match.target
            target.busy.acquire()
            # At once, so that no other history takes this run for its own beginning.
            target.claim(decision.plan.record, job.run)
            self._families[target.family].file(target)
        try:
            return self._deliver(job, decision)
        except RunDeleted:
            target.is_gone = True
        finally:
            self._families[target.family].file(target)  # the tracker may have given it another name or record
            target.busy.release()
        with self._family_locks[target.family]:
            self._families[target.family].remove(target)
        # Some trackers tell of a deleted run only by refusing its id.
        if job.new_run and decision.plan.creates and target.record.copy < _MOST_COPIES:
            return self._export_once(replace(job, lowest_copy=target.record.copy + 1))
        job.notices.append(DELETED)
        return Outcome("skipped")

    def _decide(self, job: Job, relatives: Family) -> _Decision | Outcome:
        run = job.run
        candidates = [each for each in relatives.candidates(run) if not job.rules_out(each)]
        partings: Partings = {}
        match = best_match(run, candidates, self._backend, partings)
        if match is None and not job.is_companion:
            match = self._kin.match(run, self._families, job.notices)
        if decision := self._decide_on_live_runs(job, match, relatives):
            return decision
        if match is None:
            if not (job.lowest_copy or job.is_companion) and (other := relatives.closest(run)):
                step = partings[other] if other in partings else self._parting_steps.read(run, other)
                job.notices.append(f"a separate run: {explain_parting(run, other, step)}")
            return self._decide_to_create(job, job.lowest_copy, relatives)
        stored, record = match.target.stored, match.record
        if job.new_run and (stored.deleted or record.complete or match.is_doubtful or _doubles_left(match)):
            records = (each.record for each in relatives.candidates(run))
            copies = [each.copy for each in records if not evidence.is_another_run(run, each)]
            return self._decide_to_create(job, max(1 + max([record.copy, *copies]), job.lowest_copy), relatives)
        if stored.deleted:
            job.notices.append(DELETED)
            return Outcome("skipped", match.target)
        return self._decide_to_append(job, match)

    def _decide_to_append(self, job: Job, match: Match) -> _Decision | Outcome:
        name = match.target.stored.name
        if match.is_doubtful:
            raise TrackerError(
                f"run {name} is without its losses at these steps, so this may be an earlier checkpoint of it "
                "or another branch; export that run's furthest source with its losses first, or give --new-run"
            )
        if spoilt := _doubles_left(match):
            raise TrackerError(f"an earlier export left {spoilt} in run {name}; --new-run makes a clean copy")
        plan = make_plan(match, job.details_for(match), job.x_axis, creates=False)
        if not plan.writes:
            job.notices.extend(plan.notices)
            return Outcome("unchanged", match.target)
        if refusal := self._backend.capabilities.append_refusal:
            raise cannot_change(refusal)
        if _is_logged_to_again(job, match):
            raise TrackerError(f"run {name} {STILL_WRITTEN} by its own logger; export again once that has stopped")
        return _Decision(match, plan)

    def _decide_on_live_runs(self, job: Job, ours: Match | None, relatives: Family) -> _Decision | Outcome | None:
        if job.live is None or job.new_run or not leaves_room_for_live(ours):
            return None
        likeness, adopts = choose(job.live, job.repair, job.notices)
        if likeness is None:
            return None
        if not adopts:
            if job.details.tags or job.x_axis:
                job.notices.append("without --repair, a run that was logged live gets no tags, params or axis")
            if job.run.dating == "given":
                job.notices.append(KEEPS_ITS_TIMES)
            return Outcome("unchanged", as_it_is(likeness))
        run_id = new_run_id(job.run, 0, relatives)
        match = to_adopt(likeness, first_record(job.run, run_id, 0))
        return _Decision(
            match, make_plan(match, job.details_for(match), job.x_axis, creates=True), run_id, likeness.live
        )

    def _decide_to_create(self, job: Job, copy: int, relatives: Family) -> _Decision:
        run_id = new_run_id(job.run, copy, relatives)
        target = run_to_create(job.run, run_id, copy, relatives, self._backend)
        match = Match(target, target.record, ProjectedRun(job.run, self._backend, {}, target.record.series_prefix))
        plan = make_plan(match, job.details_for(match), job.x_axis, creates=True)
        return _Decision(match, plan, run_id)

    def _deliver(self, job: Job, decision: _Decision) -> Outcome:
        match, plan, new_id, adopted = decision
        target = match.target
        delivery = Delivery(match, plan, partial(self._advance, job.run))
        logger.debug("%s: %s run %s", job.run.name, "creating" if new_id else "writing to", target.stored.name)
        said = len(job.notices)
        job.notices.extend(plan.notices)
        target.failed = True
        try:
            if self._dry_run:
                delivery.rehearse()
            elif new_id:
                delivery.create(new_id, adopted)
            else:
                delivery.append()
        except (RecordChanged, RunDeleted) as reason:
            del job.notices[said:]
            if isinstance(reason, RecordChanged):
                target.look_again(self._backend)
                target.failed = False
            raise
        target.failed = False
        status: Status = "created" if plan.creates and not adopted else "appended" if plan.appends else "unchanged"
        return Outcome(status, target, delivery.points, wrote=True)


def _doubles_left(match: Match) -> str | None:
    """An interrupted run that two writers spoilt is never called complete, so a retry cannot hide that."""
    is_in_doubt = not (match.record.complete or match.record.live)  # the callbacks themselves log some points twice
    return describe(doubles(match.comparison)) if match.comparison and is_in_doubt else None


def _is_logged_to_again(job: Job, match: Match) -> bool:
    """As when a repaired training is resumed."""
    record = match.record
    live = job.live.runs.behind(match.target.stored) if job.live and record.live else None
    if live is None or not is_being_written(live, record.loss_count):
        return False
    # An interrupted export leaves the run open too, but dates no point after the record's end.
    return record.complete or live.last_point_ms() > record.end_ms
