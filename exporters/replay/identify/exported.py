"""Finds a source among the runs that we exported. `match` gives each verdict."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import groupby

from exporters.backends.contract import Backend
from exporters.errors import TrackerError
from exporters.matching.arguments import arguments_of
from exporters.matching.evidence import Folder
from exporters.matching.match import Judgement, match
from exporters.matching.points import Points
from exporters.matching.rules import Verdict
from exporters.matching.side import Side, runtimes_of
from exporters.model import Entry, Run, make_entry
from exporters.replay.difference import LOGGED_LIVE, Differences
from exporters.replay.earlier_readings import earlier_names
from exporters.replay.identify.candidates import Families, RecordListing, TrackerRun
from exporters.replay.projection import ProjectedRun
from exporters.replay.record import claim
from exporters.replay.record.fields import RunRecord, closings_digest, point_checksum
from exporters.support.checksums import Checksums
from exporters.support.log import logger
from exporters.support.wording import count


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


class ExportedSearch:
    """For one source. Looks in its own family and then, given a `listing`, in those of copies at another precision."""

    def __init__(
        self,
        run: Run,
        backend: Backend,
        families: Families,
        listing: RecordListing | None = None,
        rules_out: Callable[[RunRecord], bool] | None = None,
    ) -> None:
        self._run, self._backend, self._families, self._listing = run, backend, families, listing
        self._family, self._rules_out = families[run.fingerprint.family], rules_out
        self._examined: dict[TrackerRun, Match | None] = {}

    @cached_property
    def best(self) -> Match | None:
        """The run that an export would add to."""
        candidates: list[TrackerRun] = []
        for family in self._candidates_by_family():
            candidates += family
            best = best_of(candidates, self._examine)
            has_grown = best and self._run.precision.is_exact and self._run.stats.highest_step > best.record.last_step
            if best and (has_grown or not best.lacks_points):
                break
        return best

    def candidates(self) -> Iterator[TrackerRun]:
        return (each for family in self._candidates_by_family() for each in family)

    def copies(self) -> list[Match]:
        """Each run that the source could be added to, deleted ones too, the newest living one first."""
        matches = map(self._examine, sorted(self.candidates(), key=_precedence, reverse=True))
        return [each for each in matches if each and each.judgement.may_merge]

    def abandoned_attempts(self) -> list[Match]:
        """The runs that were exported with steps past a checkpoint, which the source has trained again."""
        matches = map(self._examine, self.possible_attempts())
        return [each for each in matches if each and each.judgement.is_abandoned_attempt]

    def possible_attempts(self) -> list[TrackerRun]:
        """The runs that may be abandoned attempts, by their records alone."""
        return [each for each in self._family.with_unsaved_steps(self._run) if not each.record.live]

    def bases(self) -> list[Match]:
        """The finished runs that the source may have been trained on from, though it is a run of its own."""
        matches = [(each, each.judgement.evidence) for each in map(self._examine, self.candidates()) if each]
        return [
            each
            for each, seen in matches
            if seen.one_finished_sooner and seen.shorter is seen.theirs and not seen.differs
        ]

    def printed_with_its_values(self) -> list[TrackerRun]:
        """The runs from console output whose records keep only values that the source has, at whatever steps."""
        families = self._listing.printed_families(self._run) if self._listing else []
        return [each for family in families for each in self._families[family] if each.record.precision.epoch]

    def why_separate(self) -> Iterator[str]:
        """The notices for a source that gets a run of its own, though the tracker has one like it."""
        if attempts := self.abandoned_attempts():
            name, step = attempts[0].target.stored.name, attempts[0].judgement.evidence.differs_at
            yield f"a separate run: run {name} is an earlier attempt of it, and from step {step} was trained again"
        elif other := self._family.closest(self._run):
            yield f"a separate run: {why_another(self._examined.get(other) or by_record(self._source(other), other))}"
        others = (
            each for each in self._examined.values() if each and each.target.family != self._run.fingerprint.family
        )
        if alike := next((each for each in others if each.differences and _is_beyond_chance(each)), None):
            yield (
                f"it shares values with run {alike.target.stored.name}, but {alike.judgement.reason};"
                " the jobs of a resumed training become one run only if their files are exported together"
            )
        if unread := self._other_families[1]:
            yield f"it may be a copy of one of {count(unread, 'run')} that went unread; export the two together"

    def _candidates_by_family(self) -> Iterator[list[TrackerRun]]:
        def allowed(runs: Iterable[TrackerRun]) -> list[TrackerRun]:
            return [each for each in runs if not (self._rules_out and self._rules_out(each.record))]

        yield allowed(self._family.candidates(self._run))
        for family in self._other_families[0]:
            yield allowed(each for each in self._families[family] if not each.unreadable)

    @cached_property
    def _other_families(self) -> tuple[list[str], int]:
        return self._listing.other_families(self._run) if self._listing else ([], 0)

    def _examine(self, candidate: TrackerRun) -> Match | None:
        if candidate not in self._examined:
            self._examined[candidate] = examine(self._run, candidate, self._backend)
        return self._examined[candidate]

    def _source(self, target: TrackerRun) -> ProjectedRun:
        return projected(self._run, target, self._backend)


def projected(run: Run, target: TrackerRun, backend: Backend) -> ProjectedRun:
    """The source under the names that a run has."""
    record = target.record
    is_new = record.last_step < 0 and not (record.live or target.unreadable)  # created, but never written to
    return ProjectedRun(run, backend, record.names, record.series_prefix, target.stored.series, is_new)


def best_of(candidates: Iterable[TrackerRun], examine: Callable[[TrackerRun], Match | None]) -> Match | None:
    """Living runs come before deleted ones, and newer copies before older. One with another summary comes last."""
    ended_otherwise = None
    for _, equals in groupby(sorted(candidates, key=_precedence, reverse=True), _precedence):
        matches = []
        for found in map(examine, equals):
            if found and found.judgement.may_merge:
                is_whole = found.record.complete and claim.is_the_claim(found.source.run, found.record)
                if is_whole and found.judgement.verdict is Verdict.SAME and not found.lacks_points:
                    return found  # nothing can be closer, so the others go unread
                matches.append(found)
        if matches:
            best = matches[0] if len(matches) == 1 else max(matches, key=_closeness)
            if best.target.unreadable:
                raise _damaged(best.target)
            if not best.judgement.evidence.agreement.summaries_differ:
                return best
            ended_otherwise = ended_otherwise or best
    return ended_otherwise


def are_one_training(one: Match, other: Match) -> bool:
    """True if two runs that a source fits are certainly copies. If both go past it, they may be two branches."""
    shorter, longer = sorted((one, other), key=lambda each: each.record.last_step)
    record, evidence = shorter.record, longer.judgement.evidence
    _, is_finished, has_summary = record.progress
    as_held = replace(evidence.ours, arguments=record.arguments, is_finished=is_finished, has_summary=has_summary)
    is_certain = not (one.judgement.doubt or other.judgement.doubt or match(as_held, evidence.theirs).doubt)
    return is_certain and claim.reaches_the_end(shorter.source.run, record)


def why_another(other: Match) -> str:
    """Part of a sentence on how a source differs from a run that starts like it."""
    run, record, name = other.source.run, other.record, other.target.stored.name
    evidence = other.judgement.evidence
    if other.differences:
        earliest = step = evidence.differs_at
    else:
        ours, losses = evidence.ours, evidence.losses
        by_losses = losses.differs_by and ours.step_of_entry(losses.differs_by, with_loss=True)
        step = min(filter(None, (by_losses, claim.SampleCheck(run, [record]).first_difference(record))), default=None)
        # Losses that agree show how far two runs are alike, unless they begin with 0 or another value differs sooner.
        earliest = ours.step_of_entry(losses.agreeing + 1, with_loss=True) if by_losses else None
        if not (step and earliest and earliest <= step and all(loss for _, loss in record.end_losses[:1])):
            earliest = min(run.stats.steps, default=step)
    if step is None or earliest is None:
        return f"it starts like run {name}, but {other.judgement.reason}"
    where = f"at step {step}" if earliest >= step else f"between steps {earliest} and {step}"
    return f"it diverges from run {name} {where}"


def _is_beyond_chance(found: Match) -> bool:
    return found.judgement.evidence.agreement.is_beyond_chance


def _precedence(candidate: TrackerRun) -> tuple[bool, bool, int]:
    return not candidate.unreadable, not candidate.stored.deleted, candidate.record.copy


def _closeness(found: Match) -> tuple[object, ...]:
    judgement, lacking = found.judgement, sum(len(entry.values) for entry in found.lacking())
    evidence = judgement.evidence
    doubts = (
        judgement.verdict is Verdict.UNCHECKED,
        evidence.agreement.summaries_differ,
        evidence.folder is Folder.DIFFERENT,
    )
    return (
        [not each for each in doubts],
        -lacking,
        claim.is_the_claim(found.source.run, found.record),
        found.record.complete,
    )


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
        raise _damaged(candidate)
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


def _damaged(candidate: TrackerRun) -> TrackerError:
    return TrackerError(f"the export record in run {candidate.stored.name} is damaged, so what it holds is unknown")
