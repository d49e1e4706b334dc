"""Streams the TensorBoard event files that the Trainer's callback writes."""

import json
import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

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
_SPEED = "train_samples_per_second"  # the second metric of the summary
_time_and_value = struct.Struct("<xdf").unpack

NOT_A_METRIC = "records of the event file hold images or the like, and were passed over"
DAMAGED = "one of its records is damaged; --salvage exports the entries before it"


class EventParser:
    def __init__(self, records: Iterable[bytes]) -> None:
        self._records = records
        self._is_damaged = False
        self.fields: dict[str, Any] = {}
        self.remarks: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Logged]:
        """The callback writes an event for each metric of a log call. This puts the calls together again."""
        call: dict[str, Value] = {}
        call_step, call_time, is_past_epoch = 0, 0.0, False
        for key, value, step, wall_time in self._metrics():
            # A runtime before the speed was the summary's first metric, though it can also be an entry's last.
            begins_summary = key == _SPEED and step == call_step and next(reversed(call), "") == "train_runtime"
            is_another = step != call_step or key in call or (is_past_epoch and key not in _AFTER_EPOCH)
            if begins_summary or is_another or not call:
                carried = dict([call.popitem()]) if begins_summary else {}
                if call:
                    yield _as_logged(call, call_step, call_time)
                call, call_step, call_time, is_past_epoch = carried, step, wall_time, False
            elif key == "epoch":
                is_past_epoch = True
            elif len(call) >= MAX_SERIES:
                raise Malformed(TOO_MANY_SERIES)
            call[key] = value
        if call:
            yield _as_logged(call, call_step, call_time)
        if self._is_damaged:
            raise CutShort(DAMAGED)

    def _metrics(self) -> Iterator[tuple[str, Value, int, float]]:
        """Each with its step and time. Protobuf is slow, so it decodes only a record of a new step or a new tag.

        A plain scalar's record is its time in 9 bytes, its step, its tag, and its value in 4 bytes.
        """
        keys: dict[bytes, str] = {}  # by the bytes between the step and the value
        step, step_bytes, tag_start = 0, b"?", 0
        try:
            for record in self._records:
                if record.startswith(step_bytes, 9) and (key := keys.get(record[tag_start:-4])):
                    wall_time, number = _time_and_value(record[:9] + record[-4:])
                    yield key, number, step, wall_time
                    continue
                event = tfevents.parse_event(record)
                if not record:  # too large to be read
                    self.remarks[NOT_A_METRIC] += 1
                for value in event.summary.value:
                    if (named := self._key_and_value(value, event.wall_time)) is None:
                        continue
                    yield *named, event.step, event.wall_time
                    if _is_plain_scalar(record, event.summary) and len(keys) < MAX_SERIES:
                        step, tag_start = event.step, len(record) - event.summary.ByteSize() - 2
                        step_bytes = record[9:tag_start]
                        keys[record[tag_start:-4]] = named[0]
        except tfevents.Damaged:
            self._is_damaged = True

    def _key_and_value(self, value: Any, wall_time: float) -> tuple[str, Value] | None:
        if (number := tfevents.scalar_of(value)) is not None:
            return _key(value.tag), number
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


@lru_cache(1024)
def _key(tag: str) -> str:
    """The name that the metric was logged under. A tag that is not the callback's stays as it is."""
    section, _, name = tag.partition("/")
    key = _PREFIXES[section] + name if name and section in _PREFIXES else tag
    return "train/step" if key == "step" else key  # an entry has that name for its own step


def _is_plain_scalar(record: bytes, summary: Any) -> bool:
    if len(summary.value) != 1 or not summary.value[0].HasField("simple_value") or summary.ByteSize() >= 128:
        return False
    return record[0] == 9 and record.endswith(b"\x15" + struct.pack("<f", summary.value[0].simple_value))


def _as_logged(call: dict[str, Value], step: int, wall_time: float) -> Logged:
    for key in TOKEN_COUNTERS:
        if isinstance(count := call.get(key), float) and count.is_integer():
            call[key] = int(count)
    is_summary = "train_loss" in call and "train_runtime" in call
    return Logged(call | {"step": step}, wall_time if _is_time(wall_time) else None, is_summary)


FORMAT = Format(
    file_names=(),  # each has a name of its own
    recognises=tfevents.begins_with_record,
    parse=lambda chunks: EventParser(tfevents.records_in(tfevents.as_file(chunks), MAX_ENTRY_BYTES)),
    precision=Precision(relative=FLOAT32),
    is_appended=True,
    owns_side_files=False,
    is_secondary=True,
    has_wall_clock=True,
)
