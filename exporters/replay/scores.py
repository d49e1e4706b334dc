"""Which scores, such as `best/eval_f1` and `max/kl`, a tracker's run gets, and which of those that it has are ours."""

import math
import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from exporters.backends.contract import Details
from exporters.entries.scores import BEST, BEST_STEP, as_final_value, is_score, scores_in
from exporters.measuring.measures import STEP, Measure, Scope, measurable, no_such_series
from exporters.model import Run
from exporters.replay.identify.examining import Pair
from exporters.replay.record.fields import TrainingProgress
from exporters.support.redact import scrub
from exporters.support.wording import shell_quote, short_list
from exporters.trainer import SUMMARY_KEYS


def with_measures(run: Run, texts: Iterable[str]) -> Run:
    """The renamed and filtered run with a final value for each measure, or a notice of why it has none."""
    results, notices = dict(run.results), list(run.notices)
    for measure, measured in Scope(run).measure(map(Measure.parse, texts)).items():
        key = run.renamed.get(measure.name, measure.name)
        if measured is None:
            known = measurable(run)
            reason = f"{key} has no number" if key in known else no_such_series(key, known)
        elif key != STEP and key not in run.metrics:
            reason = f"{key} is left out"
        else:
            results[f"{measure.kind}/{key}"] = as_final_value(measured.value)
            continue
        notices.append(scrub(f"--metric {shell_quote(measure.text)} is not stored: {reason}"))
    return replace(run, results=results, notices=tuple(notices))


def with_fitting_scores(wanted: Details, match: Pair, creates: bool, notices: list[str]) -> Details:
    """The details with only the scores that hold for the tracker's whole run, and that it has room for."""
    run, record, held = match.source.run, match.record, match.target.stored.details.results
    scores = list(scores_in(wanted.results))
    is_frozen = match.source.backend.capabilities.append_refusal and not creates
    if is_frozen or TrainingProgress.of(run) < record.progress.corrected_by(run):
        left_out, reason = scores, "" if is_frozen else "the tracker's run goes further than this source"
    elif record.complete and len(run.fingerprint.loss_checksums) < record.loss_count:  # a resumed job's log, say
        left_out, reason = [name for name in scores if not name.startswith(BEST)], "this source has a part of the run"
    else:
        left_out, reason = [], ""
    if reason and (lacking := [name for name in left_out if name not in held]):
        notices.append(f"{reason}, so it cannot give {short_list(lacking)}")
    left_out = [*left_out, *_without_room([name for name in scores if name not in left_out], match, notices)]
    results = {name: value for name, value in wanted.results.items() if name not in left_out}
    if BEST_STEP in held and results.get(BEST_STEP, held[BEST_STEP]) != held[BEST_STEP]:
        # A tracker cannot take a score back, and the earlier best checkpoint's must not pass for this one's.
        earlier = (name for name in our_scores(match) if name.startswith(BEST))
        results = {**dict.fromkeys(earlier, as_final_value(math.nan)), **results}
    return replace(wanted, results=results)


def _without_room(scores: list[str], match: Pair, notices: list[str]) -> list[str]:
    """Where scores are stored as series, those whose name is taken, or that would pass the tracker's limit."""
    source, stored, capabilities = match.source, match.target.stored, match.source.backend.capabilities
    if not capabilities.scores_are_series:
        return []
    series, held = {*source.wanted, *stored.series}, scores_in(stored.details.results)
    if taken := [name for name in scores if name in series]:
        notices.append(f"a series has the name already, so these final values are left out: {short_list(taken)}")
    if capabilities.most_series is None:
        return taken
    room = capabilities.most_series - len({*series, *held, *SUMMARY_KEYS})  # the summary may be still to come
    if beyond := [name for name in scores if name not in series and name not in held][max(room, 0) :]:
        notices.append(f"the tracker's run has no room for {short_list(beyond)}")
    return [*taken, *beyond]


def our_scores(match: Pair, series: Collection[str] = ()) -> set[str]:
    """The names of the held scores that an export can have given: of a kind that the run has, and of its series.

    `series` are the tracker's names for those that the run holds, which an earlier export may have renamed.
    """
    source, stored = match.source, match.target.stored
    kinds = {Measure.parse(text).kind for text in match.record.selection.metrics}
    kinds |= {name.partition("/")[0] for name in source.run.results if is_score(name)}
    kinds |= {"best"} if BEST_STEP in stored.details.results else set()
    known = {_letters(name) for name in (*source.names.values(), *stored.series, *series)}
    parts = ((name, *name.split("/", 1)) for name in stored.details.results if is_score(name))
    never_best = {BEST + key for key in source.run.stats.keys if not key.startswith("eval_")}
    never_best -= {BEST + key for key in source.run.renamed.values()}
    return {
        name for name, kind, key in parts if kind in kinds and (key == STEP or _letters(source.name_of(key)) in known)
    } - never_best


def _letters(name: str) -> str:
    """Equal for a name and a tracker's spelling of it."""
    return re.sub(r"[\W_]", "", name)
