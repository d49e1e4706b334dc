"""Finds the files that a source names."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from exporters.errors import SourceError
from exporters.reader.sources.locations import Location, RemoteLocation, StandardInput, reading
from exporters.redact import scrub
from exporters.wording import cause

STATE_NAME = "trainer_state.json"
LOG_NAMES = ("trainer_log.jsonl", "logging.jsonl")
_LIKE_STATE_NAME = re.compile(r"(?!\.).*trainer_state.*\.json(\.txt)?", re.IGNORECASE)
_CHECKPOINT = re.compile(r"(tmp-)?checkpoint[-_]\d+|last-checkpoint")
_ARCHIVE = re.compile(r"\.(?:(zip)|tar|tgz|tar\.(?:gz|bz2|xz))$", re.IGNORECASE)
_EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hub", "http": "http", "https": "http"}
_MAX_FOLDER_DEPTH = 64  # a web server that follows a link loop has folders without end


@dataclass(frozen=True)
class SourceFile:
    place: Location
    root: Location | None  # the folder that the user gave; None if they named this very file
    neighbours: frozenset[str] | None = None  # the names in its folder, if that was listed

    @property
    def output_folder(self) -> Location:
        folder = self.place.parent
        return folder.parent if _CHECKPOINT.fullmatch(folder.name) else folder


def discover(source: str) -> Iterator[SourceFile | SourceError]:
    try:
        places = _resolve(source)
    except SourceError as error:
        yield error
        return
    found_any = False
    for place in places:
        try:
            with reading(place):
                is_folder = place.is_folder()
        except SourceError as error:
            found_any = True
            yield error
            continue
        for item in _walk(place) if is_folder else [SourceFile(place, None)]:
            found_any = True
            yield item
    if not found_any:
        looked_for = f"{STATE_NAME}, {' and '.join(LOG_NAMES)} at any depth"
        yield SourceError(
            scrub(source), f"no run found; looked for {looked_for} (give a file of another name directly)"
        )


def _resolve(source: str) -> list[Location]:
    if source == "-":
        return [StandardInput("stdin", "standard input")]
    if "://" in source:
        return _remote(source)
    path = os.path.expanduser(source)
    is_pattern = glob.escape(path) != path and not os.path.lexists(path)
    places = []
    for match in sorted(glob.glob(path, recursive=True)) if is_pattern else [path]:
        is_archive = _ARCHIVE.search(match) and os.path.isfile(match)
        places += _remote(match) if is_archive else [Location(os.path.abspath(match), match)]
    return places


def _remote(url: str) -> list[Location]:
    import fsspec

    label = scrub(url)
    without_query = url.partition("?")[0]
    # fsspec infers the other compressions from the name.
    options = {"tar": {"compression": "gzip"}} if without_query.lower().endswith(".tgz") else {}
    if "::" not in url and (archive := _ARCHIVE.search(without_query)):
        url = f"{'zip' if archive[1] else 'tar'}://::{url}"
    with reading(Location(url, label)):
        try:
            filesystem, path = fsspec.url_to_fs(url, skip_instance_cache=True, **options)
        except ImportError as error:
            extra = _EXTRAS.get(url.rpartition("::")[2].partition("://")[0])
            advice = f"; it comes with the extra trainer-replay[{extra}]" if extra else ""
            raise SourceError(label, f"a package is missing ({cause(error)}){advice}") from None
        place = RemoteLocation(path, label, url, filesystem).at(path)
        if not path and "::" in url and filesystem.ls("", detail=False) == ["."]:  # made by `tar -C FOLDER .`
            return [place.at(".")]
        is_pattern = "*" in path.partition("?")[0] if place.is_http else glob.escape(path) != path
        if is_pattern and not filesystem.exists(path):
            return [place.at(match) for match in sorted(filesystem.glob(path))]
        return [place]


def _walk(root: Location) -> Iterator[SourceFile | SourceError]:
    visited = set()
    waiting = [(root, 0)]
    for folder, depth in waiting:  # breadth first, so that a folder is met under its shortest name
        if (real := folder.real()) in visited or depth > _MAX_FOLDER_DEPTH:
            continue
        visited.add(real)
        try:
            with reading(folder):
                children = sorted(folder.children(), key=lambda child: (child[0].is_link(), child[0].path))
        except SourceError as error:
            yield error
            continue
        names = frozenset(place.name for place, _ in children)
        for place, is_folder in children:
            if is_folder:
                if place.name not in (".git", "__MACOSX"):
                    waiting.append((place, depth + 1))
            elif place.name in LOG_NAMES or _LIKE_STATE_NAME.fullmatch(place.name):
                yield SourceFile(place, root, names)
