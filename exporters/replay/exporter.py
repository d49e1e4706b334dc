"""Brings a tracker's run up to date with a source: identify, decide, apply."""

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from exporters.backends.contract import Backend
from exporters.errors import RunDeleted, TrackerError
from exporters.model import Run, Status
from exporters.replay.apply import Delivery, RecordChanged
from exporters.replay.decide import Decision, Job, Outcome, decide
from exporters.replay.identify.candidates import Families, RecordListing
from exporters.replay.identify.exported import ExportedSearch
from exporters.support.log import logger

_MOST_COPIES = 100
_MOST_PLANS = 3  # for a run whose record keeps changing under us


class Exporter:
    """Brings a tracker's run up to date. One thread at a time decides in a family, and one writes to a run."""

    def __init__(
        self,
        backend: Backend,
        families: Families,
        listing: RecordListing,
        dry_run: bool,
        advance: Callable[[Run, int], None],
    ) -> None:
        self._backend, self._dry_run, self._advance = backend, dry_run, advance
        self._families, self._listing = families, listing
        self._family_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def export(self, job: Job) -> Outcome:
        for _ in range(_MOST_PLANS):
            try:
                return self._export_once(job)
            except RecordChanged:
                logger.debug("%s: the record has changed, so it is planned again", job.run.name)
        raise TrackerError("another export keeps writing to this run; try again when it has ended")

    def _export_once(self, job: Job) -> Outcome:
        family = job.run.fingerprint.family
        with self._family_locks[family]:
            listing = None if job.is_companion else self._listing
            search = ExportedSearch(job.run, self._backend, self._families, listing, job.rules_out)
            decision = decide(job, search, self._families[family], self._backend)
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
        return Outcome("skipped")

    def _deliver(self, job: Job, decision: Decision) -> Outcome:
        match, plan, new_id, adopted = decision
        target = match.target
        delivery = Delivery(match, plan, partial(self._advance, job.run))
        logger.debug("%s: %s run %s", job.run.name, "creating" if new_id else "writing to", target.stored.name)
        target.failed = True
        try:
            if self._dry_run:
                delivery.rehearse()
            elif new_id:
                delivery.create(new_id, adopted)
            else:
                delivery.append()
        except RecordChanged:
            target.look_again(self._backend)
            target.failed = False
            raise
        target.failed = False
        job.notices.extend(plan.notices)
        status: Status = "created" if plan.creates and not adopted else "appended" if plan.appends else "unchanged"
        return Outcome(status, target, delivery.points, wrote=True)
