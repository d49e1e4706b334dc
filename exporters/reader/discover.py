"""Finds the files that a source names."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import PurePath
from typing import NamedTuple

from exporters.errors import SourceError
from exporters.reader.formats import LOG_NAMES, timed_files_called, timed_format, wandb_file
from exporters.reader.formats.compression import decompressed
from exporters.reader.formats.side_files import ARGUMENTS, RESULTS, SPLIT_RESULTS
from exporters.reader.sources.connections import Connections, behind_hub_link
from exporters.reader.sources.failures import Missing, ReadFailure, reading, retrying
from exporters.reader.sources.ignoring import Ignored
from exporters.reader.sources.locations import ARCHIVE, Location, StandardInput
from exporters.reader.sources.overlap import side_by_side
from exporters.support import tfevents
from exporters.support.log import logger
from exporters.support.redact import scrub
from exporters.support.wording import short_list

STATE_NAME = "trainer_state.json"
LOOKS_LIKE_OUTPUT = (
    "looks like a Trainer's output, but gave no run: name its event files, .wandb files or console output"
)
_LIKE_STATE_NAME = re.compile(r"(?!\.).*trainer_state.*\.json(\.txt)?", re.IGNORECASE)
_CHECKPOINT = re.compile(r"(tmp-)?checkpoint[-_](?P<step>\d+)|last-checkpoint")
_TRAINER_FILES = (ARGUMENTS, RESULTS, "train_results.json", *SPLIT_RESULTS)
_SKIPPED_FOLDERS = (".git", "__MACOSX")
_MAX_FOLDER_DEPTH = 64  # a web server that follows a link loop has folders without end


@dataclass(frozen=True)
class SourceFile:
    location: Location
    root: Location | None  # the folder that the user gave; None if they named this very file
    neighbours: frozenset[str] | None = None  # the names in its folder, if that was listed
    output_names: frozenset[str] | None = None  # the same for its output folder

    @property
    def is_found_timed_file(self) -> bool:
        return self.root is not None and not _is_history_name(self.location)

    @cached_property
    def output_folder(self) -> Location:
        return output_folder_of(self.location.parent)


@dataclass(frozen=True)
class Unread:
    """A source, folder or file of which nothing is known."""

    error: SourceError
    location: Location | None = None
    has_timed_files: bool = False  # and no history, which is no error if they are of another source's runs


@dataclass(frozen=True)
class TrainerFolder:
    """An output folder that shows signs of a Trainer, whether or not it holds a history."""

    location: Location


Found = SourceFile | Unread | TrainerFolder


def output_folder_of(folder: Location) -> Location:
    return folder.parent if _CHECKPOINT.fullmatch(folder.name) else folder


def checkpoint_step(folder: Location) -> int | None:
    match = _CHECKPOINT.fullmatch(folder.name)
    return int(match["step"]) if match and match["step"] else None


def discover(source: str, connections: Connections, ignore: Sequence[str] = ()) -> list[Found]:
    ignored = Ignored(ignore, source)
    try:
        locations = [each for each in _resolve(source, connections) if not ignored.in_glob(each)]
    except SourceError as error:
        return [Unread(error)]
    searches = side_by_side(lambda location: list(_search(location, ignored)), locations)
    found = [item for search in searches for item in search]
    found += _closed_to_pattern(source, ignored)
    timed_files = [item for item in found if isinstance(item, SourceFile) and item.is_found_timed_file]
    trainer_folders = [item for item in found if isinstance(item, TrainerFolder)]
    if len(found) == len(timed_files) + len(trainer_folders):
        looked_for = f"{STATE_NAME}, {' and '.join(LOG_NAMES)} at any depth"
        reason = f"no run found; looked for {looked_for} (give a file of another name directly)"
        if folders := sorted({item.location.label for item in trainer_folders}):
            reason += f"; {short_list(folders)} {LOOKS_LIKE_OUTPUT}"
        elif len(locations) == 1 and _is_ours(locations[0]):
            reason += "; trainer-replay wrote this one, so export its source instead"
        elif timed_files:
            called = timed_files_called(timed_format(each.location.name) for each in timed_files)
            reason += f"; name its {called} to export them"
        return [Unread(SourceError(scrub(source), reason), has_timed_files=bool(timed_files)), *timed_files]
    for item in found:
        if isinstance(item, SourceFile):
            logger.debug("found %s", item.location.label)
        elif isinstance(item, Unread):
            logger.debug("could not search %s", item.error)
    return found


def _search(location: Location, ignored: Ignored) -> Iterator[Found]:
    try:
        is_folder = retrying(location, location.is_folder)
    except SourceError as error:
        yield Unread(error, None if isinstance(error, Missing) else location)
        return
    if is_folder:
        yield from _walk(location, ignored)
    elif not _is_ours(location):
        yield SourceFile(location, None)


def _is_ours(location: Location) -> bool:
    if wandb_file.SEARCH.has_name(location.plain_name):
        with suppress(SourceError), reading(location):  # the error comes when it is read as a source
            if not location.is_stream():
                with location.open() as stored, decompressed(stored) as file:
                    return wandb_file.is_ours(file)
    return bool(tfevents.OUR_FILE.fullmatch(location.name))


def _resolve(source: str, connections: Connections) -> list[Location]:
    if source == "-":
        return [StandardInput("stdin", "standard input")]
    if "://" in source:
        return connections.reach(behind_hub_link(source))
    path = os.path.expanduser(source)
    locations = []
    for match in sorted(glob.glob(path, recursive=True)) if _is_local_pattern(path) else [path]:
        is_archive = ARCHIVE.search(match) and os.path.isfile(match)
        locations += connections.reach(match) if is_archive else [Location(os.path.abspath(match), match)]
    return locations


def _is_local_pattern(path: str) -> bool:
    return "://" not in path and glob.escape(path) != path and not os.path.lexists(path)


def _closed_to_pattern(source: str, ignored: Ignored) -> Iterator[Unread]:
    """The folders on a pattern's way that may not be entered, which `glob` passes over in silence."""
    pattern = os.path.expanduser(source)
    if not _is_local_pattern(pattern):
        return
    for beginning in filter(_is_local_pattern, map(str, PurePath(pattern).parents)):
        for match in sorted(glob.glob(beginning + os.sep, recursive=True)):
            folder = Location(os.path.abspath(match), os.path.normpath(match))
            if not (os.access(match, os.X_OK) or ignored.in_glob(folder)):
                yield Unread(ReadFailure(folder.label, "it cannot be read: Permission denied"), folder)


def _walk(root: Location, ignored: Ignored) -> Iterator[Found]:
    listings: dict[Location, frozenset[str]] = {}
    for folder, children in _folders_under(root, ignored):
        if isinstance(children, SourceError):
            yield Unread(children, folder)
            continue
        names = listings[folder] = frozenset(child.name for child in (*children.folders, *children.files))
        output_folder = output_folder_of(folder)
        if output_folder != folder or not names.isdisjoint(_TRAINER_FILES):
            yield TrainerFolder(output_folder)
        for file in children.files:
            if _is_history_name(file) or timed_format(file.name):
                yield SourceFile(file, root, names, listings.get(output_folder))


class _Children(NamedTuple):
    folders: list[Location]
    files: list[Location]


def _folders_under(root: Location, ignored: Ignored) -> Iterator[tuple[Location, _Children | SourceError]]:
    """Each folder with its children, level by level, so that a folder is met under its shortest name."""
    visited: set[object] = set()
    level, list_children = [root], partial(_children, is_ignored=partial(ignored.in_folder, root=root))
    for _ in range(_MAX_FOLDER_DEPTH + 1):
        folders, level = list(_not_yet_visited(level, visited)), []
        for place, children in enumerate(side_by_side(list_children, folders)):
            yield folders[place], children
            if isinstance(children, _Children):
                level += children.folders
        if not level:
            return
    logger.debug("skipped %s: too deep", short_list(folder.label for folder in level))


def _not_yet_visited(folders: list[Location], visited: set[object]) -> Iterator[Location]:
    for folder in folders:
        if (real := folder.real()) in visited:
            logger.debug("skipped %s: searched already", folder.label)
        else:
            visited.add(real)
            yield folder


def _children(folder: Location, is_ignored: Callable[[Location], bool]) -> _Children | SourceError:
    try:
        listed = retrying(folder, folder.children)
    except SourceError as error:
        return error
    children = _Children([], [])
    for child, is_folder in sorted(listed, key=lambda child: (child[0].is_link(), child[0].path)):
        if child.name in _SKIPPED_FOLDERS or is_ignored(child):
            logger.debug("skipped %s", child.label)
        elif is_folder or _is_unreachable_checkpoint(child):
            children.folders.append(child)
        else:
            children.files.append(child)
    return children


def _is_history_name(file: Location) -> bool:
    return file.plain_name in LOG_NAMES or bool(_LIKE_STATE_NAME.fullmatch(file.plain_name))


def _is_unreachable_checkpoint(location: Location) -> bool:
    """True for a checkpoint that is a broken link, as to a disk that is not mounted. Listing it gives the error."""
    return checkpoint_step(location) is not None and location.is_link() and not os.path.exists(location.path)
