"""Follows sources while training goes on."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator, Sequence

from exporters.errors import SourceError
from exporters.inspection.requirements import is_awaited, refusal
from exporters.model import Result, Run
from exporters.runner.dispatch import Dispatcher
from exporters.runner.reading import RunReader

_LOOKS_BEFORE_AN_ERROR_COUNTS = 3  # the Trainer does not write its state atomically
_LOOKS_BETWEEN_RETRIES = 3
_LOOKS_BETWEEN_THOROUGH_ONES = 30


def follow(reader: RunReader, dispatcher: Dispatcher, stop: threading.Event, interval: float) -> Iterator[list[Result]]:
    schedule, source_errors = _Schedule(), _SourceErrors()
    new_run = dispatcher.new_run  # it holds for the first runs that go out, which are appended to from then on
    for look in itertools.count():
        last_look = stop.is_set()  # at which no new file, retry or error is left waiting
        runs, errors = reader.scan(quick=not last_look and look % _LOOKS_BETWEEN_THOROUGH_ONES > 0)
        runs = [run for run in runs if last_look or not is_awaited(run, dispatcher.required)]
        due, lasting = schedule.due(runs, last_look), source_errors.lasting(errors, last_look)
        if due or lasting:
            results = _send(dispatcher, list(due.values()), lasting, new_run)
            failed_sources = {result.source for result in results if result.status == "failed"}
            # A refusal stands until the run changes, so it is no failure to try again.
            admitted = {state: run for state, run in due.items() if not refusal(run, dispatcher.required)}
            failed = {state for state, run in admitted.items() if run.source in failed_sources}
            schedule.note(sent=due.keys() - failed, failed=failed)
            if new_run and failed:
                last_look = True  # a retry could not tell which runs have their new copy already
            if admitted:
                new_run = False
            yield results
        if last_look:
            return
        stop.wait(interval)


def _send(dispatcher: Dispatcher, runs: list[Run], errors: list[SourceError], new_run: bool) -> list[Result]:
    return dispatcher.dispatch(lambda: (runs, errors), allow_new_run=new_run)


class _Schedule:
    """Which runs to send at each look. It knows a run by its state, so one that has grown is a new one."""

    def __init__(self) -> None:
        self._sent: set[str] = set()
        self._looks_until_retry: dict[str, int] = {}

    def due(self, runs: Sequence[Run], last_look: bool) -> dict[str, Run]:
        by_state = {repr((run.fingerprint, run.results, run.params, run.attachments)): run for run in runs}
        self._sent &= by_state.keys()
        self._looks_until_retry = {
            state: looks - 1 for state, looks in self._looks_until_retry.items() if looks > 1 and not last_look
        }
        not_due = self._sent | self._looks_until_retry.keys()
        return {state: run for state, run in by_state.items() if state not in not_due}

    def note(self, sent: set[str], failed: set[str]) -> None:
        self._sent |= sent
        self._looks_until_retry |= dict.fromkeys(failed, _LOOKS_BETWEEN_RETRIES)


class _SourceErrors:
    """Gives each error once, when it has outlasted a file that was being written."""

    def __init__(self) -> None:
        self._looks: dict[str, int] = {}  # by message, at how many looks in a row it was there

    def lasting(self, errors: Sequence[SourceError], last_look: bool) -> list[SourceError]:
        self._looks = {str(error): self._looks.get(str(error), 0) + 1 for error in errors}
        if last_look:
            return [error for error in errors if self._looks[str(error)] <= _LOOKS_BEFORE_AN_ERROR_COUNTS]
        return [error for error in errors if self._looks[str(error)] == _LOOKS_BEFORE_AN_ERROR_COUNTS]
