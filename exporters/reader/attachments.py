"""Finds the files of a run's output folder that --attach names."""

import os
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from exporters.errors import SourceError
from exporters.model import Attachment, Run
from exporters.reader.limits import NOT_A_FILE
from exporters.reader.secret_screen import secret_in
from exporters.reader.sources.failures import open_consistently, reading, retrying
from exporters.reader.sources.locations import Location, RemoteLocation
from exporters.support.redact import scrub

MOST_FILES = 1000
_MOST_DEPTH = 32  # a web server that follows a link loop has folders without end
_CHUNK_BYTES = 1 << 20
_one_remote_reader = threading.Lock()  # an archive has one position for all its members


@dataclass(frozen=True)
class _File(Attachment):
    location: Location = field(repr=False)

    def chunks(self) -> Iterator[bytes]:
        turn = nullcontext() if self.location.is_local else _one_remote_reader
        with turn, reading(self.location), open_consistently(self.location) as file:
            yield from iter(partial(file.read, _CHUNK_BYTES), b"")

    def objection_to(self, copy: Path, alive: Callable[[], None]) -> str | None:
        return secret_in(copy, alive)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.name, self.version, self.refusal, *packed(self.location))


def packed(location: Location) -> tuple[Location, bytes | None]:
    """Pickles the filesystem apart, so that it is opened only once: for a tar, that means reading it all."""
    if isinstance(location, RemoteLocation):
        return replace(location, filesystem=None), pickle.dumps(location.filesystem)
    return location, None


_filesystem = lru_cache(maxsize=None)(pickle.loads)


def unpacked(location: Any, filesystem: bytes | None) -> Location:
    whole: Location = replace(location, filesystem=_filesystem(filesystem)) if filesystem else location
    return whole


def _unpickled(name: str, version: str, refusal: str | None, location: Location, filesystem: bytes | None) -> _File:
    return _File(name, version, refusal, unpacked(location, filesystem))


def with_attachments(run: Run, patterns: Sequence[str]) -> Run:
    """The run with the files that match the patterns, and without its folder, which nothing later needs."""
    folder, run = run.folder, replace(run, folder=None)
    if not patterns:
        return run
    if folder is None:
        return replace(run, notices=(*run.notices, "nothing is attached, since this source has no output folder"))
    search = _Search(folder)
    notices = [f"--attach {each} matches no file in {folder.label}" for each in patterns if not search.add(each)]
    files = tuple(search.files[name] for name in sorted(search.files))
    if len(files) > MOST_FILES:
        files = (_File("the files", "", f"more than {MOST_FILES:,} match, so pack them into an archive", folder),)
    return replace(run, attachments=files, notices=(*run.notices, *notices))


class _Search:
    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._listings: dict[Location, list[tuple[Location, bool]]] = {}
        self.files: dict[str, _File] = {}

    def add(self, pattern: str) -> bool:
        """Adds the files that match the pattern. True if there are any."""
        parts = [part for part in pattern.replace(os.sep, "/").split("/") if part not in ("", ".")]
        found = False
        for file in self._matches(self._folder, (), parts):
            self.files[file.name], found = file, True
            if len(self.files) > MOST_FILES:
                break
        return found

    def _matches(self, folder: Location, above: tuple[str, ...], parts: list[str]) -> Iterator[_File]:
        part, *rest = parts or ["**"]  # a folder stands for all that is in it
        try:
            children = self._children(folder) if len(above) < _MOST_DEPTH else []
        except SourceError as error:
            yield _File("/".join(above) or "the files", "", f"the folder cannot be listed: {error.cause}", folder)
            return
        if part == "**" and rest:
            yield from self._matches(folder, above, rest)
        for child, is_folder in children:
            if not _fits(child.name, part):
                continue
            names = (*above, child.name)
            if not is_folder:
                yield from [] if rest else [file_in(self._folder, "/".join(names), child)]
            elif part == "**":
                yield from [] if _is_link(child) else self._matches(child, names, parts)
            elif refusal := way_out(self._folder, child):
                yield _File("/".join(names), "", refusal, child)
            else:
                yield from self._matches(child, names, rest)

    def _children(self, folder: Location) -> list[tuple[Location, bool]]:
        if folder not in self._listings:
            listed = retrying(folder, folder.children)
            self._listings[folder] = [each for each in listed if _is_plain_name(each[0].name)]
        return self._listings[folder]


def file_in(folder: Location, name: str, location: Location) -> _File:
    """A file of the output folder, with the reason if it must not be read."""
    if scrub(name) != name:
        return _File(scrub(name), "", "its name holds what looks like a secret", location)
    if refusal := way_out(folder, location):
        return _File(name, "", refusal, location)
    if location.is_stream():
        return _File(name, "", NOT_A_FILE, location)
    try:
        return _File(name, repr(retrying(location, location.version)), None, location)
    except SourceError as error:
        return _File(name, "", error.cause, location)


def way_out(folder: Location, location: Location) -> str | None:
    """Why the location may lie outside the output folder, if it may."""
    if not location.is_local:
        return "it is a link, and only those in a local folder are followed" if _is_link(location) else None
    is_inside = Path(os.path.realpath(location.path)).is_relative_to(os.path.realpath(folder.path))
    return None if is_inside else "it is a link that leads out of the output folder"


def _fits(name: str, part: str) -> bool:
    """True if the name matches one part of a glob. As in a shell, a wildcard passes over hidden files."""
    return name == part or (fnmatchcase(name, part) and (part.startswith(".") or not name.startswith(".")))


def _is_plain_name(name: str) -> bool:
    """True if the name cannot lead out of its folder. An archive or a web server can list any name."""
    return name not in ("", ".", "..") and os.path.basename(name) == name


def _is_link(location: Location) -> bool:
    if isinstance(location, RemoteLocation):
        return bool(location.info.get("linkname") or location.info.get("islink"))
    return location.is_link()
