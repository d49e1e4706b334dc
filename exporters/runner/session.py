"""Takes many runs to one backend: one lock, some threads, and a result for each run whatever happens."""

from __future__ import annotations

import getpass
import hashlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from exporters.backends.contract import Target
from exporters.backends.registry import usable_backend
from exporters.errors import ReplayError, TrackerError, TrackerUnreachable
from exporters.model import Result, Run
from exporters.redact import scrub, scrub_message
from exporters.replay.replayer import Replayer, Request
from exporters.wording import cause

Advance = Callable[[int, int], None]


@dataclass(frozen=True)
class Session:
    request: Request
    target: Target
    jobs: int | None
    lock_folder: Path


def lock_folder() -> Path:
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    return Path(tempfile.gettempdir(), f"trainer-replay-{user}")


def run_session(
    session: Session, get_runs: Callable[[], Sequence[Run]], report: Callable[[int, Result], None], advance: Advance
) -> None:
    """Calls `report` once for each run, and `advance` as its entries go out, each with the run's index."""
    reported: set[int] = set()
    fatal: list[Exception] = []
    stopping = threading.Event()

    def advance_run(run: Run, entries: int) -> None:
        if stopping.is_set():
            raise TrackerError("interrupted")
        if id(run) in indexes:
            advance(indexes[id(run)], entries)

    def replay(index: int) -> None:
        run = runs[index]
        notices = list(run.notices)
        try:
            result = failure(session, run, fatal[0]) if fatal else replayer.replay(run, notices)
        except Exception as error:
            fatal.append(error) if isinstance(error, TrackerUnreachable) else None
            result = failure(session, run, error)
        reported.add(index)
        location, view = (text and scrub(text) for text in (result.location, result.view))
        report(index, replace(result, notices=tuple(map(scrub, notices)), location=location, view=view))

    try:
        backend = usable_backend(session.request.backend).open(session.target)
        runs = get_runs()
        indexes = {id(run): index for index, run in enumerate(runs)}
        replayer = Replayer(backend, session.request, advance_run)
        with nullcontext() if session.target.read_only else _turn(session, backend.address):
            _in_parallel(replay, len(runs), session.jobs or backend.capabilities.jobs, stopping)
    except Exception as error:
        for index, run in enumerate(get_runs()):
            if index not in reported:
                report(index, failure(session, run, error))


def failure(session: Session, run: Run, error: Exception) -> Result:
    name = session.request.backend
    text = str(error) if isinstance(error, ReplayError) else f"{name} failed: {cause(error)}"
    text = scrub_message(text, [session.target.where or ""])
    return Result(run.name, run.source, name, "failed", finished=run.finished, notices=run.notices, error=text)


@contextmanager
def _turn(session: Session, address: str) -> Iterator[None]:
    """Waits for any other export to this address. The system frees the lock of a process that was killed."""
    from filelock import FileLock, Timeout

    session.lock_folder.mkdir(mode=0o700, exist_ok=True)
    digest = hashlib.sha256(f"{session.request.backend} {address}".encode(errors="replace")).hexdigest()[:24]
    lock = FileLock(session.lock_folder / f"{digest}.lock")
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.5)
        except Timeout:
            session.target.alive()
    try:
        yield
    finally:
        lock.release()


def _in_parallel(work: Callable[[int], None], count: int, jobs: int, stopping: threading.Event) -> None:
    if min(jobs, count) <= 1:
        for index in range(count):
            work(index)
        return
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(jobs)
    try:
        list(pool.map(work, range(count)))
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)
