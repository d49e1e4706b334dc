"""Takes one run to one backend, with its companion if it has one: exports, verifies, replaces or removes it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from exporters.backends.abilities import WithOfflineMode
from exporters.backends.contract import Backend, Details
from exporters.entries.selection import Selection
from exporters.errors import TrackerError
from exporters.model import NO_CLOCK, Result, Run
from exporters.replay.attaching import attach
from exporters.replay.baseline import BaselineQuery, BaselineResult, BaselineSearch
from exporters.replay.companion import companion_job
from exporters.replay.decide import DELETED, Job, Outcome, without
from exporters.replay.exporter import Exporter
from exporters.replay.identify.candidates import Families, RecordListing
from exporters.replay.identify.exported import ExportedSearch
from exporters.replay.identify.live import LiveListing, LiveSearch
from exporters.replay.remembering import remembered
from exporters.replay.removal import Removal
from exporters.replay.scores import with_measures
from exporters.replay.verify import Verifier
from exporters.support.wording import short_list
from exporters.trainer import AXES, AXIS_KEYS

Command = Literal["export", "verify", "remove"]


@dataclass(frozen=True)
class Request:
    """What to do with each run: the part of the user's options that the replay needs, and a child process is sent."""

    backend: str
    command: Command = "export"
    verify: bool = False
    dry_run: bool = False
    new_run: bool = False
    replace: bool = False
    repair: bool = False
    x_axis: str | None = None  # None keeps what an earlier export chose
    selection: Selection = field(default_factory=Selection)
    tags: Mapping[str, str] = field(default_factory=dict)
    origin: Mapping[str, str] = field(default_factory=dict)
    group: str | None = None
    baseline: BaselineQuery | None = None  # if given, each run's baseline is read in place of the command


class Replayer:
    """Safe for threads. Lives no longer than the lock on its backend's address, since it remembers look-ups."""

    def __init__(self, backend: Backend, request: Request, advance: Callable[[Run, int], None]) -> None:
        self._backend, self._request = backend, request
        self._listing = listing = RecordListing(backend)
        self._families = families = Families(backend)
        self._exporter = Exporter(backend, families, listing, request.dry_run, advance)
        self._removal = Removal(backend, self._exporter, families, listing, request.dry_run)
        self._verifier = Verifier(backend, families, listing, follows_exports=request.command == "export")
        self._live_runs = LiveListing(backend)
        query = request.baseline
        self._baselines = BaselineSearch(backend, families, listing, self._live_runs, query) if query else None

    def replay(self, run: Run, notices: list[str]) -> Result:
        """Adds to `notices` as it goes, so that they outlive an error."""
        command = self._request.command
        if self._baselines:
            baseline = self._baselines.baseline_for(run, self._request.selection.rename)
            return BaselineResult(run.name, run.source, self._request.backend, "unchanged", baseline=baseline)
        if not run.stats.entries:
            notices.append("nothing was logged yet, so there is no run to export")
            return self._result(run, Outcome("verified" if command == "verify" else "skipped"))
        carry_out = {"export": self._export, "verify": self._verify, "remove": self._remove}[command]
        return self._result(run, carry_out(run, notices))

    def _remove(self, run: Run, notices: list[str]) -> Outcome:
        selection = self._request.selection
        return self._removal.remove(with_measures(selection.of(run), selection.metrics), notices)

    def _verify(self, run: Run, notices: list[str]) -> Outcome:
        job = self._job(run, notices, notices)
        return self._with_companion(job, self._verifier.verify(job), self._verifier.verify)

    def _export(self, whole: Run, notices: list[str]) -> Outcome:
        request, backend = self._request, self._backend
        if isinstance(backend, WithOfflineMode):
            notices += backend.sync_offline_exports(whole)
        losses: list[str] = []
        job = self._job(whole, notices, losses)
        run = job.run
        losses[:0] = backend.loss_notices(run)
        notices += filter(None, [backend.capabilities.remark])
        outcome = self._removal.replace(job, self._send, self._verifier) if request.replace else self._send(job)
        # A tag or param that the user gave counts even if nothing changed: the tracker may have no room for it.
        if outcome.wrote or outcome.error or self._tags(run) or run.given_params:
            notices += losses
        notices += self._notices(run, outcome)
        if isinstance(backend, WithOfflineMode) and outcome.target:
            backend.note_for_offline_exports(outcome.target.stored)
        if not (stored := outcome.stored):
            return outcome
        if request.repair and job.live:
            outcome = outcome._replace(legs=job.live.mark_attempts(stored, request.dry_run, notices))
        if outcome.status != "replaced":  # which has its files by now
            outcome = attach(job, outcome, backend, dry_run=request.dry_run)
        return self._with_companion(job, outcome, self._send)

    def _job(self, whole: Run, notices: list[str], losses: list[str]) -> Job:
        """Filters and renames. Adds to `losses` what the tracker cannot hold of the details."""
        request, backend, tags = self._request, self._backend, self._tags(whole)
        search = partial(ExportedSearch, backend=backend, families=self._families, listing=self._listing)
        selection = request.selection if request.replace else remembered(whole, request.selection, search)
        if flags := selection.flags_beyond(request.selection):
            notices.append(f"the run remembers {short_list(flags)}")
        run = with_measures(selection.of(replace(whole, notices=())), selection.metrics)
        notices += run.notices
        offered = backend.origin_details(request.origin)  # the user's own tags and params go before these
        origin = Details(without(offered.params, run.params), without(offered.tags, tags))
        results = without(run.results, run.omitted)
        if not backend.capabilities.holds_text:
            results |= {f"text.{key}": text for key, text in run.stats.last_text.items() if key in run.metrics}
        details = backend.stored_details(
            Details({**origin.params, **run.params}, {**origin.tags, **tags}, results), run, losses
        )
        live = LiveSearch(run, self._live_runs)
        job = Job(run, details, notices, request.x_axis, request.new_run, live=live, repair=request.repair)
        return replace(job, origin=origin, selection=selection, whole=whole)

    def _send(self, job: Job) -> Outcome:
        """Exports, and then verifies if that was asked for."""
        exported = self._exporter.export(job)
        if not self._request.verify or self._request.dry_run:
            return exported
        if exported.status == "skipped":  # deleted, so its points are not there
            return exported._replace(status="differs", error=DELETED)
        if refusal := self._backend.capabilities.append_refusal:
            return exported._replace(status="failed", error=f"it is exported, but not verified: {refusal}")
        checked = self._verifier.verify(job, exported.target)
        return exported if checked.status == "verified" else checked

    def _notices(self, run: Run, outcome: Outcome) -> Iterator[str]:
        request, capabilities = self._request, self._backend.capabilities
        if outcome.status == "skipped":
            yield DELETED
        if outcome.status in ("created", "replaced") and outcome.target:
            yield from _notices_of_a_new_run(run, outcome.target.stored.name, self._backend)
        was_reported_here = request.backend in str(run.params.get("report_to"))
        if was_reported_here and outcome.status == "created" and self._live_runs.all() is None:
            yield f"its report_to names {request.backend}, so a run that was logged live may be there too"
        if capabilities.axis_remark and (key := AXIS_KEYS.get(request.x_axis or "")) in run.metrics:
            yield capabilities.axis_remark.format(key=key)

    def _tags(self, run: Run) -> dict[str, str]:
        group = run.group or self._request.group
        return {**self._request.tags, **run.tags, **({self._backend.group_tag: group} if group else {})}

    def _with_companion(self, main_job: Job, main: Outcome, carry_out: Callable[[Job], Outcome]) -> Outcome:
        if not (self._backend.capabilities.axis_by_companion and main.stored and main.target):
            return main
        run, notices, axis = main_job.run, main_job.notices, self._request.x_axis or main.target.record.x_axis
        if AXIS_KEYS.get(axis) not in run.metrics:
            return main
        job = companion_job(run, axis, main.target, self._backend, self._families)
        by_axis = job.run
        notices += by_axis.notices
        if not by_axis.metrics:
            return main
        try:
            other = carry_out(job)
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

    def _result(self, run: Run, outcome: Outcome) -> Result:
        result = Result(
            run=run.name,
            source=run.source,
            backend=self._request.backend,
            status=outcome.status,
            finished=run.results.get("finished"),
            finite=run.finite,
            points=outcome.points,
            error=outcome.error,
            legs=outcome.legs,
        )
        if outcome.target is None:
            return result
        stored = outcome.target.stored
        view = self._backend.capabilities.open_command if stored.id and outcome.status != "removed" else None
        result = replace(result, run=stored.name, location=stored.location, run_id=stored.id or None, view=view)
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
