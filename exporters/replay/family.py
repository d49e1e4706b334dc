"""The runs of a tracker whose histories start alike."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from exporters.backends.contract import Backend, Point, StoredRun
from exporters.model import Entry
from exporters.replay import codec
from exporters.replay.record import RunRecord


@dataclass(eq=False)
class TrackerRun:
    """A run in the tracker, or one that a thread is about to create."""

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

    def look_again(self, backend: Backend, family: str) -> None:
        for each in find_family(backend, family):
            if each.stored.id == self.stored.id:
                self.stored, self.record, self.unreadable = each.stored, each.record, each.unreadable


def find_family(backend: Backend, family: str) -> list[TrackerRun]:
    runs = []
    for stored in backend.find(family):
        record = codec.decode(stored.record, stored.name)
        runs.append(TrackerRun(stored, record or RunRecord(), unreadable=record is None))
    return runs
