"""Finds the files that a source names."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import PurePath
from typing import NamedTuple

from exporters.errors import SourceError
from exporters.reader.formats import LOG_NAMES, timed_format, wandb_file
from exporters.reader.formats.compression import decompressed
from exporters.reader.formats.side_files import ARGUMENTS, RESULTS, SPLIT_RESULTS
from exporters.reader.sources.connections import Connections, behind_hub_link
from exporters.reader.sources.failures import Missing, ReadFailure, reading, retrying
from exporters.reader.sources.ignoring import Ignored
from exporters.reader.sources.locations import ARCHIVE, Location, StandardInput, upwards
from exporters.reader.sources.overlap import side_by_side
from exporters.support import tfevents
from exporters.support.log import logger
from exporters.support.redact import scrub
from exporters.support.wording import short_list

STATE_NAME = "trainer_state.json"
LOOKS_LIKE_OUTPUT = (
    "looks like a Trainer's output, but gave no run: name its event files, .wandb files or console output"
)
_LIKE_BARE_HISTORY = re.compile(
    r"(?!\.)(.*(log|loss|train|trainer|training)[-_]?history.*|history|train(ing)?[-_]logs?)\.(jsonl?|csv)",
    re.IGNORECASE,
)
_LIKE_STATE_NAME = re.compile(r"(?!\.).*trainer_state.*\.json(\.txt)?", re.IGNORECASE)
_CHECKPOINT = re.compile(r"(tmp-)?checkpoint[-_](?P<step>\d+)|last-checkpoint")
_RAY_CHECKPOINT = re.compile(r"checkpoint_\d{6}")  # Ray puts the Trainer's checkpoint inside one of its own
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
        return self._has_another_name and bool(timed_format(self.location.name))

    @property
    def is_found_bare_history(self) -> bool:
        return self._has_another_name and not self.is_found_timed_file

    @property
    def _has_another_name(self) -> bool:
        """True if a search found it, and not as a state file or a log."""
        return self.root is not None and not _is_history_name(self.location)

    @cached_property
    def output_folder(self) -> Location:
        return output_folder_of(self.location.parent)


@dataclass(frozen=True)
class Unread:
    """A source, folder or file of which nothing is known."""

    error: SourceError
    location: Location | None = None


@dataclass(frozen=True)
class TrainerFolder:
    """An output folder that shows signs of a Trainer, whether or not it holds a history."""

    location: Location


@dataclass(frozen=True)
class Unsearched:
    """An archive inside a folder, or a folder that lies too deep."""

    location: Location
    is_archive: bool


@dataclass(frozen=True)
class Stateless:
    """A source that has no state file or log. It is an error, unless one of its other `files` is of use."""

    error: SourceError
    files: tuple[SourceFile, ...]


Found = SourceFile | Unread | TrainerFolder | Unsearched | Stateless


def output_folder_of(folder: Location) -> Location:
    if (folder.name == "checkpoint" or _CHECKPOINT.fullmatch(folder.name)) and _RAY_CHECKPOINT.fullmatch(
        folder.parent.name
    ):
        return folder.parent.parent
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
    found = _without_needless_histories([item for search in searches for item in search])
    found += _closed_to_pattern(source, ignored)
    files = [item for item in found if isinstance(item, SourceFile)]
    has_state = any(not (file.is_found_timed_file or file.is_found_bare_history) for file in files)
    if not (has_state or any(isinstance(item, Unread) for item in found)):
        found.append(Stateless(SourceError(scrub(source), _why_no_run(locations, found)), tuple(files)))
    for item in found:
        if isinstance(item, SourceFile):
            logger.debug("found %s", item.location.label)
        elif isinstance(item, Unread):
            logger.debug("could not search %s", item.error)
    return found


def too_deep_notice(found: Iterable[Found]) -> str | None:
    labels = [item.location.label for item in found if isinstance(item, Unsearched) and not item.is_archive]
    return f"did not search more than {_MAX_FOLDER_DEPTH} folders deep: name {short_list(labels)}" if labels else None


def _why_no_run(locations: list[Location], found: list[Found]) -> str:
    looked_for = short_list((STATE_NAME, *LOG_NAMES))
    reasons = [
        f"no run found; looked for {looked_for}, a history such as log_history.json, event files and .wandb files "
        "(give a file of another name directly)"
    ]
    if folders := sorted({item.location.label for item in found if isinstance(item, TrainerFolder)}):
        reasons.append(f"{short_list(folders)} {LOOKS_LIKE_OUTPUT}")
    elif len(locations) == 1 and is_ours(locations[0]):
        reasons.append("trainer-replay wrote this one, so export its source instead")
    if archives := [item.location.label for item in found if isinstance(item, Unsearched) and item.is_archive]:
        reasons.append(f"a search opens no archive, so name {short_list(archives)}, or give a glob of them")
    return "; ".join(filter(None, [*reasons, too_deep_notice(found)]))


def _without_needless_histories(found: list[Found]) -> list[Found]:
    """Leaves out each bare history in, above or below a folder with a state or log, as it may be an extract of that."""
    files = [item for item in found if isinstance(item, SourceFile)]
    if not (bare := [file for file in files if file.is_found_bare_history]):
        return found
    taken = {file.output_folder for file in files if _is_history_name(file.location)}
    holding = {above for folder in taken for above in upwards(folder)}
    needless = {
        file for file in bare if file.output_folder in holding or not taken.isdisjoint(upwards(file.output_folder))
    }
    for file in needless:
        logger.debug("skipped %s: its folder has a state file or a log", file.location.label)
    return [item for item in found if not (isinstance(item, SourceFile) and item in needless)]


def _search(location: Location, ignored: Ignored) -> Iterator[Found]:
    try:
        is_folder = retrying(location, location.is_folder)
    except SourceError as error:
        yield Unread(error, None if isinstance(error, Missing) else location)
        return
    if is_folder:
        yield from _walk(location, ignored)
    elif not is_ours(location):
        yield SourceFile(location, None)


def is_ours(location: Location) -> bool:
    """Whether it is an event file or a .wandb file that an export wrote."""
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
        if children is None:
            yield Unsearched(folder, is_archive=False)
            continue
        names = listings[folder] = frozenset(child.name for child in (*children.folders, *children.files))
        output_folder = output_folder_of(folder)
        if output_folder != folder or not names.isdisjoint(_TRAINER_FILES):
            yield TrainerFolder(output_folder)
        for file in children.files:
            if _is_history_name(file) or timed_format(file.name) or _LIKE_BARE_HISTORY.fullmatch(file.plain_name):
                yield SourceFile(file, root, names, listings.get(output_folder))
            elif ARCHIVE.search(file.name):
                yield Unsearched(file, is_archive=True)


class _Children(NamedTuple):
    folders: list[Location]
    files: list[Location]


def _folders_under(root: Location, ignored: Ignored) -> Iterator[tuple[Location, _Children | SourceError | None]]:
    """Each folder with its children (None if too deep), level by level, so it is met under its shortest name."""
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
    yield from ((folder, None) for folder in _not_yet_visited(level, visited))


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
