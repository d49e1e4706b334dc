"""Hands runs to each tracker that the user named, and gathers the results."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from exporters.backends.contract import Target
from exporters.backends.registry import backend_class, usable_backend
from exporters.errors import SourceError, TrackerError, UsageError
from exporters.model import Result, Run
from exporters.options import listed, tags_of
from exporters.redact import without_secrets
from exporters.replay.replayer import Request
from exporters.replay.session import Session, failure, lock_folder, run_session
from exporters.wording import some


class Dispatcher:
    """Checks the destinations when it is made, so that wrong usage is found before any file is read."""

    def __init__(self, to: str | Iterable[str], options: Mapping[str, Any], export: bool) -> None:
        self._progress = options.get("progress")
        self.sessions = [_session(each, options, export) for each in dict.fromkeys(listed(to))]
        names = {session.request.backend for session in self.sessions}
        if not names:
            raise UsageError("no tracker was named")
        if strays := [key for key in options.get("options", {}) if key.partition(".")[0] not in names]:
            raise UsageError(f"{some(strays)} is not BACKEND.KEY for a backend that --to names")

    def dispatch(self, runs: Sequence[Run], errors: Iterable[SourceError], renew: bool = True) -> list[Result]:
        """Results by run, then by tracker. Without `renew`, --new-run has had its turn already."""
        total = len(self.sessions) * sum(run.survey.entries for run in runs)
        done = 0
        results: dict[tuple[int, int], Result] = {}
        for number, session in enumerate(self.sessions if runs else ()):
            left = [run.survey.entries for run in runs]

            def advance(index: int, entries: int, left: list[int] = left) -> None:
                nonlocal done
                entries = min(entries, left[index])
                left[index] -= entries
                done += entries
                if self._progress:
                    self._progress("replaying", done, total)

            def report(index: int, result: Result, number: int = number) -> None:
                results[index, number] = result
                advance(index, total)

            advance(0, 0)
            session = session if renew else replace(session, request=replace(session.request, new_run=False))
            try:
                if usable_backend(session.request.backend).isolated:
                    from exporters.replay.worker import run_isolated

                    run_isolated(session, runs, report, advance)
                else:
                    run_session(session, runs, report, advance)
            except (TrackerError, OSError) as error:
                for index, run in enumerate(runs):
                    results.setdefault((index, number), failure(session, run, error))
        return [results[key] for key in sorted(results)] + [
            Result(None, error.source, session.request.backend, "failed", error=str(error))
            for error in errors
            for session in self.sessions
        ]


def _session(destination: str, options: Mapping[str, Any], export: bool) -> Session:
    name, _, where = destination.partition("=")
    pairs = ((*key.partition("."), value) for key, value in options.get("options", {}).items())
    own = {key: str(value) for backend, _, key, value in pairs if backend == name}
    try:
        known = backend_class(name).options
    except TrackerError:
        known = own  # a broken plugin fails its own runs, later, and stops no other backend
    if unknown := [key for key in own if key not in known]:
        raise UsageError(f"the {name} backend has no option {some(unknown)}; it has {some(known, 20) or 'none'}")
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
