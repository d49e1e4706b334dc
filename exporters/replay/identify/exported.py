"""Finds a source among the runs that we exported. `match` gives each verdict."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import groupby

from exporters.backends.contract import Backend
from exporters.matching.evidence import Folder
from exporters.matching.match import match
from exporters.matching.rules import Verdict
from exporters.model import Run
from exporters.replay.identify.candidates import Families, RecordListing, TrackerRun
from exporters.replay.identify.examining import Match, by_record, damaged_record, examine, projected
from exporters.replay.record import claim
from exporters.replay.record.fields import RunRecord
from exporters.support.wording import count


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
            found = self._examined.get(other) or by_record(projected(self._run, other, self._backend), other)
            yield f"a separate run: {why_another(found)}"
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
                raise damaged_record(best.target)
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
