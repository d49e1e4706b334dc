"""Hands runs to each tracker that the user named, and gathers the results."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from exporters.backends.contract import Target
from exporters.backends.registry import backend_class, usable_backend
from exporters.ci.environment import job_origin
from exporters.errors import SourceError, TrackerError, UsageError
from exporters.model import Result, Run
from exporters.options import Options, Progress
from exporters.replay.replayer import Command, Request
from exporters.runner.gate import Gate, Judged
from exporters.runner.locks import lock_folder
from exporters.runner.session import Advance, Report, Session, run_session
from exporters.support.log import keep_out_of_log, logger
from exporters.support.redact import scrub, without_secrets
from exporters.support.scratch import clear_abandoned_scratch
from exporters.support.wording import count, short_list

Scan = Callable[[], tuple[list[Run], list[SourceError]]]
_Replay = Callable[[Sequence[Run], Report, Advance], None]


class Dispatcher:
    """Sends runs to each tracker. Checks the destinations when it is made, before any file is read."""

    def __init__(self, options: Options, command: Command = "export") -> None:
        keep_out_of_log(options.to, options.options)
        self._progress = options.progress
        self.new_run = options.new_run
        self.sessions = [_session(each, options, command) for each in dict.fromkeys(options.to)]
        names = {session.request.backend for session in self.sessions}
        if not names:
            raise UsageError("no tracker was named")
        if unclaimed := [key for key in options.options if key.partition(".")[0] not in names]:
            raise UsageError(f"{short_list(unclaimed)} is not BACKEND.KEY for a backend that --to names")
        if command == "remove" and options.publish_failed:  # the rules kept nothing out of the tracker
            options = replace(options, require=(), baseline=(), baseline_run=None)
        self.gate = Gate(options)

    def dispatch(self, scan: Scan, allow_new_run: bool = True, is_following: bool = False) -> list[Result]:
        """Replays what `scan` finds. Results are by run, then by tracker. A watch allows --new-run only once.

        `is_following` says that the same runs will be dispatched again.
        """
        sessions = self.sessions if allow_new_run else [_without_new_run(session) for session in self.sessions]
        sessions = [replace(each, target=replace(each.target, is_following=is_following)) for each in sessions]
        if not all(session.target.read_only for session in sessions):
            clear_abandoned_scratch()
        with ExitStack() as cleanup:
            replays = [_prepare(session, cleanup) for session in sessions]
            look_up = self._prepare_look_up(cleanup)
            found, errors = scan()
            judged = list(map(self.gate.judge, found, look_up(found)))
            admitted = [each for each in judged if not each.is_held_back]
            results = _replay_all([each.run for each in admitted], sessions, replays, self._progress)
        sent = map(Judged.added_to, (each for each in admitted for _ in sessions), results)
        refused = [_refused(session, each) for each in judged if each.is_held_back for session in sessions]
        unreadable = [
            Result(None, error.source, session.request.backend, "failed", error=str(error))
            for error in errors
            for session in sessions
        ]
        return [*sent, *refused, *unreadable]

    def _prepare_look_up(self, cleanup: ExitStack) -> Callable[[Sequence[Run]], Sequence[Result | None]]:
        """A function that asks the first tracker for each run's baseline, if --baseline-run names one."""
        if not self.gate.query:
            return lambda runs: [None] * len(runs)
        first = self.sessions[0]
        request, target = replace(first.request, baseline=self.gate.query), replace(first.target, read_only=True)
        session = replace(first, request=request, target=target, jobs=1)
        return partial(_replay_all, sessions=[session], replays=[_prepare(session, cleanup)], progress=None)


def _replay_all(
    runs: Sequence[Run], sessions: Sequence[Session], replays: Sequence[_Replay], progress: Progress | None
) -> list[Result]:
    """A result for each run and tracker, by run."""
    tally = _Tally(runs, len(sessions), progress)
    for tracker, (session, replay) in enumerate(zip(sessions, replays) if runs else ()):
        tally.advance(tracker, 0, 0)
        try:
            replay(runs, partial(tally.report, tracker), partial(tally.advance, tracker))
        except Exception as error:
            tally.fail_the_rest(tracker, session, session.explain(error))
        tally.raise_callers_error()
    return tally.results()


class _Tally:
    """The result and the progress of each run in each tracker. Both are known by their index."""

    def __init__(self, runs: Sequence[Run], trackers: int, progress: Progress | None) -> None:
        self._runs, self._progress = runs, progress
        self._callers_error: Exception | None = None
        self._results: dict[tuple[int, int], Result] = {}
        self._entries_left = [[run.stats.entries for run in runs] for _ in range(trackers)]
        self._done, self._total = 0, sum(map(sum, self._entries_left))

    def advance(self, tracker: int, run: int, entries: int) -> None:
        entries = min(entries, self._entries_left[tracker][run])
        self._entries_left[tracker][run] -= entries
        self._done += entries
        self.raise_callers_error()
        if self._progress:
            try:
                self._progress("replaying", self._done, self._total)
            except Exception as error:
                self._callers_error = error
                raise

    def raise_callers_error(self) -> None:
        """Raises again what `progress` raised, which on its way up through a backend passes for a tracker's failure."""
        if self._callers_error:
            raise self._callers_error

    def report(self, tracker: int, run: int, result: Result) -> None:
        logger.debug("%s in %s: %s, %s", result.run, result.backend, result.status, count(result.points, "point"))
        self._results[run, tracker] = result
        self.advance(tracker, run, self._entries_left[tracker][run])

    def fail_the_rest(self, tracker: int, session: Session, reason: str) -> None:
        for index, run in enumerate(self._runs):
            self._results.setdefault((index, tracker), session.failure(run, reason))

    def results(self) -> list[Result]:
        return [self._results[key] for key in sorted(self._results)]


def _without_new_run(session: Session) -> Session:
    return replace(session, request=replace(session.request, new_run=False))


def _prepare(session: Session, cleanup: ExitStack) -> _Replay:
    """Chooses where the session runs. If it cannot, that fails its runs later, and stops no other tracker."""
    try:
        if usable_backend(session.request.backend).isolated:
            from exporters.runner.worker import Worker

            return Worker(session, cleanup).replay
    except (TrackerError, OSError) as error:
        return partial(_refuse, error)
    return lambda runs, report, advance: run_session(session, lambda: runs, report, advance)


def _refuse(error: Exception, *arguments: object) -> None:
    raise error


def _refused(session: Session, judged: Judged) -> Result:
    """The result of a run that misses a requirement: failed, or skipped for `remove`, since it was never sent."""
    failure = judged.added_to(session.failure(judged.run, ""))
    if session.request.command != "remove":
        return failure
    reason = f"{judged.refusal}; if it was exported all the same, remove it without the rules"
    if judged.lacks_baseline:  # so whether it was sent is unknown
        return replace(failure, error=reason, notices=())
    return replace(failure, status="skipped", error=None, notices=(reason,))


def _session(destination: str, options: Options, command: Command) -> Session:
    name, _, where = destination.partition("=")
    request = Request(
        backend=name,
        command=command,
        verify=options.verify,
        dry_run=options.dry_run,
        new_run=options.new_run,
        replace=options.replace,
        repair=options.repair,
        x_axis=options.x_axis,
        selection=options.selection,
        tags=without_secrets(options.tags, []),
        group=scrub(options.group) if options.group else None,
        origin=job_origin() if options.ci else {},
    )
    target = Target(
        where=where or None,
        project=options.project or options.experiment or None,
        options=_backend_options(name, options.options),
        timeout_seconds=options.timeout,
        read_only=options.dry_run or command == "verify",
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
