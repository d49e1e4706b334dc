"""Finds a source's live runs among thousands, reading few of them."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from exporters.backends.contract import Backend, LiveRun, StoredRun
from exporters.log import logger
from exporters.model import Run
from exporters.replay.compare import Series
from exporters.replay.live.likeness import Likeness, judge
from exporters.replay.live.losses import Losses
from exporters.replay.live.settings import same_folder, settings_differ
from exporters.replay.projection import ProjectedRun

_MOST_READ_IN_VAIN = 6  # for each source


class LiveRuns:
    """A tracker's, listed once. Safe for threads."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._lock = threading.Lock()
        self._losses: dict[LiveRun, Series] = {}

    @cached_property
    def _listing(self) -> list[LiveRun] | None:
        offered = self.backend.live_runs()
        return None if offered is None else list(offered)

    def all(self) -> list[LiveRun] | None:
        """None if the backend cannot see them."""
        with self._lock:
            return self._listing

    def behind(self, stored: StoredRun) -> LiveRun | None:
        return next((live for live in self.all() or () if live.stored.id == stored.id), None)

    def reserve(self, live: LiveRun) -> bool:
        """Whether it was still free: two branches can both begin with one live run."""
        with self._lock:
            was_free, live.adopted = not live.adopted, True
            return was_free

    def losses_of(self, live: LiveRun, name: str) -> Series:
        if live not in self._losses:
            series = Series(is_text=False)
            for _, step, loss in live.series(name):
                if not isinstance(loss, str):
                    series.add(step, loss)
            self._losses[live] = series
        return self._losses[live]


class _Signs(NamedTuple):
    """What the listing alone shows of a live run, the strongest first."""

    has_our_loss: bool
    has_our_folder: bool
    has_our_name: bool
    goes_further: bool


class Search:
    """For one source. It asks the tracker nothing until it is asked itself."""

    def __init__(self, run: Run, runs: LiveRuns) -> None:
        self.run, self.runs = run, runs
        self.unread = 0  # runs that may hold the source, but lay past the limit
        self._judged: dict[LiveRun, Likeness | None] = {}

    @cached_property
    def best(self) -> Likeness | None:
        """A whole run, or else the part that goes furthest."""
        holders = [each for each in self.related if each.kind != "leg"]
        return max(holders, key=lambda each: (each.kind == "whole", max(each.shared_steps)), default=None)

    @cached_property
    def related(self) -> list[Likeness]:
        return list(self._likenesses([live for live in self.runs.all() or () if not live.adopted]))

    def unmarked_legs(self, whole: StoredRun) -> list[Likeness]:
        others = [live for live in self.runs.all() or () if not live.adopted and live.stored.id != whole.id]
        likenesses = self._likenesses([live for live in others if live.can_be_marked])
        return [each for each in likenesses if each.kind != "whole" and not each.goes_beyond_the_source]

    @cached_property
    def _source(self) -> ProjectedRun:
        return ProjectedRun(self.run, self.runs.backend, {})

    @cached_property
    def _losses(self) -> Losses:
        return Losses(self._source)

    def _likenesses(self, lives: list[LiveRun]) -> Iterator[Likeness]:
        signs = {live: found for live in lives if (found := self._signs(live))}
        ranked = sorted(signs, key=lambda live: (signs[live], -abs(live.start_ms - self.run.start_ms)), reverse=True)
        in_vain = 0
        for position, live in enumerate(ranked):
            if in_vain == _MOST_READ_IN_VAIN:
                self.unread = sum(signs[each].has_our_loss or signs[each].goes_further for each in ranked[position:])
                return
            if likeness := self._judge(live):
                yield likeness
            else:
                in_vain += 1

    def _signs(self, live: LiveRun) -> _Signs | None:
        """None if it is not worth a request."""
        samples = [point for point in live.samples if point.name == self._source.loss]
        if not samples:
            return None
        ours, theirs = self.run.params, live.stored.details.params
        folder = same_folder(ours, theirs)
        signs = _Signs(
            has_our_loss=any(self._losses.has(point.value) for point in samples),
            has_our_folder=bool(folder),
            has_our_name=folder is None and live.stored.name == self.run.name,
            goes_further=folder is not False and any(point.step > self._losses.last_step for point in samples),
        )
        is_worth_it = any(signs[:-1]) or (signs.goes_further and not self.run.finished)
        return signs if is_worth_it and not settings_differ(ours, theirs) else None

    def _judge(self, live: LiveRun) -> Likeness | None:
        if live not in self._judged:
            shares_losses = self._losses.are_shared_by(self.runs.losses_of(live, str(self._source.loss)))
            found = self._judged[live] = judge(self._source, live) if shares_losses else None
            logger.debug("%s: live run %s is %s", self.run.name, live.stored.id, found.kind if found else "another")
        return self._judged[live]
