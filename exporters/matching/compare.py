"""Compares two histories step by step, in flat memory. No series needs a particular name."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from exporters.matching.points import Points, by_step
from exporters.matching.values import agree, has_many_digits, is_informative
from exporters.model import Entry, Value
from exporters.precision import Precision
from exporters.trainer import SeriesKind, kind_of, training_keys

ENOUGH_STEPS = 3  # so many steps with informative values do not agree by chance
_EVIDENCE = frozenset((SeriesKind.MEASURED, SeriesKind.TIMING))


class Timing(Enum):
    UNKNOWN = auto()
    SAME = auto()  # so one process logged both
    DIFFERENT = auto()


@dataclass
class Agreement:
    """What two histories show at the steps that both have, up to where their values diverge."""

    first_step: int | None = None  # the first and the last at which a measured value agrees, even a 0
    last_step: int | None = None
    informative_steps: int = 0  # at which such a value is finite, not 0 and not stuck; counted up to ENOUGH_STEPS
    has_exact_pair: bool = False  # past step 1, two such values agree at one step, one of them of many digits
    diverges_at: int | None = None  # the first step at which a value other than a timing differs
    schedule_differs: bool = False  # the epoch or the learning rate is among those values
    timing: Timing = Timing.UNKNOWN  # at the first step where both have one
    timing_differs_at: int | None = None
    summaries_differ: bool = False  # both have the Trainer's summary at one step, with another train_runtime
    shares_summary: bool = False  # the same, with one train_runtime
    is_superseded: bool = False  # theirs has our values, but trained some of those steps again with other ones
    is_last_loss_unchecked: bool = False

    @property
    def is_beyond_chance(self) -> bool:
        return self.informative_steps >= ENOUGH_STEPS or self.has_exact_pair

    @property
    def differs_at(self) -> int | None:
        """The first step at which any value differs, a timing too."""
        return self.diverges_at if self.timing_differs_at is None else self.timing_differs_at


def compare(ours: Points, theirs: Points) -> Agreement:
    """Begins at the later first training entry, since a resume may repeat an evaluation before that."""
    precision = ours.precision.least_exact(theirs.precision)
    start = max(ours.outline.first_step, theirs.outline.first_step)
    found = Agreement(is_last_loss_unchecked=theirs.lacks_last_loss)
    seen: set[tuple[str, Value]] = set()
    sides = _Side(ours), _Side(theirs)
    for step, mine, other in _aligned(by_step(ours.since(start), start), by_step(theirs.since(start), start)):
        if sides[0].logs_other_steps(step, mine, other, sides[1]):
            found.diverges_at = min(side.first_own_step for side in sides if side.first_own_step is not None)
        elif mine and other and _adds_nothing(found, mine, other, precision.at(step)):
            found.last_step = step
        elif mine and other:
            _compare_step(found, step, mine, other, precision.at(step), seen)
        if found.diverges_at is not None:
            break
    if found.diverges_at is None:
        found.diverges_at = theirs.conflict_step
    if theirs.latest and found.differs_at is None:
        found.is_superseded = compare(ours, theirs.latest).diverges_at is not None
    return found


def entries_agree(one: Entry, other: Entry, precision: Precision) -> bool:
    """Whether they are one log call: both have a measured value or a timing, and no number that both have differs."""
    keys, pick_ours, pick_theirs, kinds, as_float32 = _shared(one.keys, other.keys)
    if kinds.isdisjoint(_EVIDENCE):
        return False
    ours, theirs = pick_ours(one.values), pick_theirs(other.values)
    try:  # `agree` would say the same of an event file's values, one at a time
        if ours == theirs or (not precision.is_exact and as_float32(*ours) == as_float32(*theirs)):
            return True
    except (struct.error, OverflowError):  # text, or a huge number
        pass
    pairs = zip(keys, ours, theirs)
    return all(isinstance(a, str) or isinstance(b, str) or agree(key, a, b, precision) for key, a, b in pairs)


class _Shared(NamedTuple):
    """The keys that two entries both have, and how to pick their values from each."""

    keys: list[str]
    pick_ours: Callable[[Any], Any]
    pick_theirs: Callable[[Any], Any]
    kinds: set[SeriesKind]
    as_float32: Callable[..., bytes]


@lru_cache(256)
def _shared(ours: tuple[str, ...], theirs: tuple[str, ...]) -> _Shared:
    keys = [key for key in set(ours) & set(theirs) if kind_of(key) is not SeriesKind.IGNORED]

    def picker(own: tuple[str, ...]) -> Callable[[Any], Any]:
        places = list(map({key: place for place, key in enumerate(own)}.__getitem__, keys))
        return itemgetter(*places) if len(places) > 1 else lambda values: [values[place] for place in places]

    return _Shared(keys, picker(ours), picker(theirs), set(map(kind_of, keys)), struct.Struct(f"{len(keys)}f").pack)


def _adds_nothing(found: Agreement, mine: list[Entry], other: list[Entry], precision: Precision) -> bool:
    """The usual step of a long history: it agrees, and the earlier steps have shown all that it could."""
    if found.informative_steps < ENOUGH_STEPS or len(mine) != len(other):
        return False
    for one, two in zip(mine, other):
        if one.summary:
            return False
        if found.timing is Timing.UNKNOWN and SeriesKind.TIMING in _shared(one.keys, two.keys).kinds:
            return False
        if not entries_agree(one, two, precision):
            return False
    return True


def _compare_step(
    found: Agreement,
    step: int,
    mine: list[Entry],
    other: list[Entry],
    precision: Precision,
    seen: set[tuple[str, Value]],
) -> None:
    ours, theirs = _numbers(mine), _numbers(other)
    agreeing: defaultdict[SeriesKind, dict[str, Value]] = defaultdict(dict)
    differing = set()
    for key in ours.keys() & theirs.keys():
        value = next((one for one in ours[key] for two in theirs[key] if agree(key, one, two, precision)), None)
        if value is None:
            differing.add(kind_of(key))
        else:
            agreeing[kind_of(key)][key] = value
    if differing - {SeriesKind.TIMING, SeriesKind.IGNORED}:
        found.diverges_at, found.schedule_differs = step, SeriesKind.SCHEDULED in differing
        return
    if measured := agreeing[SeriesKind.MEASURED]:
        found.first_step, found.last_step = step if found.first_step is None else found.first_step, step
        if found.informative_steps < ENOUGH_STEPS:
            new = [pair for pair in measured.items() if is_informative(pair[1]) and pair not in seen]
            seen.update(new)
            values = {value for _, value in new}
            found.informative_steps += bool(new)
            found.has_exact_pair |= step > 1 and len(values) > 1 and any(map(has_many_digits, values))
    runtimes = [agree("", one, two, precision) for one in _runtimes(mine) for two in _runtimes(other)]
    found.summaries_differ |= bool(runtimes) and not any(runtimes)
    found.shares_summary |= any(runtimes)
    if SeriesKind.TIMING in differing and found.timing_differs_at is None:
        found.timing_differs_at = step
    if found.timing is Timing.UNKNOWN and found.timing_differs_at is not None:
        found.timing = Timing.DIFFERENT
    elif found.timing is Timing.UNKNOWN and (
        any(runtimes) or any(map(is_informative, agreeing[SeriesKind.TIMING].values()))
    ):
        found.timing = Timing.SAME


def _numbers(entries: list[Entry]) -> dict[str, list[Value]]:
    """Without the summary and the evaluations after it, which are gone if a run is trained further."""
    numbers: defaultdict[str, list[Value]] = defaultdict(list)
    for entry in entries:
        for key, value in zip(entry.keys, entry.values) if not (entry.closing or entry.summary) else ():
            if not isinstance(value, str):
                numbers[key].append(value)
    return numbers


def _runtimes(entries: list[Entry]) -> list[Value]:
    return [entry.metrics["train_runtime"] for entry in entries if entry.summary and "train_runtime" in entry.keys]


class _Side:
    """Two branches need not have a step in common after they diverge, since they can log at different steps."""

    def __init__(self, points: Points) -> None:
        self._has_every_entry = points.has_every_entry
        self._trained: frozenset[str] = frozenset()  # the keys of its latest training entry
        self.first_own_step: int | None = None  # the first at which only this side has a training entry

    def logs_other_steps(self, step: int, mine: list[Entry], other: list[Entry], them: _Side) -> bool:
        """Whether the entries that one side lacks are more than a gap in its copy."""
        ours, theirs = self._note(mine), them._note(other)
        if bool(ours) == bool(theirs):
            return False
        has, lacks = (self, them) if ours else (them, self)
        if not has._trained & lacks._trained:  # a series that only one of the two records
            return False
        has.first_own_step = step if has.first_own_step is None else has.first_own_step
        return lacks._has_every_entry or lacks.first_own_step is not None

    def _note(self, entries: list[Entry]) -> frozenset[str]:
        for entry in entries:
            if not (entry.closing or entry.summary) and (keys := training_keys(entry.keys)):
                self._trained = keys
                return keys
        return frozenset()


def _aligned(
    ours: Iterable[tuple[int, list[Entry]]], theirs: Iterable[tuple[int, list[Entry]]]
) -> Iterator[tuple[int, list[Entry], list[Entry]]]:
    """Each step of either side, until one of them ends."""
    ours, theirs = iter(ours), iter(theirs)
    mine, other = next(ours, None), next(theirs, None)
    while mine and other:
        step = min(mine[0], other[0])
        yield step, mine[1] if mine[0] == step else [], other[1] if other[0] == step else []
        mine = next(ours, None) if mine[0] == step else mine
        other = next(theirs, None) if other[0] == step else other
