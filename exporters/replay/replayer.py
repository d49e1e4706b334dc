"""Takes one run to one backend, with its companion if it has one: exports, verifies, replaces or removes it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from exporters.backends.contract import Backend, Details
from exporters.errors import TrackerError
from exporters.model import NO_CLOCK, Result, Run
from exporters.replay.attaching import attach
from exporters.replay.companion import companion_job
from exporters.replay.decide import DELETED, Job, Outcome, without
from exporters.replay.exporter import Exporter
from exporters.replay.identify.candidates import RecordListing, TrackerRun
from exporters.replay.identify.live import LiveListing, LiveSearch
from exporters.replay.removal import Removal
from exporters.replay.verify import Verifier
from exporters.trainer import AXES, AXIS_KEYS


@dataclass(frozen=True)
class Request:
    """What to do with each run."""

    backend: str
    export: bool = True
    verify: bool = False
    dry_run: bool = False
    new_run: bool = False
    replace: bool = False
    remove: bool = False  # in place of an export
    repair: bool = False
    x_axis: str | None = None  # None keeps what an earlier export chose
    tags: Mapping[str, str] = field(default_factory=dict)
    origin: Mapping[str, str] = field(default_factory=dict)
    group: str | None = None


class Replayer:
    """Safe for threads. Lives no longer than the lock on its backend's address, since it remembers look-ups."""

    def __init__(self, backend: Backend, request: Request, advance: Callable[[Run, int], None]) -> None:
        self._backend, self._request = backend, request
        listing = RecordListing(backend)
        self._exporter = Exporter(backend, listing, request.dry_run, advance)
        self._removal = Removal(backend, self._exporter, listing, request.dry_run)
        self._verifier = Verifier(backend, listing, follows_exports=request.export)
        self._live_runs = LiveListing(backend)

    def replay(self, run: Run, notices: list[str]) -> Result:
        """Adds to `notices` as it goes, so that they outlive an error."""
        request = self._request
        if not run.stats.entries:
            notices.append("nothing was logged yet, so there is no run to export")
            return self._result(run, Outcome("skipped" if request.export else "verified"))
        if request.remove:
            return self._result(run, self._removal.remove(run, notices))
        return self._export_or_verify(run, notices)

    def _export_or_verify(self, run: Run, notices: list[str]) -> Result:
        request, capabilities = self._request, self._backend.capabilities
        if request.export and capabilities.remark:
            notices.append(capabilities.remark)
        costs = list(self._backend.loss_notices(run)) if request.export else []
        live = LiveSearch(run, self._live_runs)
        offered = self._backend.origin_details(request.origin)  # the user's own tags and params go before these
        origin = Details(without(offered.params, run.params), without(offered.tags, self._tags(run)))
        details = self._details(run, origin, costs)
        notices += costs
        job = Job(
            run, details, notices, request.x_axis, request.new_run, live=live, repair=request.repair, origin=origin
        )
        outcome = (
            self._removal.replace(job, self._carry_out, self._verifier) if request.replace else self._carry_out(job)
        )
        if not self._was_to_be_written(run, outcome):
            notices[:] = [notice for notice in notices if notice not in costs]
        if outcome.status in ("created", "replaced") and outcome.target:
            notices += _notices_of_a_new_run(run, outcome.target.stored.name, self._backend)
        was_reported_here = request.backend in str(run.params.get("report_to"))
        if was_reported_here and outcome.status == "created" and self._live_runs.all() is None:
            notices.append(f"its report_to names {request.backend}, so a run that was logged live may be there too")
        if capabilities.axis_remark and (key := AXIS_KEYS.get(request.x_axis or "")) in run.metrics:
            notices.append(capabilities.axis_remark.format(key=key))
        is_there = outcome.status not in ("skipped", "differs", "failed")
        legs: tuple[str, ...] = ()
        if request.repair and is_there and outcome.target:
            legs = live.mark_attempts(outcome.target.stored, request.dry_run, notices)
        if request.export and is_there and outcome.status != "replaced":  # which has its files by now
            outcome = attach(run, outcome, self._backend, notices, repair=request.repair, dry_run=request.dry_run)
        if capabilities.axis_by_companion and is_there and outcome.target:
            outcome = self._with_companion(run, outcome, outcome.target, notices)
        return replace(self._result(run, outcome), legs=legs)

    def _was_to_be_written(self, run: Run, outcome: Outcome) -> bool:
        """A tag or param that the user gave counts even if nothing changed: the tracker may have no room for it."""
        return outcome.wrote or bool(outcome.error or self._tags(run) or run.given_params)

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

    def _tags(self, run: Run) -> dict[str, str]:
        group = run.group or self._request.group
        return {**self._request.tags, **run.tags, **({self._backend.group_tag: group} if group else {})}

    def _with_companion(self, run: Run, main: Outcome, target: TrackerRun, notices: list[str]) -> Outcome:
        axis = self._request.x_axis or target.record.x_axis
        if AXIS_KEYS.get(axis) not in run.metrics:
            return main
        job = companion_job(run, axis, target, self._backend, self._exporter.families)
        by_axis = job.run
        notices += by_axis.notices
        if not by_axis.metrics:
            return main
        try:
            other = self._carry_out(job)
        except TrackerError as error:
            other = Outcome("failed", error=str(error))
        name = other.target.stored.name if other.target else by_axis.name
        if other.error:
            reason = f"its companion {name} (--x-axis step does without it): {other.error}"
            return main._replace(status=other.status, error=reason)
        if other.status == "created":
            notices.append(f"run {name} is the same run with {AXES[axis].step_unit} for steps")
        if main.status == "unchanged" and other.status in ("created", "appended"):
            return main._replace(status="appended")
        return main

    def _details(self, run: Run, origin: Details, notices: list[str]) -> Details:
        results = {key: value for key, value in run.results.items() if key not in run.omitted}
        if not self._backend.capabilities.holds_text:
            results |= {f"text.{key}": text for key, text in run.stats.last_text.items() if key in run.metrics}
        details = Details({**origin.params, **run.params}, {**origin.tags, **self._tags(run)}, results)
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
        if outcome.status == "removed":
            result = replace(result, view=None)
        return replace(result, live=outcome.target.record.live, _source_name=run.name)


def _notices_of_a_new_run(run: Run, created_as: str, backend: Backend) -> Iterator[str]:
    if run.results["clock"] == NO_CLOCK:
        yield "its times are estimates, at one second a step; --start-time and --end-time set the true start and end"
    wanted = run.wanted_name
    if run.name_suffix and created_as == run.name:  # the same words for all, so that a report says them once
        yield f"several runs are called {wanted}, so each is named with a suffix"
    elif created_as.startswith(f"{wanted}-"):
        yield f"named {created_as}, since another run is called {wanted}"
    elif created_as != wanted:
        parents = [] if "/" in created_as else [wanted[:end] for end, letter in enumerate(wanted) if letter == "/"]
        if taken := [parent for parent in parents if parent.strip("./ ") and backend.has_name(parent)]:
            yield f"named {created_as}, since {taken[-1]} is there already, and {wanted} would lie inside it"
        else:
            yield f"named {created_as}, since the name {wanted} has characters or a length that the tracker refuses"
