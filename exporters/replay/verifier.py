"""Reads a run's points back, and holds them against its source."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from exporters.backends.abilities import WithQuickVerify
from exporters.backends.contract import Backend
from exporters.errors import TrackerError
from exporters.model import Entry, Run
from exporters.replay.compare import Comparison
from exporters.replay.exporter import DELETED, Job, Outcome
from exporters.replay.family import Families, TrackerRun, find_again
from exporters.replay.kin import Kin
from exporters.replay.live.decision import leaves_room_for_live
from exporters.replay.live.repair import as_it_is
from exporters.replay.match import Match, best_match, parting_step
from exporters.replay.parting import explain_parting
from exporters.replay.projection import ProjectedRun
from exporters.replay.verdict import describe, summary_faults, verdict

_ABSENT = "the tracker does not have this run"


class Verifier:
    def __init__(self, backend: Backend, kin: Kin, follows_exports: bool) -> None:
        self._backend, self._kin, self._follows_exports = backend, kin, follows_exports
        self._families = Families(backend)

    def verify(self, job: Job, exported_to: TrackerRun | None = None) -> Outcome:
        run, live = job.run, job.live
        if refusal := self._backend.capabilities.append_refusal:
            raise TrackerError(f"there is nothing to verify against: {refusal}")
        families = Families(self._backend) if self._follows_exports else self._families  # an export outdates look-ups
        match = self._match_with(run, exported_to)
        if match is None:
            match = best_match(run, families[run.fingerprint.family].candidates(run), self._backend)
        if match is None and not job.is_companion:
            match = self._kin.match(run, families, job.notices)
        likeness = live.best if live and leaves_room_for_live(match) else None
        if likeness and likeness.kind == "whole":
            return Outcome("verified", as_it_is(likeness), likeness.comparison.found)
        if match and match.target.stored.deleted:
            return Outcome("differs", match.target, error=DELETED)
        target = match.target if match else families[run.fingerprint.family].closest(run)
        if target is None:
            return Outcome("differs", error=f"live run {likeness}, holds a part of it" if likeness else _ABSENT)
        comparison = match.comparison if match else None
        if match and comparison is None and (points := self._exactly_held(match)):
            faults = describe(summary_faults(run, target, job.details))
            return Outcome("differs" if faults else "verified", target, points, faults)
        if comparison is None:
            source = ProjectedRun(run, self._backend, target.record.names, target.record.series_prefix)
            comparison = Comparison(source, target.record, target.points(self._backend))
        reasons = [] if match else [f"{_ABSENT}: {explain_parting(run, target, parting_step(comparison, target))}"]
        reasons += filter(None, [verdict(comparison, target, job.details)])
        return Outcome("differs" if reasons else "verified", target, comparison.compared, "; ".join(reasons) or None)

    def _match_with(self, run: Run, exported_to: TrackerRun | None) -> Match | None:
        """Spares each run of a sweep a look-up of all the others."""
        if exported_to is None or exported_to.record.live:
            return None
        return best_match(run, find_again(self._backend, exported_to), self._backend)

    def _exactly_held(self, match: Match) -> int:
        """How many of the source's own values there are, if the backend finds just those. Otherwise 0."""
        source = match.source
        layouts: Counter[tuple[str, ...]] = Counter()

        def counted() -> Iterator[Entry]:
            for entry in source.entries():
                if entry.values:
                    layouts[entry.keys] += 1
                    yield entry

        if not (
            isinstance(self._backend, WithQuickVerify) and self._backend.holds_exactly(match.target.stored, counted())
        ):
            return 0
        return sum(times * len(set(names) - source.derived) for names, times in layouts.items())
