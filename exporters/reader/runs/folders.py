"""What else a run's output folder holds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from exporters.errors import SourceError
from exporters.reader.formats import LOG_NAMES
from exporters.reader.formats.side_files import SideFiles, read_side_files
from exporters.reader.history import UnrelatedFile
from exporters.reader.runs.files import RunFiles
from exporters.reader.sources.discover import STATE_NAME, SourceFile
from exporters.reader.sources.failures import reading
from exporters.reader.sources.locations import Location
from exporters.support.log import logger
from exporters.support.wording import short_list


def version_of(location: Location) -> object:
    """None if the file is not there."""
    with suppress(SourceError), reading(location):
        return location.version()
    return None


def without_idle(groups: list[RunFiles]) -> list[RunFiles]:
    """A checkpoint saved before anything was logged is no run of its own, unless its folder has no other."""
    busy = {folder for each in groups if each.head.history for folder in each.folders}
    idle = {
        member.found.output_folder if member.found.root else member.found.location: RunFiles([member], {})
        for each in groups
        if not each.head.history
        for member in each.members
        if member.found.root is None or member.found.output_folder not in busy
    }
    return [each for each in groups if each.head.history] + list(idle.values())


def attach_folder_files(groups: list[RunFiles], broken: list[tuple[SourceFile, SourceError]]) -> list[SourceError]:
    """Gives each run what else its output folder holds. Returns the broken files that no run can stand in for."""
    living: defaultdict[Location, list[RunFiles]] = defaultdict(list)
    for run in groups:
        for folder in run.folders:
            living[folder].append(run)
        if others := run.folders - {run.head.found.output_folder}:
            run.notices.append(f"the same run is also in {short_list(sorted(folder.label for folder in others))}")
    _take_side_files_of_folders([run for run in groups if len(living[run.head.found.output_folder]) == 1])
    for run in groups:
        _disown_doubtful_side_files(run, living)
    fruitful = {file.found.root for run in groups for file in (*run.members, *run.logs, *run.witnesses)} - {None}
    errors = []
    for found, error in broken:
        if stand_ins := [run for run in living[found.output_folder] if _can_stand_in(run, found)]:
            for run in stand_ins:
                run.notices.append(f"fell back to {run.head.found.location.label}, leaving out {error}")
        elif isinstance(error, UnrelatedFile) and found.root in fruitful:
            logger.info("passed over %s", error)
        else:
            errors.append(error)
    return errors


def _take_side_files_of_folders(runs: list[RunFiles]) -> None:
    heads = {run: run.head.found for run in runs if _has_unread_folder(run)}
    sides = read_side_files({head.output_folder: head.output_names for head in heads.values()})
    for run, head in heads.items():
        run.folder_side = sides[head.output_folder]


def _has_unread_folder(run: RunFiles) -> bool:
    """Where the run has only checkpoints, nothing has read the output folder above them yet."""
    found = run.head.found
    folder = found.output_folder
    was_searched = found.root is not None and len(folder.path) >= len(found.root.path)
    return was_searched and all(member.found.location.parent != folder for member in run.members)


def _disown_doubtful_side_files(run: RunFiles, living: Mapping[Location, list[RunFiles]]) -> None:
    for member in run.members:
        if member.history.format.owns_side_files or not member.side.contents:
            continue
        if len(living[member.found.output_folder]) > 1 or version_of(member.found.location.parent.child(STATE_NAME)):
            run.notices.append(f"left out {short_list(member.side.contents)}, which may be of a state file's run")
            member.side = SideFiles()


def _can_stand_in(run: RunFiles, broken: SourceFile) -> bool:
    if broken.root is None:  # the user asked for this very file
        return False
    if not run.head.history or run.head.history.format.is_appended:
        return False
    if broken.location.plain_name in LOG_NAMES:
        return True
    # Two states side by side in an output folder need not be of one run.
    return any(location.parent != broken.output_folder for location in (broken.location, run.head.found.location))
