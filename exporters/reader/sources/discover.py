"""Finds the files that a source names."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any
from zipfile import ZipFile

from exporters import tfevents
from exporters.errors import SourceError
from exporters.log import logger
from exporters.reader.formats import LOG_NAMES
from exporters.reader.formats.side_files import ARGUMENTS, RESULTS, SPLIT_RESULTS
from exporters.reader.sources.failures import Missing, ReadFailure, retrying
from exporters.reader.sources.hub_links import behind_hub_link
from exporters.reader.sources.locations import Location, OpenedArchive, RemoteLocation, StandardInput
from exporters.redact import scrub
from exporters.wording import cause, short_list

STATE_NAME = "trainer_state.json"
LOOKS_LIKE_OUTPUT = "looks like a Trainer's output, but gave no run: name its event files or console output"
_LIKE_STATE_NAME = re.compile(r"(?!\.).*trainer_state.*\.json(\.txt)?", re.IGNORECASE)
_CHECKPOINT = re.compile(r"(tmp-)?checkpoint[-_](?P<step>\d+)|last-checkpoint")
_ARCHIVE = re.compile(r"\.(?:(zip)|tar|tgz|tar\.(?:gz|bz2|xz))$", re.IGNORECASE)
_EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hub", "http": "http", "https": "http"}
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
    def is_found_event_file(self) -> bool:
        return self.root is not None and not _is_history_name(self.location)

    @property
    def output_folder(self) -> Location:
        return output_folder_of(self.location.parent)


@dataclass(frozen=True)
class Unread:
    """A source, folder or file of which nothing is known."""

    error: SourceError
    location: Location | None = None
    has_event_files: bool = False  # and no history, which is no error if they are of another source's runs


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


def discover(source: str) -> list[Found]:
    try:
        locations = _resolve(source)
    except SourceError as error:
        return [Unread(error)]
    found = [item for location in locations for item in _search(location)]
    found += _closed_to_pattern(source)
    event_files = [item for item in found if isinstance(item, SourceFile) and item.is_found_event_file]
    trainer_folders = [item for item in found if isinstance(item, TrainerFolder)]
    if len(found) == len(event_files) + len(trainer_folders):
        looked_for = f"{STATE_NAME}, {' and '.join(LOG_NAMES)} at any depth"
        reason = f"no run found; looked for {looked_for} (give a file of another name directly)"
        if folders := sorted({item.location.label for item in trainer_folders}):
            reason += f"; {short_list(folders)} {LOOKS_LIKE_OUTPUT}"
        elif event_files:
            reason += "; name its event files to export them"
        return [Unread(SourceError(scrub(source), reason), has_event_files=bool(event_files)), *event_files]
    for item in found:
        if isinstance(item, SourceFile):
            logger.debug("found %s", item.location.label)
        elif isinstance(item, Unread):
            logger.debug("could not search %s", item.error)
    return found


def _search(location: Location) -> Iterator[Found]:
    try:
        is_folder = retrying(location, location.is_folder)
    except SourceError as error:
        yield Unread(error, None if isinstance(error, Missing) else location)
        return
    if is_folder:
        yield from _walk(location)
    elif not tfevents.OUR_FILE.fullmatch(location.name):
        yield SourceFile(location, None)


def _resolve(source: str) -> list[Location]:
    if source == "-":
        return [StandardInput("stdin", "standard input")]
    if "://" in source:
        return _remote(behind_hub_link(source))
    path = os.path.expanduser(source)
    locations = []
    for match in sorted(glob.glob(path, recursive=True)) if _is_local_pattern(path) else [path]:
        is_archive = _ARCHIVE.search(match) and os.path.isfile(match)
        locations += _remote(match) if is_archive else [Location(os.path.abspath(match), match)]
    return locations


def _is_local_pattern(path: str) -> bool:
    return "://" not in path and glob.escape(path) != path and not os.path.lexists(path)


def _closed_to_pattern(source: str) -> Iterator[Unread]:
    """The folders on a pattern's way that may not be entered, which `glob` passes over in silence."""
    pattern = os.path.expanduser(source)
    if not _is_local_pattern(pattern):
        return
    for beginning in filter(_is_local_pattern, map(str, PurePath(pattern).parents)):
        for match in sorted(glob.glob(beginning + os.sep, recursive=True)):
            if not os.access(match, os.X_OK):
                folder = Location(os.path.abspath(match), os.path.normpath(match))
                yield Unread(ReadFailure(folder.label, "it cannot be read: Permission denied"), folder)


def _remote(url: str) -> list[Location]:
    return retrying(Location(url, scrub(url)), lambda: _reach(url))


def _reach(url: str) -> list[Location]:
    """A public bucket needs no credentials. gcsfs goes on without them by itself, but s3fs has to be told."""
    if not url.rpartition("::")[2].startswith(("s3://", "s3a://")):
        return _expand(_connect(url))
    try:
        return _reach_s3(url, {})
    except Exception as error:
        if type(error).__name__ != "NoCredentialsError":  # botocore is an optional package
            raise
        with suppress(PermissionError):  # it is not public, so the missing credentials are the cause
            return _reach_s3(url, {"anon": True})
        raise


def _reach_s3(url: str, options: dict[str, Any]) -> list[Location]:
    locations = _expand(_connect(url, **options))
    for location in locations[:1]:
        location.is_folder()  # s3fs misses credentials only at its first request. The search reuses the answer.
    return locations


def _connect(url: str, **bucket_options: Any) -> RemoteLocation:
    import fsspec

    label = scrub(url)
    local_archive = None if "://" in url else OpenedArchive(Location(url, label))
    without_query = url if local_archive else url.partition("?")[0]
    # fsspec infers the other compressions from the name.
    options: dict[str, Any] = {"tar": {"compression": "gzip"}} if without_query.lower().endswith(".tgz") else {}
    if "::" not in url and (archive := _ARCHIVE.search(without_query)):
        url = f"{'zip' if archive[1] else 'tar'}://::{url}"
    if bucket_options:
        options |= {url.rpartition("::")[2].partition("://")[0]: bucket_options} if "::" in url else bucket_options
    try:
        filesystem, path = fsspec.url_to_fs(url, skip_instance_cache=True, **options)
    except ImportError as error:
        extra = _EXTRAS.get(url.rpartition("::")[2].partition("://")[0])
        advice = f"; it comes with the extra trainer-replay[{extra}]" if extra else ""
        raise SourceError(label, f"a package is missing ({cause(error)}){advice}") from None
    if isinstance(zip_file := getattr(filesystem, "zip", None), ZipFile):
        _use_forward_slashes(zip_file)
    return RemoteLocation(path, label, url, filesystem, archive=local_archive)


def _use_forward_slashes(archive: ZipFile) -> None:
    """Windows PowerShell writes backslashes between folders, and `zipfile` mends them only on Windows."""
    for member in archive.infolist():
        member.filename = member.filename.replace("\\", "/")
        archive.NameToInfo[member.filename] = member


def _expand(given: RemoteLocation) -> list[Location]:
    path, filesystem = given.path, given.filesystem
    if not path and "::" in given.origin and filesystem.ls("", detail=False) == ["."]:  # made by `tar -C FOLDER .`
        return [given.at(".")]
    is_pattern = "*" in path.partition("?")[0] if given.is_http else glob.escape(path) != path
    if is_pattern and not filesystem.exists(path):
        return [given.at(match) for match in sorted(filesystem.glob(path))]
    return [given.at(path)]


def _walk(root: Location) -> Iterator[Found]:
    visited = set()
    listings: dict[Location, frozenset[str]] = {}
    waiting = [(root, 0)]
    for folder, depth in waiting:  # breadth first, so that a folder is met under its shortest name
        if (real := folder.real()) in visited or depth > _MAX_FOLDER_DEPTH:
            logger.debug("skipped %s: searched already, or too deep", folder.label)
            continue
        visited.add(real)
        try:
            children = retrying(folder, folder.children)
        except SourceError as error:
            yield Unread(error, folder)
            continue
        children.sort(key=lambda child: (child[0].is_link(), child[0].path))
        names = listings[folder] = frozenset(child.name for child, _ in children)
        output_folder = output_folder_of(folder)
        if output_folder != folder or not names.isdisjoint(_TRAINER_FILES):
            yield TrainerFolder(output_folder)
        for child, is_folder in children:
            if child.name in _SKIPPED_FOLDERS:
                logger.debug("skipped %s", child.label)
            elif is_folder or _is_unreachable_checkpoint(child):
                waiting.append((child, depth + 1))
            elif _is_history_name(child) or tfevents.is_foreign(child.name):
                yield SourceFile(child, root, names, listings.get(output_folder))


def _is_history_name(file: Location) -> bool:
    return file.plain_name in LOG_NAMES or bool(_LIKE_STATE_NAME.fullmatch(file.plain_name))


def _is_unreachable_checkpoint(location: Location) -> bool:
    """A link to a disk that is not mounted, say. Listing it gives the error."""
    return checkpoint_step(location) is not None and location.is_broken_link()
