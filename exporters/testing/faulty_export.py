"""An export during which something goes wrong in a backend's call, for `exporters.testing`.

It runs in a process of its own, which it is free to kill or to cut off from the disk.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

from exporters.api import export
from exporters.backends import Backend, Details, Entry, StoredRun, TrackerError
from exporters.backends.registry import usable_backend

INJECTED = "a failure that the contract test made"
_KILLED = 99


@dataclass(frozen=True, kw_only=True)
class Faults:
    lose_reply_of: str | None = None  # this method does its job, and then raises
    fill_disk_during: str | None = None  # no file can take a byte while this method runs
    break_source_after: int | None = None  # entries; asking for the next one raises
    kill_after: int | None = None  # entries; `write` stores them, and the process ends


@dataclass(frozen=True)
class Ending:
    """How a faulty export ended."""

    status: str  # a result's, or "killed"
    error: str | None = None


def export_with(faults: Faults, source: Path, destination: Mapping[str, Any]) -> Ending:
    ending_file = source.with_name("ending")
    order = json.dumps([asdict(faults), source, dict(destination), ending_file], default=str)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(source.parent)}
    command = [sys.executable, "-c", f"from {__name__} import _main; _main()", order]
    # Output goes to a pipe, which a full disk leaves alone.
    child = subprocess.run(command, env=environment, capture_output=True)
    if child.returncode == _KILLED:
        return Ending("killed")
    assert child.returncode == 0, child.stderr.decode(errors="replace")
    return Ending(*json.loads(ending_file.read_text()))


def _export_here(faults: Faults, source: str, destination: Mapping[str, Any]) -> Ending:
    backend_class = usable_backend(destination["to"].partition("=")[0])
    open_backend = backend_class.open
    with (
        patch.object(backend_class, "isolated", False),  # this process is its own already
        patch.object(backend_class, "open", lambda target: _with_faults(open_backend(target), faults)),
    ):
        [result] = export(source, **destination)
    return Ending(result.status, result.error)


def _with_faults(backend: Backend, faults: Faults) -> Backend:
    def wrap(method: str, fault: Callable[..., object], *settings: object) -> None:
        setattr(backend, method, partial(fault, getattr(backend, method), *settings))

    if faults.lose_reply_of:
        wrap(faults.lose_reply_of, _lose_reply)
    if faults.fill_disk_during:
        wrap(faults.fill_disk_during, _fill_disk)
    if faults.break_source_after is not None:
        wrap("write", _break_source, faults.break_source_after)
    if faults.kill_after is not None:
        wrap("write", _kill, faults.kill_after)
    return backend


def _lose_reply(method: Callable[..., object], *arguments: object) -> None:
    method(*arguments)
    raise TrackerError(INJECTED)


def _fill_disk(method: Callable[..., object], *arguments: object) -> object:
    import resource

    usual, highest = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, highest))
    try:
        return method(*arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (usual, highest))


def _break_source(
    write: Callable[..., None], count: int, run: StoredRun, entries: Iterable[Entry], details: Details, x_axis: str
) -> None:
    def breaking() -> Iterator[Entry]:
        yield from islice(entries, count)
        raise TrackerError(INJECTED)

    write(run, breaking(), details, x_axis)


def _kill(
    write: Callable[..., None], count: int, run: StoredRun, entries: Iterable[Entry], details: Details, x_axis: str
) -> None:
    """Ends the process as SIGKILL does: no handler runs and no buffer is flushed."""
    if count:
        write(run, islice(entries, count), details, x_axis)
    os._exit(_KILLED)


def _main() -> None:
    faults, source, destination, ending_file = json.loads(sys.argv[1])
    ending = _export_here(Faults(**faults), source, destination)
    Path(ending_file).write_text(json.dumps([ending.status, ending.error]))
