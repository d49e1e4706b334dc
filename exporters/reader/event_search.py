"""Reads the event files that a search came across, but only those that may be of a run: they can be gigabytes."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import IO, NamedTuple

from exporters.matching.index import SampleIndex
from exporters.matching.points import Outline
from exporters.matching.values import training_keys
from exporters.reader.formats import event_file
from exporters.reader.formats.compression import decompressed
from exporters.reader.formats.contract import HEAD_BYTES
from exporters.reader.history import History, Scan
from exporters.reader.limits import EVENT_HEAD_BYTES, EVENT_HEAD_RECORD_BYTES, EVENT_HEAD_RECORDS
from exporters.reader.loading import load_history
from exporters.reader.sources.cache import ParseCache, Parsed
from exporters.reader.sources.discover import SourceFile
from exporters.reader.sources.failures import Missing, ReadFailure, reading
from exporters.reader.sources.locations import Location
from exporters.reader.sources.overlap import side_by_side
from exporters.support import tfevents
from exporters.support.log import logger
from exporters.support.spool import Spool


class _Head(NamedTuple):
    """What the first records of a file show."""

    outline: Outline = Outline()
    is_evaluation: bool = False  # the whole file is one, as after the end of a training
    is_trainers: bool = False  # it has the Trainer's arguments, and an entry

    def may_continue(self, last_step: int) -> bool:
        resumed_at = self.outline.first_step - (self.outline.interval or 0)
        return self.is_evaluation or (self.outline.begins_late and resumed_at <= last_step)


class EventFiles(NamedTuple):
    read: dict[SourceFile, Parsed[History]]
    trainers: list[SourceFile]  # all that a Trainer wrote, whether or not they were read
    notices: list[str]


class EventSearch:
    """Remembers heads and histories for as long as their files do not change."""

    def __init__(self) -> None:
        self._heads: ParseCache[_Head] = ParseCache()
        self._histories: ParseCache[History] = ParseCache()

    def read(self, files: list[SourceFile], known: list[History], spool: Spool) -> EventFiles:
        """Reads those that share a value with a `known` history, or that begin where one may have been resumed."""
        for cache in (self._heads, self._histories):
            cache.keep_only({file.location for file in files})
        files = sorted(files, key=lambda file: file.location.name)  # a name begins with the file's time
        locations = [file.location for file in files]
        parsed = side_by_side(partial(self._heads.get, parse=_read_head), locations, lambda each: each.may_overlap)
        contents: dict[SourceFile, object] = {file: each.content for file, each in zip(files, parsed)}
        heads = {file: head for file, head in contents.items() if isinstance(head, _Head)}
        index: SampleIndex[SourceFile] = SampleIndex()
        for file, head in heads.items():
            index.add(file, head.outline.samples, event_file.FORMAT.precision)
        sharing = {file for history in known if heads for file in index.hits(history.in_order(), history.precision)}
        last_step, read = max(history.last_step for history in known), {}
        for file, head in heads.items():
            if file not in sharing and not head.may_continue(last_step):
                logger.debug("passed over %s: it shares no value with any of these runs", file.location.label)
                continue
            whole = self._histories.get(file.location, partial(load_history, spool=spool, salvage=True))
            contents[file] = whole.content
            if isinstance(whole.content, History):
                read[file], last_step = whole, max(last_step, whole.content.last_step)
        failures = (each for each in contents.values() if isinstance(each, ReadFailure))
        notices = [f"left out {failure}" for failure in failures if not isinstance(failure, Missing)]
        return EventFiles(read, [file for file, head in heads.items() if head.is_trainers], notices)


def _read_head(location: Location) -> _Head:
    if location.is_stream():  # nobody may ever write to it
        return _Head()
    with reading(location), location.open() as stored, decompressed(stored) as file:
        # Only a plain local file can be skipped through for free.
        chunks = islice(iter(partial(file.read, HEAD_BYTES), b""), EVENT_HEAD_BYTES // HEAD_BYTES)
        is_plain = location.is_local and location.name == location.plain_name
        records = _undamaged_records(file if is_plain else tfevents.as_file(chunks))
        parser = event_file.EventParser(islice(records, EVENT_HEAD_RECORDS))
        head = History(location, event_file.FORMAT, event_file.FORMAT.precision)
        head.entries, head.fields = list(Scan(head).entries(parser)), parser.fields
        is_whole_file = next(records, None) is None and not file.read(1)
    outline = head.points.outline
    trains = any(training_keys(entry.keys) for entry in head.entries)
    is_evaluation = is_whole_file and outline.first_step == outline.last_step >= 0 and not trains
    return _Head(outline, is_evaluation, "arguments" in head.fields and bool(head))


def _undamaged_records(file: IO[bytes]) -> Iterator[bytes]:
    with suppress(tfevents.Damaged):
        yield from tfevents.records_in(file, EVENT_HEAD_RECORD_BYTES)
