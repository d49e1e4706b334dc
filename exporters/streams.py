"""Steps that the reader and the replay apply to a stream of entries."""

from __future__ import annotations

import math
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any

from exporters.model import Entry, HistoryStats, Value

FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the first value that rounds to infinity


class Stream:
    """Entries that can be iterated again and again: each iteration calls `produce`."""

    def __init__(self, produce: Callable[[], Iterator[Entry]]) -> None:
        self._produce = produce

    def __iter__(self) -> Iterator[Entry]:
        return self._produce()


def keeping(entry: Entry, mask: Sequence[object]) -> Entry:
    return entry._replace(keys=tuple(compress(entry.keys, mask)), values=tuple(compress(entry.values, mask)))


def only(entries: Iterable[Entry], wanted: Collection[str]) -> Iterator[Entry]:
    """Entries stay even when no value does, so that positions in the history do not move."""
    mask = lru_cache(256)(lambda keys: [key in wanted for key in keys])
    return (keeping(entry, mask(entry.keys)) for entry in entries)


def comparable(value: Value) -> Value | None:
    """NaN is not equal to itself, so None stands in for it."""
    return value if value == value else None


def distinct(entries: Iterable[Entry], revisited: Collection[int]) -> Iterator[Entry]:
    """Takes out each value that the same metric already had at the same step."""
    seen_at: dict[int, set[tuple[str, Value | None]]] = {}
    previous: Entry | None = None
    for entry in entries:
        step = entry.step
        if previous is not None and previous.step == step:
            if step not in seen_at:  # most steps have one entry, so the set is built only for a second one
                seen_at[step] = set(zip(previous.keys, map(comparable, previous.values)))
        elif previous is not None and previous.step not in revisited:
            seen_at.pop(previous.step, None)
        previous = entry
        if step in seen_at or step in revisited:
            seen = seen_at.setdefault(step, set())
            points = list(zip(entry.keys, map(comparable, entry.values)))
            entry = keeping(entry, [point not in seen for point in points])
            seen.update(points)
        yield entry


def history_stats(entries: Iterable[Entry]) -> HistoryStats:
    found = HistoryStats()
    known_keys: tuple[str, ...] = ()
    at_step: list[Entry] = []
    merged: dict[str, Value] = {}
    highest = -1
    for entry in entries:
        step, found.end_ms, keys, _, _, closing = entry
        found.entries += 1
        if keys != known_keys:
            known_keys = keys
            found.keys.update(dict.fromkeys(keys))
        if closing:
            found.closing_steps.append(step)
        else:
            found.last_step = step
        if at_step and at_step[0].step == step:
            merged = merged or at_step[0].metrics
            for key, value in zip(keys, entry.values):
                if comparable(merged.setdefault(key, value)) != comparable(value):
                    found.repeated.add(key)
        else:
            if step <= highest:
                found.revisited.add(step)
            highest, at_step, merged = max(highest, step), [entry], {}
        _note_odd_values(entry, found)
    found.highest_step = highest
    return found


def _note_odd_values(entry: Entry, found: HistoryStats) -> None:
    values: Sequence[Any] = entry.values
    try:
        ordinary = math.hypot(*values) < 2**53  # one call rules out text, NaN, infinities and huge numbers
    except TypeError:
        ordinary = False
    if not ordinary:
        for key, value in zip(entry.keys, values):
            if isinstance(value, str):
                found.last_text[key] = value
            elif math.isinf(value):
                found.infinite.add(key)
            elif abs(value) >= FLOAT32_OVERFLOW:
                found.beyond_float32.add(key)
            if isinstance(value, int) and float(value) != value:
                found.beyond_float64.add(key)
        values = [value for value in values if not isinstance(value, str) and value == value]
    if not found.needs_float64:
        found.needs_float64 = array("f", values).tolist() != list(values)
