"""Runs a session in a process of its own. child.py is the other end.

The MLflow and W&B clients are set up through the environment, print, hook the interpreter, and can block for minutes.
In a child process none of that reaches the caller, and Ctrl-C and --timeout can always stop them.
"""

import os
import pickle
import queue
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from subprocess import PIPE, Popen
from typing import IO

from exporters.entries.spool import chunks
from exporters.errors import TrackerError, TrackerUnreachable, reader_has_gone
from exporters.model import Run
from exporters.runner.child import Advanced, Crashed, Finished, Logged, Message, Setup
from exporters.runner.session import Advance, Report, Session
from exporters.support.log import logger
from exporters.support.scratch import scratch_folder

_START = "import sys; sys.path[:] = sys.argv[1:]; from exporters.runner.child import serve; serve()"
_START_UP_SECONDS = 120  # importing a client from a cold network disk is not the tracker's fault
_GRACE_SECONDS = 8  # lets the backend's own timeout speak first: it knows the cause
_POLL_SECONDS = 0.2


class Worker:
    """A session's child process. It starts at once, so that the client is imported while the sources are read."""

    def __init__(self, session: Session, cleanup: ExitStack) -> None:
        self._session = session
        scratch = str(cleanup.enter_context(scratch_folder()))
        self._stderr = Path(scratch, "stderr")
        with self._stderr.open("wb") as stderr:
            command = [sys.executable, "-c", _START, *sys.path]
            environment = os.environ | dict.fromkeys(("TMPDIR", "TEMP", "TMP"), scratch)
            self._child = Popen(command, stdin=PIPE, stdout=PIPE, stderr=stderr, env=environment)
        cleanup.callback(self._stop)
        self._messages: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        threading.Thread(target=_listen, args=(self._child.stdout, self._messages), daemon=True).start()
        logger.debug("started process %d for %s", self._child.pid, session.request.backend)
        target = replace(session.target, alive=_do_nothing)
        self._send([Setup(replace(session, target=target), scratch, logger.getEffectiveLevel())])

    def replay(self, runs: Sequence[Run], report: Report, advance: Advance) -> None:
        """Does what `run_session` does, in the child process."""
        name, seconds = self._session.request.backend, self._session.target.timeout_seconds
        waiting = set(range(len(runs)))
        seconds_allowed = float(_START_UP_SECONDS)
        self._send(_orders(runs))
        try:
            while waiting:
                match self._next_message(seconds_allowed):
                    case Advanced(index, entries):
                        advance(index, entries)
                    case Finished(index, result):
                        waiting.discard(index)
                        report(index, result)
                    case Crashed(reason):
                        raise TrackerError(reason)
                    case None:
                        break
                seconds_allowed = seconds + _GRACE_SECONDS
        except queue.Empty:
            raise TrackerUnreachable(f"{name} made no progress for {seconds:g} s (--timeout)") from None
        finally:
            self._stop()
            output = self._stderr.read_text(errors="replace").strip()
            if output:
                logger.debug("the %s client wrote:\n%s", name, output)
        if waiting:
            last_line = "".join(output.splitlines()[-1:])
            raise TrackerError(f"the {name} client stopped: {last_line or self._child.returncode}")

    def _send(self, messages: Iterable[object]) -> None:
        """Sends the messages to the child. Only our own objects are pickled, and only down this pipe."""
        assert self._child.stdin
        try:
            self._child.stdin.writelines(map(pickle.dumps, messages))
            self._child.stdin.flush()
        except OSError as error:
            if not reader_has_gone(error):
                raise

    def _next_message(self, seconds: float) -> Message | None:
        """The child's next message. Waits in short intervals, since on Windows Ctrl-C does not end a wait."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with suppress(queue.Empty):
                return self._messages.get(timeout=_POLL_SECONDS)
        return self._messages.get_nowait()

    def _stop(self) -> None:
        self._child.kill()
        self._child.wait()
        assert self._child.stdin
        with suppress(OSError):
            self._child.stdin.close()


def _do_nothing() -> None:
    """Stands in for `Target.alive`, which cannot be pickled. The child sets its own."""


def _orders(runs: Sequence[Run]) -> Iterator[object]:
    yield len(runs)
    for run in runs:
        yield replace(run, entries=())
        yield from chunks(run.entries)
        yield None


def _listen(pipe: IO[bytes], messages: queue.SimpleQueue[Message | None]) -> None:
    """Queues the child's messages, and then None when it has ended."""
    try:
        with pipe, suppress(EOFError, pickle.UnpicklingError):
            while True:
                message = pickle.load(pipe)
                if isinstance(message, Logged):  # no sign of progress, or --debug would put off a timeout
                    logger.log(message.level, "%s", message.text)
                else:
                    messages.put(message)
    finally:
        messages.put(None)
