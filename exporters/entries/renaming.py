"""Gives series other names, for `--rename`.

A renamed series is a copy under the new name, whose original is filtered out. So the old name still tells which run a
source is, and a run that the tracker has already only gains a series.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from exporters.entries.streams import Stream, history_stats, only
from exporters.model import Entry, Run, make_entry
from exporters.support.redact import scrub
from exporters.support.wording import short_list
from exporters.trainer import AXIS_KEYS

TRL = "trl"
_BEFORE_TRL_0_17 = re.compile(r"(eval_)?(?:completion_length|(rewards/[^/]+)(?<!/mean)(?<!/std))")


def with_renamed_series(run: Run, rules: Sequence[str]) -> Run:
    """The run with its series renamed, each by the first rule that fits it."""
    renamed: dict[str, str] = {}
    kept, used = [], {TRL}
    for old in run.metrics if rules else ():
        rule, new = next(((rule, new) for rule in rules if (new := _new_name(rule, old, run.metrics))), (TRL, old))
        used.add(rule)
        if new != old and (new in run.metrics or new in renamed.values() or {old, new} & {*AXIS_KEYS.values()}):
            kept.append(f"{old} (not {new})")
        elif new != old:
            renamed[old] = new
    notices = [f"no metric matches --rename {scrub(rule)}" for rule in rules if rule not in used and run.metrics]
    if kept:
        notices.append(
            f"since the new name is taken, or one of the two is an axis, these keep theirs: {short_list(kept)}"
        )
    if not renamed:
        return replace(run, notices=(*run.notices, *notices))
    both = Stream(lambda: _with_copies(run.entries, renamed))
    metrics = {renamed.get(key, key): origin for key, origin in run.metrics.items()}
    notices.append(f"renamed {short_list(f'{old} to {new}' for old, new in renamed.items())}")
    return replace(
        run,
        entries=Stream(lambda: only(both, metrics)),
        unfiltered=both,
        metrics=metrics,
        omitted=tuple(renamed),
        renamed=renamed,
        stats=history_stats(both),
        notices=(*run.notices, *notices),
    )


def two_spellings_notice(runs: Sequence[Run], rules: Sequence[str]) -> str | None:
    """A notice, if `--rename trl` would put some runs' series into the charts that others have."""
    present = {key for run in runs for key in run.metrics}
    pairs = (
        f"{old} and {new}"
        for run in runs
        for old in run.metrics
        if (new := _new_name(TRL, old, run.metrics)) and new in present and new not in run.metrics
        if not any(_new_name(rule, old, run.metrics) for rule in rules)
    )
    if listed := short_list(dict.fromkeys(pairs), 2):
        return f"TRL has renamed some series, so these runs have both {listed}; --rename trl gives them one name"
    return None


def _new_name(rule: str, key: str, keys: Collection[str]) -> str | None:
    if rule == TRL:
        match = _BEFORE_TRL_0_17.fullmatch(key)
        if match and match[2]:  # DPO has no `reward`, and its `rewards/chosen` is current
            return f"{key}/mean" if "reward" in keys or "eval_reward" in keys else None
        return match and f"{match[1] or ''}completions/mean_length"
    old, _, new = rule.rpartition("=")
    start, star, end = old.partition("*")
    if not star:
        return new if key == old else None
    fits = key.startswith(start) and key.endswith(end) and len(key) >= len(start + end)
    return new.replace("*", key[len(start) : len(key) - len(end)]) if fits else None


def _with_copies(entries: Iterable[Entry], renamed: dict[str, str]) -> Iterator[Entry]:
    @lru_cache(256)
    def layout(keys: tuple[str, ...]) -> tuple[tuple[str, ...], list[int]]:
        places = [place for place, key in enumerate(keys) if key in renamed]
        return (*keys, *(renamed[keys[place]] for place in places)), places

    for step, time_ms, keys, values, summary, closing in entries:
        all_keys, places = layout(keys)
        yield make_entry((step, time_ms, all_keys, (*values, *map(values.__getitem__, places)), summary, closing))
