"""The keyword arguments of the Python API, and their checks."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Any, TypedDict

from exporters.errors import UsageError
from exporters.model import AXIS_KEYS, Axis, Run
from exporters.reader.formats.side_files import to_strict_json
from exporters.reader.runs.clock import Anchor
from exporters.reader.scanner import Scanner
from exporters.redact import without_secrets
from exporters.streams import Stream, only
from exporters.wording import short_list

Source = str | os.PathLike[str]
Sources = Source | Iterable[Source]


class ReadOptions(TypedDict, total=False):
    name: str | None
    include: str | Iterable[str]
    exclude: str | Iterable[str]
    salvage: bool
    start_time: datetime | str | None
    end_time: datetime | str | None
    params: Mapping[str, Any]
    progress: Callable[[str, int, int], None] | None  # the stage, and how much of how much is done


class VerifyOptions(ReadOptions, total=False):
    project: str | None
    tags: Mapping[str, str]
    x_axis: Axis | None
    jobs: int | None
    timeout: float
    options: Mapping[str, str]  # {"BACKEND.KEY": "VALUE"}


class ExportOptions(VerifyOptions, total=False):
    new_run: bool
    dry_run: bool
    verify: bool


_TYPES: dict[str, Any] = {
    **dict.fromkeys(("name", "project"), str),
    **dict.fromkeys(("start_time", "end_time"), datetime | str),
    **dict.fromkeys(("params", "tags", "options"), Mapping),
    "jobs": int,
    "timeout": int | float,
}


def check(options: Any, allowed: Any) -> None:
    """Also removes the options that are None, which stands for the default."""
    if unknown := options.keys() - allowed.__optional_keys__:
        raise UsageError(f"unknown option: {short_list(sorted(unknown))}")
    for key, value in list(options.items()):
        if value is None:
            del options[key]
        elif not isinstance(value, _TYPES.get(key, object)):
            raise UsageError(f"{key} cannot be of type {type(value).__name__}")
    if options.get("x_axis") not in (None, "step", *AXIS_KEYS):
        raise UsageError("the x-axis is step, epoch or tokens")
    if options.get("jobs", 1) < 1:
        raise UsageError("jobs must be at least 1")
    if not 0 < options.get("timeout", 1) < 1e6:
        raise UsageError("the timeout must be above 0 and below a million seconds")


def listed(items: Sources) -> list[str]:
    try:
        return [os.fsdecode(item) for item in ([items] if isinstance(items, str | os.PathLike) else items)]
    except TypeError:
        raise UsageError("sources, trackers and filters are text or paths, or lists of them") from None


def scanner(sources: Sources, options: ReadOptions) -> Scanner:
    anchor = Anchor(_milliseconds(options.get("start_time")), _milliseconds(options.get("end_time")))
    if anchor.start_ms and anchor.end_ms and anchor.end_ms <= anchor.start_ms:
        raise UsageError("the end time must be after the start time")
    if not (paths := listed(sources)) or "" in paths:
        raise UsageError("no source was given")
    return Scanner(paths, options.get("name"), anchor, options.get("salvage", False))


def _milliseconds(time: datetime | str | None) -> int | None:
    if time is None:
        return None
    try:
        # Python 3.10 does not know the Z.
        parsed = datetime.fromisoformat(time.replace("Z", "+00:00")) if isinstance(time, str) else time
        if (milliseconds := round(parsed.timestamp() * 1000)) > 0:
            return milliseconds
    except (ValueError, OverflowError):
        pass
    raise UsageError(f"{time} is not an ISO 8601 time after 1970, such as 2025-03-01T12:00:00Z")


def tailor(options: VerifyOptions | ReadOptions) -> Callable[[Run], Run]:
    """Applies the filters and the user's params. A run's fingerprint stays that of the whole files."""
    include, exclude = listed(options.get("include", ())), listed(options.get("exclude", ()))
    withheld: list[str] = []
    params = without_secrets(to_strict_json(options.get("params", {})), withheld)
    without_secrets(tags_of(options), withheld)

    def apply(run: Run) -> Run:
        def matching(pattern: str) -> set[str]:
            return {
                key
                for key, origin in run.metrics.items()
                if pattern in (key, origin) or fnmatchcase(key, pattern) or fnmatchcase(origin, pattern)
            }

        matches = {pattern: matching(pattern) for pattern in (*include, *exclude)}
        kept = set().union(*(matches[pattern] for pattern in include)) if include else set(run.metrics)
        kept = kept.difference(*(matches[pattern] for pattern in exclude)) | set(AXIS_KEYS.values())
        omitted = tuple(key for key in run.metrics if key not in kept)
        notices = [f"no metric matches {pattern}" for pattern, keys in matches.items() if run.metrics and not keys]
        notices += [f"filtered out {short_list(omitted)}"] if omitted else []
        notices += [f"withheld what looks like a secret in {short_list(withheld)}"] if withheld else []
        return replace(
            run,
            entries=Stream(lambda: only(run.entries, kept)) if omitted else run.entries,
            metrics={key: origin for key, origin in run.metrics.items() if key in kept},
            omitted=omitted,
            unfiltered=run.entries if omitted else None,
            params={**run.params, **params},
            notices=(*run.notices, *notices),
        )

    return apply


def tags_of(options: Mapping[str, Any]) -> dict[str, str]:
    return to_strict_json({key: str(value) for key, value in options.get("tags", {}).items()})
