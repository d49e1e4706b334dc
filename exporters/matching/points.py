"""A history as the comparison sees it, whether it is in a file or in a tracker."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from exporters.matching.values import has_many_digits, is_informative
from exporters.model import Entry
from exporters.precision import Precision
from exporters.trainer import SeriesKind, kind_of, training_keys

_VALUES_PER_ENTRY = 6


class Sample(NamedTuple):
    step: int | None  # None if a tracker's listing does not say
    key: str
    value: float


@dataclass(frozen=True)
class Outline:
    """Where a history begins and ends. Its size does not depend on the history's."""

    first_step: int = 0  # of its first training entry; without any, of its first entry
    last_step: int = -1
    interval: int | None = None  # between its first two training entries
    finished_at: int | None = None  # the step of the Trainer's summary, unless training went on after it
    samples: tuple[Sample, ...] = ()  # for the index

    @property
    def begins_late(self) -> bool:
        """Whether the first logged step is known to be later than a fresh start's."""
        return self.interval is not None and self.first_step > self.interval + 1

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> Outline:
        trained: list[int] = []
        others: list[int] = []
        sampled: list[Entry] = []
        last_step, finished_at, last = -1, None, None
        for count, entry in enumerate(entries, 1):
            last_step = max(last_step, entry.step)
            if entry.summary:
                finished_at = entry.step
                sampled.append(entry)
            elif not entry.closing:
                finished_at, last = None, entry
                steps = trained if training_keys(entry.keys) else others
                if len(steps) < 2 and entry.step not in steps:
                    steps.append(entry.step)
                if count <= 4 or count & (count - 1) == 0:
                    sampled.append(entry)
        steps = trained or others or [last_step]
        sampled += [last] if last and last not in sampled else []
        # The runs of a sweep share their first step, so it would find them all.
        sampled = [entry for entry in sampled if entry.step > 1] or sampled
        samples = tuple(sample for entry in sampled for sample in samples_of(entry))
        return cls(steps[0], last_step, steps[1] - steps[0] if len(steps) > 1 else None, finished_at, samples)


def samples_of(entry: Entry) -> list[Sample]:
    """The few values of an entry that other trainings are least likely to have."""
    kinds = (SeriesKind.MEASURED, SeriesKind.TIMING)
    pairs = zip(entry.keys, entry.values)
    found = [Sample(entry.step, key, float(v)) for key, v in pairs if kind_of(key) in kinds and is_informative(v)]
    return ([sample for sample in found if has_many_digits(sample.value)] or found)[:_VALUES_PER_ENTRY]


@dataclass(frozen=True)
class Points:
    since: Callable[[int], Iterable[Entry]]  # the entries in order, under the source's keys; it may skip earlier steps
    precision: Precision
    outline: Outline
    has_every_entry: bool = False  # between its first step and its last, as a state file does
    # What only a tracker's run can show.
    conflict_step: int | None = None  # the first at which it differs in a text, or at a step that was trained again
    latest: Points | None = None  # the last value of each step that it has several times
    lacks_last_loss: bool = False  # it went on without the other side's last loss, which no checksum covers

    @classmethod
    def of(cls, entries: Iterable[Entry], precision: Precision, has_every_entry: bool = False) -> Points:
        """`entries` must bear being iterated again."""
        return cls(lambda step: entries, precision, Outline.of(entries), has_every_entry)


def by_step(entries: Iterable[Entry], first_step: int = 0) -> Iterator[tuple[int, list[Entry]]]:
    """The steps rise: where a history goes back, its entries are passed over until it is further than before."""
    step = first_step
    group: list[Entry] = []
    for entry in entries:
        if entry.step > step:
            if group:
                yield step, group
            step, group = entry.step, [entry]
        elif entry.step == step:
            group.append(entry)
    if group:
        yield step, group
