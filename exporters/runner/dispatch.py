"""Hands runs to each tracker that the user named, and gathers the results."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from exporters.backends.contract import Target
from exporters.backends.registry import backend_class, usable_backend
from exporters.errors import SourceError, TrackerError, UsageError
from exporters.model import Result, Run
from exporters.options import listed, tags_of
from exporters.redact import without_secrets
from exporters.replay.replayer import Request
from exporters.runner.session import Session, failure, lock_folder, run_session
from exporters.wording import short_list


class Dispatcher:
    """Checks the destinations when it is made, so that wrong usage is found before any file is read."""

    def __init__(self, to: str | Iterable[str], options: Mapping[str, Any], export: bool) -> None:
        self._progress = options.get("progress")
        self.new_run: bool = options.get("new_run", False)
        self.sessions = [_session(each, options, export) for each in dict.fromkeys(listed(to))]
        names = {session.request.backend for session in self.sessions}
        if not names:
            raise UsageError("no tracker was named")
        if strays := [key for key in options.get("options", {}) if key.partition(".")[0] not in names]:
            raise UsageError(f"{short_list(strays)} is not BACKEND.KEY for a backend that --to names")

    def dispatch(self, scan: Callable[[], tuple[list[Run], list[SourceError]]], renew: bool = True) -> list[Result]:
        """Results by run, then by tracker. Without `renew`, --new-run has had its turn already."""
        sessions = [s if renew else replace(s, request=replace(s.request, new_run=False)) for s in self.sessions]
        results: dict[tuple[int, int], Result] = {}
        with ExitStack() as cleanup:
            replays = [_prepare(session, cleanup) for session in sessions]
            runs, errors = scan()
            left = {(index, n): run.stats.entries for index, run in enumerate(runs) for n in range(len(sessions))}
            done, total = 0, sum(left.values())

            def advance(number: int, index: int, entries: int) -> None:
                nonlocal done
                entries = min(entries, left[index, number])
                left[index, number] -= entries
                done += entries
                if self._progress:
                    self._progress("replaying", done, total)

            def report(number: int, index: int, result: Result) -> None:
                results[index, number] = result
                advance(number, index, total)

            for number, session in enumerate(sessions if runs else ()):
                advance(number, 0, 0)
                try:
                    replays[number](runs, partial(report, number), partial(advance, number))
                except (TrackerError, OSError) as error:
                    for index, run in enumerate(runs):
                        results.setdefault((index, number), failure(session, run, error))
        return [results[key] for key in sorted(results)] + [
            Result(None, error.source, session.request.backend, "failed", error=str(error))
            for error in errors
            for session in self.sessions
        ]


def _prepare(session: Session, cleanup: ExitStack) -> Callable[..., None]:
    try:
        if usable_backend(session.request.backend).isolated:
            from exporters.runner.worker import Worker

            return Worker(session, cleanup).replay
    except (TrackerError, OSError) as error:
        return partial(_refuse, error)
    return lambda runs, report, advance: run_session(session, lambda: runs, report, advance)


def _refuse(error: Exception, *arguments: object) -> None:
    raise error


def _session(destination: str, options: Mapping[str, Any], export: bool) -> Session:
    name, _, where = destination.partition("=")
    pairs = ((*key.partition("."), value) for key, value in options.get("options", {}).items())
    own = {key: str(value) for backend, _, key, value in pairs if backend == name}
    try:
        known = backend_class(name).options
    except TrackerError:
        known = own  # a broken plugin fails its own runs, later, and stops no other backend
    if unknown := [key for key in own if key not in known]:
        raise UsageError(
            f"the {name} backend has no option {short_list(unknown)}; it has {short_list(known, 20) or 'none'}"
        )
    dry_run = options.get("dry_run", False)
    request = Request(
        backend=name,
        export=export,
        verify=options.get("verify", False),
        dry_run=dry_run,
        new_run=options.get("new_run", False),
        x_axis=options.get("x_axis"),
        tags=without_secrets(tags_of(options), []),
    )
    target = Target(
        where or None, options.get("project") or None, own, options.get("timeout", 60.0), dry_run or not export
    )
    return Session(request, target, options.get("jobs"), lock_folder())
