"""What the listing alone shows of a tracker's live runs, indexed so that a source is held against few of them."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from exporters.backends.contract import LiveRun
from exporters.model import Run, Value
from exporters.replay.live.losses import Losses
from exporters.replay.live.settings import Settings


class Glance(NamedTuple):
    live: LiveRun
    settings: Settings
    losses: tuple[Value, ...]
    last_step: int


class Glances:
    """Of the runs that have a loss. The indexes hold positions in the listing."""

    def __init__(self, listing: Iterable[LiveRun], loss_name: str) -> None:
        self._all = [glance for live in listing if (glance := _glance(live, loss_name)).losses]
        self._by_name: defaultdict[str, list[int]] = defaultdict(list)
        self._by_folder: defaultdict[str, list[int]] = defaultdict(list)
        self._by_loss: list[tuple[float, int]] = []
        self._not_finite: list[int] = []
        for position, glance in enumerate(self._all):
            self._by_name[glance.live.stored.name].append(position)
            self._by_folder[glance.settings.folder].append(position)
            for loss in glance.losses:
                if not isinstance(loss, str) and math.isfinite(loss):
                    self._by_loss.append((loss, position))
                else:
                    self._not_finite.append(position)
        self._by_loss.sort()

    def near(self, run: Run, settings: Settings, losses: Losses) -> list[Glance]:
        """At least those with the source's name, folder or one of its losses, and those that may continue it."""
        positions = {*self._by_name.get(run.name, ()), *self._with_a_loss_of(losses)}
        if settings.folder:
            positions.update(self._by_folder.get(settings.folder, ()))
        if not run.finished:
            unplaced = self._by_folder.get("", []) if settings.folder else range(len(self._all))
            positions.update(each for each in unplaced if self._all[each].last_step > losses.last_step)
        return [self._all[position] for position in sorted(positions)]

    def _with_a_loss_of(self, losses: Losses) -> Iterator[int]:
        if losses.has(math.nan):
            yield from self._not_finite
        end = 0
        for lowest, highest in losses.ranges():
            start = bisect_left(self._by_loss, (lowest, -1), end)
            end = bisect_right(self._by_loss, (highest, len(self._all)), start)
            yield from (position for _, position in self._by_loss[start:end])


def _glance(live: LiveRun, loss_name: str) -> Glance:
    samples = [point for point in live.samples if point.name == loss_name]
    losses, last_step = tuple(point.value for point in samples), max((point.step for point in samples), default=-1)
    return Glance(live, Settings(live.stored.details.params), losses, last_step)
