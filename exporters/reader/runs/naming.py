"""Gives the runs of one command short names. `clashes.py` tells apart those that their folders do not."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from exporters.reader.formats import LOG_NAMES
from exporters.reader.formats.contract import RUN_NAME
from exporters.reader.runs.files import RunFiles
from exporters.reader.sources.locations import Location, StandardInput
from exporters.support.redact import scrub

_USUAL_BARE_NAME = re.compile(r"(?i)((log|loss|train|trainer|training)[-_]?)*(history|logs?)\.")


class RunName(NamedTuple):
    wanted: str
    default: str  # without --name


def name_runs(groups: Sequence[RunFiles], given: str | None) -> list[RunName]:
    defaults = _default_names(groups)
    if given and len(groups) == 1:
        return [RunName(clean_name(given), clean_name(defaults[0]))]
    return [RunName(clean_name(f"{given}-{name}" if given else name), clean_name(name)) for name in defaults]


def _default_names(groups: Sequence[RunFiles]) -> list[str]:
    names, above = map(list, zip(*map(_natural_name, groups))) if groups else ([], [])
    for _ in range(3):
        clashing = Counter(names)
        folders_of = Counter(zip(names, above))
        for index, (name, folder) in enumerate(zip(names, above)):
            if folders_of[name, folder] < clashing[name] and folder.name:  # the folders differ, so they can help
                names[index], above[index] = f"{folder.name}/{name}", folder.parent
    return names


def _natural_name(group: RunFiles) -> tuple[str, Location]:
    """The name, and the folder to put in front of it if it clashes."""
    found = group.head.found
    folder = found.output_folder
    params = group.params
    shown_as = group.head.history.fields.get(RUN_NAME) if group.head.history.format.is_secondary else None
    run_name = shown_as or params.get("run_name")
    unset = ("", "None", params.get("output_dir"))  # SetFit writes None as text; the last is the Trainer's default
    if isinstance(run_name, str) and run_name not in unset:
        return run_name, folder
    if group.head.history.format.is_secondary and (trained_in := PurePosixPath(str(params.get("output_dir", ""))).name):
        return trained_in, folder
    file_name = found.location.plain_name
    if isinstance(found.location, StandardInput):
        return file_name, folder
    if "tfevents" in file_name:
        return folder.name or "run", folder.parent
    is_usual = file_name in LOG_NAMES or re.match(r"(?i)trainer_state( ?\(\d+\)| copy)?\.", file_name)
    if not (is_usual or (found.is_found_bare_history and _USUAL_BARE_NAME.match(file_name))):
        return file_name.rpartition(".")[0] or file_name, folder
    parts = [folder.name or "run"]
    while found.root is not None and len(folder.parent.path) > len(found.root.path):
        folder = folder.parent
        parts.insert(0, folder.name)
    return "/".join(parts), folder.parent


def clean_name(name: str) -> str:
    return scrub(name.encode(errors="backslashreplace").decode())
