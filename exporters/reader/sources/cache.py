"""Caches that keep a file from being parsed, or downloaded, twice."""

import hashlib
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Generic, TypeVar

from exporters.errors import SourceError
from exporters.reader.sources.failures import ReadFailure, retrying
from exporters.reader.sources.locations import Location
from exporters.support.log import logger

Content = TypeVar("Content")
_MOST_BYTES_KEPT = 1 << 16  # of one file


@dataclass(frozen=True, eq=False)  # the same object for as long as the file is the same
class Parsed(Generic[Content]):
    content: Content | SourceError
    version: object = None
    modified: float = 0.0


class ParseCache(Generic[Content]):
    """Parses a file once for as long as it does not change."""

    def __init__(self) -> None:
        self._known: dict[Location, Parsed[Content]] = {}

    def get(self, location: Location, parse: Callable[[Location], Content]) -> Parsed[Content]:
        """The parsed file. Bad content is remembered like good content; a failed read is not, since it may pass."""
        try:
            return retrying(location, lambda: self._refresh(location, parse))
        except SourceError as error:
            logger.debug("could not read %s", error)
            failed: Parsed[Content] = Parsed(error)
            if location.is_stream():  # a second read would begin in the middle
                self._known[location] = failed
            return failed

    def keep_only(self, locations: Collection[Location]) -> None:
        self._known = {location: parsed for location, parsed in self._known.items() if location in locations}

    def _refresh(self, location: Location, parse: Callable[[Location], Content]) -> Parsed[Content]:
        version = location.version()
        known = self._known.get(location)
        if known is not None and known.version == version:
            return known
        logger.debug("reading %s", location.label)
        modified = location.modified()
        content: Content | SourceError
        try:
            content = parse(location)
        except ReadFailure:
            raise
        except SourceError as error:
            logger.debug("bad content in %s", error)
            content = error
        self._known[location] = Parsed(content, version, modified)
        return self._known[location]


class ETagCache:
    """Downloads once what a bucket holds many times: every checkpoint of a run has the same side files."""

    def __init__(self) -> None:
        self._contents: dict[str, bytes] = {}
        self._locks: dict[str, threading.Lock] = {}

    def content(self, location: Location, download: Callable[[Location], bytes]) -> bytes:
        """The file's bytes, kept under its ETag once a download has shown that this is the content's MD5."""
        if (tag := location.listed_tag) is None:
            return download(location)
        with self._locks.setdefault(tag, threading.Lock()):
            if tag in self._contents:
                return self._contents[tag]
            data = download(location)
            if len(data) <= _MOST_BYTES_KEPT and hashlib.md5(data, usedforsecurity=False).hexdigest() == tag:
                self._contents[tag] = data
            return data
