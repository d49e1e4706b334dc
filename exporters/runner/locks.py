"""Makes exports take turns: one user's to one address, and everyone's to a folder that machines share."""

import errno
import getpass
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from exporters.errors import TrackerError
from exporters.support.log import logger
from exporters.support.wording import cause

if TYPE_CHECKING:
    from filelock import BaseFileLock

_SPARE_FOLDERS = 9
_SHARED_LOCK = ".trainer-replay.lock"
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def lock_folder() -> Path:
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    return Path(tempfile.gettempdir(), f"trainer-replay-{user}")


@contextmanager
def take_turn(folder: Path, address: str, still_waiting: Callable[[], None]) -> Iterator[None]:
    """Waits for any other export to this address. The system frees the lock of a process that was killed."""
    from filelock import FileLock

    digest = hashlib.sha256(address.encode(errors="replace")).hexdigest()[:24]
    try:
        lock = FileLock(_first_usable(folder) / f"{digest}.lock")
        _acquire(lock, still_waiting)
    except OSError as error:
        raise TrackerError(f"no lock file can be made: {cause(error)}; set TMPDIR to a folder of your own") from error
    logger.debug("holding the lock")
    try:
        yield
    finally:
        lock.release()


@contextmanager
def take_turn_in(folder: Path, still_waiting: Callable[[], None]) -> Iterator[None]:
    """Waits for any machine's export to this folder, by a lock file in it that is there only during the turn."""
    missing = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    with ExitStack() as cleanup:
        cleanup.callback(_remove_if_empty, missing)
        try:
            cleanup.callback(_delete_and_release, _hold(folder / _SHARED_LOCK, still_waiting))
        except OSError as error:
            # A file system without locks can still be exported to, and a read-only folder fails at the first write.
            if error.errno in _NO_LOCKS:
                with suppress(OSError):
                    (folder / _SHARED_LOCK).unlink()
            logger.debug("going on without a lock in %s: %s", folder, cause(error))
        yield


def _hold(path: Path, still_waiting: Callable[[], None]) -> "BaseFileLock":
    """Locks the file that is at this path now. The last holder may have deleted the one that was opened."""
    from filelock import FileLock

    opened: list[int] = []
    # With `on_acquired`, filelock never falls back on a marker file, which a killed holder would leave locked.
    lock = FileLock(path, mode=0o666, thread_local=False, on_acquired=opened.append)
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            _acquire(lock, still_waiting)
            if os.path.samestat(os.fstat(opened[-1]), path.stat()):
                return lock
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE):  # which say that it was deleted
                lock.release()
                raise
        lock.release()


def _delete_and_release(lock: "BaseFileLock") -> None:
    if sys.platform != "win32":  # where an open file cannot be deleted, and filelock deletes it afterwards
        with suppress(OSError):
            os.unlink(lock.lock_file)
    lock.release()


def _remove_if_empty(folders: list[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()


def _acquire(lock: "BaseFileLock", still_waiting: Callable[[], None]) -> None:
    from filelock import Timeout

    logger.debug("waiting for the lock %s", lock.lock_file)
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.5)
        except Timeout:
            still_waiting()


def _first_usable(folder: Path) -> Path:
    """This folder, or the first spare that the user can write in: someone else may have taken the name."""
    spares = [folder.with_name(f"{folder.name}-{number}") for number in range(1, _SPARE_FOLDERS + 1)]
    for candidate in (folder, *spares):
        with suppress(FileExistsError):
            candidate.mkdir(mode=0o700)
        if candidate.is_dir() and os.access(candidate, os.W_OK | os.X_OK):
            return candidate
        logger.debug("%s is not a folder that this user can write in", candidate)
    raise PermissionError(f"{folder} belongs to another user")
