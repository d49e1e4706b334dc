"""Hands runs to each tracker that the user named, and gathers the results."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from exporters.backends.contract import Target
from exporters.backends.registry import backend_class, usable_backend
from exporters.errors import SourceError, TrackerError, UsageError
from exporters.model import Result, Run
from exporters.options import Options
from exporters.redact import without_secrets
from exporters.replay.replayer import Request
from exporters.runner.session import Session, failure, lock_folder, run_session
from exporters.wording import short_list


class Dispatcher:
    """Checks the destinations when it is made, so that wrong usage is found before any file is read."""

    def __init__(self, options: Options, export: bool) -> None:
        self._progress = options.progress
        self.new_run = options.new_run
        self.sessions = [_session(each, options, export) for each in dict.fromkeys(options.to)]
        names = {session.request.backend for session in self.sessions}
        if not names:
            raise UsageError("no tracker was named")
        if strays := [key for key in options.options if key.partition(".")[0] not in names]:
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


def _session(destination: str, options: Options, export: bool) -> Session:
    name, _, where = destination.partition("=")
    request = Request(
        backend=name,
        export=export,
        verify=options.verify,
        dry_run=options.dry_run,
        new_run=options.new_run,
        x_axis=options.x_axis,
        tags=without_secrets(options.tags, []),
    )
    target = Target(
        where=where or None,
        project=options.project or options.experiment or None,
        options=_backend_options(name, options.options),
        timeout_seconds=options.timeout,
        read_only=options.dry_run or not export,
    )
    return Session(request, target, options.jobs, lock_folder())


def _backend_options(name: str, options: Mapping[str, str]) -> dict[str, str]:
    """Of all BACKEND.KEY options, this backend's, by KEY."""
    own = {key.partition(".")[2]: value for key, value in options.items() if key.partition(".")[0] == name}
    try:
        known = backend_class(name).options
    except TrackerError:
        return own  # a broken plugin fails its own runs, later, and stops no other backend
    if unknown := [key for key in own if key not in known]:
        raise UsageError(
            f"the {name} backend has no option {short_list(unknown)}; it has {short_list(known, 20) or 'none'}"
        )
    return own
