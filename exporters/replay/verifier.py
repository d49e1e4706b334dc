"""Reads a run's points back, and holds them against its source."""

from __future__ import annotations

from exporters.backends.contract import Backend, Details
from exporters.errors import TrackerError
from exporters.model import Run
from exporters.replay.compare import Comparison
from exporters.replay.exporter import DELETED, Outcome
from exporters.replay.family import TrackerRun, find_family
from exporters.replay.live.decision import leaves_room_for_live
from exporters.replay.live.repair import as_it_is
from exporters.replay.live.search import Search
from exporters.replay.match import best_match
from exporters.replay.parting import closest, explain_parting
from exporters.replay.projection import ProjectedRun
from exporters.replay.verdict import verdict

_ABSENT = "the tracker does not have this run"


class Verifier:
    def __init__(self, backend: Backend, follows_exports: bool) -> None:
        self._backend, self._follows_exports = backend, follows_exports
        self._families: dict[str, list[TrackerRun]] = {}

    def verify(self, run: Run, wanted: Details, live: Search | None) -> Outcome:
        if refusal := self._backend.capabilities.append_refusal:
            raise TrackerError(f"there is nothing to verify against: {refusal}")
        relatives = self._relatives(run.fingerprint.family)
        match = best_match(run, relatives, self._backend)
        likeness = live.best if live and leaves_room_for_live(match) else None
        if likeness and likeness.kind == "whole":
            return Outcome("verified", as_it_is(likeness), likeness.comparison.found)
        if match and match.target.stored.deleted:
            return Outcome("differs", match.target, error=DELETED)
        target = match.target if match else closest(run, relatives)
        if target is None:
            only_a_part = f"; live run {likeness}, holds a part of it" if likeness else ""
            return Outcome("differs", error=_ABSENT + only_a_part)
        comparison = match.comparison if match else None
        if comparison is None:
            source = ProjectedRun(run, self._backend, target.record.names)
            comparison = Comparison(source, target.record, target.points(self._backend))
        reasons = [] if match else [f"{_ABSENT}: {explain_parting(run, target, self._backend)}"]
        reasons += filter(None, [verdict(comparison, target, wanted)])
        return Outcome("differs" if reasons else "verified", target, comparison.compared, "; ".join(reasons) or None)

    def _relatives(self, family: str) -> list[TrackerRun]:
        if self._follows_exports:  # so any look-up is soon out of date
            return find_family(self._backend, family)
        if family not in self._families:
            self._families[family] = find_family(self._backend, family)
        return self._families[family]
