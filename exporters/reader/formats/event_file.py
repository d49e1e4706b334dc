"""Streams the TensorBoard event files that the Trainer's callback writes."""

import json
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

from exporters.model import Value
from exporters.precision import FLOAT32, Precision
from exporters.reader.formats.callbacks import DAMAGED, is_time, logged_key, note_beginning, shown_settings
from exporters.reader.formats.contract import OTHER_SCALARS, Format, Logged, Parser, Search
from exporters.reader.limits import (
    MAX_ENTRY_BYTES,
    MAX_SERIES,
    TIMED_HEAD_RECORD_BYTES,
    TOO_MANY_SERIES,
    CutShort,
    Malformed,
)
from exporters.support import tfevents
from exporters.trainer import TOKEN_COUNTERS, is_summary

_SETTINGS = {"args": "arguments", "model_config": "model_config"}  # the callback's texts, and the field for each
# `Trainer.log` puts the epoch after the metrics that it was given, and only these after the epoch.
_AFTER_EPOCH = ("num_input_tokens_seen", "train_runtime", "train_tokens_per_second")
_SPEED = "train_samples_per_second"  # the second metric of the summary
_Splitter = Callable[[bytes], tuple[Any, ...]]

NOT_A_METRIC = "records of the event file hold images or the like, and were passed over"


class EventParser(Parser):
    def __init__(self, records: Iterable[bytes]) -> None:
        super().__init__()
        self._records = records
        self._is_damaged = False
        self._tags: set[str] = set()

    def __iter__(self) -> Iterator[Logged]:
        """Yields an entry for each log call, of which the callback wrote each metric as an event."""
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
        of_callback = {logged_key(tag) for tag in self._tags if logged_key(tag) != tag}
        self.fields[OTHER_SCALARS] = {tag for tag in self._tags - of_callback if logged_key(tag) == tag}
        if self._is_damaged:
            raise CutShort(DAMAGED)

    def _metrics(self) -> Iterator[tuple[str, Value, int, float]]:
        """Each metric with its step and time. Protobuf is slow, so it decodes only a record of a new step or tag."""
        splitters: dict[int, _Splitter] = {}  # by the length of the record
        keys: dict[bytes, str] = {}  # by the bytes of the tag
        step, step_bytes = 0, None
        try:
            for record in self._records:
                if split := splitters.get(len(record)):
                    wall_time, own_step_bytes, tag, number = split(record)
                    if key := keys.get(tag):
                        if own_step_bytes != step_bytes:
                            step, step_bytes = tfevents.parse_event(record).step, own_step_bytes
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
                        split = splitters[len(record)] = _splitter(len(record), event.summary.ByteSize())
                        keys[split(record)[2]] = named[0]
        except tfevents.Damaged:
            self._is_damaged = True

    def _key_and_value(self, value: Any, wall_time: float) -> tuple[str, Value] | None:
        if (number := tfevents.scalar_of(value)) is not None:
            self._tags.add(value.tag)
            return logged_key(value.tag), number
        tag = value.tag.removesuffix(tfevents.TEXT_SUFFIX)
        text = tfevents.text_of(value) if tag != value.tag else None
        if text is not None and tag in _SETTINGS:
            self._note_settings(_SETTINGS[tag], text, wall_time)
        elif text is not None and logged_key(tag) != tag:
            return logged_key(tag), text
        else:
            self.remarks[NOT_A_METRIC] += 1
        return None

    def _note_settings(self, field: str, text: str, wall_time: float) -> None:
        with suppress(ValueError, RecursionError):  # other programs write texts of these names too, in any form
            if isinstance(settings := json.loads(text), dict):
                self.fields[field] = shown_settings(settings, self.fields)
        note_beginning(self.fields, wall_time)


def _head_records(file: IO[bytes]) -> Iterator[bytes]:
    with suppress(tfevents.Damaged):
        yield from tfevents.records_in(file, TIMED_HEAD_RECORD_BYTES)


def _is_plain_scalar(record: bytes, summary: Any) -> bool:
    if len(summary.value) != 1 or not summary.value[0].HasField("simple_value") or summary.ByteSize() >= 128:
        return False
    return record[0] == 9 and record.endswith(b"\x15" + struct.pack("<f", summary.value[0].simple_value))


def _splitter(record_bytes: int, summary_bytes: int) -> _Splitter:
    """Splits a plain scalar's record: its time in 9 bytes, the bytes of its step and of its tag, and its value in 4."""
    tag_bytes = 2 + summary_bytes - 4  # the summary's field number and length come first
    return struct.Struct(f"<xd{record_bytes - 9 - tag_bytes - 4}s{tag_bytes}sf").unpack


def _as_logged(call: dict[str, Value], step: int, wall_time: float) -> Logged:
    for key in TOKEN_COUNTERS:
        if isinstance(count := call.get(key), float) and count.is_integer():
            call[key] = int(count)
    return Logged(call | {"step": step}, wall_time if is_time(wall_time) else None, is_summary(call))


FORMAT = Format(
    file_names=(),  # each has a name of its own
    recognises=tfevents.begins_with_record,
    parse=lambda chunks: EventParser(tfevents.records_in(tfevents.as_file(chunks), MAX_ENTRY_BYTES)),
    precision=Precision(relative=FLOAT32),
    is_appended=True,
    owns_side_files=False,
    is_secondary=True,
    has_wall_clock=True,
    search=Search("event files", tfevents.is_foreign, _head_records, EventParser, skips_records=True),
)
