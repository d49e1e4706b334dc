"""The name and the files of a run's folder. Two machines may share it, so only the manifest's name has two writers."""

import json
import os
import platform
import re
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from exporters.backends import FILE_LIST, Details, Record, StoredRun, TrackerError, backoff, tfevents
from exporters.backends.tensorboard import limits

MANIFEST = "trainer-replay.json"
TABLE_SUFFIX = ".table"
_ABANDONED_AFTER_SECONDS = 3600

T = TypeVar("T")
# Windows takes these for devices, whatever extension follows.
_DEVICE = re.compile(r"\A(?:CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(?:COM|LPT)[0-9¹²³])(?= *(?:\.|\Z))", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """What we keep beside a run's event files. The fields are the stored keys."""

    id: str
    family: str
    start_ms: int
    project: str
    folder: str  # within the project, when the run was created
    files: Mapping[str, int]  # the size of each event file
    details: Details
    record: Record


def read_manifest(folder: Path) -> Manifest | None:
    """The folder's manifest, or None if it cannot be decoded. A file that cannot be read is an error."""
    content = _when_free(folder / MANIFEST, Path.read_bytes)
    try:
        fields = json.loads(content)
        return Manifest(
            id=str(fields["id"]),
            family=str(fields["family"]),
            start_ms=int(fields["start_ms"]),
            project=str(fields["project"]),
            folder=str(fields["folder"]),
            files=dict(fields["files"]),
            details=Details(*(dict(fields["details"][part]) for part in ("params", "tags", "results"))),
            record=dict(fields["record"]),
        )
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return None


def folder_of(run: StoredRun) -> Path:
    return Path(str(run.location))


def manifest_to_change(folder: Path) -> Manifest:
    if manifest := read_manifest(folder):
        return manifest
    raise TrackerError(f"{folder / MANIFEST} is damaged, so what that run holds is unknown")


def write_manifest(folder: Path, manifest: Manifest) -> None:
    publish(folder / MANIFEST, [json.dumps(manifest, default=vars).encode()])


def publish(path: Path, chunks: Iterable[bytes]) -> None:
    """Writes a file so that it appears whole or not at all."""
    # TensorBoard loads any file with "tfevents" in its name, so this one has none.
    partial = path.with_name(f".trainer-replay.{_machine()}.{_unique()}.partial")
    try:
        with partial.open("xb", buffering=1 << 18) as file:
            file.writelines(chunks)
        _when_free(path, partial.replace)
    finally:
        with suppress(FileNotFoundError, PermissionError):  # one that is in use is left to `remove_abandoned`
            partial.unlink()


def _when_free(path: Path, use: Callable[[Path], T]) -> T:
    """Calls `use`, and tries again while Windows denies it because another program has the file open."""
    if sys.platform != "win32":
        return use(path)
    for _ in backoff(limits.FILE_IN_USE_SECONDS, first_pause=0.01):
        with suppress(PermissionError):
            return use(path)
    raise TrackerError(f"access to {path} is denied; close the program that has it open, or check its permissions")


def remove_abandoned(folder: Path) -> None:
    """Deletes what killed exports left, except another machine's recent file, which may be in progress."""
    for name in os.listdir(folder):
        if name.startswith(".trainer-replay.") and name.endswith(".partial"):
            with suppress(FileNotFoundError, PermissionError):
                is_old = time.time() - (folder / name).stat().st_mtime > _ABANDONED_AFTER_SECONDS
                if is_old or f".{_machine()}." in name:
                    (folder / name).unlink()


def remove_ours(folder: Path, root: Path) -> None:
    """Deletes our files, the manifest last: without it, our event files would pass for someone else's run."""
    remove_abandoned(folder)
    (folder / FILE_LIST).unlink(missing_ok=True)
    for file in [*(each for each in event_files(folder) if not tfevents.is_foreign(each.name)), folder / MANIFEST]:
        _when_free(file, Path.unlink)
    _remove_empty_folders(folder, root)


def is_hidden_file(path: Path) -> bool:
    """True for a file such as the .DS_Store that macOS leaves in each folder that it shows."""
    return path.name.startswith(".") and path.is_file()


def move_folder(old: Path, new: Path, root: Path) -> None:
    if new.is_dir():  # it has at most hidden files, and what a killed export left
        remove_abandoned(new)
        for file in filter(is_hidden_file, new.iterdir()):
            file.replace(old / file.name)
        new.rmdir()
    new.parent.mkdir(parents=True, exist_ok=True)
    _when_free(new, old.rename)
    _remove_empty_folders(old.parent, root)


def _remove_empty_folders(folder: Path, root: Path) -> None:
    with suppress(OSError):  # it is not empty
        while folder != root and folder.is_relative_to(root):
            folder.rmdir()
            folder = folder.parent


def event_files(folder: Path) -> list[Path]:
    names = os.listdir(folder) if folder.is_dir() else ()
    return [folder / name for name in sorted(names) if "tfevents" in name and (folder / name).is_file()]


def foreign_files(folder: Path) -> list[Path]:
    return [file for file in event_files(folder) if tfevents.is_foreign(file.name)]


def table_files(folder: Path) -> list[Path]:
    return [file for file in event_files(folder) if file.suffix == TABLE_SUFFIX and not tfevents.is_foreign(file.name)]


def has_lost_events(folder: Path, listed_sizes: Mapping[str, int]) -> bool:
    """True if a listed file is gone or has another size. Only someone else's may grow."""
    sizes = event_file_sizes(folder)
    growth = {name: sizes.get(name, 0) - size for name, size in listed_sizes.items()}
    return any(grown < 0 if tfevents.is_foreign(name) else grown != 0 for name, grown in growth.items())


def event_file_sizes(folder: Path) -> dict[str, int]:
    """Without the tables, which hold no points and are replaced."""
    tables = set(table_files(folder))
    return {file.name: file.stat().st_size for file in event_files(folder) if file not in tables}


def next_points_file(folder: Path) -> Path:
    """A path that sorts last, since a running server follows only files that sort after the last one it read.

    It sorts directly after a live run's file, and so before the next one of a training that is resumed.
    """
    stamp = max(int(time.time()), max(_stamps(folder), default=0) + 1)
    last = max((file.name for file in event_files(folder)), default="events.out.tfevents")
    beginning = ours["beginning"] if (ours := tfevents.OUR_FILE.fullmatch(last)) else last
    return folder / f"{beginning}.{stamp}.{_unique()}.trainer-replay"


def next_hparams_file(folder: Path) -> Path:
    """A path that sorts before the older hparams, since the HParams tab takes the first value that it meets."""
    rank = min([1_000_000, *_stamps(folder, ".hparams")]) - 1
    return folder / f"events.out.tfevents.{rank:010}.{_unique()}.hparams"


def _stamps(folder: Path, suffix: str = "") -> list[int]:
    matches = (tfevents.OUR_FILE.fullmatch(name) for name in os.listdir(folder) if name.endswith(suffix))
    return [int(match["stamp"]) for match in matches if match]


def _machine() -> str:
    """An id that is equal for the exports that share their locks."""
    place = f"{platform.node()} {tempfile.gettempdir()} {os.path.expanduser('~')}"
    return f"{zlib.crc32(os.fsencode(place)):08x}"


def _unique() -> str:
    return os.urandom(4).hex()


def path_below(root: Path, name: str) -> str:
    """A relative path that stays in `root`. A folder that is there already is used, even if Windows would refuse it."""
    folder = root
    for part in _parts(name):
        portable = _portable(part)
        folder /= part if part == portable or _is_listed(folder, part) else portable
    return folder.relative_to(root).as_posix()


def _parts(name: str) -> list[str]:
    """The folder names in a run's name. None has "tfevents" in it, which breaks the Python loader."""
    name = re.sub(r'[\x00-\x1f\x7f\\:*?"<>|]', "_", name).replace("tfevents", "tf-events")
    parts = [part for part in name.split("/") if part.strip(". ")][-limits.FOLDER_DEPTH :]
    return [part.encode()[: limits.FOLDER_NAME_BYTES].decode(errors="ignore") for part in parts] or ["run"]


def _portable(part: str) -> str:
    """A folder name that Windows accepts: not a device's, and with no dot or space at its end."""
    return _DEVICE.sub(r"\g<0>_", part.rstrip(". ")) or "_"


def _is_listed(folder: Path, name: str) -> bool:
    """True if the folder has just this name. On Windows, a device and the name without its end also exist."""
    return folder.is_dir() and os.path.lexists(folder / name) and name in os.listdir(folder)
