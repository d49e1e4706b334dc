"""A source's points and a tracker's, held series by series, and offered to `matching.compare` step by step."""

from __future__ import annotations

import heapq
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from operator import gt, itemgetter
from typing import Any

from exporters.backends.contract import Point
from exporters.matching.points import Outline, Points
from exporters.model import Entry, Value, make_entry
from exporters.precision import Precision
from exporters.replay.earlier_readings import earlier_names, with_texts_restored
from exporters.replay.projection import ProjectedRun
from exporters.trainer import SUMMARY_KEYS, training_keys

SeriesKey = tuple[str, bool]  # the name, and whether the values are text
StepValue = tuple[int, Value]

_OUTLINE_ENTRIES = 64  # enough to show where a history begins


class Series:
    """Sixteen bytes a point: a tracker returns points in its own order, so both sides have to be held."""

    def __init__(self, is_text: bool = False, points: Iterable[StepValue] = ()) -> None:
        self.steps = array("q")
        self.values: Any = [] if is_text else array("d")
        for step, value in points:
            self.add(step, value)

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[StepValue]:
        return zip(self.steps, self.values)

    def add(self, step: int, value: Value) -> None:
        self.steps.append(step)
        self.values.append(value)

    def by_step(self) -> dict[int, list[Value]]:
        slots = defaultdict(list)
        for step, value in self:
            slots[step].append(value)
        return slots

    def without(self, steps: Collection[int]) -> Series:
        return Series(points=(point for point in self if point[0] not in steps)) if steps else self

    def in_step_order(self) -> Series:
        goes_back = any(map(gt, self.steps, self.steps[1:]))
        return Series(points=sorted(self, key=itemgetter(0))) if goes_back else self


class SourceHistory:
    """A source's points as the tracker would return them, even those that a filter keeps out."""

    def __init__(self, source: ProjectedRun, format_1_closing_steps: Collection[int] = ()) -> None:
        self.source = source
        self.series: dict[SeriesKey, Series] = {}
        self.closing_positions: defaultdict[SeriesKey, set[int]] = defaultdict(set)
        stored_value, main = source.backend.stored_value, source.main_series
        for entry in source.unfiltered_entries():
            # Where format 1 stored some closing entry, any held value but a training entry's may be from that.
            is_closing = entry.closing or (entry.step in format_1_closing_steps and main not in entry.keys)
            for name, value in zip(entry.keys, entry.values):
                value = stored_value(name, value)
                key = name, isinstance(value, str)
                if key not in self.series:
                    self.series[key] = Series(key[1])
                if is_closing:
                    self.closing_positions[key].add(len(self.series[key]))
                self.series[key].add(entry.step, value)

    @cached_property
    def numbers(self) -> dict[str, Series]:
        """By the source's keys, in step order, and without the closing entries."""
        numbers = {}
        for key, name in self.source.names.items():
            series = self.series.get((name, False), Series())
            if closing := self.closing_positions.get((name, False)):
                series = Series(points=(point for position, point in enumerate(series) if position not in closing))
            if series:
                numbers[key] = series.in_step_order()
        return numbers

    @cached_property
    def points(self) -> Points:
        source, stats = self.source, self.source.run.stats
        name = source.name_of("train_runtime")
        runtimes = [(each.step, each.metrics.get("train_runtime")) for each in stats.closing_news if each.summary]
        stored = [(step, source.backend.stored_value(name, value)) for step, value in runtimes if value is not None]
        return _points(self.numbers, stored, source.run.precision)


class TrackerHistory:
    """What a tracker's run holds of a source's series. `listed` may have a summary that its points lack."""

    def __init__(self, source: ProjectedRun, points: Iterable[Point], listed: Sequence[Point] = ()) -> None:
        self._source = source
        own = {source.names[key] for key in source.run.stats.keys}
        loss, runtime = map(source.name_of, ("train_loss", "train_runtime"))
        renamed = earlier_names(source)
        held = collect(with_texts_restored(source, points), {*own, loss, runtime, *renamed.values()})
        self.under_earlier_names = {name: held[old, False] for name, old in renamed.items() if (old, False) in held}
        self.series = {key: series for key, series in held.items() if key[0] in own}

        def values(name: str) -> list[StepValue]:
            return [*held.get((name, False), ()), *((each.step, each.value) for each in listed if each.name == name)]

        summary_steps = {step for step, _ in values(loss)}
        self._runtimes = [point for point in values(runtime) if point[0] in summary_steps] if summary_steps else []

    @property
    def last_step(self) -> int:
        return max((max(series.steps) for series in self.series.values()), default=-1)

    @cached_property
    def numbers(self) -> dict[str, Series]:
        """By the source's keys, in step order, and without the Trainer's summaries."""
        summary_steps = {step for step, _ in self._runtimes}
        held = ((key, self.series.get((name, False))) for key, name in self._source.names.items())
        return {
            key: series.without(summary_steps if key in SUMMARY_KEYS else ()).in_step_order()
            for key, series in held
            if series
        }

    def points(self, precision: Precision, left_out: Mapping[str, Collection[int]] | None = None) -> Points:
        """`left_out` has steps by the tracker's name of a series."""
        names, left_out = self._source.names, left_out or {}
        numbers = {key: series.without(left_out.get(names[key], ())) for key, series in self.numbers.items()}
        return _points(numbers, self._runtimes, precision)

    def latest_points(self, precision: Precision) -> Points | None:
        """Only the last value of each step that was trained more than once. None if no step was."""
        trained = {key: series for key, series in self.numbers.items() if training_keys((key,))}
        latest = {
            key: Series(points=dict(iter(series)).items())
            for key, series in trained.items()
            if len(set(series.steps)) < len(series)
        }
        return _points(latest, (), precision) if latest else None


def collect(points: Iterable[Point], names: Collection[str] | None = None) -> dict[SeriesKey, Series]:
    collected: dict[SeriesKey, Series] = {}
    for name, step, value in points:
        if names is None or name in names:
            key = name, isinstance(value, str)
            if key not in collected:
                collected[key] = Series(key[1])
            collected[key].add(step, value)
    return collected


def _points(numbers: Mapping[str, Series], runtimes: Iterable[StepValue], precision: Precision) -> Points:
    """Series with the same steps make up an entry. `runtimes` are those of the Trainer's summaries."""
    keys_by_steps: defaultdict[bytes, list[str]] = defaultdict(list)
    for key in sorted(filter(numbers.get, numbers)):
        keys_by_steps[numbers[key].steps.tobytes()].append(key)
    layouts = list(map(tuple, keys_by_steps.values()))
    summaries = sorted(Entry(step, 0, ("train_runtime",), (value,), True, True) for step, value in runtimes)

    def entries(keys: tuple[str, ...], first_step: int) -> Iterator[Entry]:
        steps = numbers[keys[0]].steps
        start = bisect_left(steps, first_step)
        rows = zip(*(memoryview(numbers[key].values)[start:] for key in keys))
        return (make_entry((step, 0, keys, row, False, False)) for step, row in zip(memoryview(steps)[start:], rows))

    def since(first_step: int) -> Iterable[Entry]:
        return heapq.merge(*(entries(keys, first_step) for keys in layouts), summaries, key=itemgetter(0))

    last_step = max([-1, *(numbers[keys[0]].steps[-1] for keys in layouts), *(each.step for each in summaries)])
    finished_at = last_step if summaries and summaries[-1].step == last_step else None
    outline = replace(Outline.of(islice(since(0), _OUTLINE_ENTRIES)), last_step=last_step, finished_at=finished_at)
    return Points(since, precision, outline)
