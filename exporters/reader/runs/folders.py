"""What else a run's output folder holds."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from exporters.errors import SourceError
from exporters.reader.discover import STATE_NAME, SourceFile, checkpoint_step, output_folder_of
from exporters.reader.formats import LOG_NAMES
from exporters.reader.formats.side_files import SideFiles, read_side_files
from exporters.reader.history import UnrelatedFile
from exporters.reader.runs.files import ParsedFile, RunFiles
from exporters.reader.sources.failures import reading
from exporters.reader.sources.locations import Location, upwards
from exporters.support.log import logger
from exporters.support.wording import short_list

Broken = list[tuple[SourceFile, SourceError]]


def version_of(location: Location) -> object:
    """The file's version, or None if it is not there."""
    with suppress(SourceError), reading(location):
        return location.version()
    return None


def with_folder_files(runs: list[RunFiles], broken: Broken) -> tuple[list[RunFiles], list[SourceError]]:
    """Each run with what else its output folder holds, and the broken files that no run can stand in for."""
    living: defaultdict[Location, list[RunFiles]] = defaultdict(list)
    notices: dict[RunFiles, list[str]] = {run: [*run.notices] for run in runs}
    for run in runs:
        for folder in run.folders:
            living[folder].append(run)
        if others := run.folders - {run.head.found.output_folder}:
            notices[run].append(f"the same run is also in {short_list(sorted(folder.label for folder in others))}")
    members = {run: tuple(_with_own_side_files(each, living, notices[run]) for each in run.members) for run in runs}
    fruitful = {file.found.root for run in runs for file in run.files} - {None}
    errors = []
    damaged = {run: [each.found for each in run.members if each.history.cut_short] for run in runs}
    for found, error in broken:
        for run in living[found.output_folder]:
            damaged[run].append(found)
        if stand_ins := [run for run in living[found.output_folder] if _can_stand_in(run, found)]:
            for run in stand_ins:
                notices[run].append(f"fell back to {run.head.label}, leaving out {error}")
        elif isinstance(error, UnrelatedFile) and found.root in fruitful:
            logger.info("passed over %s", error)
        else:
            errors.append(error)
    sides = _side_files_of_folders([run for run in runs if len(living[run.head.found.output_folder]) == 1])
    completed = [
        replace(
            run,
            members=members[run],
            folder_side=sides.get(run),
            notices=(*notices[run],),
            unread=tuple(file.location.label for file in damaged[run] if _may_hold_more(file, run)),
        )
        for run in runs
    ]
    return completed, errors


def _may_hold_more(damaged: SourceFile, run: RunFiles) -> bool:
    if damaged == run.head.found:
        return True
    if damaged.location.plain_name in LOG_NAMES:
        return not run.head.history.is_finished
    step = checkpoint_step(damaged.location.parent)
    return not run.head.history.last_summary if step is None else step > run.head.history.final_step


def _side_files_of_folders(runs: list[RunFiles]) -> dict[RunFiles, SideFiles]:
    heads = {run: run.head.found for run in runs if _has_unread_folder(run)}
    sides = read_side_files({head.output_folder: head.output_names for head in heads.values()})
    return {run: sides[head.output_folder] for run, head in heads.items()}


def _has_unread_folder(run: RunFiles) -> bool:
    """True if the run has only checkpoints, and the output folder above them was searched but not yet read."""
    found = run.head.found
    folder = found.output_folder
    was_searched = found.root is not None and len(folder.path) >= len(found.root.path)
    return was_searched and all(member.found.location.parent != folder for member in run.members)


def _with_own_side_files(file: ParsedFile, living: Mapping[Location, list[RunFiles]], notices: list[str]) -> ParsedFile:
    if file.history.format.owns_side_files or not file.side.contents:
        return file
    if len(living[file.found.output_folder]) > 1 or version_of(file.found.location.parent.child(STATE_NAME)):
        notices.append(f"left out {short_list(file.side.contents)}, which may be of a state file's run")
        return replace(file, side=SideFiles())
    return file


def _can_stand_in(run: RunFiles, broken: SourceFile) -> bool:
    if broken.root is None:  # the user asked for this very file
        return False
    if not run.head.history or run.head.history.format.is_appended:
        return False
    if broken.location.plain_name in LOG_NAMES:
        return True
    # Two states side by side in an output folder need not be of one run.
    return any(location.parent != broken.output_folder for location in (broken.location, run.head.found.location))


def without_a_run(trainer_folders: Iterable[Location], accounted_for: Iterable[Location]) -> set[Location]:
    """The Trainer's folders that gave no run. `accounted_for` are the output folders of the runs and the errors."""
    used = set(accounted_for)
    holding = {above for folder in used for above in upwards(folder)}
    # A model or results that were saved in a run's subfolder are no training of their own.
    return {folder for folder in trainer_folders if output_folder_of(folder.parent) not in used} - holding
