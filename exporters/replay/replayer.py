"""Takes one run to one backend, with its companion if it has one: identify, decide, apply, and say what happened."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial

from exporters.backends.contract import Backend, Details
from exporters.errors import RunDeleted, TrackerError
from exporters.model import AXIS_KEYS, NO_CLOCK, Result, Run, Status
from exporters.replay.apply import Delivery, RecordChanged
from exporters.replay.attaching import attach
from exporters.replay.candidates import Families, RecordListing, TrackerRun
from exporters.replay.companion import EXPLANATIONS, companion, companion_name
from exporters.replay.decide import DELETED, Decision, Job, Outcome, decide, without
from exporters.replay.identify import identify
from exporters.replay.live import LiveListing, LiveSearch
from exporters.replay.record.fields import RunRecord, name_digest
from exporters.replay.verify import Verifier
from exporters.support.log import logger

_MOST_COPIES = 100
_MOST_PLANS = 3  # for a run whose record keeps changing under us


@dataclass(frozen=True)
class Request:
    """What to do with each run."""

    backend: str
    export: bool = True
    verify: bool = False
    dry_run: bool = False
    new_run: bool = False
    repair: bool = False
    x_axis: str | None = None  # None keeps what an earlier export chose
    tags: Mapping[str, str] = field(default_factory=dict)
    origin: Mapping[str, str] = field(default_factory=dict)
    group: str | None = None


class Replayer:
    """Safe for threads. Lives no longer than the lock on its backend's address, since it remembers look-ups."""

    def __init__(self, backend: Backend, request: Request, advance: Callable[[Run, int], None]) -> None:
        self._backend, self._request = backend, request
        self._tags = {**request.tags, backend.group_tag: request.group} if request.group else request.tags
        listing = RecordListing(backend)
        self._exporter = _Exporter(backend, listing, request.dry_run, advance)
        self._verifier = Verifier(backend, listing, follows_exports=request.export)
        self._live_runs = LiveListing(backend)

    def replay(self, run: Run, notices: list[str]) -> Result:
        """Adds to `notices` as it goes, so that they outlive an error."""
        request, capabilities = self._request, self._backend.capabilities
        if not run.stats.entries:
            notices.append("nothing was logged yet, so there is no run to export")
            return self._result(run, Outcome("skipped" if request.export else "verified"))
        if request.export and capabilities.remark:
            notices.append(capabilities.remark)
        costs = list(self._backend.loss_notices(run)) if request.export else []
        live = LiveSearch(run, self._live_runs)
        offered = self._backend.origin_details(request.origin)  # the user's own tags and params go before these
        origin = Details(without(offered.params, run.params), without(offered.tags, request.tags))
        details = self._details(run, origin, costs)
        notices += costs
        job = Job(
            run, details, notices, request.x_axis, request.new_run, live=live, repair=request.repair, origin=origin
        )
        outcome = self._carry_out(job)
        if not self._was_to_be_written(run, outcome):
            notices[:] = [notice for notice in notices if notice not in costs]
        if outcome.status == "created" and outcome.target:
            notices += _notices_of_a_new_run(run, outcome.target.stored.name)
        was_reported_here = request.backend in str(run.params.get("report_to"))
        if was_reported_here and outcome.status == "created" and self._live_runs.all() is None:
            notices.append(f"its report_to names {request.backend}, so a run that was logged live may be there too")
        if capabilities.axis_remark and (key := AXIS_KEYS.get(request.x_axis or "")) in run.metrics:
            notices.append(capabilities.axis_remark.format(key=key))
        is_there = outcome.status not in ("skipped", "differs", "failed")
        legs: tuple[str, ...] = ()
        if request.repair and is_there and outcome.target:
            legs = live.mark_attempts(outcome.target.stored, request.dry_run, notices)
        if request.export and is_there:
            outcome = attach(run, outcome, self._backend, notices, repair=request.repair, dry_run=request.dry_run)
        if capabilities.axis_by_companion and is_there and outcome.target:
            outcome = self._with_companion(run, outcome, outcome.target, notices)
        return replace(self._result(run, outcome), legs=legs)

    def _was_to_be_written(self, run: Run, outcome: Outcome) -> bool:
        """A tag or param that the user gave counts even if nothing changed: the tracker may have no room for it."""
        return outcome.wrote or bool(outcome.error or self._request.tags or run.given_params)

    def _carry_out(self, job: Job) -> Outcome:
        request = self._request
        if not request.export:
            return self._verifier.verify(job)
        exported = self._exporter.export(job)
        if not request.verify or request.dry_run:
            return exported
        if exported.status == "skipped":  # deleted, so its points are not there
            job.notices[:] = [notice for notice in job.notices if notice != DELETED]
            return exported._replace(status="differs", error=DELETED)
        if refusal := self._backend.capabilities.append_refusal:
            return exported._replace(status="failed", error=f"it is exported, but not verified: {refusal}")
        checked = self._verifier.verify(job, exported.target)
        return exported if checked.status == "verified" else checked

    def _with_companion(self, run: Run, main: Outcome, target: TrackerRun, notices: list[str]) -> Outcome:
        axis = self._request.x_axis or target.record.x_axis
        if AXIS_KEYS.get(axis) not in run.metrics:
            return main
        own_charts = self._backend.capabilities.shares_charts_by_name
        by_axis = companion(run, axis, target.stored.name, target.record.copy, own_charts)
        notices += by_axis.notices
        if not by_axis.metrics:
            return main
        rules_out = self._test_for_other_companions(run, by_axis, axis)
        job = Job(by_axis, Details(), [], "step", rules_out=rules_out, is_companion=True)
        try:
            other = self._carry_out(job)
        except TrackerError as error:
            other = Outcome("failed", error=str(error))
        name = other.target.stored.name if other.target else by_axis.name
        if other.error:
            reason = f"its companion {name} (--x-axis step does without it): {other.error}"
            return main._replace(status=other.status, error=reason)
        if other.status == "created":
            notices.append(f"run {name} is the same run with {EXPLANATIONS[axis]} for steps")
        if main.status == "unchanged" and other.status in ("created", "appended"):
            return main._replace(status="appended")
        return main

    def _test_for_other_companions(self, run: Run, by_axis: Run, axis: str) -> Callable[[RunRecord], bool]:
        """Another branch's companion may lag behind its run, and so look like this one's beginning."""
        own_name = name_digest(by_axis.name)

        @cache
        def names() -> set[str]:
            return {name_digest(companion_name(name, axis)) for name in self._exporter.names_in_family(run)}

        return lambda record: record.name != own_name and record.name in names()

    def _details(self, run: Run, origin: Details, notices: list[str]) -> Details:
        results = {key: value for key, value in run.results.items() if key not in run.omitted}
        if not self._backend.capabilities.holds_text:
            results |= {f"text.{key}": text for key, text in run.stats.last_text.items() if key in run.metrics}
        details = Details({**origin.params, **run.params}, {**origin.tags, **self._tags}, results)
        return self._backend.stored_details(details, run, notices)

    def _result(self, run: Run, outcome: Outcome) -> Result:
        result = Result(
            run=run.name,
            source=run.source,
            backend=self._request.backend,
            status=outcome.status,
            finished=run.finished,
            finite=run.finite,
            points=outcome.points,
            error=outcome.error,
        )
        if outcome.target is None:
            return result
        stored = outcome.target.stored
        view = self._backend.capabilities.open_command if stored.id else None
        result = replace(result, run=stored.name, location=stored.location, run_id=stored.id or None, view=view)
        return replace(result, live=outcome.target.record.live)


class _Exporter:
    """Brings a tracker's run up to date. One thread at a time decides in a family, and one writes to a run."""

    def __init__(
        self, backend: Backend, listing: RecordListing, dry_run: bool, advance: Callable[[Run, int], None]
    ) -> None:
        self._backend, self._dry_run, self._advance = backend, dry_run, advance
        self._families, self._listing = Families(backend), listing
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
            listing = None if job.is_companion else self._listing
            identity = identify(job.run, self._backend, self._families, listing, job.rules_out)
            decision = decide(job, identity, self._families[family], self._backend)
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

    def _deliver(self, job: Job, decision: Decision) -> Outcome:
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


def _notices_of_a_new_run(run: Run, created_as: str) -> Iterator[str]:
    if run.results["clock"] == NO_CLOCK:
        yield "its times are estimates, at one second a step; --start-time and --end-time set the true start and end"
    wanted = run.wanted_name
    if run.name_suffix and created_as == run.name:  # the same words for all, so that a report says them once
        yield f"several runs are called {wanted}, so each is named with a suffix"
    elif created_as.startswith(f"{wanted}-"):
        yield f"named {created_as}, since another run is called {wanted}"
    elif created_as != wanted:
        yield f"named {created_as}, since the tracker cannot take the name {wanted}"
