"""What a live run is to a source, judged by all of its points. A wrong match is worse than none."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from exporters.backends.contract import LiveRun, Point
from exporters.model import SUMMARY_KEYS, Value
from exporters.replay.compare import FLOAT32_STEP, Comparison
from exporters.replay.live.settings import Settings
from exporters.replay.projection import ProjectedRun
from exporters.replay.record import RunRecord
from exporters.telling import SEVERAL, TIMINGS, telling

Kind = Literal["whole", "part", "leg"]


@dataclass(frozen=True)
class Likeness:
    live: LiveRun
    kind: Kind
    comparison: Comparison
    shared_steps: list[int]  # of the losses that agree, before the two part

    @property
    def goes_beyond_the_source(self) -> bool:
        return self.kind != "leg" and self.comparison.last_held_step > self.comparison.source.run.stats.highest_step

    def __str__(self) -> str:
        stored = self.live.stored
        known_as = stored.name if stored.id == stored.name else f"{stored.name} ({stored.id[:8]})"
        return f"{known_as}, steps {min(self.shared_steps)} to {max(self.shared_steps)}"


def judge(source: ProjectedRun, live: LiveRun) -> Likeness | None:
    ending = _Ending(source, live.samples)
    comparison = Comparison(source, RunRecord(live=True), ending.noted_in(source.backend.read(live.stored)))
    parting = min(_parting_steps(comparison, ending), default=math.inf)
    shared = [(step, loss) for step, loss in comparison.agreeing(source.loss or "") if step < parting]
    loss_count = len(telling(loss for _, loss in shared))
    shares_a_timing = ending.is_the_sources or _shares_a_timing(comparison, parting)
    folder = Settings(source.run.params).same_folder(Settings(live.stored.details.params))

    if parting == math.inf and any(True for _ in comparison.superseded_steps(source.loss or "")):
        return None  # the source is a branch that this run has abandoned
    if ending.is_elsewhere(comparison.last_held_step) and not (shares_a_timing or folder):
        return None  # as in a sweep over the number of epochs

    kind: Kind
    if parting < math.inf:
        parts_in_its_losses = bool(comparison.losses and comparison.losses.conflicts)
        is_same_job = shares_a_timing or (bool(folder) and parts_in_its_losses)
        kind, is_certain = "leg", loss_count >= SEVERAL and is_same_job and not ending.is_there
    elif _has_all_that_callbacks_log(comparison):
        is_distinctive = loss_count >= SEVERAL and folder is not False
        kind, is_certain = "whole", is_distinctive or (loss_count > 0 and shares_a_timing)
    else:
        kind, is_certain = "part", loss_count >= SEVERAL and (shares_a_timing or folder is not False)
    return Likeness(live, kind, comparison, [step for step, _ in shared]) if is_certain else None


class _Ending:
    """A live run's closing summary. It is no part of a history, but may be all that tells a repeat from the source."""

    def __init__(self, source: ProjectedRun, samples: Iterable[Point]) -> None:
        self._loss, self._runtime = (source.backend.metric_name(key, ()) for key in ("train_loss", "train_runtime"))
        self._held: defaultdict[tuple[str, int], list[Value]] = defaultdict(list)
        summaries = [entry for entry in source.run.stats.closing_news if entry.summary]
        self.step = summaries[-1].step if summaries else -1
        self._sources_runtime = summaries[-1].metrics.get("train_runtime") if summaries else None
        self._sources_last_step = source.run.stats.last_step
        for point in samples:
            self._note(point)

    def noted_in(self, points: Iterable[Point]) -> Iterator[Point]:
        for point in points:
            self._note(point)
            yield point

    def _note(self, point: Point) -> None:
        if point.name in (self._loss, self._runtime):
            self._held[point.name, point.step].append(point.value)

    @property
    def is_there(self) -> bool:
        return any(name == self._loss for name, _ in self._held)

    @property
    def is_the_sources(self) -> bool:
        return any(self._agreements())

    @property
    def is_another(self) -> bool:
        return bool(self._agreements()) and not self.is_the_sources

    def is_elsewhere(self, last_held_step: int) -> bool:
        """Whether one of the two trainings ended at a step that the other went past."""
        steps = {step for name, step in self._held if name == self._loss}
        if self.step in steps:
            return False
        if last_held_step < self._sources_last_step:
            return last_held_step in steps
        return self.step == self._sources_last_step < last_held_step

    def _agreements(self) -> list[bool]:
        ours = self._sources_runtime
        if not isinstance(ours, int | float) or (self._loss, self.step) not in self._held:
            return []
        runtimes = [each for each in self._held.get((self._runtime, self.step), ()) if not isinstance(each, str)]
        return [math.isclose(ours, each, rel_tol=FLOAT32_STEP) for each in runtimes]


def _parting_steps(comparison: Comparison, ending: _Ending) -> Iterator[int]:
    if comparison.first_conflict is not None:
        yield comparison.first_conflict
    if losses := comparison.losses:
        last_step = comparison.source.run.stats.last_step
        yield from (step for step, _ in losses.extra if step <= last_step)
    if ending.is_another:
        yield ending.step


def _shares_a_timing(comparison: Comparison, before_step: float) -> bool:
    names = [name for key, name in comparison.source.names.items() if key.endswith(TIMINGS)]
    return any(step < before_step for name in names for step, _ in comparison.agreeing(name))


def _has_all_that_callbacks_log(comparison: Comparison) -> bool:
    """They log an entry's top-level numbers, and may put the summary's, or a later evaluation, elsewhere."""
    source = comparison.source
    keys = [key for key, origin in source.run.metrics.items() if origin == key and key not in SUMMARY_KEYS]
    return not any(comparison.lacks_history_of(source.names[key]) for key in keys)
