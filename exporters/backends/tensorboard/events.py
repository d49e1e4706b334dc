"""Writes our event files, and reads them back."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.proto.types_pb2 import DT_DOUBLE, DT_STRING

from exporters.backends import Entry, Point, Value, tfevents
from exporters.backends.tensorboard.values import as_markdown, is_token_count, to_float32

_EXACT = "exact/"
# Stand-ins for the numbers in a template. No tag can hold their bytes, which are not UTF-8.
_FLOAT_SLOT, _DOUBLE_SLOT = b"\xf8\xf9\xfa\x3f", b"\xfb\xfc\xfd\xfe\xfb\xfc\xfd\x3f"
_SLOT = re.escape(_FLOAT_SLOT) + b"|" + re.escape(_DOUBLE_SLOT)


def file_start(time_ms: int) -> bytes:
    return tfevents.frame(Event(wall_time=time_ms / 1000, file_version="brain.Event:2").SerializeToString())


def encode(entries: Iterable[Entry]) -> Iterator[bytes]:
    """One event for each entry. The protos lay out each set of tags once; after that only numbers are packed."""
    templates = lru_cache(256)(_template)
    known_tags, head = None, Event()
    for step, time_ms, tags, values, _, _ in entries:
        head.step, head.wall_time = step, time_ms / 1000
        try:
            if tags is not known_tags:
                known_tags, fill = tags, templates(tags)
            body = fill(values)
        except (struct.error, OverflowError):  # text, or a number beyond float32
            body = _summary_event(zip(tags, values))
        yield tfevents.frame(head.SerializeToString() + body)


def event(values: Iterable[Any], time_ms: int) -> bytes:
    return tfevents.frame(Event(wall_time=time_ms / 1000, summary=Summary(value=values)).SerializeToString())


def text_value(tag: str, markdown: str) -> Any:
    tensor = {"dtype": DT_STRING, "string_val": [markdown.encode()], "tensor_shape": {"dim": [{"size": 1}]}}
    return Summary.Value(
        tag=tag + tfevents.TEXT_SUFFIX, tensor=tensor, metadata={"plugin_data": {"plugin_name": "text"}}
    )


def _summary_event(points: Iterable[tuple[str, Value]], exact: float | None = None) -> bytes:
    values, exacts = [], []
    for tag, value in points:
        if isinstance(value, str):
            values.append(text_value(tag, as_markdown(value)))
            continue
        values.append(Summary.Value(tag=tag, simple_value=to_float32(value)))
        if is_token_count(tag):
            # A float64 under the scalars plugin empties the chart, so it gets a tag and a plugin name of its own.
            tensor = {"dtype": DT_DOUBLE, "double_val": [exact or value]}
            metadata = {"plugin_data": {"plugin_name": "trainer_replay"}}
            exacts.append(Summary.Value(tag=_EXACT + tag, tensor=tensor, metadata=metadata))
    return bytes(Event(summary=Summary(value=values + exacts)).SerializeToString())


def _template(tags: tuple[str, ...]) -> Callable[[tuple[Value, ...]], bytes]:
    [single], [double] = struct.unpack("<f", _FLOAT_SLOT), struct.unpack("<d", _DOUBLE_SLOT)
    *pieces, end = re.split(_SLOT, _summary_event(((t, single) for t in tags), double))
    counts = [position for position, tag in enumerate(tags) if is_token_count(tag)]
    slots = "f" * len(tags) + "d" * len(counts)
    pack = struct.Struct("<" + "".join(f"{len(piece)}s{slot}" for piece, slot in zip(pieces, slots, strict=True))).pack
    arguments: list[Any] = [item for piece in pieces for item in (piece, 0)]

    def fill(values: tuple[Value, ...]) -> bytes:
        arguments[1::2] = (*values, *[values[position] for position in counts])
        return pack(*arguments) + end

    return fill


def read_points(path: Path) -> Iterator[Point]:
    for each in tfevents.read_events(path):
        values = each.summary.value
        exact = {v.tag[len(_EXACT) :]: v.tensor.double_val[0] for v in values if v.tensor.double_val}
        for value in values:
            if value.HasField("simple_value"):
                number, precise = value.simple_value, exact.get(value.tag, math.nan)
                # If the two forms disagree, the rounded one is returned and the comparison shows it.
                yield Point(value.tag, each.step, precise if to_float32(precise) == number else number)
            elif value.tensor.string_val:
                yield Point(
                    value.tag.removesuffix(tfevents.TEXT_SUFFIX),
                    each.step,
                    value.tensor.string_val[0].decode(errors="replace"),
                )
