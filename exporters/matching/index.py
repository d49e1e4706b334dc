"""Finds the few histories that share values with another, so that they are not all compared in pairs."""

import math
from bisect import bisect_left, bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from operator import itemgetter
from typing import Generic, TypeVar

from exporters.matching.points import Sample
from exporters.matching.values import margin
from exporters.model import Entry
from exporters.precision import EXACT, Precision

MOST_CANDIDATES = 4  # of those that the index finds for one history, so many are worth matching
Owner = TypeVar("Owner", bound=Hashable)
_value = itemgetter(0)


class SampleIndex(Generic[Owner]):
    """Holds a few values of each of many histories. A whole history is streamed past them."""

    def __init__(self) -> None:
        self._samples: dict[int | None, defaultdict[str, list[tuple[float, Owner]]]] = {}  # by step and key; sorted
        self._precision = EXACT

    def add(self, owner: Owner, samples: Iterable[Sample], precision: Precision) -> None:
        self._precision = self._precision.least_exact(precision)
        for step, key, value in samples:
            if math.isfinite(value):
                insort(self._samples.setdefault(step, defaultdict(list))[key], (value, owner), key=_value)

    def hits(self, entries: Iterable[Entry], precision: Precision) -> Counter[Owner]:
        """For each owner, how many of its samples are close to a value of these entries."""
        precision = precision.least_exact(self._precision)
        found: Counter[Owner] = Counter()
        at_any_step = self._samples.get(None)
        for entry in entries if self._samples else ():
            for samples in filter(None, (self._samples.get(entry.step), at_any_step)):
                for key, value in zip(entry.keys, entry.values):
                    if (held := samples.get(key)) and not isinstance(value, str) and math.isfinite(value):
                        reach = margin(key, value, precision)
                        start = bisect_left(held, value - reach, key=_value)
                        if (end := bisect_right(held, value + reach, start, key=_value)) > start:
                            found.update(map(itemgetter(1), held[start:end]))
        return found
