"""Checks a run in one pass: events that are the bytes which the entries encode to need not be taken apart."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from exporters.backends import Entry, tfevents
from exporters.backends.tensorboard.events import encode

_WALL_TIME_BYTES = 9  # an event's first field. Times are estimates, and are not compared.


def are_the_events_of(entries: Iterable[Entry], paths: Iterable[Path]) -> bool:
    """In this order, and with no other point of their series."""
    layouts: set[tuple[str, ...]] = set()
    other_tags: set[str] = set()

    def noting_layouts() -> Iterator[Entry]:
        for entry in entries:
            layouts.add(entry.keys)
            yield entry

    expected = (tfevents.unframe(framed)[_WALL_TIME_BYTES:] for framed in encode(noting_layouts()))
    awaited = next(expected, None)
    for record in chain.from_iterable(map(tfevents.read_records, paths)):
        if record[_WALL_TIME_BYTES:] == awaited:
            awaited = next(expected, None)
        elif (tags := _text_tags(record)) is None:
            return False
        else:
            other_tags |= tags
    return awaited is None and other_tags.isdisjoint(chain.from_iterable(layouts))


def _text_tags(record: bytes) -> set[str] | None:
    """Those of an event that describes the run. None for any other."""
    try:
        values = tfevents.parse_event(record).summary.value
    except tfevents.Damaged:
        return None
    if any(tfevents.scalar_of(value) is not None for value in values):
        return None
    return {value.tag.removesuffix(tfevents.TEXT_SUFFIX) for value in values}
