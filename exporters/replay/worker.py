"""Runs a session in a process of its own.

The MLflow and W&B clients are set up through the environment, print, hook the interpreter, and can block for minutes.
In a child process none of that reaches the caller, and Ctrl-C and --timeout can always stop them.
"""

from __future__ import annotations

import gc
import os
import pickle
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any

from exporters.errors import TrackerError, TrackerUnreachable
from exporters.model import Result, Run
from exporters.replay.session import Session, failure, run_session
from exporters.spool import Spool, chunks

_START = "import sys; sys.path[:] = sys.argv[1:]; from exporters.replay.worker import serve; serve()"
_START_UP_SECONDS = 120  # importing a client from a cold network disk is not the tracker's fault
_GRACE_SECONDS = 8  # lets the backend's own timeout speak first: it knows the cause


def run_isolated(
    session: Session, runs: Sequence[Run], report: Callable[[int, Result], None], advance: Callable[[int, int], None]
) -> None:
    waiting = set(range(len(runs)))
    with tempfile.TemporaryDirectory(prefix="replay-", ignore_cleanup_errors=True) as scratch:
        with open(os.path.join(scratch, "stderr"), "w+", errors="replace") as stderr:
            child = subprocess.Popen(
                [sys.executable, "-c", _START, *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env={**os.environ, "TMPDIR": scratch},
            )
            assert child.stdin and child.stdout
            messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
            threading.Thread(target=_listen, args=(child.stdout, messages), daemon=True).start()
            error: TrackerError | None = None
            try:
                with suppress(BrokenPipeError):
                    for message in _orders(session, runs, scratch):
                        child.stdin.write(pickle.dumps(message))
                    child.stdin.flush()
                patience = float(_START_UP_SECONDS)
                while waiting and (message := messages.get(timeout=patience)) is not None:
                    patience = session.target.timeout_seconds + _GRACE_SECONDS
                    if message and isinstance(message[1], Result):
                        waiting.discard(message[0])
                        report(*message)
                    elif message:
                        advance(*message)
            except queue.Empty:
                seconds = session.target.timeout_seconds
                error = TrackerUnreachable(f"{session.request.backend} made no progress for {seconds:g} s (--timeout)")
            finally:
                child.kill()
                child.wait()
                with suppress(OSError):
                    child.stdin.close()
            stderr.seek(0)
            last_words = "".join(stderr.read().strip().splitlines()[-1:])
    error = error or TrackerError(f"the {session.request.backend} client stopped: {last_words or child.returncode}")
    for index in sorted(waiting):
        report(index, failure(session, runs[index], error))


def _orders(session: Session, runs: Sequence[Run], scratch: str) -> Iterator[object]:
    """Only our own objects are pickled, and only down this pipe."""
    yield replace(session, target=replace(session.target, alive=tuple)), len(runs), scratch  # type: ignore[arg-type]
    for run in runs:
        yield replace(run, entries=())
        yield from chunks(run.entries)
        yield None


def _listen(pipe: IO[bytes], messages: queue.SimpleQueue[Any]) -> None:
    with pipe, suppress(EOFError, pickle.UnpicklingError):
        while True:
            messages.put(pickle.load(pipe))
    messages.put(None)


def serve() -> None:
    """The child's main."""
    # Clients allocate objects by the million and the usual thresholds spend a third of the time collecting them.
    gc.set_threshold(100_000, 10, 10)
    # Private copies of the pipes, out of reach of a client's prints, prompts and subprocesses.
    orders, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    lock = threading.Lock()

    def answer(*message: object) -> None:
        with lock:
            answers.write(pickle.dumps(message))
            answers.flush()

    session, count, scratch = pickle.load(orders)
    spool = Spool()
    runs = [
        replace(pickle.load(orders), entries=spool.store_chunks(iter(lambda: pickle.load(orders), None)))
        for _ in range(count)
    ]

    def die_with_parent() -> None:
        orders.read()
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(1)

    threading.Thread(target=die_with_parent, daemon=True).start()
    run_session(replace(session, target=replace(session.target, alive=answer)), runs, answer, answer)
    os._exit(0)
