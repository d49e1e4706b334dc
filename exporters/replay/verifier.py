"""Reads a run's points back, and holds them against its source."""

from __future__ import annotations

from exporters.backends.contract import Backend, Details
from exporters.errors import TrackerError
from exporters.model import Run
from exporters.replay.compare import Comparison
from exporters.replay.exporter import DELETED, Outcome
from exporters.replay.family import TrackerRun, find_family
from exporters.replay.match import best_match
from exporters.replay.parting import closest, explain_parting
from exporters.replay.projection import ProjectedRun
from exporters.replay.verdict import verdict

_ABSENT = "the tracker does not have this run"


class Verifier:
    def __init__(self, backend: Backend, follows_exports: bool) -> None:
        self._backend, self._follows_exports = backend, follows_exports
        self._families: dict[str, list[TrackerRun]] = {}

    def verify(self, run: Run, wanted: Details) -> Outcome:
        if refusal := self._backend.capabilities.append_refusal:
            raise TrackerError(f"there is nothing to verify against: {refusal}")
        relatives = self._relatives(run.fingerprint.family)
        match = best_match(run, relatives, self._backend)
        if match and match.target.stored.deleted:
            return Outcome("differs", match.target, error=DELETED)
        target = match.target if match else closest(run, relatives)
        if target is None:
            return Outcome("differs", error=_ABSENT)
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
