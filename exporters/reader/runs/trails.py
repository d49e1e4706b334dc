"""Compares histories by their values, at the coarser precision, where no checksum can."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice

from exporters.model import EPOCH, Entry, Value
from exporters.precision import FLOAT32, FOUR_DIGITS, Precision
from exporters.telling import TIMINGS, is_telling, telling

_SAMPLE = 12  # losses to look up from a trail's beginning, and as many from all along it
_MOST_CANDIDATES = 8


def agree(key: str, ours: Value, theirs: Value, precision: Precision) -> bool:
    if isinstance(ours, str) or isinstance(theirs, str):
        return ours == theirs
    if ours != ours:
        return theirs != theirs
    absolute = max(precision.absolute, precision.epoch if key == EPOCH else 0)
    try:
        return math.isclose(ours, theirs, rel_tol=precision.relative + FLOAT32, abs_tol=absolute)
    except OverflowError:  # an integer beyond every float
        return ours == theirs


class Trail:
    """What can tell a history from others: its losses, learning rates and timings."""

    def __init__(self, entries: Iterable[Entry], precision: Precision) -> None:
        self.precision = precision
        self.losses: dict[int, float] = {}
        self.marks: defaultdict[str, dict[int, tuple[Value, ...]]] = defaultdict(dict)
        self.ended_at: int | None = None  # the step of its closing summary, unless it trained on
        self.last_step = -1
        self.first_grad_norm: Value = math.nan
        for entry in entries:
            self._note(entry)
        steps = list(islice(self.losses, 2))
        self.first_step = steps[0] if steps else self.last_step
        self.interval = steps[1] - steps[0] if len(steps) > 1 else None

    def _note(self, entry: Entry) -> None:
        self.last_step = max(self.last_step, entry.step)
        metrics = entry.metrics
        if isinstance(loss := metrics.get("loss"), int | float):
            if not self.losses:
                self.first_grad_norm = metrics.get("grad_norm", math.nan)
            self.losses[entry.step], self.ended_at = loss, None
        if entry.summary:
            self.ended_at = entry.step
        elif entry.closing or not self.losses:  # a job may evaluate a step again, as it ends or as it resumes
            return
        for key in _marked(entry.keys):
            series = self.marks[f"summary/{key}" if entry.summary else key]
            series[entry.step] = (*series.get(entry.step, ()), metrics[key])

    @property
    def begins_late(self) -> bool:
        """As a resumed job does. Of a single loss it cannot be known."""
        return self.interval is None or self.first_step > self.interval + 1


@lru_cache(256)
def _marked(keys: tuple[str, ...]) -> list[str]:
    return [key for key in keys if key.endswith(("loss", "learning_rate", *TIMINGS))]


@dataclass
class Overlap:
    """What two trails show at the steps that both have."""

    values_part_at: float = math.inf
    timings_part_at: float = math.inf
    first_shared_timing: float = math.inf
    losses: dict[int, float] = field(default_factory=dict)  # those that agree

    @classmethod
    def of(cls, ours: Trail, theirs: Trail) -> Overlap:
        overlap = cls()
        for key, step, agrees in _agreements(ours, theirs):
            if key.endswith(TIMINGS) and agrees:
                overlap.first_shared_timing = min(overlap.first_shared_timing, step)
            elif key.endswith(TIMINGS):
                overlap.timings_part_at = min(overlap.timings_part_at, step)
            elif not agrees:
                overlap.values_part_at = min(overlap.values_part_at, step)
            elif key == "loss" and step in ours.losses:
                overlap.losses[step] = ours.losses[step]
        return overlap

    @property
    def parts_at(self) -> float:
        return min(self.values_part_at, self.timings_part_at)

    @property
    def parts(self) -> bool:
        return self.parts_at < math.inf

    @property
    def parts_in_values(self) -> bool:
        return self.values_part_at < math.inf

    @property
    def shares_a_timing(self) -> bool:
        return self.first_shared_timing < self.parts_at

    def telling_losses(self, before: float = math.inf) -> int:
        return len(telling(loss for step, loss in self.losses.items() if step < before))


def _agreements(ours: Trail, theirs: Trail) -> Iterator[tuple[str, int, bool]]:
    precision = ours.precision.coarsest(theirs.precision)
    for key in ours.marks.keys() & theirs.marks.keys():
        held, other = ours.marks[key], theirs.marks[key]
        for step in held.keys() & other.keys():
            yield key, step, any(agree(key, one, two, precision) for one in held[step] for two in other[step])


class LossIndex:
    """Finds the few owners that have a trail's losses, so that files and runs are not compared in pairs."""

    def __init__(self) -> None:
        self._by_step: defaultdict[int, list[tuple[float, int]]] = defaultdict(list)

    def add(self, trail: Trail, owner: int) -> None:
        for step, loss in trail.losses.items():
            if is_telling(loss):
                insort(self._by_step[step], (loss, owner))

    def likeliest(self, trail: Trail) -> list[int]:
        losses = [(step, loss) for step, loss in trail.losses.items() if is_telling(loss)]
        sample = dict(losses[:_SAMPLE] + losses[:: len(losses) // _SAMPLE + 1])
        votes: Counter[int] = Counter()
        for step, loss in sample.items():
            votes.update(self._owners(step, loss, trail.precision))
        return [owner for owner, _ in votes.most_common(_MOST_CANDIDATES)]

    def _owners(self, step: int, loss: float, precision: Precision) -> set[int]:
        held = self._by_step.get(step, [])
        margin = abs(loss) * 2 * FOUR_DIGITS + precision.absolute  # either side may be console output
        near = held[bisect_left(held, (loss - margin, -1)) : bisect_right(held, (loss + margin, math.inf))]
        return {owner for _, owner in near}
