"""What Trackio makes of entries and details."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timedelta, timezone
from typing import Any

from exporters.backends import Backend, Details, Entry, Oddities, Run, Value, numbered, sectioned, short_list

STEP = "train/global_step"  # the live callback's own step counts its calls, so it logs the Trainer's under this name
RECORD, GROUP, CREATED = "_trainer_replay", "_Group", "_Created"  # config keys; the last two are Trackio's
_TAGS, _RESULTS = "trainer_replay_tags", "trainer_replay_results"  # config keys too, as Trackio has neither
_INTEGERS = range(-(2**63), 2**64)  # any other fails a whole batch
_NON_FINITE = ("NaN", "Infinity", "-Infinity")  # how Trackio stores these floats
_EPOCH = datetime.fromtimestamp(0, timezone.utc)


class TrackioMapping(Backend):
    group_tag = GROUP

    def metric_name(self, key: str, taken: Collection[str]) -> str:
        """The section also keeps a metric apart from a row's own `step` and `timestamp`."""
        name = sectioned(key)
        return f"{name}_logged" if name == STEP else name

    def stored_value(self, name: str, value: Value) -> Value:
        return _storable(value)

    def stored_details(self, details: Details, run: Run, notices: list[str]) -> Details:
        params: dict[str, Any] = {}
        reserved = [key for key in details.params if key.startswith("_") or key in (_TAGS, _RESULTS)]
        for key, value in details.params.items():
            taken = {*details.params, *params, _TAGS, _RESULTS} if key in reserved else ()
            params[numbered(key.lstrip("_"), taken)] = value
        if reserved:
            notices.append(
                f"these params have names that are reserved in Trackio, so they were renamed: {short_list(reserved)}"
            )
        stored = Details(_quote_huge_integers(params), details.tags, _quote_huge_integers(details.results))
        if (stored.params, stored.results) != (params, details.results):
            notices.append("Trackio gets params and results that are integers beyond 64 bits as text")
        return stored

    @classmethod
    def loss_notices(cls, run: Run) -> Iterator[str]:
        oddities = Oddities.of(run)
        if rounded := oddities.beyond_float64:
            yield f"Trackio rounds integers beyond 2^53 when drawn, beyond 64 bits when stored: {short_list(rounded)}"
        entries = run.entries if oddities.text else ()
        if misread := {key for entry in entries for key, value in entry.metrics.items() if value in _NON_FINITE}:
            yield f'Trackio takes the texts "NaN" and "Infinity" for numbers: {short_list(sorted(misread))}'
        if "global_step" in run.metrics:
            yield f"{STEP} is Trackio's step axis, so the suffix _logged is added to: global_step"


def to_row(entry: Entry) -> dict[str, Value]:
    return {STEP: entry.step, **dict(zip(entry.keys, map(_storable, entry.values)))}


def to_timestamp(time_ms: int) -> str:
    """Always of one length, since Trackio sorts these as text."""
    return (_EPOCH + timedelta(milliseconds=time_ms)).isoformat(timespec="microseconds")


def to_config(details: Details) -> dict[str, Any]:
    tags = {key: text for key, text in details.tags.items() if key != GROUP}
    return {**details.params, GROUP: details.tags.get(GROUP), _TAGS: tags, _RESULTS: dict(details.results)}


def details_of(config: Mapping[str, Any]) -> Details:
    params = {
        key: json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value  # it was text
        for key, value in config.items()
        if not key.startswith("_") and key not in (_TAGS, _RESULTS)
    }
    group = {GROUP: config[GROUP]} if config.get(GROUP) else {}
    return Details(params, config.get(_TAGS, {}) | group, config.get(_RESULTS, {}))


def _storable(value: Value) -> Value:
    if isinstance(value, int) and value not in _INTEGERS:
        return float(str(value))  # by way of text, the largest become infinite and do not raise
    return float(value) if value in _NON_FINITE else value


def _quote_huge_integers(fields: Mapping[str, Any]) -> Any:
    return json.loads(json.dumps(dict(fields)), parse_int=lambda text: int(text) if int(text) in _INTEGERS else text)
