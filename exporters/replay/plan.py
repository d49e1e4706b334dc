"""Decides what to send, and what the record will then say. It asks the tracker nothing."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from exporters.backends.capabilities import Capabilities
from exporters.backends.contract import Details
from exporters.entries.scores import scores_in
from exporters.entries.selection import Selection
from exporters.entries.streams import Stream
from exporters.model import Arguments, Entry, Run
from exporters.replay.identify.examining import Pair
from exporters.replay.record import claim
from exporters.replay.record.fields import (
    Claim,
    RunRecord,
    TrainingProgress,
    closings_digest,
    end_losses_of,
    omitted_digest,
    point_checksum,
    sampled,
    samples_of_run,
    was_named_as,
)
from exporters.replay.scores import with_fitting_scores
from exporters.replay.timing import dated, ends_on_its_own_clock, extended_clock, has_its_times
from exporters.support.wording import short_list
from exporters.trainer import AXIS_KEYS, TOKENS

KEEPS_ITS_TIMES = "--start-time and --end-time do not move the points that the tracker has already; --replace does"


@dataclass(frozen=True)
class Plan:
    creates: bool  # our record, in a new run or in a live one
    appends: bool  # points, or the end of an interrupted export
    writes: bool  # anything at all
    entries: Iterable[Entry]
    details: Details
    record: RunRecord  # once all is stored
    takes_over: bool  # from an export that did not end, and so may still be running
    notices: tuple[str, ...]


def make_plan(match: Pair, wanted: Details, x_axis: str | None, selection: Selection, creates: bool) -> Plan:
    run, held, stored = match.source.run, match.record, match.target.stored
    notices = _notices(match)
    progress = TrainingProgress.of(run)
    held = replace(held, progress=held.progress.corrected_by(run))
    if not held.progress.finished and _is_short_of_the_held_plan(run, stored.details):
        progress = progress._replace(finished=False)
        wanted = _with_result_of(wanted, stored.details, "finished")
    was_whole = held.complete and not stored.damaged
    complete = was_whole or claim.reaches_the_end(run, held)
    appends = match.lacks_points or complete != held.complete
    wanted = with_fitting_scores(wanted, match, creates, notices)
    wanted = _with_room(stored.details, wanted, match.source.backend.capabilities, notices)
    if held.live:
        details = _add_details(stored.details, wanted, not creates and progress > held.progress, notices)
    else:
        # Of two sources that go equally far, one keeps its results, or each export would rewrite the other's.
        wins_a_tie = creates or appends or claim.is_the_claim(run, held)
        is_newest = progress >= held.progress if wins_a_tie else progress > held.progress
        details = _merge_details(run, stored.details, wanted, is_newest, notices)
    if held.progress != match.record.progress:
        details = _with_result_of(details, wanted, "finished")
    if not creates:
        details = _without_needless_results(details, match, appends)
    record = replace(
        _claimed(match) if appends or creates else replace(held, last_step=match.last_held_step),
        complete=complete,
        progress=max(held.progress, progress),
        x_axis=_axis(run, held, x_axis, notices),
        arguments=_arguments(run, held),
        selection=selection,
    )
    if held.last_step >= 0:
        adds_times = record.end_ms > held.end_ms and ends_on_its_own_clock(run, record)
        # The clock says where the run's times came from, and its points keep those times.
        details = details if adds_times else _with_result_of(details, stored.details, "clock")
        notices += _date_notices(run, held, record)
    if not appends and not creates and (added := _added(stored.details, details)):
        notices.append(f"added or updated {short_list(added)}")
    # A run that remembers nothing is not written to only to learn the filters that it was exported with.
    has_its_filters = not (held.selection or run.idle_filters) and held.claim.omitted == omitted_digest(run)
    asks_for_more = bool(selection.metrics) or selection.completions
    is_reselected = selection != held.selection and (asks_for_more or not has_its_filters)
    has_news = record.x_axis != held.x_axis or details != stored.details or (was_whole and stored.has_old_status)
    return Plan(
        creates=creates,
        appends=appends,
        writes=creates or appends or is_reselected or has_news,
        entries=Stream(lambda: dated(match.lacking(), run, record.clock)) if match.lacks_points else (),
        details=details,
        record=record,
        takes_over=not creates and not held.complete,
        notices=tuple(notices),
    )


def _arguments(run: Run, held: RunRecord) -> Arguments:
    """Each stays as the first source gave it. The output_dir is that of the furthest source that has one."""
    ours, theirs = run.fingerprint.arguments, held.arguments
    reach, held_reach = TrainingProgress.of(run)[:2], held.progress[:2]
    is_last = reach > held_reach or (reach == held_reach and not (theirs.output_dir and theirs.ends_in_output_dir))
    return theirs.filled_from(ours).continued_by(ours if is_last else theirs)


def _claimed(match: Pair) -> RunRecord:
    """The record of the run once it has the source's points too."""
    source, held = match.source, match.record
    run, losses = source.run, source.run.fingerprint.loss_checksums
    clock, end_ms = extended_clock(run, held, Stream(match.lacking))
    revisited = run.stats.revisited | ({held.first_revisited} if held.first_revisited is not None else set())
    record = replace(
        held,
        last_step=max(match.last_held_step, run.stats.highest_step),
        first_revisited=min(revisited, default=None),
        precision=held.precision.least_exact(run.precision),
        timings_vary=held.timings_vary or run.fingerprint.timings_vary,
        pieced=held.pieced or not _plainly_continues(run, held),
        clock=clock,
        end_ms=end_ms,
        notes=held.noting(source.names_to_record, (point_checksum(*point) for point in source.closing_points())),
    )
    # The longer source keeps the claim, unless its export was interrupted and so may never have stored it.
    if held.complete and len(losses) < held.loss_count:
        return replace(record, pieced=True)
    entries = run.fingerprint.entry_checksums
    claimed = Claim(
        entry_checksums={len(entries): entries[len(entries)]} if entries else {},
        closings=closings_digest(run, run.stats.highest_step),
        omitted=omitted_digest(run),
        has_tokens=TOKENS in run.metrics,
    )
    return replace(
        record,
        claim=claimed,
        loss_checksums=sampled(losses),
        end_losses=end_losses_of(run),
        samples=samples_of_run(run),
    )


def _plainly_continues(run: Run, held: RunRecord) -> bool:
    """Whether the run ends up as one export of this source would have left it."""
    if held.last_step < 0:
        return True
    claimed = held.claim
    is_longer = len(run.fingerprint.entry_checksums) >= claimed.entry_count
    same_series = claimed.omitted == omitted_digest(run) and claimed.has_tokens == (TOKENS in run.metrics)
    keeps_the_ending = claimed.closings in ("", closings_digest(run, held.last_step))
    return is_longer and same_series and keeps_the_ending and claim.shares_its_entries(run, held)


def _notices(match: Pair) -> list[str]:
    source, held = match.source, match.record
    run, differences, notices = source.run, match.differences, []
    if run.is_name_given and not was_named_as(held, run):
        notices.append(f"a run keeps its first name, so it is not renamed to {run.name}; --replace does that")
    if renamed := [f"{key} as {name}" for key, name in source.newly_renamed.items()]:
        notices.append(f"so that no metric overwrites another, stored {short_list(renamed)}")
    has_other_precision = held.precision != run.precision and not held.live
    if differences and has_other_precision and not claim.shares_its_entries(run, held):
        notices.append("the tracker got this run from a file with more or fewer digits; only missing points are added")
    if run.omitted and held.last_step >= 0 and not held.live and held.claim.omitted != omitted_digest(run):
        notices.append(f"what the tracker has of {short_list(run.omitted)} stays there; --replace removes it")
    if differences and (remark := source.backend.capabilities.hole_remark) and differences.fills_holes:
        notices.append(remark)
    return notices


def _date_notices(run: Run, held: RunRecord, record: RunRecord) -> list[str]:
    if run.dating == "given" and not has_its_times(run, held):
        return [KEEPS_ITS_TIMES]
    was_moved = record.end_ms > held.end_ms and not ends_on_its_own_clock(run, record)
    if run.dating == "true" and was_moved and not held.live:
        return ["the tracker's run is dated after its true times, and goes on from there; --replace has them"]
    return []


def _with_result_of(details: Details, other: Details, key: str) -> Details:
    if key not in other.results:
        return details
    return replace(details, results={**details.results, key: other.results[key]})


def _is_short_of_the_held_plan(run: Run, held: Details) -> bool:
    """True if only the tracker knows `max_steps`, and the source ends before it. Then its summary does not suffice."""
    planned = str(held.results.get("max_steps"))
    return not run.results.get("max_steps") and planned.isdecimal() and run.results["final_step"] < int(planned)


def _without_needless_results(details: Details, match: Pair, appends: bool) -> Details:
    """Rewrites no run of the first release only because that stored no `finite`, or called an early stop unfinished."""
    run, held = match.source.run, match.target.stored.details.results
    is_newest = TrainingProgress.of(run) >= match.record.progress
    is_frozen = bool(match.source.backend.capabilities.append_refusal)
    has_news = is_newest and not is_frozen and (appends or not run.finite)
    results = dict(details.results)
    if "finite" not in held and not has_news:
        results.pop("finite", None)
    if is_frozen and "finished" in held:
        results["finished"] = held["finished"]
    return replace(details, results=results)


def _merge_details(run: Run, held: Details, wanted: Details, is_newest: bool, notices: list[str]) -> Details:
    """Params never change; tags are the user's latest word; results are those of the furthest source."""
    given = {key: value for key, value in wanted.params.items() if key in run.given_params}
    if changed := [key for key, value in given.items() if held.params.get(key, value) != value]:
        notices.append(
            f"params cannot change, so the tracker keeps its earlier {short_list(changed)}; --replace sets it"
        )
    if changed := [key for key, value in wanted.tags.items() if held.tags.get(key, value) != value]:
        notices.append(f"changed the tag {short_list(changed)}")
    results = {**held.results, **wanted.results} if is_newest else {**wanted.results, **held.results}
    return Details({**wanted.params, **held.params}, {**held.tags, **wanted.tags}, results)


def _add_details(held: Details, wanted: Details, has_gone_further: bool, notices: list[str]) -> Details:
    """A live run keeps what it has. Its logger spelled the params in its own way, so those differ without a notice."""
    if kept := [key for key, value in wanted.tags.items() if held.tags.get(key, value) != value]:
        notices.append(f"a run that was logged live keeps its tag {short_list(kept)}")
    results = {**held.results, **wanted.results} if has_gone_further else {**wanted.results, **held.results}
    return Details({**wanted.params, **held.params}, {**wanted.tags, **held.tags}, results)


def _with_room(held: Details, wanted: Details, capabilities: Capabilities, notices: list[str]) -> Details:
    """As many of the wanted details as the tracker's limits allow, beside those that the run has already."""
    left_out: list[str] = []

    def fitting(fields: Mapping[str, Any], there: Mapping[str, Any], most: int | None, used: int) -> dict[str, Any]:
        beyond = [] if most is None else [key for key in fields if key not in there][max(most - used, 0) :]
        left_out.extend(beyond)
        return {key: value for key, value in fields.items() if key not in beyond}

    params = fitting(wanted.params, held.params, capabilities.most_params, len(held.params))
    no_tags = scores_in({**held.results, **wanted.results}) if capabilities.scores_are_series else {}
    used = len(held.results.keys() - no_tags)
    tags = fitting(wanted.tags, held.tags, capabilities.most_tags, len(held.tags) + used)
    results = fitting(
        wanted.results, {**held.results, **no_tags}, capabilities.most_tags, len({*held.tags, *tags}) + used
    )
    if left_out:
        notices.append(f"the tracker's run has no room for {short_list(left_out)}")
    return Details(params, tags, results)


def _added(held: Details, merged: Details) -> list[str]:
    """A tag that changed has a notice of its own."""
    pairs = [(held.params, merged.params), (held.tags, {**merged.tags, **held.tags}), (held.results, merged.results)]
    return [key for old, new in pairs for key, value in new.items() if key not in old or old[key] != value]


def _axis(run: Run, held: RunRecord, asked: str | None, notices: list[str]) -> str:
    if asked in AXIS_KEYS and AXIS_KEYS[asked] not in run.metrics:
        notices.append(f"the run has no {asked} axis, so its charts stay by {held.x_axis}")
        return held.x_axis
    return asked or held.x_axis
