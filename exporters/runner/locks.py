"""Makes one user's exports to one address take turns."""

import getpass
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from exporters.errors import TrackerError
from exporters.support.log import logger
from exporters.support.wording import cause

_SPARE_FOLDERS = 9


def lock_folder() -> Path:
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    return Path(tempfile.gettempdir(), f"trainer-replay-{user}")


@contextmanager
def take_turn(folder: Path, address: str, still_waiting: Callable[[], None]) -> Iterator[None]:
    """Waits for any other export to this address. The system frees the lock of a process that was killed."""
    from filelock import FileLock, Timeout

    digest = hashlib.sha256(address.encode(errors="replace")).hexdigest()[:24]
    try:
        lock = FileLock(_first_usable(folder) / f"{digest}.lock")
        logger.debug("waiting for the lock %s", lock.lock_file)
        while not lock.is_locked:
            try:
                lock.acquire(timeout=0.5)
            except Timeout:
                still_waiting()
    except OSError as error:
        raise TrackerError(f"no lock file can be made: {cause(error)}; set TMPDIR to a folder of your own") from error
    logger.debug("holding the lock")
    try:
        yield
    finally:
        lock.release()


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
