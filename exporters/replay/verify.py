"""Reads a run's points back, and says which differences from its source are faults."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from exporters.backends.abilities import WithQuickVerify
from exporters.backends.contract import Backend, Details
from exporters.errors import TrackerError
from exporters.model import Entry, Run
from exporters.replay.decide import DELETED, Job, Outcome, leaves_room_for_live
from exporters.replay.difference import Difference, Differences, Fault, describe
from exporters.replay.identify.candidates import Families, RecordListing, TrackerRun, find_again
from exporters.replay.identify.examining import Match, by_points, examine, projected
from exporters.replay.identify.exported import ExportedSearch, are_one_training, best_of, why_another
from exporters.replay.record import claim
from exporters.replay.record.fields import RunRecord, TrainingProgress
from exporters.trainer import SUMMARY_KEYS

_ABSENT = "the tracker does not have this run"


class Verifier:
    def __init__(self, backend: Backend, families: Families, listing: RecordListing, follows_exports: bool) -> None:
        self._backend, self._families, self._listing = backend, families, listing
        self._follows_exports = follows_exports

    def verify(self, job: Job, exported_to: TrackerRun | None = None) -> Outcome:
        run = job.run
        if refusal := self._backend.capabilities.append_refusal:
            raise TrackerError(f"there is nothing to verify against: {refusal}")
        families = Families(self._backend) if self._follows_exports else self._families  # an export outdates look-ups
        match = self._find(job, families, exported_to)
        live = job.live.best if job.live and leaves_room_for_live(match) else None
        if live and live.is_whole:
            return Outcome("verified", live.as_it_is(), live.differences.found)
        if match and match.target.stored.deleted:
            return Outcome("differs", match.target, error=DELETED)
        if match:
            outcome = self._check(match, job.details)
            error = "; ".join(filter(None, [outcome.error, self._second_run(job, match)]))
            return outcome._replace(status="differs", error=error) if error else outcome
        closest = families[run.fingerprint.family].closest(run)
        if closest is None:
            return Outcome("differs", error=f"live run {live}, holds a part of it" if live else _ABSENT)
        other = by_points(projected(run, closest, self._backend), closest, "it is the closest run")
        outcome = self._check(other, job.details)
        reasons = [f"{_ABSENT}: {why_another(other)}", outcome.error]
        return outcome._replace(status="differs", error="; ".join(filter(None, reasons)))

    def _find(self, job: Job, families: Families, exported_to: TrackerRun | None) -> Match | None:
        run, backend = job.run, self._backend
        is_known = exported_to and not exported_to.record.live  # spares each run of a sweep a look-up of all the others
        known = find_again(backend, exported_to) if exported_to and is_known else []
        found = best_of(known, lambda candidate: examine(run, candidate, backend))
        return found or ExportedSearch(run, backend, families, None if job.is_companion else self._listing).best

    def _second_run(self, job: Job, match: Match) -> str | None:
        """A sentence on another of our runs that holds the same training, unless --new-run asked for it."""
        run, ours = job.run, match.target
        if job.is_companion or ours.record.live or match.judgement.doubt:
            return None

        def rules_out(record: RunRecord) -> bool:
            return record.live or record.copy != ours.record.copy or record == ours.record

        for other in ExportedSearch(run, self._backend, self._families, self._listing, rules_out).copies():
            stored = other.target.stored
            if stored.id != ours.stored.id and not stored.deleted and are_one_training(match, other):
                second = f"run {stored.name} ({stored.id})"
                return f"the tracker has this training twice, also as {second}; --replace leaves one run"
        return None

    def _check(self, match: Match, wanted: Details) -> Outcome:
        source, target, differences = match.source, match.target, match.differences
        faults: Iterable[Fault] = _summary_faults(source.run, target, wanted)
        points = 0 if differences else self._exactly_held(match)
        if not points:
            differences = differences or Differences.of(source, match.record, target.points(self._backend))
            points, faults = differences.compared, chain(_point_faults(differences, match.record), faults)
        error = describe(faults)
        return Outcome("differs" if error else "verified", target, points, error)

    def _exactly_held(self, match: Match) -> int:
        """How many of the source's own values there are, if the backend finds just those. Otherwise 0."""
        source = match.source
        layouts: Counter[tuple[str, ...]] = Counter()

        def counted() -> Iterator[Entry]:
            for entry in source.entries():
                if entry.values:
                    layouts[entry.keys] += 1
                    yield entry

        backend = self._backend
        if not (isinstance(backend, WithQuickVerify) and backend.holds_exactly(match.target.stored, counted())):
            return 0
        return sum(times * len(set(names) - source.derived) for names, times in layouts.items())


def _point_faults(differences: Differences, record: RunRecord) -> Iterator[Fault]:
    source = differences.source
    # The release that exported it may not have known its token counter. The next export adds the axis.
    never_sent = source.derived if not record.claim.has_tokens and claim.is_the_claim(source.run, record) else ()
    for (name, _), difference in differences.by_series.items():
        if name in source.wanted and name not in never_sent:
            yield from _series_faults(differences, record, name, difference)


def _series_faults(differences: Differences, record: RunRecord, name: str, difference: Difference) -> Iterator[Fault]:
    source = differences.source
    extra = dict(difference.extra)
    for step, value in difference.missing_points():
        if step in extra:
            yield Fault(step, f"{name} at step {step} is {extra.pop(step)!r:.80}, not {value!r:.80}")
        elif not differences.has_under_earlier_name(name, step, value):
            yield Fault(step, f"{name} at step {step} is missing")

    is_main = name == source.main_series
    is_only_source = claim.is_the_claim(source.run, record) and not record.pieced
    # Another row at the same step repeats the axes and may repeat an evaluation, but never the training loss.
    judges_doubles = is_main or is_only_source or not source.backend.capabilities.keeps_rows
    if judges_doubles and not record.live:  # the callbacks themselves log some points twice
        yield from (Fault.doubled(name, step) for step, _ in difference.doubled)

    judged_before = math.inf if is_only_source else _first_step_of_later_training(source.run, record)
    closing_steps = set() if is_only_source else record.closing_steps
    # A log and a state file have different entries, though never different losses.
    others_may_add = record.pieced or not (is_only_source or source.run.precision.is_exact)
    # An event file or console output may be that of a resumed job alone, and a live run may begin before any source.
    is_part = record.live or (source.run.precision.has_few_digits_throughout and not is_only_source)
    judged_from = source.run.stats.steps[0] if is_part and source.run.stats.steps else 0
    for step, value in difference.extra:
        is_judged = step in extra and judged_from <= step < judged_before
        if is_judged and (is_main or not (others_may_add or step in closing_steps)):
            yield Fault.extra(name, step, value)


def _first_step_of_later_training(run: Run, record: RunRecord) -> float:
    """From here on, the run may rightly hold what a longer source added."""
    revisited = math.inf if record.first_revisited is None else record.first_revisited
    return min(run.stats.last_step, revisited)


def _summary_faults(run: Run, target: TrackerRun, wanted: Details) -> Iterator[Fault]:
    record, held = target.record, target.stored.details.results
    is_furthest = record.progress.corrected_by(run) == TrainingProgress.of(run)
    if is_furthest and not record.pieced and claim.is_the_claim(run, record) and run.stats.closing_steps:
        for key in SUMMARY_KEYS:
            if key in wanted.results and key in run.metrics and held.get(key) != wanted.results[key]:
                text = f"{key} in the summary is {held.get(key, 'missing')}, not {wanted.results[key]}"
                yield Fault(record.progress.final_step, text)
