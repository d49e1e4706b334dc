"""Takes one run to one backend: find it, plan, send, check."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import lru_cache

from exporters.backends.contract import Backend, Details, NewRun, StoredRun
from exporters.errors import RunDeleted, TrackerError
from exporters.model import AXIS_KEYS, Entry, Result, Run, Status
from exporters.replay.companion import EXPLANATIONS, companion
from exporters.replay.identity import is_same_run, parting, run_id, shared_start
from exporters.replay.plan import Plan, make_plan, merge_details, reach
from exporters.replay.record import Ledger
from exporters.replay.verdict import verdict
from exporters.replay.view import View
from exporters.wording import short_list

_DELETED = "this run was deleted from the tracker; --new-run exports it again"


@dataclass(frozen=True)
class Request:
    """What to do with each run."""

    backend: str
    export: bool = True
    verify: bool = False
    dry_run: bool = False
    new_run: bool = False
    x_axis: str | None = None  # None keeps what an earlier export chose
    tags: Mapping[str, str] = field(default_factory=dict)


@dataclass(eq=False)
class _Known:
    """A run in the tracker, or one that a thread is about to create."""

    stored: StoredRun
    ledger: Ledger
    busy: threading.Lock = field(default_factory=threading.Lock)
    failed: bool = False


class Replayer:
    """Safe for threads. Lives no longer than the lock on its backend's address, since it remembers look-ups."""

    def __init__(self, backend: Backend, request: Request, advance: Callable[[Run, int], None]) -> None:
        self._backend, self._request, self._advance = backend, request, advance
        self._families: dict[str, list[_Known]] = {}
        self._family_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def replay(self, run: Run, notices: list[str]) -> Result:
        """Adds to `notices` as it goes, so that they outlive an error."""
        request = self._request
        if not run.stats.entries:
            notices.append("nothing was logged yet, so there is no run to export")
            return self._result(run, "skipped" if request.export else "verified")
        if request.export:
            notices += filter(None, (*self._backend.loss_notices(run), self._backend.capabilities.remark))
        result, ledger = self._export_or_verify(
            run, notices, self._details(run, notices), request.new_run, request.x_axis
        )
        if request.backend in str(run.params.get("report_to")) and result.status == "created":
            notices.append(f"its report_to names {request.backend}, so a run that was logged live may be there too")
        if self._backend.capabilities.axis_remark and (key := AXIS_KEYS.get(request.x_axis or "")) in run.metrics:
            notices.append(self._backend.capabilities.axis_remark.format(key=key))
        axis = (request.x_axis or ledger.x_axis) if ledger else "step"
        if ledger and result.ok and self._backend.capabilities.axis_by_companion and AXIS_KEYS.get(axis) in run.metrics:
            twin = companion(run, axis, result.run or run.name, ledger.copy)
            try:
                other, _ = self._export_or_verify(twin, [], Details(), False, "step")
            except TrackerError as error:
                other = self._result(twin, "failed", error=str(error))
            if not other.ok:
                reason = f"its companion {other.run} (--x-axis step does without it): {other.error}"
                return replace(result, status=other.status, error=reason)
            notices.append(f"run {other.run} is the same run with {EXPLANATIONS[axis]} for steps")
            if result.status == "unchanged" and other.status != "unchanged":
                return replace(result, status="appended")
        return result

    def _export_or_verify(
        self, run: Run, notices: list[str], details: Details, new_run: bool, x_axis: str | None
    ) -> tuple[Result, Ledger | None]:
        request = self._request
        if not request.export:
            return self._verify(run, details)
        result, ledger = self._export(run, notices, details, new_run, x_axis)
        if request.verify and ledger and not request.dry_run:
            if refusal := self._backend.capabilities.append_refusal:
                return replace(result, status="failed", error=f"it is exported, but not verified: {refusal}"), ledger
            checked, _ = self._verify(run, details)
            return (result if checked.ok else checked), ledger
        return result, ledger

    def _export(
        self, run: Run, notices: list[str], wanted: Details, new_run: bool, x_axis: str | None
    ) -> tuple[Result, Ledger | None]:
        backend, family = self._backend, run.fingerprint.family
        with ExitStack() as stack:
            with self._family_locks[family]:
                if family not in self._families:
                    self._families[family] = self._find(family)
                relatives = self._families[family]
                known, copy = _choose(run, relatives, new_run)
                if known and known.stored.deleted:
                    notices.append(_DELETED)
                    return self._result(run, "skipped", known.stored), None
                is_new = known is None
                if known is None:
                    known = self._announce(run, relatives, copy, notices)
                stack.enter_context(known.busy)
                if known.failed:
                    raise TrackerError(f"an export to the same run, {known.stored.name}, has just failed")
                held = known.ledger
                view = View(run, backend, held)
                self._check_options(view, notices)
                plan = make_plan(view, None if is_new else known.stored, _axis(run, held, x_axis, notices))
                known.ledger = plan.final  # so that no other history takes this run for its own beginning
            details = merge_details(known.stored.details, wanted, reach(run) >= held.reach, notices)
            same_record = (held.complete, held.x_axis) == (plan.final.complete, plan.final.x_axis)
            if not plan.sends and not is_new and same_record and details == known.stored.details:
                known.ledger = held
                return self._result(run, "unchanged", known.stored), held
            if backend.capabilities.append_refusal and not is_new:
                raise TrackerError(
                    f"the run has grown or changed since it was exported, and {backend.capabilities.append_refusal}"
                )
            if not plan.sends and not is_new and (added := _added(known.stored.details, details)):
                notices.append(f"added or updated {short_list(added)}")
            known.failed = True
            try:
                points = self._send(view, known, plan, details, is_new, new_run)
            except RunDeleted:
                relatives.remove(known)
                notices.append(_DELETED)
                return self._result(run, "skipped"), None
            known.failed = False
            status: Status = "created" if is_new else "appended" if plan.sends or not held.complete else "unchanged"
            return self._result(run, status, known.stored, points), known.ledger

    def _announce(self, run: Run, relatives: list[_Known], copy: int, notices: list[str]) -> _Known:
        if not copy and (closest := _closest(run, relatives)):
            notices.append(f"a separate run: {parting(run, closest.ledger, closest.stored.name)}")
        names = {each.stored.name for each in relatives if not each.stored.deleted}
        clashes = run.name in names or self._backend.has_name(run.name)
        name = f"{run.name}-{run_id(run.fingerprint, copy)[:6]}" if clashes else run.name
        relatives.append(_Known(StoredRun("", name, {}), Ledger(run.name[:300], copy)))
        return relatives[-1]

    def _check_options(self, view: View, notices: list[str]) -> None:
        run, held = view.run, view.ledger
        if wider := [key for key in run.metrics if key in held.omitted]:
            raise TrackerError(
                f"an earlier export filtered out {short_list(wider)}; --new-run exports the run with them"
            )
        if held.name != run.name[:300]:
            notices.append(f"a run keeps the name that it was created with, so it is not renamed to {run.name}")
        if view.renamed:
            notices.append(f"so that no metric overwrites another, stored {short_list(view.renamed)}")
        if view.mixed:
            notices.append("a log and a state file both describe this run; what the tracker had from either stays")

    def _send(self, view: View, known: _Known, plan: Plan, details: Details, is_new: bool, new_run: bool) -> int:
        backend, run = self._backend, view.run
        points = 0
        own_values = lru_cache(256)(lambda keys: sum(key not in view.derived for key in keys))

        def counted() -> Iterator[Entry]:
            nonlocal points
            for number, entry in enumerate(plan.entries, 1):
                points += own_values(entry.keys)
                if number % 64 == 0:
                    self._advance(run, 64)
                yield entry

        if self._request.dry_run:
            for _ in counted():
                pass
            return points
        if is_new:
            plan = self._create(run, known, plan, new_run)
        else:
            backend.save(known.stored, plan.pending.to_pages())
        known.stored.record = plan.pending.to_pages()
        backend.write(known.stored, counted(), details, plan.final.x_axis)
        backend.commit(known.stored, record := plan.final.to_pages(), plan.final.end_ms)
        known.stored.record, known.stored.details, known.stored.damaged = record, details, False
        known.ledger = plan.final
        return points

    def _create(self, run: Run, known: _Known, plan: Plan, new_run: bool) -> Plan:
        """Some trackers tell of a deleted run only by refusing its id, so --new-run tries the next copy."""
        while True:
            identifier = run_id(run.fingerprint, plan.pending.copy)
            new = NewRun(identifier, known.stored.name, run.fingerprint.family, run.start_ms, plan.pending.to_pages())
            try:
                known.stored = self._backend.create(new)
            except RunDeleted:
                copy = plan.pending.copy + 1
                if not new_run or copy > 100:
                    raise
                plan = replace(plan, pending=replace(plan.pending, copy=copy), final=replace(plan.final, copy=copy))
            else:
                return plan

    def _verify(self, run: Run, wanted: Details) -> tuple[Result, Ledger | None]:
        if self._backend.capabilities.append_refusal:
            raise TrackerError(f"there is nothing to verify against: {self._backend.capabilities.append_refusal}")
        family = run.fingerprint.family
        # After an export, what was remembered is our own account of it, not the tracker's.
        relatives = (not self._request.export and self._families.get(family)) or self._find(family)
        if not self._request.export:
            self._families[family] = relatives
        known, _ = _choose(run, relatives, False)
        if known and known.stored.deleted:
            return self._result(run, "differs", known.stored, error=_DELETED), None
        if known is None and not (known := _closest(run, relatives)):
            return self._result(run, "differs", error="the tracker does not have this run"), None
        error, compared = verdict(View(run, self._backend, known.ledger), known.stored, wanted)
        if not is_same_run(run, known.ledger):
            reason = f"the tracker does not have this run: {parting(run, known.ledger, known.stored.name)}"
            error = f"{reason}; {error}" if error else reason
        return self._result(run, "differs" if error else "verified", known.stored, compared, error), known.ledger

    def _find(self, family: str) -> list[_Known]:
        return [_Known(stored, Ledger.from_pages(stored.record, stored.name)) for stored in self._backend.find(family)]

    def _details(self, run: Run, notices: list[str]) -> Details:
        results = {key: value for key, value in run.results.items() if key not in run.omitted}
        if not self._backend.capabilities.holds_text:
            results |= {f"text.{key}": text for key, text in run.stats.last_text.items() if key in run.metrics}
        return self._backend.stored_details(Details(run.params, self._request.tags, results), run, notices)

    def _result(
        self, run: Run, status: Status, stored: StoredRun | None = None, points: int = 0, error: str | None = None
    ) -> Result:
        result = Result(
            run.name, run.source, self._request.backend, status, None, None, run.finished, points, (), error
        )
        if stored is None:
            return result
        view = self._backend.capabilities.open_command if stored.id else None
        return replace(result, run=stored.name, location=stored.location, run_id=stored.id or None, view=view)


def _choose(run: Run, relatives: Iterable[_Known], new_run: bool) -> tuple[_Known | None, int]:
    """The run to go on with, or else None and the number of the copy to create."""
    matches = [each for each in relatives if is_same_run(run, each.ledger)]
    if not matches:
        return None, 0
    best = max(
        matches,
        key=lambda each: (
            not each.stored.deleted,
            each.ledger.copy,
            shared_start(run, each.ledger),
            len(
                each.ledger.closings.keys() & run.fingerprint.closing_checksums
            ),  # so that a summary never goes to two runs
            each.ledger.complete,
        ),
    )
    unfinished = not (best.stored.deleted or best.ledger.complete or best.ledger.omitted & run.metrics.keys())
    if new_run and not unfinished:
        return None, 1 + max(each.ledger.copy for each in matches)
    return best, best.ledger.copy


def _closest(run: Run, relatives: Iterable[_Known]) -> _Known | None:
    living = (each for each in relatives if not each.stored.deleted)
    return max(living, key=lambda each: shared_start(run, each.ledger)[::-1], default=None)


def _axis(run: Run, held: Ledger, asked: str | None, notices: list[str]) -> str:
    if asked in AXIS_KEYS and AXIS_KEYS[asked] not in run.metrics:
        notices.append(f"the run has no {asked} axis, so its charts stay by {held.x_axis}")
        return held.x_axis
    return asked or held.x_axis


def _added(held: Details, merged: Details) -> list[str]:
    pairs = zip(vars(held).values(), vars(merged).values())
    return [key for old, new in pairs for key, value in new.items() if key not in old or old[key] != value]
