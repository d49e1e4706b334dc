"""Reads the event files that a search came across, but only those that may be of a run: they can be gigabytes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import IO, Any, NamedTuple

from exporters.errors import SourceError
from exporters.model import Entry
from exporters.reader.formats.contract import HEAD_BYTES
from exporters.reader.formats.event_file import EventParser
from exporters.reader.formats.normalize import Normalizer
from exporters.reader.history import NO_TIME, History
from exporters.reader.limits import EVENT_HEAD_BYTES, EVENT_HEAD_RECORD_BYTES, EVENT_HEAD_RECORDS
from exporters.reader.loading import load_history
from exporters.reader.runs.witnesses import Probe
from exporters.reader.sources.cache import ParseCache, Parsed
from exporters.reader.sources.discover import SourceFile
from exporters.reader.sources.failures import Missing, ReadFailure, reading
from exporters.reader.sources.locations import Location
from exporters.reader.sources.overlap import side_by_side
from exporters.support import tfevents
from exporters.support.log import logger
from exporters.support.spool import Spool


class _Head(NamedTuple):
    entries: list[Entry]
    is_whole_file: bool
    logging_steps: object = None

    def may_belong(self, probe: Probe) -> bool:
        if steps := [entry.step for entry in self.entries if "loss" in entry.keys]:
            # One loss shows no interval, so only the arguments can say that it comes late.
            comes_late = isinstance(self.logging_steps, int | float) and steps[0] > self.logging_steps
            return probe.may_belong(self.entries, may_be_resumed=len(steps) > 1 or comes_late)
        return self.is_whole_file and bool(self.entries)  # as a last evaluation is


class EventSearch:
    """Remembers heads and histories for as long as their files do not change."""

    def __init__(self) -> None:
        self._heads: ParseCache[_Head] = ParseCache()
        self._histories: ParseCache[History] = ParseCache()

    def read(
        self, files: list[SourceFile], known: Iterable[History], spool: Spool
    ) -> tuple[dict[SourceFile, Parsed[History]], list[str]]:
        """The files that may go with a `known` history, and a notice for each that could not be read."""
        for cache in (self._heads, self._histories):
            cache.keep_only({file.location for file in files})
        if not files:
            return {}, []
        probe, useful, notices = Probe(known), {}, []
        files = sorted(files, key=lambda file: file.location.name)  # a name begins with the file's time
        locations = [file.location for file in files]
        heads = side_by_side(partial(self._heads.get, parse=_read_head), locations, lambda each: each.may_overlap)
        for file, head in zip(files, heads):
            content: object = head.content
            if isinstance(content, _Head) and content.may_belong(probe):
                parsed = self._histories.get(file.location, partial(load_history, spool=spool, salvage=True))
                content = parsed.content
                if isinstance(content, History):
                    useful[file] = parsed
                    probe.add(content)
            if isinstance(content, ReadFailure) and not isinstance(content, Missing):
                notices.append(f"left out {content}")
            elif isinstance(content, _Head | SourceError):
                logger.debug("passed over %s: it is of none of these runs", file.location.label)
        return useful, notices


def _read_head(location: Location) -> _Head:
    if location.is_stream():  # nobody may ever write to it
        return _Head([], False)
    with reading(location), location.open() as file:
        # Only a local file can be skipped through for free.
        chunks = islice(iter(partial(file.read, HEAD_BYTES), b""), EVENT_HEAD_BYTES // HEAD_BYTES)
        events = _undamaged_events(file if location.is_local else tfevents.as_file(chunks))
        parser = EventParser(islice(events, EVENT_HEAD_RECORDS))
        entries = list(_entries(parser))
        is_whole_file = next(events, None) is None and not file.read(1)
    return _Head(entries, is_whole_file, parser.fields.get("arguments", {}).get("logging_steps"))


def _undamaged_events(file: IO[bytes]) -> Iterator[Any]:
    with suppress(tfevents.Damaged):
        yield from tfevents.events_in(file, EVENT_HEAD_RECORD_BYTES)


def _entries(parser: EventParser) -> Iterator[Entry]:
    normalize = Normalizer(parser.remarks)
    for logged in parser:
        step, _, keys, values, _ = normalize(logged.item)
        yield Entry(step, NO_TIME, keys, values)
