"""Finds a source's live runs among thousands, reading few of them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from exporters.backends.contract import LiveRun, StoredRun
from exporters.model import Run
from exporters.replay.live.glances import Glance
from exporters.replay.live.likeness import Likeness, judge
from exporters.replay.live.listing import LiveRuns
from exporters.replay.live.losses import Losses
from exporters.replay.live.settings import Settings
from exporters.replay.projection import ProjectedRun
from exporters.support.log import logger

_MOST_READ_IN_VAIN = 6  # for each source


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
        return list(self._likenesses([live for live in self._candidates if not live.adopted]))

    def unmarked_legs(self, whole: StoredRun) -> list[Likeness]:
        others = [live for live in self._candidates if not live.adopted and live.stored.id != whole.id]
        likenesses = self._likenesses([live for live in others if live.can_be_marked])
        return [each for each in likenesses if each.kind != "whole" and not each.goes_beyond_the_source]

    @cached_property
    def _source(self) -> ProjectedRun:
        return ProjectedRun(self.run, self.runs.backend, {})

    @cached_property
    def _losses(self) -> Losses:
        return Losses(self._source)

    def _likenesses(self, ranked: list[LiveRun]) -> Iterator[Likeness]:
        signs, in_vain = self._candidates, 0
        for position, live in enumerate(ranked):
            if in_vain == _MOST_READ_IN_VAIN:
                self.unread = sum(signs[each].has_our_loss or signs[each].goes_further for each in ranked[position:])
                return
            if likeness := self._judge(live):
                yield likeness
            else:
                in_vain += 1

    @cached_property
    def _candidates(self) -> dict[LiveRun, _Signs]:
        """Those that are worth a request, the likeliest first."""
        if not self.runs.all():
            return {}
        ours = Settings(self.run.params)
        glances = self.runs.glances(self._source.loss or "").near(self.run, ours, self._losses)
        found = [(each.live, signs) for each in glances if (signs := self._signs(each, ours))]
        return dict(sorted(found, key=lambda pair: (pair[1], -abs(pair[0].start_ms - self.run.start_ms)), reverse=True))

    def _signs(self, glance: Glance, ours: Settings) -> _Signs | None:
        folder = ours.same_folder(glance.settings)
        has_our_loss = any(map(self._losses.has, glance.losses))
        has_our_name = folder is None and glance.live.stored.name == self.run.name
        goes_further = folder is not False and glance.last_step > self._losses.last_step
        is_worth_it = has_our_loss or folder or has_our_name or (goes_further and not self.run.finished)
        if not is_worth_it or ours.differ_from(glance.settings):
            return None
        if not (has_our_loss or goes_further) and self._has_finished(glance.live):
            return None  # it parts from the source, and a leg never finishes
        return _Signs(has_our_loss, bool(folder), has_our_name, goes_further)

    def _has_finished(self, live: LiveRun) -> bool:
        closing_loss = self.runs.backend.metric_name("train_loss", ())
        return any(point.name == closing_loss for point in live.samples)

    def _judge(self, live: LiveRun) -> Likeness | None:
        if live not in self._judged:
            shares_losses = self._losses.are_shared_by(self.runs.losses_of(live, str(self._source.loss)))
            found = self._judged[live] = judge(self._source, live) if shares_losses else None
            logger.debug("%s: live run %s is %s", self.run.name, live.stored.id, found.kind if found else "another")
        return self._judged[live]
