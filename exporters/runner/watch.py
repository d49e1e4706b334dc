"""Follows sources while training goes on."""

import itertools
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatch
from pathlib import PurePath

from exporters.ci.github import tell_job
from exporters.errors import SourceError
from exporters.model import Ending, Result, Run
from exporters.runner.dispatch import Dispatcher
from exporters.runner.reading import RunReader

_SCANS_BEFORE_AN_ERROR_COUNTS = 3  # the Trainer does not write its state atomically
_SCANS_BETWEEN_RETRIES = 3
_SCANS_BETWEEN_THOROUGH_ONES = 30


def follow(reader: RunReader, dispatcher: Dispatcher, stop: threading.Event, interval: float) -> Iterator[list[Result]]:
    schedule, source_errors = _Schedule(), _SourceErrors()
    new_run = dispatcher.new_run  # it holds for the first runs that go out, which are appended to from then on
    for scan in itertools.count():
        last_scan = stop.is_set()  # at which no new file, retry or error is left waiting
        quick = not last_scan and scan % _SCANS_BETWEEN_THOROUGH_ONES > 0
        runs, errors = reader.scan(quick=quick, is_last=last_scan)
        runs = [run for run in runs if last_scan or not dispatcher.gate.is_awaited(run)]
        due, lasting = schedule.due(runs, last_scan), source_errors.lasting(errors, last_scan)
        followed = schedule.sent(runs) if last_scan else []
        if due or lasting:
            results = _send(dispatcher, list(due.values()), lasting, new_run, is_following=not last_scan)
            failed_sources = {result.source for result in results if result.status == "failed"}
            # A refusal stands until the run changes, so it is no failure to try again.
            held_back = {result.source for result in results if dispatcher.gate.holds_back(result)}
            admitted = {state: run for state, run in due.items() if run.source not in held_back}
            failed = {state for state, run in admitted.items() if run.source in failed_sources}
            schedule.note(sent=admitted.keys() - failed, failed=failed, refused=due.keys() - admitted.keys())
            if new_run and failed and not last_scan:
                followed = schedule.sent(runs)
                last_scan = True  # a retry could not tell which runs have their new copy already
            if admitted:
                new_run = False
            yield results
        if last_scan:
            yield from _stop_following(dispatcher, followed)
            return
        stop.wait(interval)


def tell_job_at_the_end(batches: Iterable[list[Result]], dry_run: bool) -> Iterator[list[Result]]:
    """Passes the batches on, and then writes one summary for the CI job, with each run's last result."""
    latest = LatestResults()
    try:
        for results in batches:
            latest.update(results)
            yield results
    finally:
        tell_job(latest.results, dry_run)


def _send(
    dispatcher: Dispatcher, runs: list[Run], errors: list[SourceError], new_run: bool, is_following: bool
) -> list[Result]:
    return dispatcher.dispatch(lambda: (runs, errors), new_run, is_following)


def _stop_following(dispatcher: Dispatcher, runs: list[Run]) -> Iterator[list[Result]]:
    """Exports once more the runs that a tracker may show as running. Only a failure is news."""
    short = [run for run in runs if run.ending in (Ending.STOPPED, Ending.SHORT)]
    if short:
        results = _send(dispatcher, short, [], new_run=False, is_following=False)
        if failures := [result for result in results if result.status in ("failed", "differs")]:
            yield failures


def _state_of(run: Run) -> str:
    return repr((run.fingerprint, run.results, run.params, run.attachments))


class _Schedule:
    """Which runs to send at each scan. It knows a run by its state, so one that has grown is a new one."""

    def __init__(self) -> None:
        self._sent: set[str] = set()
        self._refused: set[str] = set()
        self._scans_until_retry: dict[str, int] = {}

    def due(self, runs: Sequence[Run], last_scan: bool) -> dict[str, Run]:
        by_state = {_state_of(run): run for run in runs}
        self._sent &= by_state.keys()
        self._refused &= by_state.keys()
        self._scans_until_retry = {
            state: scans - 1 for state, scans in self._scans_until_retry.items() if scans > 1 and not last_scan
        }
        not_due = self._sent | self._refused | self._scans_until_retry.keys()
        return {state: run for state, run in by_state.items() if state not in not_due}

    def sent(self, runs: Sequence[Run]) -> list[Run]:
        return [run for run in runs if _state_of(run) in self._sent]

    def note(self, sent: set[str], failed: set[str], refused: set[str]) -> None:
        self._sent |= sent
        self._refused |= refused
        self._scans_until_retry |= dict.fromkeys(failed, _SCANS_BETWEEN_RETRIES)


class _SourceErrors:
    """Gives each error once, when it has outlasted a file that was being written."""

    def __init__(self) -> None:
        self._scans: dict[str, int] = {}  # by message, at how many scans in a row it was there

    def lasting(self, errors: Sequence[SourceError], last_scan: bool) -> list[SourceError]:
        self._scans = {str(error): self._scans.get(str(error), 0) + 1 for error in errors}
        if last_scan:
            return [error for error in errors if self._scans[str(error)] <= _SCANS_BEFORE_AN_ERROR_COUNTS]
        return [error for error in errors if self._scans[str(error)] == _SCANS_BEFORE_AN_ERROR_COUNTS]


class LatestResults:
    """The latest result of each run, for the closing table, the exit status and a CI job's outputs."""

    def __init__(self) -> None:
        self._latest: dict[tuple[str, str], Result] = {}

    @property
    def results(self) -> list[Result]:
        return list(self._latest.values())

    def update(self, results: Iterable[Result]) -> None:
        for result in results:
            if result.ok:
                self._latest = {key: old for key, old in self._latest.items() if old.ok or not _makes_good(result, old)}
            self._latest[result.backend, result.location or result.run_id or result.run or result.source] = result


def _makes_good(new: Result, old: Result) -> bool:
    """True if the old failure was of the new result's run, or of its folder while that was still empty."""
    is_found_there = old.run is None and _lies_in(new.source, old.source)
    is_same_run = (new._source_name or new.run) == (old._source_name or old.run)
    return new.backend == old.backend and (is_same_run or is_found_there)


def _lies_in(found: str, searched: str) -> bool:
    """True if the file that was found lies in `searched`, which is a file, a folder or a glob."""
    file, place = (PurePath(os.path.abspath(os.path.expanduser(each))) for each in (found, searched))
    return any(each == place or fnmatch(str(each), str(place)) for each in (file, *file.parents))
