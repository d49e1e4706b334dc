"""One file's history: spooled entries, and the checksums that compare it with others."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from exporters.entries.spool import Spool, SpooledEntries
from exporters.entries.streams import Stream
from exporters.errors import SourceError
from exporters.matching.points import Outline, Points
from exporters.model import Ending, Entry, Value, make_entry
from exporters.nulls import Nulls
from exporters.precision import Precision
from exporters.reader.ending import ending_of
from exporters.reader.fingerprint import RunningChecksums, closing_checksum
from exporters.reader.formats.contract import Format, Logged
from exporters.reader.formats.normalize import Normalizer
from exporters.reader.sources.locations import Location
from exporters.trainer import TOKEN_COUNTERS, is_summary, is_training

NO_TIME = -1  # in a history, an entry's time is the log's elapsed time, or this


class UnrelatedFile(SourceError):
    """Another program's file with the name of one of ours."""


class Closing(NamedTuple):
    position: int  # how many of the other entries come before it
    checksum: int
    entry: Entry


@dataclass(eq=False)
class History:
    """What one file logged. Only `Scan` and the loading change one; everything later makes a new one."""

    location: Location
    format: Format
    precision: Precision  # the format's, until another file's entries are joined on
    entries: Iterable[Entry] = ()  # without the closing ones
    closings: list[Closing] = field(default_factory=list)
    checksums: RunningChecksums = field(default_factory=RunningChecksums)
    fields: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    nulls: Nulls = field(default_factory=Nulls)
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
    resumable: Any = None  # where the loading of a later checkpoint can go on
    attempts: tuple[History, ...] = ()  # if a secondary source holds several

    def __len__(self) -> int:
        return self.checksums.entry_count

    @property
    def final_step(self) -> int:
        """How far training is known to have come, which may be past the last entry."""
        stated = None if self.cut_short else self.fields.get("global_step")
        steps = [closing.entry.step for closing in self.closings]
        return max(self.last_step, *steps, stated if isinstance(stated, int) and stated < 2**63 else 0)

    @property
    def last_summary(self) -> dict[str, Any]:
        """The closing summary with its step, unless training went on after it."""
        ending = [closing.entry for closing in self.closings if closing.position == len(self)]
        if self.only_closings:
            ending = [*self.entries, *ending]
        return next(({**entry.metrics, "step": entry.step} for entry in reversed(ending) if entry.summary), {})

    @cached_property
    def ending(self) -> Ending:
        if not self:
            return Ending.UNKNOWN
        return ending_of(self.fields, self.final_step, bool(self.last_summary), self.entries)

    @property
    def is_finished(self) -> bool:
        return self.ending is Ending.FINISHED

    @property
    def timings_vary(self) -> bool:
        """True if another rank than the first may have written it, as any may write a log's line."""
        is_log = self.format.is_appended and not self.format.is_secondary
        return is_log or self.fields.get("is_world_process_zero") is False

    def add(self, step: int, metrics: Mapping[str, Value], packed: bytes, has_few_digits: bool) -> None:
        self.checksums.add(step, metrics, packed, has_few_digits)
        self.last_step = step
        if isinstance(loss := metrics.get("loss"), (int, float)):
            self.loss_area += loss * float(step - self.last_loss_step)
            self.last_loss_step = step

    def in_order(self) -> Iterator[Entry]:
        """All entries, with each closing one in its place."""
        closings: defaultdict[int, list[Entry]] = defaultdict(list)
        for closing in self.closings:
            closings[closing.position].append(closing.entry)
        yield from closings.get(0, ())
        for position, entry in enumerate(self.entries, 1):
            yield entry
            if position in closings:
                yield from closings[position]

    def since(self, step: int) -> Iterable[Entry]:
        """The entries from this step on, by step, with the closing ones. Earlier steps may be among them."""
        entries = self.entries.since(step) if isinstance(self.entries, SpooledEntries) else self.entries
        closings = [closing.entry for closing in self.closings]
        return heapq.merge(entries, closings, key=attrgetter("step")) if closings else entries

    @cached_property
    def points(self) -> Points:
        settings = self.fields.get("arguments", {}) if self.format.is_secondary else self.fields
        outline, stated = Outline.of(self.in_order()), settings.get("logging_steps")
        if outline.interval is None and isinstance(stated, int | float) and 1 <= stated < 2**53:
            outline = replace(outline, interval=int(stated))
        return Points(self.since, self.precision, outline, has_every_entry=self.precision.is_exact)

    def followed_by(self, entries: Iterable[Entry], sources: Sequence[History]) -> History:
        """A copy with later entries, which other files gave."""
        history = replace(self, entries=Stream(lambda: chain(self.entries, entries)), checksums=self.checksums.copy())
        normalize, has_few_digits = Normalizer(Counter()), any(each.precision.has_few_digits for each in sources)
        for entry in entries:
            step, metrics, _, _, packed = normalize({**entry.metrics, "step": entry.step})
            history.add(step, metrics, packed, has_few_digits)
        history.origins, history.only_closings = normalize.origins | self.origins, False
        history.remarks = sum((each.remarks for each in sources), self.remarks)
        history.counts_tokens |= len(history) > len(self) and any(each.counts_tokens for each in sources)
        return history

    def with_closing(self, entry: Entry, position: int, follows: bool = False) -> History:
        """A copy with one more closing entry. If it `follows` a summary, its checksum carries on from the last."""
        normalize = Normalizer(Counter())
        packed = normalize({**entry.metrics, "step": entry.step})[-1]
        previous = self.closings[-1].checksum if follows and self.closings and not entry.summary else 0
        closing = Closing(position, closing_checksum(packed, previous), entry)
        return replace(self, closings=[*self.closings, closing], origins=normalize.origins | self.origins)


class Scan:
    """Sorts what was logged into a history. It can be copied, to go on with a file that begins with this one."""

    def __init__(self, history: History, normalize: Normalizer | None = None) -> None:
        self.history = history
        self._normalize = normalize or Normalizer(history.remarks)
        history.origins = self._normalize.origins
        self._closing_step: int | None = None
        self._seen_train_loss = False

    def continued_in(self, location: Location) -> Scan:
        old = self.history
        history = replace(old, location=location, closings=list(old.closings), checksums=old.checksums.copy())
        history.remarks, history.nulls, history.resumable = old.remarks.copy(), old.nulls.copy(), None
        scan = Scan(history, self._normalize.copy(history.remarks))
        scan._closing_step, scan._seen_train_loss = self._closing_step, self._seen_train_loss
        return scan

    def entries(self, logged: Iterable[Logged]) -> Iterator[Entry]:
        """Yields the entries that are not closing ones, and notes everything else in the history."""
        history, normalize = self.history, self._normalize
        has_few_digits = history.precision.has_few_digits
        for item, elapsed, known_summary in logged:
            step, metrics, keys, values, packed = normalize(item)
            if metrics is not item:  # it had more than plain numbers
                history.nulls.note(step, item)
            time_ms = NO_TIME if elapsed is None else round(elapsed * 1000)
            history.has_times = history.has_times or elapsed is not None
            history.counts_tokens = history.counts_tokens or any(map(metrics.get, TOKEN_COUNTERS))
            trains = is_training(metrics)
            summary = known_summary or (not trains and is_summary(metrics, not self._seen_train_loss))
            self._seen_train_loss |= "train_loss" in metrics
            if summary or (step == self._closing_step and not trains):
                self._close(Entry(step, time_ms, keys, values, summary, True), packed)
                continue
            self._closing_step = None
            history.add(step, metrics, packed, has_few_digits)
            yield make_entry((step, time_ms, keys, values, False, False))

    def _close(self, entry: Entry, packed: bytes) -> None:
        history = self.history
        self._closing_step = entry.step
        if not history and not history.closings:
            history.first_entry = self._normalize.first_entry_for_identity()
        checksum = closing_checksum(packed, 0 if entry.summary else history.closings[-1].checksum)
        history.closings.append(Closing(len(history), checksum, entry))


def part_of(whole: History, entries: Iterable[Entry], spool: Spool, **changes: Any) -> History:
    """A history of some entries of a file that was parsed before."""

    def as_logged(entry: Entry) -> Logged:
        elapsed = None if entry.time_ms == NO_TIME else entry.time_ms / 1000
        return Logged({**entry.metrics, "step": entry.step}, elapsed, entry.summary)

    part = replace(
        History(whole.location, whole.format, whole.precision, fields=whole.fields, nulls=whole.nulls), **changes
    )
    scan = Scan(part, Normalizer(part.remarks, text_series=whole.origins))  # what is still text stays so
    part.entries = spool.store(scan.entries(map(as_logged, entries)))
    part.origins = {key: whole.origins.get(key, key) for key in part.origins}
    if part.closings and not part:
        promote_closings(part)
    return part


def promote_closings(history: History) -> None:
    history.entries = [closing.entry._replace(closing=False) for closing in history.closings]
    checksums = [closing.checksum for closing in history.closings]
    history.checksums = RunningChecksums.of_closings(checksums, history.first_entry)
    history.last_step = history.entries[-1].step
    history.closings = []
    history.only_closings = True
