"""The one check before deleting: holds an old run against what will remain of it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from exporters.backends.abilities import FILE_LIST, WithRemoval
from exporters.backends.contract import Details
from exporters.entries.scores import BEST, BEST_STEP
from exporters.entries.streams import Stream
from exporters.errors import TrackerError
from exporters.matching.values import agree
from exporters.model import GIVEN_CLOCK, TRUE_CLOCK, Entry, Run, Value
from exporters.precision import Precision
from exporters.replay.attaching import attached_files
from exporters.replay.decide import Job, without
from exporters.replay.earlier_readings import with_texts_restored
from exporters.replay.history import Series, SourceHistory, StepValue, collect
from exporters.replay.identify.candidates import TrackerRun
from exporters.replay.identify.examining import Match
from exporters.replay.identify.live import LiveSearch
from exporters.replay.identify.misplaced import Misplaced, at_the_sources_steps
from exporters.replay.record.fields import TrainingProgress, point_checksum
from exporters.replay.scores import our_scores
from exporters.support.redact import HIDDEN, without_secrets
from exporters.support.wording import short_list
from exporters.trainer import EPOCH, SUMMARY_KEYS, TOKENS

_OUR_RESULTS = (
    *("best_metric", "best_model_checkpoint", "best_global_step", "max_steps"),
    *("final_step", "final_tokens", "finished", "finite", "clock", *SUMMARY_KEYS),
)
_GIVE_MORE = "give the source that has all of it, or delete the run in the tracker"


class Removable(NamedTuple):
    """A run that has passed the check."""

    target: TrackerRun
    attached: list[str]  # the files that we stored with it
    details: Details  # those that a replacement should have too


def checked(match: Match, remover: WithRemoval, live: LiveSearch, replacing: bool) -> Removable:
    """Reads the whole run. Raises TrackerError if it must be kept, or if a read fails."""
    target, run = match.target, match.source.run
    with target.busy:
        held = collect(with_texts_restored(match.source, target.points(match.source.backend)))
        scores = our_scores(match, [name for name, _ in held])
        series = {key: points for key, points in held.items() if key[0] not in scores}
        if isinstance(match, Misplaced):
            series = dict(at_the_sources_steps(match.source, series, match.record.precision) or series)
        reasons = list(_points_that_would_be_lost(match, series, replacing))
        content, details = set(remover.other_content(target.stored)), remover.lasting_details(target.stored)
        attached = attached_files(target.stored, match.source.backend) if FILE_LIST in content else []
        children = set(remover.children(target.stored))
    clock = str(details.results.get("clock"))
    if replacing and clock.startswith(TRUE_CLOCK) and run.dating == "estimated":  # `read` gives no times to carry over
        reasons.append(f"true times {clock}, which this source lacks (--start-time or --end-time accepts an estimate)")
    if reasons:
        raise _kept(target, " and ".join(reasons), _GIVE_MORE)

    added = content - {FILE_LIST, *attached}
    if children:
        added |= {f"the child run {each}" for each in children - {each.live.stored.id for each in live.related}}
    if remover.takes_added_results() and not replacing:
        added |= {f"{key} in its summary" for key in details.results.keys() - {*_OUR_RESULTS, *run.results, *scores}}
    if added:
        raise _kept(target, f"{short_list(sorted(added))}, which someone else added", "delete it in the tracker")
    results = without(details.results, scores - _lasting_scores(run))
    return Removable(target, attached, replace(details, results=results))


def _lasting_scores(run: Run) -> set[str]:
    """A replacement works its scores out afresh, unless its source, such as a log, names no best checkpoint."""
    return set() if BEST_STEP in run.results else {BEST_STEP, *(BEST + key for key in run.metrics)}


def _kept(target: TrackerRun, reason: str, remedy: str) -> TrackerError:
    return TrackerError(f"run {target.stored.name} is kept, since it has {reason}; {remedy}")


def _points_that_would_be_lost(match: Match, held: Mapping[tuple[str, bool], Series], replacing: bool) -> Iterator[str]:
    """Describes those that the source lacks. A series is the source's under any name, as it may have been renamed."""
    source, record = match.source, match.record
    last_step = max((max(series.steps) for series in held.values()), default=-1)
    is_attempt = match.judgement.is_abandoned_attempt
    abandoned = range(record.precision.from_step, record.last_step + 1) if is_attempt else range(0)
    if last_step > source.run.stats.highest_step and last_step not in abandoned:
        yield f"steps up to {last_step:,}, where this source ends at {source.run.stats.highest_step:,}"
        return
    closing_points, closing_steps = record.closing_points, record.closing_steps
    summary_names = set(map(source.name_of, (*SUMMARY_KEYS, EPOCH)))
    is_superseded = TrainingProgress.of(source.run) >= record.progress.corrected_by(source.run)

    def may_go(name: str, step: int, value: Value) -> bool:
        """True for a step that was trained again, and a closing value that we wrote.

        Of the latter, a replacement does without only an earlier job's summary.
        """
        is_summary = name in summary_names
        is_ours = point_checksum(name, step, value) in closing_points or (is_summary and step in closing_steps)
        is_abandoned = step in abandoned and name in source.names.values()
        return is_abandoned or (is_ours and (not replacing or (is_summary and is_superseded)))

    given = SourceHistory(source).series
    # The token axis is derived, and a file with fewer counts gives another.
    derived = source.names.get(TOKENS) if source.run.metrics.get(TOKENS) == "" else None
    lacking = []
    for (name, is_text), series in held.items():
        own = given.get((name, is_text))
        key = EPOCH if name == source.names.get(EPOCH) else ""
        candidates = (each.by_step() for each in ([own] if own else given.values()))
        if name != derived and not any(
            all(may_go(name, *point) for point in _not_among(slots, series, key, record.precision))
            for slots in candidates
        ):
            lacking.append(name)
    if lacking:
        yield f"values of {short_list(lacking)} that this source lacks"


def _not_among(
    slots: Mapping[int, list[Value]], held: Iterable[StepValue], key: str, precision: Precision
) -> Iterator[StepValue]:
    """Compares at the precision of what the run holds, so a rounded source cannot stand in for exact values."""
    for step, value in held:
        candidates = slots.get(step, ())
        is_withheld = isinstance(value, str) and any(HIDDEN in f"{value}{each}" for each in candidates)
        if not (is_withheld or any(agree(key, value, each, precision.at(step)) for each in candidates)):
            yield step, value


def carried_over(job: Job, copies: list[Removable]) -> tuple[Job, list[str]]:
    """The job with what only the old copies have, and the notices that name what is carried over and what changes."""
    run, asked = job.run, job.details
    params, tags, results = dict(asked.params), dict(asked.tags), dict(asked.results)
    arguments = run.fingerprint.arguments
    changed: list[str] = []
    added: dict[str, Any] = {}  # the tags and scores of the copies so far
    for target, _, held in reversed(copies):  # the oldest first, so that the newest has the last word
        own = without(held.tags, asked.tags) | without(held.results, {*_OUR_RESULTS, *asked.results})
        if disputed := _differing(added, own):
            raise _kept(target, f"another {disputed[0]} than its other copy", "delete one of them in the tracker")
        added |= own
        wanted = job.details_for(target)
        # A param of the source's that is not among the details was left out on purpose, or has another name there.
        params |= without(without_secrets(held.params, changed), {*wanted.params, *run.params})
        tags |= without(without_secrets(held.tags, changed), wanted.tags)
        results |= without(without_secrets(held.results, changed), {*wanted.results, *_outdated_results(job, target)})
        arguments = arguments.filled_from(target.record.arguments)
        changed += [*_differing(held.params, wanted.params), *_differing(held.tags, wanted.tags)]
    carried = [*without(tags, asked.tags), *without(results, asked.results), *without(params, asked.params)]

    first = min(copies, key=lambda each: each.target.record.end_ms)
    if dated := _with_dates_of(first, run):
        run, results["clock"] = dated, first.details.results.get("clock", run.results["clock"])
        carried.insert(0, "its dates")
    run = replace(run, fingerprint=replace(run.fingerprint, arguments=arguments))
    lists = {"carried over from the old run": carried, "the old run had other values of": changed}
    notices = [f"{words}: {short_list(dict.fromkeys(keys))}" for words, keys in lists.items() if keys]
    return replace(job, run=run, details=Details(params, tags, results), origin=Details()), notices


def _differing(held: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    return [key for key, value in wanted.items() if held.get(key, value) != value]


def _outdated_results(job: Job, old: TrackerRun) -> list[str]:
    """Those of the series that are now left out, and the summary of an earlier job."""
    run = job.run
    texts = (f"text.{key}" for key in run.omitted)
    left_out = [*run.omitted, *texts, *without((job.whole or run).results, run.results)]
    return [*left_out, *(SUMMARY_KEYS if TrainingProgress.of(run) > old.record.progress else ())]


def _with_dates_of(old: Removable, run: Run) -> Run | None:
    """The run, fitted between the old one's start and end. None if its own dates are as good."""
    record = old.target.record
    if run.dating != "estimated" or not record.end_ms:
        return None
    shared_until_ms = max((each.time_ms for each in run.entries if each.step <= record.last_step), default=0)
    was_given = str(old.details.results.get("clock")).endswith(GIVEN_CLOCK)
    if shared_until_ms <= record.end_ms and not was_given:  # copying a file only ever makes its time later
        return None
    duration_ms = max(shared_until_ms - run.start_ms, 1)
    has_start = record.clock and record.clock[0].from_step == 0
    start_ms = record.clock[0].origin_ms if has_start else record.end_ms - duration_ms

    def moved(time_ms: int) -> int:
        if time_ms > shared_until_ms:
            return record.end_ms + time_ms - shared_until_ms
        return start_ms + round((time_ms - run.start_ms) * (record.end_ms - start_ms) / duration_ms)

    def entries() -> Iterator[Entry]:
        time_ms = start_ms - 1
        for entry in run.entries:
            time_ms = max(moved(entry.time_ms), time_ms + 1)
            yield entry._replace(time_ms=time_ms)

    stats = replace(run.stats, end_ms=max(each.time_ms for each in entries()))
    return replace(run, entries=Stream(entries), start_ms=start_ms, stats=stats, timed=True)
