"""The process that a Worker starts, and the messages between the two."""

import ctypes
import gc
import logging
import os
import pickle
import shutil
import signal
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import IO, NamedTuple

from exporters.entries.spool import Spool
from exporters.errors import explain
from exporters.model import Result, Run
from exporters.runner.session import Session, run_session
from exporters.support.log import keep_out_of_log, logger

_EXTENDED_LIMIT_INFORMATION = 9
_KILL_ON_JOB_CLOSE = 0x2000


class Setup(NamedTuple):
    """The first thing that the parent sends. The runs follow when they have been read."""

    session: Session
    scratch_folder: str
    log_level: int


class Alive(NamedTuple):
    """The backend has made progress."""


class Advanced(NamedTuple):
    run: int
    entries: int


class Finished(NamedTuple):
    run: int
    result: Result


class Logged(NamedTuple):
    level: int
    text: str


class Crashed(NamedTuple):
    """The runs could not be received."""

    reason: str


Message = Alive | Advanced | Finished | Logged | Crashed


class _Parent(logging.Handler):
    """The way back to the parent, for any thread and for the logger."""

    def __init__(self, pipe: IO[bytes]) -> None:
        super().__init__()
        self._pipe, self._writing = pipe, threading.Lock()

    def tell(self, message: Message) -> None:
        with self._writing:
            self._pipe.write(pickle.dumps(message))
            self._pipe.flush()

    def emit(self, record: logging.LogRecord) -> None:
        self.tell(Logged(record.levelno, record.getMessage()))


def serve() -> None:
    """Runs the session that the parent sends, and sends back its results."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # what Ctrl-C means is for the parent to decide
    # Clients allocate objects by the million and the usual thresholds spend a third of the time collecting them.
    gc.set_threshold(100_000, 10, 10)
    orders, answers = _private_pipes()
    parent = _Parent(answers)
    setup: Setup = pickle.load(orders)
    _log_to(parent, setup)
    end_descendants_with_this_process()
    runs: Future[list[Run]] = Future()
    threading.Thread(target=_receive, args=(orders, runs, parent, setup), daemon=True).start()
    target = replace(setup.session.target, alive=lambda: parent.tell(Alive()))
    run_session(
        replace(setup.session, target=target),
        get_runs=runs.result,
        report=lambda run, result: parent.tell(Finished(run, result)),
        advance=lambda run, entries: parent.tell(Advanced(run, entries)),
    )
    os._exit(0)


def _private_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Copies of standard input and output, out of reach of a client's prints, prompts and subprocesses."""
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr  # which holds nothing back that would be lost when this process is killed
    return pipes


def _log_to(parent: _Parent, setup: Setup) -> None:
    keep_out_of_log([setup.session.target.where or ""], setup.session.target.options)
    # A backend may quieten its client with logging.disable(), which reaches only the loggers of the usual manager.
    logger.manager = logging.Manager(logging.root)
    logger.propagate = False
    logger.setLevel(setup.log_level or logging.DEBUG)
    logger.addHandler(parent)


def _receive(orders: IO[bytes], runs: Future[list[Run]], parent: _Parent, setup: Setup) -> None:
    """Receives the runs, and then ends this process as soon as the parent has gone."""
    try:
        with suppress(EOFError, pickle.UnpicklingError):  # the parent died while sending
            spool, load = Spool(), partial(pickle.load, orders)
            runs.set_result([replace(load(), entries=spool.store_chunks(iter(load, None))) for _ in range(load())])
            orders.read()  # returns when the parent dies
        shutil.rmtree(setup.scratch_folder, ignore_errors=True)
    except Exception as error:
        parent.tell(Crashed(explain(error, "passing the runs to a worker process")))
    finally:
        os._exit(1)


class _JobLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION of 64-bit Windows. Only its flags are of use here."""

    _fields_ = (("times", ctypes.c_int64 * 2), ("flags", ctypes.c_uint32), ("rest", ctypes.c_byte * 124))


def end_descendants_with_this_process() -> None:
    """On Windows, keeps a client's processes, such as wandb-core, from outliving this one: it joins a job with them."""
    if sys.platform == "win32":
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.CreateJobObjectW.restype = kernel.GetCurrentProcess.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        this_process = ctypes.c_void_p(kernel.GetCurrentProcess())
        limits = _JobLimits(flags=_KILL_ON_JOB_CLOSE)
        is_set = kernel.SetInformationJobObject(
            job, _EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits)
        )
        if not (is_set and kernel.AssignProcessToJobObject(job, this_process)):
            logger.debug("a client's own processes may be left running: %s", ctypes.WinError(ctypes.get_last_error()))
