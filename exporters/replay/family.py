"""The runs of a tracker whose histories start alike."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from exporters.backends.contract import Backend, Point, StoredRun
from exporters.model import Entry
from exporters.replay import codec
from exporters.replay.record import RunRecord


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


class Families:
    """Looks each family up once. Safe for threads."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._runs: dict[str, list[TrackerRun]] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def __getitem__(self, family: str) -> list[TrackerRun]:
        with self._locks[family]:
            if family not in self._runs:
                self._runs[family] = find_family(self._backend, family)
            return self._runs[family]

    def already_seen(self, family: str) -> list[TrackerRun]:
        return self._runs.get(family, [])


def find_family(backend: Backend, family: str) -> list[TrackerRun]:
    runs = []
    for stored in backend.find(family):
        record = codec.decode(stored.record, stored.name)
        runs.append(TrackerRun(family, stored, record or RunRecord(), unreadable=record is None))
    return runs
