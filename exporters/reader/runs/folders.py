"""What else a run's output folder holds."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress

from exporters.errors import SourceError
from exporters.reader.formats.side_files import SideFiles, read_side_files
from exporters.reader.runs.group import RunFiles
from exporters.reader.sources.discover import LOG_NAMES, STATE_NAME, SourceFile
from exporters.reader.sources.locations import Location, reading
from exporters.wording import short_list


def version_of(place: Location) -> object:
    """None if the file is not there."""
    with suppress(SourceError), reading(place):
        return place.version()
    return None


def without_idle(groups: list[RunFiles]) -> list[RunFiles]:
    """A checkpoint saved before anything was logged is no run of its own, unless its folder has no other."""
    busy = {folder for each in groups if each.head.history for folder in each.folders}
    idle = {
        member.found.output_folder if member.found.root else member.found.place: RunFiles([member], {})
        for each in groups
        if not each.head.history
        for member in each.members
        if member.found.root is None or member.found.output_folder not in busy
    }
    return [each for each in groups if each.head.history] + list(idle.values())


def attach_folder_files(groups: list[RunFiles], broken: list[tuple[SourceFile, SourceError]]) -> list[SourceError]:
    """Gives each run what else its output folder holds. Returns the broken files that no run can stand in for."""
    living: defaultdict[Location, list[RunFiles]] = defaultdict(list)
    for each in groups:
        for folder in each.folders:
            living[folder].append(each)
        if len(each.folders) > 1 and (others := each.folders - {each.head.found.output_folder}):
            each.notices.append(f"the same run is also in {short_list(sorted(folder.label for folder in others))}")
    for each in groups:
        found = each.head.found
        folder = found.output_folder
        inside = found.root is not None and len(folder.path) >= len(found.root.path)
        if inside and len(living[folder]) == 1 and all(m.found.place.parent != folder for m in each.members):
            each.folder_side = read_side_files(folder, None)
        for log in (member for member in each.members if member.history.is_log and member.side.contents):
            if len(living[log.found.output_folder]) > 1 or version_of(log.found.place.parent.child(STATE_NAME)):
                each.notices.append(f"left out {short_list(log.side.contents)}, which may be of a state file's run")
                log.side = SideFiles()
    errors = []
    for found, error in broken:
        folder = found.output_folder
        stand_ins = [
            each
            for each in living[folder]
            if each.head.history
            and not each.head.history.is_log
            and (
                found.place.name in LOG_NAMES
                or any(place.parent != folder for place in (found.place, each.head.found.place))
            )
        ]
        if found.root is None or not stand_ins:
            errors.append(error)
        for each in stand_ins if found.root else ():
            each.notices.append(f"fell back to {each.head.found.place.label}, leaving out {error}")
    return errors
