"""Takes many runs to one backend: one lock, some threads, and a result for each run whatever happens."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from exporters.backends.abilities import WithLookAhead
from exporters.backends.contract import Backend, Target
from exporters.backends.registry import open_backend
from exporters.errors import TrackerError, TrackerUnreachable, explain
from exporters.model import Result, Run
from exporters.replay.replayer import Replayer, Request
from exporters.runner.locks import take_turn, take_turn_in
from exporters.support.log import hide, logger, secret_values
from exporters.support.redact import scrub, scrub_message

Report = Callable[[int, Result], None]  # a run's index, and its result
Advance = Callable[[int, int], None]  # a run's index, and how many more of its entries went out


@dataclass(frozen=True)
class Session:
    request: Request
    target: Target
    jobs: int | None
    lock_folder: Path

    def explain(self, error: Exception) -> str:
        """The error's message, without the credentials that the user gave for this backend."""
        text = hide(explain(error, self.request.backend), secret_values(self.target.options))
        return scrub_message(text, [self.target.where or ""])

    def failure(self, run: Run, reason: str) -> Result:
        backend, notices = self.request.backend, tuple(map(scrub, run.notices))
        return Result(
            run.name,
            run.source,
            backend,
            "failed",
            finished=run.results.get("finished"),
            finite=run.finite,
            notices=notices,
            error=reason,
        )


def run_session(session: Session, get_runs: Callable[[], Sequence[Run]], report: Report, advance: Advance) -> None:
    """Calls `report` once for each run. Opens the backend first, since the runs may still be on their way."""
    reported: set[int] = set()
    cleanup = ExitStack()

    def report_once(index: int, result: Result) -> None:
        if index not in reported:
            reported.add(index)
            if len(reported) == len(get_runs()):
                cleanup.close()  # a child process is killed as soon as its last result is heard
            report(index, result)

    try:
        backend = open_backend(session.request.backend, session.target)
        cleanup.callback(_shut_down, backend)
        logger.debug("opened %s at %s", session.request.backend, backend.address)
        batch = _Batch(session, backend, get_runs(), report_once, advance)
        with _turn(session, backend):
            if (folder := backend.capabilities.shared_folder) and not session.target.read_only:
                cleanup.enter_context(take_turn_in(folder, session.target.alive))  # its file goes before a kill
            batch.replay_all()
    except Exception as error:
        reason = session.explain(error)
        for index, run in enumerate(get_runs()):
            report_once(index, session.failure(run, reason))
    finally:
        cleanup.close()


def _shut_down(backend: Backend) -> None:
    try:
        backend.shut_down()
    except Exception:
        logger.debug("the backend did not shut down", exc_info=True)  # the results stand all the same


def _turn(session: Session, backend: Backend) -> AbstractContextManager[None]:
    if session.target.read_only:
        return nullcontext()
    return take_turn(session.lock_folder, f"{session.request.backend} {backend.address}", session.target.alive)


class _Batch:
    """The runs of one session, on their way to an open backend."""

    def __init__(
        self, session: Session, backend: Backend, runs: Sequence[Run], report: Report, advance: Advance
    ) -> None:
        self._session, self._runs, self._report, self._advance = session, runs, report, advance
        self._jobs = session.jobs or backend.capabilities.jobs
        self._indexes = {(run.source, run.name): index for index, run in enumerate(runs)}
        self._replayer = Replayer(backend, session.request, self._advance_run)
        self._interrupted = threading.Event()
        self._unreachable_because: str | None = None
        if isinstance(backend, WithLookAhead):
            logged = [run for run in runs if run.stats.entries]
            backend.look_ahead([run.fingerprint.family for run in logged], [run.name for run in logged])

    def replay_all(self) -> None:
        indexes = range(len(self._runs))
        if min(self._jobs, len(indexes)) <= 1:
            for index in indexes:
                self._replay(index)
            return
        from concurrent.futures import ThreadPoolExecutor

        pool = ThreadPoolExecutor(self._jobs)
        try:
            list(pool.map(self._replay, indexes))
        finally:
            self._interrupted.set()  # after Ctrl-C, the threads that are still writing stop at their next batch
            pool.shutdown(cancel_futures=True)

    def _replay(self, index: int) -> None:
        run = self._runs[index]
        notices = [] if self._session.request.command == "remove" else list(run.notices)  # they are about what is sent
        result = self._attempt(run, notices)
        location, view = (text and scrub(text) for text in (result.location, result.view))
        self._report(index, replace(result, notices=tuple(map(scrub, notices)), location=location, view=view))

    def _attempt(self, run: Run, notices: list[str]) -> Result:
        if self._unreachable_because:
            return self._session.failure(run, self._unreachable_because)
        try:
            return self._replayer.replay(run, notices)
        except Exception as error:
            reason = self._session.explain(error)
            if isinstance(error, TrackerUnreachable):
                self._unreachable_because = reason
            return self._session.failure(run, reason)

    def _advance_run(self, run: Run, entries: int) -> None:
        if self._interrupted.is_set():
            raise TrackerError("interrupted")
        if (index := self._indexes.get((run.source, run.name))) is not None:  # a companion has none
            self._advance(index, entries)
