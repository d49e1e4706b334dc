"""The token axis."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from exporters.matching.values import agree
from exporters.model import Entry, Value, make_entry
from exporters.precision import Precision
from exporters.trainer import LOGGED_TOKENS, TOKEN_COUNTERS, TOKENS, is_training


@dataclass
class _Counter:
    """Follows one of the file's token counters through the resumes that start it again."""

    rank: int | None = None  # its place among the counters
    step: int = -1  # of the last count
    count: int = 0
    total: int = 0  # with the counts of the earlier attempts
    restarts: set[int] = field(default_factory=set)

    def follows(self, rank: int, count: int, trains: bool) -> bool:
        """True if this count is to be used. An evaluation's is not, if its counter is worse than the training's."""
        if self.rank is None:
            return True
        return count > 0 and (trains or rank <= self.rank)

    def advance(self, entry: Entry, rank: int, count: int, precision: Precision) -> None:
        if count < self.count and agree("", count, self.count, precision.at(entry.step)):  # one of them is rounded
            count = self.count
        fell = count < self.count
        if fell and entry.closing:
            return
        if fell and entry.step > self.step:
            self.restarts.add(entry.step)
            self.total += count
        else:
            self.total += count - self.count
        self.rank, self.step, self.count = rank, entry.step, count


class TokenAxis:
    """Adds `tokens_seen`. It depends only on earlier entries, so a later checkpoint never changes what was exported."""

    def __init__(self, entries: Iterable[Entry], precision: Precision, names: tuple[str, ...] = TOKEN_COUNTERS) -> None:
        self._entries = entries
        self._names = names  # of the counters to follow, best first
        self._precision = precision
        # Both are known after one pass.
        self.restarts: set[int] = set()
        self.total = 0

    def __iter__(self) -> Iterator[Entry]:
        counter = _Counter()
        known_keys = None
        is_rounded_at = self._precision.is_rounded_at
        for entry in self._entries:
            step, time_ms, logged_keys, values, summary, closing = entry
            if logged_keys is not known_keys:
                known_keys, (keys, counters, trains) = logged_keys, _layout(logged_keys, self._names)
            rank, count = _best_count(values, counters)
            if rank is not None and counter.follows(rank, count, trains):
                counter.advance(entry, rank, count, self._precision)
            # A log may leave out a count that the state file has, so carrying the last one on would give the step two.
            if counter.rank is not None and (step == counter.step or not is_rounded_at(step)):
                yield make_entry((step, time_ms, keys, (*values, counter.total), summary, closing))
            else:
                yield entry._replace(keys=keys[:-1])
        self.restarts, self.total = counter.restarts, counter.total


def _best_count(values: tuple[Value, ...], counters: list[tuple[int, int]]) -> tuple[int | None, int]:
    """The rank and value of the best counter that is not 0, if there is one."""
    best = None
    for rank, position in counters:
        value = values[position]
        if not isinstance(value, str) and 0.0 <= value < math.inf:
            if value:
                return rank, int(value)
            best = rank
    return best, 0


@lru_cache(256)
def _layout(keys: tuple[str, ...], names: tuple[str, ...]) -> tuple[tuple[str, ...], list[tuple[int, int]], bool]:
    counters = [(rank, keys.index(name)) for rank, name in enumerate(names) if name in keys]
    return (*(LOGGED_TOKENS if key == TOKENS else key for key in keys), TOKENS), counters, is_training(keys)
