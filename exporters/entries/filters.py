"""Keeps the metrics that the user chose."""

from collections.abc import Sequence
from dataclasses import replace

from exporters.entries.streams import Stream, only
from exporters.model import Run
from exporters.support.globs import any_matches
from exporters.support.wording import short_list
from exporters.trainer import AXIS_KEYS, LLAMA_FACTORY_NAMES, LOG_FILE_NAMES


def apply_filters(run: Run, include: Sequence[str], exclude: Sequence[str]) -> Run:
    """The run with only the chosen series and the axes. Its fingerprint stays that of the whole files."""
    included = _matching(run, *include) if include else set(run.metrics)
    kept = (included - _matching(run, *exclude)) | set(AXIS_KEYS.values())
    omitted = tuple(key for key in run.metrics if key not in kept)
    idle_patterns = [pattern for pattern in dict.fromkeys((*include, *exclude)) if not _matching(run, pattern)]
    notices = [f"no metric matches {pattern}" for pattern in idle_patterns] if run.metrics else []
    run = replace(run, idle_filters=tuple(idle_patterns), notices=(*run.notices, *notices))
    if not omitted:
        return run
    return replace(
        run,
        entries=Stream(lambda: only(run.entries, kept)),
        metrics={key: origin for key, origin in run.metrics.items() if key in kept},
        omitted=(*run.omitted, *omitted),
        unfiltered=run.unfiltered or run.entries,
        notices=(*run.notices, f"left out {short_list(omitted)}, as asked"),
    )


def _matching(run: Run, *patterns: str) -> set[str]:
    """The series that match a pattern, by their own name or by their key in the file."""
    in_log = {} if run.precision.is_exact else LOG_FILE_NAMES | LLAMA_FACTORY_NAMES
    return {key for key, origin in run.metrics.items() if any_matches((key, origin, in_log.get(key, key)), patterns)}
