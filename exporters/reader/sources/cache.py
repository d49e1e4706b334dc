"""Parses a file once for as long as it does not change."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Generic, TypeVar

from exporters.errors import SourceError
from exporters.reader.sources.failures import ReadFailure, retrying
from exporters.reader.sources.locations import Location
from exporters.support.log import logger

Content = TypeVar("Content")


@dataclass(frozen=True, eq=False)  # the same object for as long as the file is the same
class Parsed(Generic[Content]):
    content: Content | SourceError
    version: object = None
    modified: float = 0.0


class ParseCache(Generic[Content]):
    def __init__(self) -> None:
        self._known: dict[Location, Parsed[Content]] = {}

    def get(self, location: Location, parse: Callable[[Location], Content]) -> Parsed[Content]:
        """Bad content is remembered like good content. A failed read is not, since it may pass."""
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
