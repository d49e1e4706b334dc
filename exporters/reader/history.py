"""Reads one file into a history: spooled entries, and the checksums that compare it with others."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from exporters.errors import SourceError
from exporters.model import TOKEN_COUNTERS, Entry, Value
from exporters.precision import Precision
from exporters.reader.branches import LastBranch
from exporters.reader.fingerprint import RunningChecksums, closing_checksum
from exporters.reader.formats import format_of, is_namesake
from exporters.reader.formats.compression import decompressed
from exporters.reader.formats.contract import HEAD_BYTES, Format, Logged
from exporters.reader.formats.normalize import Normalizer, with_numbers
from exporters.reader.formats.text import refuse_lookalikes
from exporters.reader.limits import CutShort
from exporters.reader.sources.failures import reading
from exporters.reader.sources.locations import Location
from exporters.reader.sources.steady import open_steady
from exporters.spool import Spool
from exporters.streams import Stream
from exporters.wording import count

NO_TIME = -1  # in a history, an entry's time is the log's elapsed time, or this


class UnrelatedFile(SourceError):
    """Another program's file with the name of one of ours."""


class Closing(NamedTuple):
    position: int  # how many of the other entries come before it
    checksum: int
    entry: Entry


@dataclass(eq=False)
class History:
    location: Location
    format: Format
    precision: Precision  # the format's, until another file's entries are joined on
    entries: Iterable[Entry] = ()  # without the closing ones
    closings: list[Closing] = field(default_factory=list)
    checksums: RunningChecksums = field(default_factory=RunningChecksums)
    fields: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    first_entry: bytes = b""  # packed for the family, if it is a closing one
    last_step: int = -1
    last_loss_step: int = 0
    loss_area: float = 0.0  # each loss times the steps that it stands for
    counts_tokens: bool = False
    has_times: bool = False
    only_closings: bool = False  # the file has no other entries, so these are its `entries`
    cut_short: bool = False
    remarks: Counter[str] = field(default_factory=Counter)
    notices: tuple[str, ...] = ()

    def __len__(self) -> int:
        return self.checksums.entry_count

    def add(self, step: int, metrics: Mapping[str, Value], packed: bytes, is_coarse: bool) -> None:
        self.checksums.add(step, metrics, packed, is_coarse)
        self.last_step = step
        if isinstance(loss := metrics.get("loss"), (int, float)):
            self.loss_area += loss * float(step - self.last_loss_step)
            self.last_loss_step = step

    def in_order(self) -> Iterator[Entry]:
        """With each closing entry in its place."""
        closings: defaultdict[int, list[Entry]] = defaultdict(list)
        for closing in self.closings:
            closings[closing.position].append(closing.entry)
        yield from closings.get(0, ())
        for position, entry in enumerate(self.entries, 1):
            yield entry
            if position in closings:
                yield from closings[position]


def load_history(location: Location, spool: Spool, salvage: bool) -> History:
    with reading(location):
        history = _parse(location, spool, salvage)
        if history.format.is_appended:
            history = _on_last_branch(history, spool)
    if history.cut_short and not history and not history.closings:
        raise SourceError(location.label, "it is cut short before its first whole entry")
    if not history.origins:  # entries without a value make no run
        return History(location, history.format, history.precision, fields=history.fields, remarks=history.remarks)
    if not history:
        _promote_closings(history)
    return history


def rebuilt(blank: History, logged: Iterable[Logged], spool: Spool) -> History:
    """Fills a history with entries that were parsed before."""
    blank.entries = spool.store(_scan(logged, blank))
    if not blank:
        _promote_closings(blank)
    return blank


def _parse(location: Location, spool: Spool, salvage: bool) -> History:
    with open_steady(location) as stored, decompressed(stored) as file:
        head = file.read(HEAD_BYTES)
        format = format_of(head)
        if not format.recognises(head):
            refuse_lookalikes(head)
            if is_namesake(location.plain_name, head):
                raise UnrelatedFile(location.label, "it holds nothing of a training" if head.strip() else "it is empty")
        parser = format.parse(chain([head], iter(partial(file.read, HEAD_BYTES), b"")))
        history = History(location, format, format.precision)
        history.entries = spool.store(_scan(_salvaged(parser, history) if salvage else parser, history))
    history.fields = with_numbers(parser.fields)
    history.remarks += parser.remarks
    return history


def _salvaged(logged: Iterable[Logged], history: History) -> Iterator[Logged]:
    try:
        yield from logged
    except CutShort:
        history.cut_short = True


def _scan(logged: Iterable[Logged], history: History) -> Iterator[Entry]:
    """Yields the entries that are not closing ones, and notes everything else in `history`."""
    normalize = Normalizer(history.remarks)
    history.origins = normalize.origins
    is_coarse = history.precision.is_coarse
    closing_step = None
    seen_train_loss = False
    for item, elapsed, known_summary in logged:
        step, metrics, keys, values, packed = normalize(item)
        time_ms = NO_TIME if elapsed is None else round(elapsed * 1000)
        history.has_times = history.has_times or elapsed is not None
        history.counts_tokens = history.counts_tokens or any(map(metrics.get, TOKEN_COUNTERS))
        trains = "loss" in metrics
        summary = known_summary or (not trains and _is_summary(metrics, seen_train_loss))
        seen_train_loss |= "train_loss" in metrics
        if summary or (step == closing_step and not trains):
            closing_step = step
            if not history and not history.closings:
                history.first_entry = normalize.first_entry_for_identity()
            checksum = closing_checksum(packed, 0 if summary else history.closings[-1].checksum)
            history.closings.append(Closing(len(history), checksum, Entry(step, time_ms, keys, values, summary, True)))
            continue
        closing_step = None
        history.add(step, metrics, packed, is_coarse)
        yield Entry(step, time_ms, keys, values)


def _is_summary(metrics: Mapping[str, Value], seen_train_loss: bool) -> bool:
    if "train_loss" in metrics:  # some training scripts log a train_loss of their own at every step
        return "train_runtime" in metrics or not seen_train_loss
    return "train_runtime" in metrics and not any(key.startswith("eval_") for key in metrics)


def _on_last_branch(whole: History, spool: Spool) -> History:
    kept = LastBranch(Stream(whole.in_order))
    if kept.is_whole_file:
        return whole
    branch = History(whole.location, whole.format, whole.precision, fields=whole.fields, cut_short=whole.cut_short)
    branch.entries = spool.store(_scan(map(_as_logged, kept), branch))
    branch.origins = {key: whole.origins.get(key, key) for key in branch.origins}
    branch.remarks = whole.remarks
    lost = len(whole) + len(whole.closings) - len(branch) - len(branch.closings)
    branch.notices = (f"left out {count(lost, 'line')} of {whole.location.name} whose steps were trained again",)
    return branch


def _as_logged(entry: Entry) -> Logged:
    elapsed = None if entry.time_ms == NO_TIME else entry.time_ms / 1000
    return Logged({**entry.metrics, "step": entry.step}, elapsed, entry.summary)


def _promote_closings(history: History) -> None:
    history.entries = [closing.entry._replace(closing=False) for closing in history.closings]
    checksums = [closing.checksum for closing in history.closings]
    history.checksums = RunningChecksums.of_closings(checksums, history.first_entry)
    history.last_step = history.entries[-1].step
    history.closings = []
    history.only_closings = True
