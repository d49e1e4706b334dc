"""Streams the TensorBoard event files that the Trainer's callback writes."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, pairwise
from typing import Any, NamedTuple

from exporters.model import TOKEN_COUNTERS, Value
from exporters.precision import FLOAT32, Precision
from exporters.reader.formats.contract import BEGAN_MS, EARLIER_FIELDS, Format, Logged
from exporters.reader.formats.side_files import to_strict_json
from exporters.reader.limits import MAX_ENTRY_BYTES, MAX_SERIES, TOO_MANY_SERIES, CutShort, Malformed
from exporters.support import tfevents
from exporters.support.redact import without_secrets

_PREFIXES = {"train": "", "eval": "eval_", "test": "test_"}
_SETTINGS = {"args": "arguments", "model_config": "model_config"}  # the callback's texts, and the field for each
# `Trainer.log` puts the epoch after the metrics that it was given, and only these after the epoch.
_AFTER_EPOCH = ("num_input_tokens_seen", "train_runtime", "train_tokens_per_second")
_MOST_SETTINGS = 1000  # that are remembered; a search over hyper-parameters writes two for each trial
_SUMMARY_BEGINNING = ("train_runtime", "train_samples_per_second")

NOT_A_METRIC = "records of the event file hold images or the like, and were passed over"
DAMAGED = "one of its records is damaged; --salvage exports the entries before it"


class _Metric(NamedTuple):
    key: str
    value: Value
    step: int
    wall_time: float


_END = _Metric("", 0, -1, 0)


class EventParser:
    def __init__(self, events: Iterable[Any]) -> None:
        self._events = events
        self._is_damaged = False
        self.fields: dict[str, Any] = {}
        self.remarks: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Logged]:
        """The callback writes an event for each metric of a log call. This puts the calls together again."""
        call: dict[str, _Metric] = {}
        for metric, following in pairwise(chain(self._metrics(), [_END])):
            if call and not _continues(call, metric, following):
                yield _as_logged(call)
                call = {}
            call[metric.key] = metric
            if len(call) > MAX_SERIES:
                raise Malformed(TOO_MANY_SERIES)
        if call:
            yield _as_logged(call)
        if self._is_damaged:
            raise CutShort(DAMAGED)

    def _metrics(self) -> Iterator[_Metric]:
        try:
            for event in self._events:
                if not event.ListFields():  # too large to be read
                    self.remarks[NOT_A_METRIC] += 1
                for value in event.summary.value:
                    if (named := self._key_and_value(value, event.wall_time)) is not None:
                        yield _Metric(*named, event.step, event.wall_time)
        except tfevents.Damaged:
            self._is_damaged = True

    def _key_and_value(self, value: Any, wall_time: float) -> tuple[str, Value] | None:
        if (number := tfevents.scalar_of(value)) is not None:
            key = _key(value.tag)
            return key, int(number) if key in TOKEN_COUNTERS and number.is_integer() else number
        tag = value.tag.removesuffix(tfevents.TEXT_SUFFIX)
        text = tfevents.text_of(value) if tag != value.tag else None
        if text is not None and tag in _SETTINGS:
            self._note_settings(_SETTINGS[tag], text, wall_time)
        elif text is not None and _key(tag) != tag:
            return _key(tag), text
        else:
            self.remarks[NOT_A_METRIC] += 1
        return None

    def _note_settings(self, field: str, text: str, wall_time: float) -> None:
        with suppress(ValueError, RecursionError):  # other programs write texts of these names too, in any form
            if isinstance(settings := json.loads(text), dict):
                # The Trainer writes <HUB_TOKEN> and the like for each token, whether or not it was set.
                shown = {name: value for name, value in settings.items() if value != f"<{name.upper()}>"}
                self.fields[field] = without_secrets(to_strict_json(shown), self.fields.setdefault("withheld", []))
        planned = self.fields.get("arguments", {}).get("max_steps")
        if isinstance(planned, int) and planned > 0:  # -1 leaves it to the number of epochs
            self.fields["max_steps"] = planned
        if _is_time(wall_time):
            self.fields[BEGAN_MS] = round(wall_time * 1000)
            earlier = self.fields.pop(EARLIER_FIELDS, [])
            self.fields[EARLIER_FIELDS] = [*earlier[-_MOST_SETTINGS:], dict(self.fields)]


def _is_time(wall_time: float) -> bool:
    return 0 < wall_time < 2**32


def _key(tag: str) -> str:
    """The name that the metric was logged under. A tag that is not the callback's stays as it is."""
    section, _, name = tag.partition("/")
    key = _PREFIXES[section] + name if name and section in _PREFIXES else tag
    return "train/step" if key == "step" else key  # an entry has that name for its own step


def _continues(call: dict[str, _Metric], metric: _Metric, following: _Metric) -> bool:
    first = next(iter(call.values()))
    if metric.step != first.step or metric.key in call or (metric.key, following.key) == _SUMMARY_BEGINNING:
        return False
    is_past_epoch = "epoch" in call and first.key != "epoch"
    return metric.key in _AFTER_EPOCH or not is_past_epoch


def _as_logged(call: dict[str, _Metric]) -> Logged:
    first = next(iter(call.values()))
    item = {key: metric.value for key, metric in call.items()} | {"step": first.step}
    return Logged(
        item, first.wall_time if _is_time(first.wall_time) else None, "train_loss" in call and "train_runtime" in call
    )


FORMAT = Format(
    file_names=(),  # each has a name of its own
    recognises=tfevents.begins_with_record,
    parse=lambda chunks: EventParser(tfevents.events_in(tfevents.as_file(chunks), MAX_ENTRY_BYTES)),
    precision=Precision(relative=FLOAT32),
    is_appended=True,
    owns_side_files=False,
    is_secondary=True,
    has_wall_clock=True,
)
