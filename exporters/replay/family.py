"""The runs of a tracker whose histories start alike."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from exporters.backends.abilities import WithQuickVerify
from exporters.backends.contract import Backend, Point, StoredRun
from exporters.model import Entry, Run
from exporters.replay import codec
from exporters.replay.loss_tree import LossTree
from exporters.replay.record import RunRecord, sampled
from exporters.support.checksums import Checksums

ID_PREFIX_DIGITS = 8


@dataclass(eq=False)
class TrackerRun:
    """A run in the tracker, or one that a thread is about to create."""

    family: str
    stored: StoredRun
    record: RunRecord
    unreadable: bool = False  # its record is damaged, so `record` is a blank one
    failed: bool = False  # an export to it has just failed, so what it holds is unknown
    is_gone: bool = False  # the tracker has just said that it was deleted
    busy: threading.Lock = field(default_factory=threading.Lock)
    rehearsed: list[Iterable[Entry]] = field(default_factory=list)  # what a dry run would have written by now
    seen_losses: Checksums | None = None  # all of the claim's, if this command had that source; a record keeps a few

    @property
    def loss_checksums(self) -> Mapping[int, int]:
        return self.seen_losses or self.record.loss_checksums

    def claim(self, record: RunRecord, source: Run) -> None:
        losses = source.fingerprint.loss_checksums
        if sampled(losses) == record.loss_checksums:
            self.seen_losses = losses
        self.record = record

    def points(self, backend: Backend) -> Iterator[Point]:
        if self.stored.id:
            yield from backend.read(self.stored)
        for entries in self.rehearsed:
            for entry in entries:
                for name, value in zip(entry.keys, entry.values):
                    yield Point(name, entry.step, backend.stored_value(name, value))

    def look_again(self, backend: Backend) -> None:
        for each in find_family(backend, self.family):
            if each.stored.id == self.stored.id:
                self.stored, self.record, self.unreadable = each.stored, each.record, each.unreadable
                self.seen_losses = None


class Family:
    """Indexed, since a sweep has thousands of runs that start alike. Safe for threads."""

    def __init__(self, runs: Iterable[TrackerRun] = ()) -> None:
        self._lock = threading.RLock()
        self._tree: LossTree[TrackerRun] = LossTree()
        self._filed: dict[TrackerRun, tuple[str, str | None]] = {}  # its id's prefix, and its name unless deleted
        self._id_prefixes: Counter[str] = Counter()
        self._living_names: Counter[str | None] = Counter()
        for run in runs:
            self.file(run)

    def __iter__(self) -> Iterator[TrackerRun]:
        with self._lock:
            return iter(list(self._filed))

    def file(self, run: TrackerRun) -> None:
        """Again whenever its record or its name has changed."""
        id_prefix = run.record.id_prefix or run.stored.id[:ID_PREFIX_DIGITS]
        name = None if run.stored.deleted else run.stored.name
        with self._lock:
            if run in self._filed:
                self.remove(run)
            self._filed[run] = id_prefix, name
            self._id_prefixes[id_prefix] += 1
            self._living_names[name] += 1
            self._tree.add(run, run.record.loss_checksums)

    def remove(self, run: TrackerRun) -> None:
        with self._lock:
            id_prefix, name = self._filed.pop(run)
            self._id_prefixes[id_prefix] -= 1
            self._living_names[name] -= 1
            self._tree.remove(run)

    def has_id(self, run_id: str) -> bool:
        with self._lock:
            return self._id_prefixes[run_id[:ID_PREFIX_DIGITS]] > 0

    def has_name(self, name: str) -> bool:
        with self._lock:
            return self._living_names[name] > 0

    def candidates(self, source: Run) -> list[TrackerRun]:
        """Those that the index cannot tell from the source, the likeliest first."""
        ours = source.fingerprint.loss_checksums
        with self._lock:
            agreeing = self._tree.agreeing(ours)
        return [each for each in agreeing if not _have_parted(ours, each.seen_losses)]

    def closest(self, source: Run) -> TrackerRun | None:
        """The living run that is known to share the most losses."""
        with self._lock:
            runs = self._tree.nearest_first(source.fingerprint.loss_checksums)
            return next((each for each in runs if not each.stored.deleted and not each.unreadable), None)


def _have_parted(ours: Checksums, theirs: Checksums | None) -> bool:
    return theirs is not None and not (ours.begins(theirs) or theirs.begins(ours))


class Families:
    """Looks each family up once. Safe for threads."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._runs: dict[str, Family] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def __getitem__(self, family: str) -> Family:
        with self._locks[family]:
            if family not in self._runs:
                self._runs[family] = Family(find_family(self._backend, family))
            return self._runs[family]

    def already_seen(self, family: str) -> Iterable[TrackerRun]:
        return self._runs.get(family, ())


def find_family(backend: Backend, family: str) -> list[TrackerRun]:
    return [_decoded(family, stored) for stored in backend.find(family)]


def find_again(backend: Backend, run: TrackerRun) -> list[TrackerRun]:
    """As the tracker has it now, unless it is gone."""
    found = (
        backend.find_again(run.stored, run.family) if isinstance(backend, WithQuickVerify) else backend.find(run.family)
    )
    return [_decoded(run.family, stored) for stored in found if stored.id == run.stored.id]


def _decoded(family: str, stored: StoredRun) -> TrackerRun:
    record = codec.decode(stored.record, stored.name)
    return TrackerRun(family, stored, record or RunRecord(), unreadable=record is None)
