"""Follows sources while training goes on."""

from __future__ import annotations

import threading
from collections.abc import Iterator

from exporters.model import Result
from exporters.runner.dispatch import Dispatcher
from exporters.runner.reading import RunReader

_POLLS_BEFORE_AN_ERROR_COUNTS = 3  # the Trainer does not write its state atomically
_POLLS_BETWEEN_RETRIES = 3
_NEVER = float("inf")


def follow(reader: RunReader, dispatcher: Dispatcher, stop: threading.Event, interval: float) -> Iterator[list[Result]]:
    rest: dict[object, float] = {}  # by a run's state, the polls until it is sent again
    ages: dict[str, int] = {}
    first = True
    while True:
        stopping = stop.is_set()  # one more look, at which no new file, retry or error is left waiting
        runs, errors = reader.scan()
        states = {repr((run.fingerprint, run.results, run.params)): run for run in runs}
        rest = {state: rest.get(state, 1) - 1 for state in states}
        due = {state: run for state, run in states.items() if rest[state] <= 0 or (stopping and rest[state] != _NEVER)}
        ages = {str(error): ages.get(str(error), 0) + 1 for error in errors}
        unreported = [error for error in errors if ages[str(error)] <= _POLLS_BEFORE_AN_ERROR_COUNTS]
        lasting = [error for error in unreported if stopping or ages[str(error)] == _POLLS_BEFORE_AN_ERROR_COUNTS]
        if due or lasting:
            batch = list(due.values()), lasting
            results = dispatcher.dispatch(lambda: batch, renew=first)  # noqa: B023
            failed = {result.source for result in results if result.status == "failed"}
            # A retry could not tell which runs have their new copy already.
            stopping |= first and dispatcher.new_run and any(run.source in failed for run in due.values())
            first = first and not due
            rest |= {state: _POLLS_BETWEEN_RETRIES if run.source in failed else _NEVER for state, run in due.items()}
            yield results
        if stopping:
            return
        stop.wait(interval)
