"""Temporary folders that do not outlive a killed export for long: the next export clears them."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "replay-"  # short, since W&B puts a socket below it, and a socket's path has a limit
_LOCK = "trainer-replay.lock"  # held while the folder is in use; the system frees that of a killed process
_MARK = "trainer-replay.scratch"  # written once the lock is held


@contextmanager
def scratch_folder() -> Iterator[Path]:
    from filelock import FileLock

    with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as name, FileLock(Path(name, _LOCK)):
        Path(name, _MARK).touch()
        yield Path(name)


def clear_abandoned_scratch() -> None:
    from filelock import FileLock

    with suppress(OSError):  # no temporary folder can be used, which whoever needs one will report
        for mark in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_MARK}"):
            with suppress(OSError):  # it is in use, or another user's
                if not mark.parent.is_symlink():
                    FileLock(mark.with_name(_LOCK)).acquire(blocking=False).lock.release()
                    shutil.rmtree(mark.parent)
