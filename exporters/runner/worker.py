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
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen
from typing import IO, Any

from exporters.errors import TrackerError, TrackerUnreachable
from exporters.model import Entry, Result, Run
from exporters.runner.session import Advance, Session, run_session
from exporters.spool import Spool, chunks
from exporters.streams import Stream, only

_START = "import sys; sys.path[:] = sys.argv[1:]; from exporters.runner.worker import serve; serve()"
_START_UP_SECONDS = 120  # importing a client from a cold network disk is not the tracker's fault
_GRACE_SECONDS = 8  # lets the backend's own timeout speak first: it knows the cause


class Worker:
    """Starts at once, so that the client is imported while the sources are still being read."""

    def __init__(self, session: Session, cleanup: ExitStack) -> None:
        self._session = session
        scratch = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="replay-", ignore_cleanup_errors=True))
        self._stderr = Path(scratch, "stderr")
        with self._stderr.open("wb") as stderr:
            command = [sys.executable, "-c", _START, *sys.path]
            environment = {**os.environ, "TMPDIR": scratch}
            self._child = Popen(command, stdin=PIPE, stdout=PIPE, stderr=stderr, env=environment)
        cleanup.callback(self._stop)
        self._messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=_listen, args=(self._child.stdout, self._messages), daemon=True).start()
        self._send([(replace(session, target=replace(session.target, alive=tuple)), scratch)])  # type: ignore[arg-type]

    def replay(self, runs: Sequence[Run], report: Callable[[int, Result], None], advance: Advance) -> None:
        """Like `run_session`."""
        name, seconds = self._session.request.backend, self._session.target.timeout_seconds
        waiting = set(range(len(runs)))
        patience = float(_START_UP_SECONDS)
        self._send(_orders(runs))
        try:
            while waiting and (message := self._messages.get(timeout=patience)) is not None:
                patience = seconds + _GRACE_SECONDS
                if message and isinstance(message[1], Result):
                    waiting.discard(message[0])
                    report(*message)
                elif message:
                    advance(*message)
        except queue.Empty:
            raise TrackerUnreachable(f"{name} made no progress for {seconds:g} s (--timeout)") from None
        finally:
            self._stop()
        if waiting:
            last_words = "".join(self._stderr.read_text(errors="replace").strip().splitlines()[-1:])
            raise TrackerError(f"the {name} client stopped: {last_words or self._child.returncode}")

    def _send(self, messages: Iterable[object]) -> None:
        """Only our own objects are pickled, and only down this pipe."""
        assert self._child.stdin
        with suppress(BrokenPipeError):
            self._child.stdin.writelines(map(pickle.dumps, messages))
            self._child.stdin.flush()

    def _stop(self) -> None:
        self._child.kill()
        self._child.wait()
        assert self._child.stdin
        with suppress(OSError):
            self._child.stdin.close()


def _orders(runs: Sequence[Run]) -> Iterator[object]:
    yield len(runs)
    for run in runs:
        yield replace(run, entries=(), unfiltered=None)
        yield from chunks(run.unfiltered or run.entries)
        yield None


def _with_entries(run: Run, entries: Iterable[Entry]) -> Run:
    if not run.omitted:
        return replace(run, entries=entries)
    return replace(run, entries=Stream(lambda: only(entries, run.metrics)), unfiltered=entries)


def _listen(pipe: IO[bytes], messages: queue.SimpleQueue[Any]) -> None:
    with pipe, suppress(EOFError, pickle.UnpicklingError):
        while True:
            messages.put(pickle.load(pipe))
    messages.put(None)


def serve() -> None:
    """The child's main."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # what Ctrl-C means is for the parent to decide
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

    session, scratch = pickle.load(orders)
    session = replace(session, target=replace(session.target, alive=answer))
    received: Future[list[Run]] = Future()

    def receive() -> None:
        try:
            spool, load = Spool(), partial(pickle.load, orders)
            received.set_result([_with_entries(load(), spool.store_chunks(iter(load, None))) for _ in range(load())])
            orders.read()  # returns when the parent dies
            shutil.rmtree(scratch, ignore_errors=True)
        except (EOFError, pickle.UnpicklingError):
            shutil.rmtree(scratch, ignore_errors=True)
        except OSError as error:
            print(error, file=sys.stderr, flush=True)
        finally:
            os._exit(1)

    threading.Thread(target=receive, daemon=True).start()
    run_session(session, received.result, answer, answer)
    os._exit(0)
