"""Holds a source against one run that we exported: by its record, or else by its points."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

from exporters.backends.contract import Backend
from exporters.errors import TrackerError
from exporters.matching.arguments import arguments_of
from exporters.matching.evidence import Folder
from exporters.matching.match import Judgement, match
from exporters.matching.points import Points
from exporters.matching.side import Side, runtimes_of
from exporters.model import Entry, Run, make_entry
from exporters.replay.difference import LOGGED_LIVE, Differences
from exporters.replay.earlier_readings import earlier_names
from exporters.replay.identify.candidates import TrackerRun
from exporters.replay.projection import ProjectedRun
from exporters.replay.record import claim
from exporters.replay.record.fields import RunRecord, closings_digest, point_checksum
from exporters.support.checksums import Checksums
from exporters.support.log import logger


@dataclass(frozen=True)
class Pair:
    """A source, and the tracker's run that it goes into."""

    target: TrackerRun
    record: RunRecord  # as it was when the two were matched
    source: ProjectedRun
    differences: Differences | None = None  # if its points were read

    def lacking(self) -> Iterator[Entry]:
        """One for each entry of the source, with only the values that the run lacks."""
        return self.differences.missing_entries() if self.differences else self._after_the_claim()

    @property
    def last_held_step(self) -> int:
        return max(self.record.last_step, self.differences.last_held_step if self.differences else -1)

    @cached_property
    def lacks_points(self) -> bool:
        run = self.source.run
        if self.differences is None:  # the two usual cases cost no pass over the entries
            if claim.is_the_claim(run, self.record):
                return False
            if "loss" in run.metrics and len(run.fingerprint.loss_checksums) > self.record.loss_count:
                return True
        return any(entry.values for entry in self.lacking())

    def _after_the_claim(self) -> Iterator[Entry]:
        record = self.record
        claimed, position = record.claim.entry_count, 0
        for entry in self.source.entries():
            position += not entry.closing
            is_new = entry.step > record.last_step if entry.closing else position > claimed
            yield entry if is_new else make_entry((entry.step, entry.time_ms, (), (), entry.summary, entry.closing))


@dataclass(frozen=True, kw_only=True)
class Match(Pair):
    """A source beside a run that the tracker has, with the verdict on the two."""

    judgement: Judgement


def source_side(run: Run) -> Side:
    """A source as `match` takes it, without its points."""
    fingerprint = run.fingerprint
    return Side(
        name=run.name,
        arguments=fingerprint.arguments,
        last_step=run.results["final_step"],
        is_finished=run.finished,
        has_summary="train_runtime" in run.results,
        precision=run.precision,
        timings_vary=fingerprint.timings_vary,
        family=fingerprint.family,
        entry_checksums=fingerprint.entry_checksums,
        loss_checksums=fingerprint.loss_checksums,
        runtimes=runtimes_of(run.stats.closing_news),
        entries=run.unfiltered or run.entries,
        keys=run.stats.keys,
    )


def projected(run: Run, target: TrackerRun, backend: Backend) -> ProjectedRun:
    """The source under the names that a run has."""
    record = target.record
    is_new = record.last_step < 0 and not (record.live or target.unreadable)  # created, but never written to
    return ProjectedRun(run, backend, record.names, record.series_prefix, target.stored.series, is_new)


def examine(run: Run, candidate: TrackerRun, backend: Backend) -> Match | None:
    """Reads the run's points only if its record leaves a doubt. None if the run has just been deleted."""
    if claim.common_losses(run, candidate.record).differs_by and not candidate.record.has_unsaved_steps:
        return by_record(projected(run, candidate, backend), candidate)
    with candidate.busy:  # waits for a thread that is writing to it
        if candidate.is_gone:
            return None
        if candidate.failed:
            raise TrackerError(f"an export to a run with the same history, {candidate.stored.name}, has just failed")
        found = _examine_as(projected(run, candidate, backend), candidate)
        if candidate.unreadable and (run.series_prefix or run.other_scalars) and not found.judgement.may_merge:
            # A damaged record does not say whether the series have a prefix, or kept their tags.
            as_new = ProjectedRun(run, backend, {}, run.series_prefix, candidate.stored.series, is_new=True)
            return _examine_as(as_new, candidate)
        return found


def _examine_as(source: ProjectedRun, candidate: TrackerRun) -> Match:
    run, refusal = source.run, source.backend.capabilities.append_refusal
    reason = claim.reason_to_read(run, candidate.record, candidate.stored)
    if not reason or candidate.stored.deleted:
        return by_record(source, candidate)
    if not refusal:
        return by_points(source, candidate, reason)
    if candidate.unreadable:
        raise damaged_record(candidate)
    found = by_record(source, candidate)
    if found.judgement.may_merge and not _is_earlier_checkpoint(source, candidate.record):
        raise cannot_change(refusal)
    return found


def by_record(source: ProjectedRun, candidate: TrackerRun) -> Match:
    record, ours = _with_output_dir(candidate), source_side(source.run)
    theirs = _run_side(source.run, candidate, record)
    if closings_digest(source.run, record.last_step) == record.claim.closings:
        theirs = replace(
            theirs, runtimes={step: each for step, each in ours.runtimes.items() if step <= record.last_step}
        )
    return Match(candidate, record, source, judgement=match(ours, theirs))


def by_points(source: ProjectedRun, candidate: TrackerRun, reason: str) -> Match:
    """The points are read when a rule first asks for them."""
    run, record = source.run, _with_output_dir(candidate)
    if record.complete and not record.live and claim.was_extended_by_others(record, candidate.stored):
        logged_live = replace(LOGGED_LIVE, from_step=record.last_step + 1)
        record = replace(record, precision=record.precision.least_exact(logged_live), pieced=True)

    @cache
    def read() -> tuple[Points, Points, Differences]:
        logger.debug("%s: reading the points of run %s, since %s", run.name, candidate.stored.name, reason)
        differences = Differences.of(source, record, candidate.points(source.backend))
        return *_as_whole_histories(differences, record, candidate.stored.damaged), differences

    ours = replace(source_side(run), points=lambda: read()[0])
    judgement = match(ours, replace(_run_side(run, candidate, record), points=lambda: read()[1]))
    differences = read()[2] if read.cache_info().currsize else None
    if differences and claim.shares_its_entries(run, record):
        _refuse_taken_names(differences, candidate.stored.name)
    if differences and judgement.may_merge and judgement.evidence.has_other_timings:
        record = replace(record, timings_vary=True, pieced=True)
        differences = Differences(differences.wanted, differences.held, record)
    return Match(candidate, record, source, differences, judgement=judgement)


def _refuse_taken_names(differences: Differences, run_name: str) -> None:
    source = differences.source
    for old, new in source.run.renamed.items():
        if (difference := differences.by_series.get((source.names[new], False))) and difference.conflicts:
            raise TrackerError(f"run {run_name} has other values as {new}, so {old} needs another name")


def _with_output_dir(candidate: TrackerRun) -> RunRecord:
    """The run's record. One from before 0.2.0 has no output_dir, but the params have that of the first export."""
    record = candidate.record
    if record.arguments.output_dir:
        return record
    was_never_appended_to = [span.from_step for span in record.clock] == [0]
    first = replace(arguments_of(candidate.stored.details.params), ends_in_output_dir=was_never_appended_to)
    return replace(record, arguments=record.arguments.continued_by(first))


def _run_side(run: Run, candidate: TrackerRun, record: RunRecord) -> Side:
    arguments = record.arguments
    is_elsewhere = Folder.UNKNOWN.or_else(run.fingerprint.arguments, arguments) is Folder.DIFFERENT
    if is_elsewhere and not arguments.deciding and not claim.is_the_claim(run, record):
        # Only then do the params stand in for an old record's arguments, since --param can have replaced them.
        arguments = arguments.filled_from(arguments_of(candidate.stored.details.params))
    return Side(
        name=f"run {candidate.stored.name}",
        arguments=arguments,
        last_step=record.progress.final_step,
        is_finished=record.progress.finished,
        has_summary=record.progress.has_summary,
        precision=candidate.record.precision,
        timings_vary=record.timings_vary,
        family=candidate.family,
        entry_checksums=record.claim.entry_checksums,
        loss_checksums=candidate.loss_checksums,
    )


def _as_whole_histories(differences: Differences, record: RunRecord, is_damaged: bool) -> tuple[Points, Points]:
    """Both sides, to be compared from step 0. If each has training entries that the other lacks, those are no gaps."""
    run, main = differences.source.run, differences.main_series
    losses = len(run.fingerprint.loss_checksums)
    unchecked_losses = losses - claim.common_losses(run, record).agreeing
    each_has_its_own = bool(main and main.extra and any(main.missing)) and (unchecked_losses > 0 or not losses)
    may_have_gaps = not record.complete or is_damaged or record.precision.has_few_digits_throughout
    precision = record.precision.least_exact(LOGGED_LIVE) if record.live else record.precision
    ours, theirs = differences.wanted.points, differences.held.points(precision, differences.excused)
    return (
        replace(ours, outline=replace(ours.outline, first_step=0), has_every_entry=each_has_its_own),
        replace(
            theirs,
            outline=replace(theirs.outline, first_step=0),
            has_every_entry=each_has_its_own and not may_have_gaps,
            conflict_step=differences.first_conflict(with_timings=False),
            lacks_last_loss=unchecked_losses > 0
            and losses < record.loss_count
            and _went_on_without(differences, record),
        ),
    )


def _went_on_without(differences: Differences, record: RunRecord) -> bool:
    """True if the run has later steps but not the source's last loss, and the source would add to it."""
    losses = differences.main_series
    if not (losses and losses.missing[-1]):
        return False
    went_further = record.complete or differences.last_held_step > losses.wanted.steps[-1]
    has_a_gap = bool(losses.extra or (record.claim.omitted and went_further))
    return has_a_gap and any(entry.values for entry in differences.missing_entries())


def _is_earlier_checkpoint(source: ProjectedRun, record: RunRecord) -> bool:
    """True if the record alone shows that the run has all of the source."""
    run, renamed = source.run, earlier_names(source)
    is_no_longer = len(run.fingerprint.entry_checksums) <= record.claim.entry_count
    ending = {point_checksum(*point) for point in source.closing_points() if point.name not in renamed}
    # A series that had another name changes the checksums of the entries, but not those of the losses.
    has_its_losses = claim.common_losses(run, record).agreeing == len(run.fingerprint.loss_checksums) > 0
    are_exact = run.precision.is_exact and record.precision.is_exact
    is_checked = (isinstance(record.claim.entry_checksums, Checksums) and are_exact) or (
        bool(renamed) and has_its_losses
    )
    return is_no_longer and ending <= record.closing_points and is_checked and not record.claim.omitted


def cannot_change(refusal: str) -> TrackerError:
    return TrackerError(f"the run has grown or changed since it was exported, and {refusal}")


def damaged_record(candidate: TrackerRun) -> TrackerError:
    return TrackerError(f"the export record in run {candidate.stored.name} is damaged, so what it holds is unknown")
