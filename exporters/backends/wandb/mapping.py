"""What W&B makes of entries and details."""

import json
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from typing import Any

from exporters.backends import (
    SUMMARY_KEYS,
    Backend,
    Details,
    Entry,
    Oddities,
    Point,
    Record,
    Run,
    Value,
    numbered,
    sectioned,
    short_list,
)
from exporters.backends.wandb.limits import GROUP_LENGTH, INTEGER_BOUND, RELATIVE_DRIFT, TAG_LENGTH

RECORD, FAMILY = "trainer_replay", "trainer_replay_family"  # config keys
ADOPTED, PUT_ASIDE = "trainer_replay_live", "trainer_replay_put_aside"  # those of a run that someone else created
_OUR_KEYS = (RECORD, FAMILY, ADOPTED, PUT_ASIDE)
GROUP = "W&B group"  # among the tags of `Details`, it stands for the run's group
NOTES = "W&B notes"  # the same for the notes that a replacement takes over
STEP = "train/global_step"
SECTIONS = ("train/", "eval/", "test/")
# The live callback puts these in the summary only. A summary has room for one attempt, and drops NaN, so each also
# stays in its row under a name that is hidden from the charts.
CLOSING = {sectioned(key): f"closing/{key}" for key in SUMMARY_KEYS}
# A series' last value is in the summary, beside W&B's own keys and our results.
_RESERVED = re.compile(rf"_|(closing|best|{RECORD})[/_]|(final_step|final_tokens|finished|finite|clock|max_steps)$")
_OPENED = {hidden: name for name, hidden in CLOSING.items()}
# W&B dates a run by its upload, so the training's own times are in the summary.
_STARTED, _ENDED, _DURATION = TIMES = tuple(f"{RECORD}/{key}" for key in ("started", "ended", "duration_seconds"))
_EPOCH = datetime.fromtimestamp(0, timezone.utc)
NON_FINITE = ("NaN", "Infinity", "-Infinity")  # how the API may return those numbers
_EXACT_INTEGERS = 2**53


class WandbMapping(Backend):
    """What online and offline runs have in common."""

    group_tag = GROUP

    def metric_name(self, key: str, taken: Collection[str]) -> str:
        name = sectioned(key)
        return f"{name}_logged" if name == STEP else name

    def scalar_name(self, tag: str, taken: Collection[str]) -> str:
        return self.metric_name(tag, taken) if _RESERVED.match(tag) or tag in SUMMARY_KEYS else tag

    def stored_value(self, name: str, value: Value) -> Value:
        return float(value) if value in NON_FINITE else value

    def origin_details(self, origin: Mapping[str, str]) -> Details:
        """Puts the origin in the config, since a tag is too short for a link."""
        return Details(params=super().origin_details(origin).tags)

    def stored_details(self, details: Details, run: Run, notices: list[str]) -> Details:
        params: dict[str, Any] = {}
        changed = []
        for key, value in details.params.items():
            name = numbered(key.strip("-") or "_", {*params, *_OUR_KEYS, "_wandb", "wandb_version"})
            params[name] = json.dumps(value) if _names_an_artifact(value) else _in_range(value)
            changed += [key] if (name, params[name]) != (key, value) else []
        if changed:
            notices.append(
                f"W&B cannot take these params, so they were renamed, quoted or rounded: {short_list(changed)}"
            )
        tags = dict(
            f"{key[: TAG_LENGTH - 1]}={value}"[:TAG_LENGTH].split("=", 1) for key, value in details.tags.items()
        )
        if GROUP in tags:
            tags[GROUP] = details.tags[GROUP][:GROUP_LENGTH]
        if tags != details.tags:
            notices.append(f"W&B cuts a tag at {TAG_LENGTH} characters, and a group at {GROUP_LENGTH}")
        return Details(_spelling_empty_dicts(params), tags, _spelling_empty_dicts(_in_range(dict(details.results))))

    @classmethod
    def loss_notices(cls, run: Run) -> Iterator[str]:
        if rounded := Oddities.of(run).beyond_float64:
            yield f"W&B rounds integers beyond 2^53: {short_list(rounded)}"
        if "global_step" in run.metrics:
            yield f"{STEP} is W&B's step axis, so the suffix _logged is added to: global_step"


def record_of(remote: Any) -> Record:
    """Our record, or an empty one: users can edit a config, so it may hold anything."""
    pages = remote.config.get(RECORD)
    return pages if isinstance(pages, dict) else {}


def details_of(remote: Any) -> Details:
    params = {key: value for key, value in remote.config.items() if key not in _OUR_KEYS}
    summary = remote.summary_metrics
    results = {key: value for key, value in summary.items() if not key.startswith("_") and key not in TIMES}
    is_as_its_logger_left_it = FAMILY not in remote.config or remote.config.get(PUT_ASIDE)
    if is_as_its_logger_left_it and "train_loss" not in results:
        results.pop("train_runtime", None)  # transformers 5 keeps the time so far there, which is no result
    group = {GROUP: remote.group} if remote.group else {}
    return Details(inexact(params), _from_tags(remote.tags) | group, inexact(results))


def last_step_of(remote: Any) -> int | None:
    step = remote.summary_metrics.get(STEP)
    return int(step) if isinstance(step, int | float) and math.isfinite(step) else None


def start_ms_of(summary: Mapping[str, Any]) -> int | None:
    """When the training began. None for a run that was exported without its times."""
    return _time_ms(summary.get(_STARTED))


def end_ms_of(summary: Mapping[str, Any]) -> int | None:
    return _time_ms(summary.get(_ENDED))


def _time_ms(text: Any) -> int | None:
    with suppress(TypeError, ValueError):
        return round(datetime.fromisoformat(text).timestamp() * 1000)
    return None


def runtime_of(summary: Mapping[str, Any]) -> float:
    seconds = summary.get("_wandb", {}).get("runtime", summary.get("_runtime"))
    return seconds if isinstance(seconds, int | float) and math.isfinite(seconds) else 0


def utc_ms(utc_time: str) -> int:
    """The milliseconds since the Unix epoch, of a time as the API spells it."""
    return round(datetime.fromisoformat(utc_time[:19]).replace(tzinfo=timezone.utc).timestamp() * 1000)


def to_times(start_ms: int | None, end_ms: int | None) -> dict[str, Any]:
    """The training's start, end and duration for the summary, as far as they are known."""
    times: dict[str, Any] = {}
    for key, time_ms in ((_STARTED, start_ms), (_ENDED, end_ms)):
        if time_ms is not None:
            with suppress(OverflowError):  # a source's clock may be nonsense
                times[key] = (_EPOCH + timedelta(milliseconds=time_ms)).isoformat(timespec="milliseconds")
    if start_ms is not None and end_ms is not None:
        times[_DURATION] = (end_ms - start_ms) / 1000
    return times


def to_row(entry: Entry) -> dict[str, Any]:
    names = [CLOSING.get(name, name) for name in entry.keys] if entry.summary else entry.keys
    return {STEP: entry.step, "_timestamp": entry.time_ms / 1000, **dict(zip(names, entry.values))}


def to_points(row: Mapping[str, Any]) -> Iterator[Point]:
    if isinstance(step := row.get(STEP), int | float) and math.isfinite(step):
        for name, value in row.items():
            if isinstance(value, int | float | str) and name != STEP and not name.startswith("_"):
                yield Point(_OPENED.get(name, name), int(step), float(value) if value in NON_FINITE else value)


def without_points(row: Mapping[str, Any]) -> list[str]:
    """The names of the values that `to_points` leaves out: media, and all in a row that lacks the Trainer's step."""
    points = {point.name for point in to_points(row)}
    names = (name for name, value in row.items() if value is not None and name != STEP and not name.startswith("_"))
    return [name for name in names if _OPENED.get(name, name) not in points]


def repeats(summary_value: Any, row_value: Any) -> bool:
    """Whether a value of the summary is just this one of a row. A summary may drop NaN, or spell it as text."""
    return summary_value in (None, *NON_FINITE) or summary_value == row_value


def to_tags(tags: Mapping[str, str]) -> list[str]:
    return [f"{key}={value}" if value else key for key, value in tags.items() if key not in (GROUP, NOTES)]


def _from_tags(tags: Iterable[str]) -> dict[str, str]:
    return {key: value for key, _, value in (tag.partition("=") for tag in tags)}


def _names_an_artifact(value: object) -> bool:
    """True if the SDK would take the value for an artifact, and fetch that."""
    if isinstance(value, dict):
        return value.get("_type") == "artifactVersion"
    return isinstance(value, str) and value.startswith("wandb-artifact://")


def _spelling_empty_dicts(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Turns empty dicts into text, since the SDK stores only leaves. Transformers 4 has one in every run."""
    return {
        key: (_spelling_empty_dicts(value) or "{}") if isinstance(value, dict) else value
        for key, value in fields.items()
    }


def _in_range(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _in_range(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_in_range(item) for item in value]
    return float(value) if isinstance(value, int) and abs(value) >= INTEGER_BOUND else value


class _Inexact(float):
    """Equal to whatever it may have been when it was sent, so that plain `==` compares details at any depth."""

    def __eq__(self, other: Any) -> bool:
        if not isinstance(other, int | float) and other not in NON_FINITE:
            return False
        number = float(other)
        return math.isnan(number) if math.isnan(self) else math.isclose(self, number, rel_tol=RELATIVE_DRIFT)

    def __ne__(self, other: object) -> bool:
        return not self == other


def inexact(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: inexact(item) for key, item in value.items()}
    if isinstance(value, list):
        return [inexact(item) for item in value]
    is_large = isinstance(value, int) and abs(value) >= _EXACT_INTEGERS  # a whole float comes back as an integer
    return _Inexact(value) if is_large or isinstance(value, float) else value
