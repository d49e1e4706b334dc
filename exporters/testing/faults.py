"""An export during which something goes wrong in a backend's call, for `exporters.testing`.

It runs in a process of its own, which it is free to kill or to cut off from the disk.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

from exporters.api import export
from exporters.backends import Backend, Entry, StoredRun, Target, TrackerError
from exporters.backends.registry import usable_backend
from exporters.model import Result

INJECTED = "a failure that the contract test made"
_KILLED = 99

Faults = Mapping[str, Callable[..., object]]
"""What to call in place of each of a backend's methods. It gets the real method, and then its arguments."""


def export_with(faults: Faults, source: Path, destination: Mapping[str, Any]) -> Result | None:
    """The export's result, or None if `kill_after` ended it."""
    order_file, result_file = source.with_name("order"), source.with_name("result")
    order_file.write_bytes(pickle.dumps((faults, source, dict(destination), result_file)))
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(source.parent)}
    command = [sys.executable, "-c", f"from {__name__} import _main; _main()", str(order_file)]
    # Output goes to a pipe, which a full disk leaves alone.
    child = subprocess.run(command, env=environment, capture_output=True)
    assert child.returncode in (0, _KILLED), child.stderr.decode(errors="replace")
    return None if child.returncode == _KILLED else pickle.loads(result_file.read_bytes())


def _main() -> None:
    faults, source, destination, result_file = pickle.loads(Path(sys.argv[1]).read_bytes())
    backend_class = usable_backend(destination["to"].partition("=")[0])
    open_backend = backend_class.open

    def open_with_faults(target: Target) -> Backend:
        backend = open_backend(target)
        for method, fault in faults.items():
            setattr(backend, method, partial(fault, getattr(backend, method)))
        return backend

    with patch.multiple(backend_class, open=open_with_faults, isolated=False):  # this process is its own already
        [result] = export(source, **destination)
    result_file.write_bytes(pickle.dumps(result))


def lose_reply(method: Callable[..., object], *arguments: object) -> None:
    """Lets the method do its job, and then raises."""
    method(*arguments)
    raise TrackerError(INJECTED)


def fill_disk(method: Callable[..., object], *arguments: object) -> object:
    """Runs the method while no file can take a byte."""
    import resource

    usual, highest = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, highest))
    try:
        return method(*arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (usual, highest))


def break_source_after(
    count: int, write: Callable[..., None], run: StoredRun, entries: Iterable[Entry], *rest: object
) -> None:
    def breaking() -> Iterator[Entry]:
        yield from islice(entries, count)
        raise TrackerError(INJECTED)

    write(run, breaking(), *rest)


def kill_after(count: int, write: Callable[..., None], run: StoredRun, entries: Iterable[Entry], *rest: object) -> None:
    """Stores so many entries, and ends the process as SIGKILL does: no handler runs and no buffer is flushed."""
    if count:
        write(run, islice(entries, count), *rest)
    os._exit(_KILLED)
