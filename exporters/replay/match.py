"""Which of a tracker's runs a source is, and what that run lacks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from exporters.backends.contract import Backend
from exporters.errors import TrackerError
from exporters.model import Entry, Run, make_entry
from exporters.replay import evidence
from exporters.replay.compare import Comparison
from exporters.replay.family import TrackerRun
from exporters.replay.projection import ProjectedRun
from exporters.replay.record import RunRecord, point_checksum
from exporters.support.checksums import Checksums
from exporters.support.log import logger
from exporters.telling import SEVERAL, telling

Partings = dict[TrackerRun, int]  # for runs whose points were read, the step at which they part from the source


@dataclass(frozen=True)
class Match:
    target: TrackerRun
    record: RunRecord  # as it was when the two were matched
    source: ProjectedRun
    comparison: Comparison | None = None  # if the record did not settle it

    def lacking(self) -> Iterator[Entry]:
        """One for each entry of the source, with only the values that the run lacks."""
        return self.comparison.missing_entries() if self.comparison else self._after_the_claim()

    @cached_property
    def lacks_points(self) -> bool:
        run = self.source.run
        if self.comparison is None:  # the two usual cases cost no pass over the entries
            if evidence.is_the_claim(run, self.record):
                return False
            if "loss" in run.metrics and len(run.fingerprint.loss_checksums) > self.record.loss_count:
                return True
        return any(entry.values for entry in self.lacking())

    @property
    def is_doubtful(self) -> bool:
        """The run went on without the source's last loss, and no checksum shows that the loss is the run's."""
        comparison = self.comparison
        if not (comparison and (losses := comparison.losses)):
            return False
        went_further = self.record.complete or comparison.last_held_step > losses.wanted.steps[-1]
        if not (losses.extra or (self.record.claim.omitted and went_further)):
            return False
        run = self.source.run
        is_shorter = len(run.fingerprint.loss_checksums) < self.record.loss_count
        is_unchecked = evidence.common_losses(run, self.record).agreeing < len(run.fingerprint.loss_checksums)
        lacks_last_loss = bool(losses.missing[-1])
        return is_shorter and is_unchecked and lacks_last_loss and self.lacks_points

    def _after_the_claim(self) -> Iterator[Entry]:
        record = self.record
        claimed, position = record.claim.entry_count, 0
        for entry in self.source.entries():
            position += not entry.closing
            is_new = entry.step > record.last_step if entry.closing else position > claimed
            yield entry if is_new else make_entry((entry.step, entry.time_ms, (), (), entry.summary, entry.closing))


def best_match(
    run: Run, relatives: Iterable[TrackerRun], backend: Backend, partings: Partings | None = None
) -> Match | None:
    """Living runs come before deleted ones, and the newest copy before earlier ones. Adds to `partings`."""
    partings = {} if partings is None else partings
    for _, equals in groupby(sorted(relatives, key=_precedence, reverse=True), _precedence):
        candidates = (each for each in equals if not evidence.is_another_run(run, each.record))
        if best := _best_of(match for each in candidates if (match := _examine(run, each, backend, partings))):
            if best.target.unreadable:
                raise _damaged(best.target)
            return best
    return None


def _best_of(matches: Iterable[Match]) -> Match | None:
    """Nothing can be closer than a run that holds this very source, so the others go unread."""
    found = []
    for match in matches:
        if match.record.complete and evidence.is_the_claim(match.source.run, match.record) and not match.lacks_points:
            return match
        found.append(match)
    return found[0] if len(found) == 1 else max(found, key=_closeness, default=None)


def _precedence(candidate: TrackerRun) -> tuple[bool, bool, int]:
    return not candidate.unreadable, not candidate.stored.deleted, candidate.record.copy


def _closeness(match: Match) -> tuple[bool, int, bool, bool]:
    lacking = sum(len(entry.values) for entry in match.lacking())
    return not match.is_doubtful, -lacking, evidence.is_the_claim(match.source.run, match.record), match.record.complete


def _examine(run: Run, candidate: TrackerRun, backend: Backend, partings: Partings) -> Match | None:
    with candidate.busy:  # waits for a thread that is writing to it
        if candidate.is_gone:
            return None
        if candidate.failed:
            raise TrackerError(f"an export to a run with the same history, {candidate.stored.name}, has just failed")
        sources = (ProjectedRun(run, backend, candidate.record.names, each) for each in _prefixes(run, candidate))
        return next(filter(None, (_examine_as(source, candidate, partings) for source in sources)), None)


def _prefixes(run: Run, candidate: TrackerRun) -> set[str]:
    """A damaged record does not say whether the series have one."""
    return {run.series_prefix, ""} if candidate.unreadable else {candidate.record.series_prefix}


def _examine_as(source: ProjectedRun, candidate: TrackerRun, partings: Partings) -> Match | None:
    run, backend = source.run, source.backend
    reason = evidence.reason_to_read(run, candidate)
    if reason is None:
        return Match(candidate, candidate.record, source)
    if candidate.stored.deleted:
        return Match(candidate, candidate.record, source) if _is_vouched_for(run, candidate) else None
    if backend.capabilities.append_refusal:
        return _examine_without_points(source, candidate, backend.capabilities.append_refusal)
    logger.debug("%s: reading the points of run %s, since %s", run.name, candidate.stored.name, reason)
    comparison = Comparison(source, candidate.record, candidate.points(backend))
    if (step := parting_step(comparison, candidate)) is not None:
        partings[candidate] = step
        return None
    is_of_the_family = candidate.family == run.fingerprint.family
    has_enough_in_common = comparison.shares_a_value if is_of_the_family else _shares_losses(comparison)
    if _is_vouched_for(run, candidate) or has_enough_in_common:
        return Match(candidate, candidate.record, source, comparison)
    return None


def _shares_losses(comparison: Comparison) -> bool:
    """Several, or all that the shorter of the two has."""
    shared = telling(loss for _, loss in comparison.agreeing(comparison.source.loss or ""))
    losses = comparison.losses
    one_has_no_others = losses is None or not losses.extra or not any(losses.missing)
    return len(shared) >= SEVERAL or (bool(shared) and one_has_no_others)


def _is_vouched_for(run: Run, candidate: TrackerRun) -> bool:
    """Histories that start without a loss can be of one family and have nothing in common."""
    record = candidate.record
    return evidence.common_losses(run, record).agreeing > 0 or evidence.shares_its_entries(run, record)


def parting_step(comparison: Comparison, candidate: TrackerRun) -> int | None:
    """The first step at which the points show the source and the run to be two trainings."""
    steps = [comparison.first_conflict, _first_loss_out_of_place(comparison, candidate)]
    return min((step for step in steps if step is not None), default=None)


def _first_loss_out_of_place(comparison: Comparison, candidate: TrackerRun) -> int | None:
    """Two branches need not meet in a slot, since they can log at different steps."""
    record, losses = candidate.record, comparison.losses
    if losses is None or not losses.extra or not any(losses.missing):
        return None
    run = comparison.source.run
    if evidence.common_losses(run, record).agreeing == len(run.fingerprint.loss_checksums):
        return None  # every loss of the source is the run's, so what it lacks is a hole
    missing_steps = [step for step, _ in losses.missing_points()]
    first_extra = min(step for step, _ in losses.extra)
    may_have_holes = not record.complete or candidate.stored.damaged or record.precision.is_coarse_throughout
    if may_have_holes and first_extra > max(missing_steps):
        return None
    return min(first_extra, *missing_steps)


def _examine_without_points(source: ProjectedRun, candidate: TrackerRun, refusal: str) -> Match | None:
    """Such a run's record keeps every checksum, and its entries are compared by those."""
    run, record = source.run, candidate.record
    if candidate.unreadable:
        raise _damaged(candidate)
    recorded = record.claim.entry_checksums
    both_exact = run.precision.is_exact and record.precision.is_exact and isinstance(recorded, Checksums)
    if both_exact and not evidence.shares_its_entries(run, record):
        return None
    if not _is_vouched_for(run, candidate):
        return None
    is_earlier = len(run.fingerprint.entry_checksums) <= record.claim.entry_count
    ending = {point_checksum(*point) for point in source.closing_points()}
    if is_earlier and both_exact and not record.claim.omitted and ending <= record.closing_points:
        return Match(candidate, candidate.record, source)
    raise cannot_change(refusal)


def cannot_change(refusal: str) -> TrackerError:
    return TrackerError(f"the run has grown or changed since it was exported, and {refusal}")


def _damaged(candidate: TrackerRun) -> TrackerError:
    return TrackerError(f"our record in run {candidate.stored.name} is damaged, so what it holds is unknown")
