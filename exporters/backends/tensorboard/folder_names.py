"""Turns the name of a run or a project into folders that every system can hold."""

import os
import re
from pathlib import Path

from exporters.backends.tensorboard import limits

# Windows takes these for devices, whatever extension follows.
_DEVICE = re.compile(r"\A(?:CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(?:COM|LPT)[0-9¹²³])(?= *(?:\.|\Z))", re.IGNORECASE)


def path_below(root: Path, name: str) -> str:
    """A relative path that stays in `root`. A folder that is there already is used, even if Windows would refuse it."""
    folder = root
    for part in _parts(name):
        portable = _portable(part)
        folder /= part if part == portable or _is_listed(folder, part) else portable
    return folder.relative_to(root).as_posix()


def _parts(name: str) -> list[str]:
    """A folder with "tfevents" in its name breaks the Python loader."""
    name = re.sub(r'[\x00-\x1f\x7f\\:*?"<>|]', "_", name).replace("tfevents", "tf-events")
    parts = [part for part in name.split("/") if part.strip(". ")][-limits.FOLDER_DEPTH :]
    return [part.encode()[: limits.FOLDER_NAME_BYTES].decode(errors="ignore") for part in parts] or ["run"]


def _portable(part: str) -> str:
    """Windows drops the dots and spaces at the end of a name, but not in every place of a path."""
    return _DEVICE.sub(r"\g<0>_", part.rstrip(". ")) or "_"


def _is_listed(folder: Path, name: str) -> bool:
    """Asked whether it exists, Windows would answer for the device, or for the name without its end."""
    return folder.is_dir() and name in os.listdir(folder)
