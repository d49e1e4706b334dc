"""Makes a Run of a group of files."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from exporters.entries.scores import best_scores
from exporters.entries.series import non_finite_since
from exporters.entries.streams import Stream
from exporters.matching.arguments import arguments_of
from exporters.model import Ending, Fingerprint, HistoryStats, Run
from exporters.reader.formats.contract import OTHER_SCALARS
from exporters.reader.formats.side_files import to_strict_json, traits
from exporters.reader.history import History
from exporters.reader.limits import MAX_SERIES, TOO_MANY_SERIES, Malformed
from exporters.reader.runs.chain import merged_history
from exporters.reader.runs.clock import Anchor
from exporters.reader.runs.dates import date_entries
from exporters.reader.runs.files import RunFiles, arguments_of_all
from exporters.reader.runs.final_results import with_final_results
from exporters.reader.runs.naming import RunName
from exporters.reader.runs.tokens import TokenAxis
from exporters.support.redact import without_secrets
from exporters.support.wording import short_list
from exporters.trainer import AXIS_KEYS, EPOCH, LOGGED_TOKENS, SUMMARY_KEYS, TOKENS

_OUTCOME_FIELDS = ("best_metric", "best_model_checkpoint", "best_global_step", "total_flos", "max_steps")


def assemble(group: RunFiles, name: RunName, anchor: Anchor) -> Run:
    head, side = group.head, group.side
    merged = merged_history(group)
    history, later_results, of_results = with_final_results(merged, side.results, merged.final_step)
    notices = [*group.notices, *side.problems.values(), *history.notices, *of_results]
    if len(history.origins) > MAX_SERIES:
        raise Malformed(TOO_MANY_SERIES)

    ordered = Stream(history.in_order)
    axis = TokenAxis(ordered, history.precision)
    untimed = axis if history.counts_tokens else ordered
    summary = history.last_summary

    def resumed() -> bool:
        deque(untimed, 0)
        return bool(axis.restarts) or any(closing.position < len(history) for closing in history.closings)

    dates = date_entries(group, history, untimed, summary, resumed, anchor)
    found = dates.stats

    withheld = [field for fields in side.withheld.values() for field in fields]
    withheld += group.logged_settings.get("withheld", [])
    results = _outcome(history, summary, axis.total, later_results)
    if history.ending is Ending.UNKNOWN and not any(_is_trainers(file.history) for file in group.files):
        del results["finished"]  # only a Trainer's end can be recognised
    results = without_secrets(to_strict_json(results), withheld)
    batch_size = history.fields.get("train_batch_size")
    params = {"train_batch_size": batch_size} if isinstance(batch_size, int) else {}
    params |= group.params | without_secrets(head.trial_params, withheld)
    metrics = {key: history.origins.get(key, key) for key in found.keys}
    if history.counts_tokens and TOKENS in metrics:
        metrics[TOKENS] = ""
    giving_entries = (head, *group.logs, *(attempt.file for attempt in group.attempts))
    folder = None if head.found.location.is_stream() else head.found.output_folder
    run = Run(
        name=name.wanted,
        default_name=name.default,
        name_checksum=head.history.checksums.name_suffix(arguments_of_all(group.members).traits),
        source=head.found.location.label,
        entries=dates.entries,
        metrics=metrics,
        params=params,
        results=results,
        finished=history.is_finished,
        start_ms=dates.start_ms,
        notices=(*notices, *_notices(history, found, axis, withheld), *dates.notices),
        fingerprint=_fingerprint(history, params, group),
        stats=found,
        nulls=tuple(file.history.nulls for file in giving_entries if file.history.nulls.keys),
        unread=group.unread,
        ending=history.ending,
        other_scalars=_other_scalars(group),
        precision=history.precision,
        timed=dates.evidence is not None,
        dating=dates.dating,
        has_completions=None if head.found.output_names is None else "completions" in head.found.output_names,
        folder=folder,
        local_folder=folder.label if folder and folder.is_local else None,
    )
    since = non_finite_since(run)
    results = {**results, "finite": not since, "clock": dates.description, **best_scores(run)}
    return replace(run, non_finite_since=since, results=results)


def _is_trainers(history: History) -> bool:
    """False for an event file with neither the training arguments nor the epoch, as the callback writes them."""
    others = history.fields.get(OTHER_SCALARS) if history.format.is_secondary else None
    return others is None or "arguments" in history.fields or EPOCH in history.origins.keys() - others


def _other_scalars(group: RunFiles) -> frozenset[str]:
    """The series that no file has from the Trainer. The axes are left out, since charts need their usual names."""
    others: set[str] = set()
    trainers = set(AXIS_KEYS.values())
    for history in (file.history for file in group.files):
        own = history.fields.get(OTHER_SCALARS, set()) if history.format.is_secondary else set()
        others |= own
        trainers |= history.origins.keys() - own
    return frozenset(others - trainers)


def _fingerprint(history: History, params: dict[str, Any], group: RunFiles) -> Fingerprint:
    checksums, closings = history.checksums, tuple(each.checksum for each in history.closings)
    arguments = group.with_last_output_dir(arguments_of(params, traits(params)))
    timings_vary = any(member.history.timings_vary for member in group.members)
    return Fingerprint(checksums.family, checksums.of_entries, checksums.of_losses, closings, arguments, timings_vary)


def _outcome(history: History, summary: dict[str, Any], tokens: int, later: dict[str, Any]) -> dict[str, Any]:
    counted = None if history.cut_short else history.fields.get("num_input_tokens_seen")
    outcome = {key: history.fields.get(key) for key in _OUTCOME_FIELDS} | later
    outcome |= {key: summary[key] for key in SUMMARY_KEYS if key in summary}
    outcome["final_step"] = history.final_step
    outcome["final_tokens"] = max(tokens, counted if isinstance(counted, int) else 0) or None
    outcome["finished"] = history.is_finished
    return {key: value for key, value in outcome.items() if value is not None}


def _notices(history: History, found: HistoryStats, axis: TokenAxis, withheld: list[str]) -> Iterator[str]:
    yield from (f"{remark} ({times:,})" for remark, times in history.remarks.items())
    if history.cut_short:
        yield f"the file is cut short; its whole entries, up to step {history.last_step}, were salvaged"
    if withheld:
        yield f"withheld what looks like a secret in {short_list(dict.fromkeys(withheld))}"
    if axis.restarts:
        steps = short_list(map(str, sorted(axis.restarts)))
        yield f"the token counter starts again at step {steps}; {TOKENS} carries on from the last count"
    if found.revisited:
        yield f"the steps go back, to step {min(found.revisited)}; every entry is kept at its own step"
    if history.counts_tokens and TOKENS in history.origins:
        yield f"the file's own {TOKENS} is called {LOGGED_TOKENS}, since the token axis has that name"
