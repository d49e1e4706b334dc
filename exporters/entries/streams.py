"""Steps that the reader and the replay apply to a stream of entries."""

import math
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any

from exporters.model import Entry, HistoryStats, Value
from exporters.trainer import is_training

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
    """Keeps the wanted series. An entry without any stays, so that positions in the history do not move."""
    mask = lru_cache(256)(lambda keys: [key in wanted for key in keys])
    return (keeping(entry, mask(entry.keys)) for entry in entries)


def comparable(value: Value) -> Value | None:
    """The value, or None for NaN, which is not equal to itself."""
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
    last_values: tuple[Value, ...] = ()
    trains = False
    first_at_step: Entry | None = None
    at_step: dict[str, Value] = {}  # most steps have one entry, so this is filled only for a second one
    for entry in entries:
        step, found.end_ms, keys, values, _, closing = entry
        found.entries += 1
        if keys != known_keys:
            found.last_values.update(zip(known_keys, last_values))
            known_keys, trains = keys, is_training(keys)
            found.keys.update(dict.fromkeys(keys))
            found.first_trained = found.first_trained or (entry if trains else None)
        last_values = values
        _note_odd_values(entry, found)
        if trains:
            found.last_trained = entry
        if first_at_step is not None and first_at_step.step == step:
            at_step = at_step or first_at_step.metrics
            news = _not_yet_logged(entry, at_step)
            found.repeated.update(key for key in news.keys if key in at_step)
            at_step.update((key, value) for key, value in news.metrics.items() if key not in at_step)
        else:
            if step <= found.highest_step:
                found.revisited.add(step)
            else:
                found.highest_step = step
            first_at_step, at_step, news = entry, {}, entry
        if closing:
            found.closing_steps.append(step)
            found.closing_news.append(news)
        else:
            found.last_step = step
            found.steps.append(step)
    found.last_values.update(zip(known_keys, last_values))
    return found


def _not_yet_logged(entry: Entry, logged: dict[str, Value]) -> Entry:
    pairs = zip(entry.keys, entry.values)
    return keeping(entry, [key not in logged or comparable(logged[key]) != comparable(value) for key, value in pairs])


def _note_odd_values(entry: Entry, found: HistoryStats) -> None:
    """Notes texts, infinities and numbers that a float rounds."""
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
