"""Reads the timed files (event files and .wandb files) that a search came across.

They can be gigabytes, so only those that may be of a run are read whole.
"""

from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

from exporters.entries.spool import Spool
from exporters.matching.index import SampleIndex
from exporters.matching.points import Outline
from exporters.precision import EXACT, Precision
from exporters.reader.discover import SourceFile, is_ours
from exporters.reader.formats import timed_format
from exporters.reader.formats.compression import decompressed
from exporters.reader.formats.contract import HEAD_BYTES
from exporters.reader.history import History, Scan, UnrelatedFile
from exporters.reader.limits import TIMED_HEAD_BYTES, TIMED_HEAD_RECORDS
from exporters.reader.loading import load_history
from exporters.reader.sources.cache import ParseCache, Parsed
from exporters.reader.sources.failures import Missing, ReadFailure, reading
from exporters.reader.sources.locations import Location
from exporters.reader.sources.overlap import side_by_side
from exporters.support import tfevents
from exporters.support.log import logger
from exporters.trainer import training_keys


class _Head(NamedTuple):
    """What the first records of a file show."""

    outline: Outline = Outline()
    is_evaluation: bool = False  # the whole file is one, as after the end of a training
    is_trainers: bool = False  # it has the Trainer's arguments, and an entry
    precision: Precision = EXACT

    def may_continue(self, last_step: int) -> bool:
        resumed_at = self.outline.first_step - (self.outline.interval or 0)
        return self.is_evaluation or (self.outline.begins_late and resumed_at <= last_step)


class TimedFiles(NamedTuple):
    read: dict[SourceFile, Parsed[History]]
    trainers: list[SourceFile]  # all that a Trainer wrote, whether or not they were read
    notices: list[str]


class TimedSearch:
    """Remembers heads and histories for as long as their files do not change."""

    def __init__(self) -> None:
        self._heads: ParseCache[_Head] = ParseCache()
        self._histories: ParseCache[History] = ParseCache()
        self._named: ParseCache[History] = ParseCache()  # apart, since those are always salvaged

    def read(self, files: list[SourceFile], known: list[History], spool: Spool) -> TimedFiles:
        """Reads those that share a value with a `known` history, or that begin where one may have been resumed."""
        for cache in (self._heads, self._histories):
            cache.keep_only({file.location for file in files})
        files = sorted(files, key=lambda file: file.location.name)
        locations = [file.location for file in files]
        parsed = side_by_side(partial(self._heads.get, parse=_read_head), locations)
        contents: dict[SourceFile, object] = {file: each.content for file, each in zip(files, parsed)}
        heads = {file: head for file, head in contents.items() if isinstance(head, _Head)}
        index: SampleIndex[SourceFile] = SampleIndex()
        for file, head in heads.items():
            index.add(file, head.outline.samples, head.precision)
        sharing = {file for history in known if heads for file in index.hits(history.in_order(), history.precision)}
        last_step, read = max(history.last_step for history in known), {}
        for file, head in sorted(heads.items(), key=lambda each: each[1].outline.first_step):
            if file not in sharing and not head.may_continue(last_step):
                logger.debug("passed over %s: it shares no value with any of these runs", file.location.label)
                continue
            whole = self._histories.get(file.location, partial(load_history, spool=spool, salvage=True))
            contents[file] = whole.content
            if isinstance(whole.content, History):
                read[file], last_step = whole, max(last_step, whole.content.last_step)
        failures = (each for each in contents.values() if isinstance(each, ReadFailure))
        notices = [f"left out {failure}" for failure in failures if not isinstance(failure, Missing)]
        return TimedFiles(read, [file for file, head in heads.items() if head.is_trainers], notices)

    def read_all(self, files: list[SourceFile], spool: Spool, salvage: bool) -> dict[SourceFile, Parsed[History]]:
        """Reads the files as if the user had named them, but for ours, and those that are not of their format."""
        self._named.keep_only({file.location for file in files})
        load = partial(_load_foreign, spool=spool, salvage=salvage)
        parsed = side_by_side(partial(self._named.get, parse=load), [file.location for file in files])
        return {replace(file, root=None): each for file, each in zip(files, parsed) if not _is_unrelated(each)}


def _load_foreign(location: Location, spool: Spool, salvage: bool) -> History:
    format = timed_format(location.name)
    if format and not (location.is_stream() or is_ours(location)):
        with reading(location), location.open() as stored, decompressed(stored) as file:
            is_of_format = format.recognises(file.read(HEAD_BYTES))
        if is_of_format:
            return load_history(location, spool, salvage)
    raise UnrelatedFile(location.label, "it is no other program's event file or .wandb file")


def _is_unrelated(parsed: Parsed[History]) -> bool:
    return isinstance(parsed.content, UnrelatedFile)


def _read_head(location: Location) -> _Head:
    format = timed_format(location.name)
    if not (format and format.search) or location.is_stream():  # nobody may ever write to a stream
        return _Head()
    with reading(location), location.open() as stored, decompressed(stored) as file:
        # Only a plain local file can be skipped through for free.
        chunks = islice(iter(partial(file.read, HEAD_BYTES), b""), TIMED_HEAD_BYTES // HEAD_BYTES)
        can_skip = format.search.skips_records and location.is_local and location.name == location.plain_name
        records = format.search.head_records(file if can_skip else tfevents.as_file(chunks))
        parser = format.search.parse(islice(records, TIMED_HEAD_RECORDS))
        head = History(location, format, format.precision)
        head.entries, head.fields = list(Scan(head).entries(parser)), parser.fields
        is_whole_file = next(records, None) is None and not file.read(1)
    outline = head.points.outline
    trains = any(training_keys(entry.keys) for entry in head.entries)
    is_evaluation = is_whole_file and outline.first_step == outline.last_step >= 0 and not trains
    return _Head(outline, is_evaluation, "arguments" in head.fields and bool(head), format.precision)
