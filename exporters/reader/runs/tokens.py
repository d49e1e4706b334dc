"""The token axis."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache

from exporters.model import TOKEN_COUNTERS, TOKENS, Entry

LOGGED_TOKENS = TOKENS + "_logged"  # where a file's own tokens_seen goes when we derive the axis


class TokenAxis:
    """Adds `tokens_seen`. It depends only on earlier entries, so a later checkpoint never changes what was exported."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._entries = entries
        # Both are known after one pass.
        self.restarts: set[int] = set()
        self.total = 0

    def __iter__(self) -> Iterator[Entry]:
        carried = last_count = 0
        last_step = -1
        following: int | None = None  # the rank of the counter in use
        for entry in self._entries:
            keys, counters, trains = _layout(entry.keys)
            rank, count = _best_count(entry, counters)
            if rank is not None and (following is None or (count and (trains or rank <= following))):
                if count < last_count and not entry.closing and entry.step > last_step:
                    carried += last_count
                    self.restarts.add(entry.step)
                if count >= last_count or not entry.closing:
                    following, last_count, last_step = rank, count, entry.step
            if following is None:
                yield entry._replace(keys=keys[:-1])
            else:
                yield Entry(entry.step, entry.time_ms, keys, (*entry.values, carried + last_count), *entry[4:])
        self.total = carried + last_count


def _best_count(entry: Entry, counters: list[tuple[int, int]]) -> tuple[int | None, int]:
    """The rank and value of the best counter that is not 0, if there is one."""
    best = None
    for rank, position in counters:
        value = entry.values[position]
        if not isinstance(value, str) and 0 <= value < math.inf:
            if value:
                return rank, int(value)
            best = rank
    return best, 0


@lru_cache(256)
def _layout(keys: tuple[str, ...]) -> tuple[tuple[str, ...], list[tuple[int, int]], bool]:
    counters = [(rank, keys.index(name)) for rank, name in enumerate(TOKEN_COUNTERS) if name in keys]
    return (*(LOGGED_TOKENS if key == TOKENS else key for key in keys), TOKENS), counters, "loss" in keys
