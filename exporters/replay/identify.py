"""Which of our runs in a tracker a source is. Gathers the evidence, and leaves each verdict to `matching.rules`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from exporters.backends.contract import Backend
from exporters.errors import TrackerError
from exporters.matching.arguments import Arguments, Folder
from exporters.matching.compare import Agreement, Timing, compare
from exporters.matching.points import Outline, Points
from exporters.matching.rules import Evidence, Judgement, Verdict, judge
from exporters.model import Entry, Run, make_entry
from exporters.replay.candidates import Families, RecordListing, TrackerRun
from exporters.replay.difference import LOGGED_LIVE, Differences
from exporters.replay.earlier_readings import earlier_names
from exporters.replay.history import SourceHistory, TrackerHistory
from exporters.replay.projection import ProjectedRun
from exporters.replay.record import claim
from exporters.replay.record.fields import RunRecord, point_checksum
from exporters.support.checksums import Checksums
from exporters.support.log import logger
from exporters.support.wording import count

_APPENDED_TO = (Verdict.SAME, Verdict.PROBABLY_SAME)


@dataclass(frozen=True)
class Match:
    """A source, and the tracker's run that it goes into."""

    target: TrackerRun
    record: RunRecord  # as it was when the two were matched
    source: ProjectedRun
    differences: Differences | None = None  # if the record did not settle it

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

    @property
    def is_doubtful(self) -> bool:
        """Whether the source may be another branch: the run went on without its last loss, which no checksum covers."""
        differences = self.differences
        if not (differences and (losses := differences.main_series)):
            return False
        went_further = self.record.complete or differences.last_held_step > losses.wanted.steps[-1]
        if not (losses.extra or (self.record.claim.omitted and went_further)):
            return False
        run = self.source.run
        is_shorter = len(run.fingerprint.loss_checksums) < self.record.loss_count
        is_unchecked = claim.common_losses(run, self.record).agreeing < len(run.fingerprint.loss_checksums)
        lacks_last_loss = bool(losses.missing[-1])
        return is_shorter and is_unchecked and lacks_last_loss and self.lacks_points

    def _after_the_claim(self) -> Iterator[Entry]:
        record = self.record
        claimed, position = record.claim.entry_count, 0
        for entry in self.source.entries():
            position += not entry.closing
            is_new = entry.step > record.last_step if entry.closing else position > claimed
            yield entry if is_new else make_entry((entry.step, entry.time_ms, (), (), entry.summary, entry.closing))


class Finding(NamedTuple):
    """What one candidate turned out to be."""

    judgement: Judgement
    match: Match | None = None
    differences: Differences | None = None  # if its points were read


@dataclass(frozen=True)
class Identity:
    match: Match | None
    findings: Mapping[TrackerRun, Finding] = field(default_factory=dict)
    notices: tuple[str, ...] = ()


def identify(
    run: Run,
    backend: Backend,
    families: Families,
    listing: RecordListing | None,
    rules_out: Callable[[RunRecord], bool] | None = None,
) -> Identity:
    """Looks in the source's own family and then, given a `listing`, in those of copies at another precision."""
    candidates = families[run.fingerprint.family].candidates(run)
    own = best_of(run, backend, [each for each in candidates if not (rules_out and rules_out(each.record))])
    if own.match or listing is None:
        return own
    others, unread = listing.other_families(run)
    notices = []
    for family in others:
        found = best_of(run, backend, [each for each in families[family] if not each.unreadable])
        if found.match:
            return found
        notices += [
            f"it shares values with run {each.stored.name}, but diverges from it;"
            " the jobs of a resumed training become one run only if their files are exported together"
            for each, finding in found.findings.items()
            if finding.differences and finding.judgement.evidence.agreement.is_beyond_chance
        ]
    missed = [f"it may be a copy of one of {count(unread, 'run')} that went unread; export the two together"]
    return replace(own, notices=(*notices[:1], *(missed if unread else ())))


def every_copy(run: Run, backend: Backend, families: Families, listing: RecordListing | None = None) -> list[Match]:
    """Each of our runs that the source could be appended to, deleted ones too, the newest living copy first."""
    other_families = listing.other_families(run)[0] if listing else []
    others = [each for family in other_families for each in families[family] if not each.unreadable]
    candidates = sorted([*families[run.fingerprint.family].candidates(run), *others], key=_precedence, reverse=True)
    return [finding.match for each in candidates if (finding := _examine(run, each, backend)).match]


def best_of(run: Run, backend: Backend, candidates: Iterable[TrackerRun]) -> Identity:
    """Living runs come before deleted ones, and the newest copy before earlier ones."""
    findings: dict[TrackerRun, Finding] = {}
    for _, equals in groupby(sorted(candidates, key=_precedence, reverse=True), _precedence):
        matches = []
        for candidate in equals:
            findings[candidate] = _examine(run, candidate, backend)
            if match := findings[candidate].match:
                if match.record.complete and claim.is_the_claim(run, match.record) and not match.lacks_points:
                    return Identity(match, findings)  # nothing can be closer, so the others go unread
                matches.append(match)
        if matches:
            best = matches[0] if len(matches) == 1 else max(matches, key=_closeness)
            if best.target.unreadable:
                raise _damaged(best.target)
            return Identity(best, findings)
    return Identity(None, findings)


def why_another(run: Run, other: TrackerRun, finding: Finding | None) -> str:
    """Part of a sentence on how a source differs from a run that starts like it. Reads no points."""
    name = other.stored.name
    if finding:
        judgement = finding.judgement
    else:
        agreement = _agreement_of_checksums(run, other)
        steps = (agreement.diverges_at, claim.SampleCheck(run, [other.record]).first_difference(other.record))
        first = min((step for step in steps if step is not None), default=None)
        judgement = _judge(run, other, replace(agreement, diverges_at=first))
    step = judgement.evidence.agreement.differs_at
    if step is None:
        return f"it starts like run {name}, but {judgement.reason}"
    earliest = step if finding and finding.differences else _earliest_divergence(run, other, step)
    where = f"at step {step}" if earliest >= step else f"between steps {earliest} and {step}"
    return f"it diverges from run {name} {where}"


def _earliest_divergence(run: Run, other: TrackerRun, latest: int) -> int:
    """Losses that agree show how far two runs are alike, unless they begin with 0 or another value differs sooner."""
    agreeing, differs_by = claim.common_start(run.fingerprint.loss_checksums, other.loss_checksums)
    earliest = claim.step_of_loss(run, agreeing + 1)
    is_shown = differs_by and earliest <= latest and all(loss for _, loss in other.record.end_losses[:1])
    return earliest if is_shown else min(run.stats.steps, default=latest)


def _precedence(candidate: TrackerRun) -> tuple[bool, bool, int]:
    return not candidate.unreadable, not candidate.stored.deleted, candidate.record.copy


def _closeness(match: Match) -> tuple[bool, int, bool, bool]:
    lacking = sum(len(entry.values) for entry in match.lacking())
    return not match.is_doubtful, -lacking, claim.is_the_claim(match.source.run, match.record), match.record.complete


def _examine(run: Run, candidate: TrackerRun, backend: Backend) -> Finding:
    if claim.checksums_differ(run, candidate.record):
        return Finding(_judge(run, candidate, _agreement_of_checksums(run, candidate)))
    with candidate.busy:  # waits for a thread that is writing to it
        if candidate.is_gone:
            return Finding(_judge(run, candidate, Agreement()))
        if candidate.failed:
            raise TrackerError(f"an export to a run with the same history, {candidate.stored.name}, has just failed")
        record = candidate.record
        # A damaged record does not say whether the series have a prefix.
        for prefix in {run.series_prefix, ""} if candidate.unreadable else {record.series_prefix}:
            finding = _examine_as(ProjectedRun(run, backend, record.names, prefix, candidate.stored.series), candidate)
            if finding.match:
                break
        return finding


def _examine_as(source: ProjectedRun, candidate: TrackerRun) -> Finding:
    run, refusal = source.run, source.backend.capabilities.append_refusal
    reason = claim.reason_to_read(run, candidate.record, candidate.stored)
    if reason and not (candidate.stored.deleted or refusal):
        logger.debug("%s: reading the points of run %s, since %s", run.name, candidate.stored.name, reason)
        return examine_points(source, candidate)
    cannot_be_read = bool(reason and not candidate.stored.deleted)
    if cannot_be_read and candidate.unreadable:
        raise _damaged(candidate)
    judgement = _judge(run, candidate, _agreement_of_checksums(run, candidate, compares_entries=cannot_be_read))
    if judgement.verdict not in _APPENDED_TO:
        return Finding(judgement)
    if refusal and cannot_be_read and not _is_earlier_checkpoint(source, candidate.record):
        raise cannot_change(refusal)
    return Finding(judgement, Match(candidate, candidate.record, source))


def examine_points(source: ProjectedRun, candidate: TrackerRun) -> Finding:
    run, record = source.run, candidate.record
    if record.complete and not record.live and claim.was_extended_by_others(record, candidate.stored):
        logged_live = replace(LOGGED_LIVE, from_step=record.last_step + 1)
        record = replace(record, precision=record.precision.least_exact(logged_live), pieced=True)
    wanted, held = SourceHistory(source, record.closing_steps), TrackerHistory(source, candidate.points(source.backend))
    differences = Differences(wanted, held, record)
    for old, new in run.renamed.items() if claim.shares_its_entries(run, record) else ():
        if (difference := differences.by_series.get((source.names[new], False))) and difference.conflicts:
            raise TrackerError(f"run {candidate.stored.name} has other values as {new}, so {old} needs another name")
    theirs = held.points(
        record.precision.least_exact(LOGGED_LIVE) if record.live else record.precision, differences.excused
    )
    ours, theirs = _as_whole_histories(wanted.points, theirs, differences, candidate)
    agreement = compare(ours, theirs)
    if (conflict := differences.first_conflict) is not None and agreement.differs_at is None:
        agreement = replace(agreement, diverges_at=conflict)  # in a text, or at a step that the history comes back to
    is_informative = agreement.informative_steps > 0 or agreement.timing is Timing.SAME
    if not is_informative and (agreement.last_step is None or candidate.family != run.fingerprint.family):
        # Zeros are no reason to join another family. The checksums may know more.
        agreement = replace(agreement, last_step=_agreement_of_checksums(run, candidate).last_step)
    judgement = _judge(run, candidate, agreement, (ours.outline, theirs.outline))
    match = Match(candidate, record, source, differences) if judgement.verdict in _APPENDED_TO else None
    return Finding(judgement, match, differences)


def _as_whole_histories(
    ours: Points, theirs: Points, differences: Differences, candidate: TrackerRun
) -> tuple[Points, Points]:
    """Both are compared from step 0. Where each has training entries that the other lacks, those are no mere gaps."""
    run, record, main = differences.source.run, candidate.record, differences.main_series
    losses = run.fingerprint.loss_checksums
    has_checked_every_loss = claim.common_losses(run, record).agreeing == len(losses) > 0
    each_has_its_own = bool(main and main.extra and any(main.missing)) and not has_checked_every_loss
    may_have_gaps = not record.complete or candidate.stored.damaged or record.precision.has_few_digits_throughout
    return (
        replace(ours, outline=replace(ours.outline, first_step=0), has_every_entry=each_has_its_own),
        replace(
            theirs,
            outline=replace(theirs.outline, first_step=0),
            has_every_entry=each_has_its_own and not may_have_gaps,
        ),
    )


def _agreement_of_checksums(run: Run, candidate: TrackerRun, compares_entries: bool = False) -> Agreement:
    """Counts every entry as informative, since a record cannot say which are.

    Releases flatten an entry differently, so `compares_entries` is only for a run whose points cannot be read.
    """
    record, steps = candidate.record, run.stats.steps
    shared, differs_by = claim.common_start(run.fingerprint.loss_checksums, candidate.loss_checksums)
    diverges_at = differs_by and claim.step_of_loss(run, differs_by)
    if claim.shares_its_entries(run, record):
        shared = min(len(run.fingerprint.entry_checksums), record.claim.entry_count)
    elif compares_entries and _has_every_entry_checksum(run, record):
        shared, differs_by = claim.common_start(run.fingerprint.entry_checksums, record.claim.entry_checksums)
        diverges_at = steps[differs_by - 1] if differs_by and steps else run.stats.highest_step
    if not shared:
        return Agreement(diverges_at=diverges_at)
    last_step = steps[min(shared, len(steps)) - 1] if steps else run.stats.highest_step
    return Agreement(0, last_step, informative_steps=shared, diverges_at=diverges_at)


def _judge(
    run: Run, candidate: TrackerRun, agreement: Agreement, outlines: tuple[Outline, Outline] | None = None
) -> Judgement:
    """In one output folder only the traits count: --param can have replaced any other argument that the run shows."""
    ours, theirs = Arguments(run.params), Arguments(candidate.stored.details.params)
    folder = ours.folder(theirs)
    differing = claim.other_traits(run, candidate.record)
    if not differing and folder is Folder.DIFFERENT and not claim.is_the_claim(run, candidate.record):
        differing = ours.differing(theirs)
    evidence = Evidence(agreement, *(outlines or (Outline(), Outline())), differing, folder)
    return judge(evidence, run.name, f"run {candidate.stored.name}")


def _has_every_entry_checksum(run: Run, record: RunRecord) -> bool:
    """As the record of a run that cannot be read back does. Only those of two exact sources can be compared."""
    return isinstance(record.claim.entry_checksums, Checksums) and run.precision.is_exact and record.precision.is_exact


def _is_earlier_checkpoint(source: ProjectedRun, record: RunRecord) -> bool:
    """Whether the record alone shows that the run has all of the source."""
    run, renamed = source.run, earlier_names(source)
    is_no_longer = len(run.fingerprint.entry_checksums) <= record.claim.entry_count
    ending = {point_checksum(*point) for point in source.closing_points() if point.name not in renamed}
    # A series that had another name changes the checksums of the entries, but not those of the losses.
    has_its_losses = claim.common_losses(run, record).agreeing == len(run.fingerprint.loss_checksums) > 0
    is_checked = _has_every_entry_checksum(run, record) or (bool(renamed) and has_its_losses)
    return is_no_longer and ending <= record.closing_points and is_checked and not record.claim.omitted


def cannot_change(refusal: str) -> TrackerError:
    return TrackerError(f"the run has grown or changed since it was exported, and {refusal}")


def _damaged(candidate: TrackerRun) -> TrackerError:
    return TrackerError(f"the export record in run {candidate.stored.name} is damaged, so what it holds is unknown")
