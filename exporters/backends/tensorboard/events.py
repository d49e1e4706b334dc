"""Writes our event files, with a run's points and its HParams and Text tabs, and reads them back."""

import json
import math
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.proto.types_pb2 import DT_DOUBLE, DT_STRING
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from exporters.backends import Details, Entry, Point, Value, is_score, new_description, scores_in, tfevents
from exporters.backends.tensorboard import layout, limits
from exporters.backends.tensorboard.limits import as_markdown, is_token_count, to_float32

_PARTS_BY_TAG = {"args": "params", "tags": "tags", "outcome": "results"}  # of `Details`
_DETAILS = (*_PARTS_BY_TAG, "notes", "completions", layout.TAG)  # the texts that are no series
_EXACT = "exact/"
# Stand-ins for the numbers in a template. No tag can hold their bytes, which are not UTF-8.
_FLOAT_SLOT, _DOUBLE_SLOT = b"\xf8\xf9\xfa\x3f", b"\xfb\xfc\xfd\xfe\xfb\xfc\xfd\x3f"
_SLOT = re.escape(_FLOAT_SLOT) + b"|" + re.escape(_DOUBLE_SLOT)
_WALL_TIME_BYTES = 9  # an event's first field. Times are estimates, and are not compared.


def file_start(time_ms: int) -> bytes:
    return tfevents.frame(Event(wall_time=time_ms / 1000, file_version="brain.Event:2").SerializeToString())


def encode(entries: Iterable[Entry]) -> Iterator[bytes]:
    """One event for each entry. The protos lay out each set of tags once; after that only numbers are packed."""
    known_tags, head = None, Event()
    for step, time_ms, tags, values, _, _ in entries:
        head.step, head.wall_time = step, time_ms / 1000
        try:
            if tags is not known_tags:
                known_tags, fill = tags, _template(tags)
            body = fill(values)
        except (struct.error, OverflowError):  # text, or a number beyond float32
            body = _summary_event(zip(tags, values))
        yield tfevents.frame(head.SerializeToString() + body)


def with_layout(entries: Iterable[Entry], time_ms: int) -> Iterator[bytes]:
    """Like `encode`, and then the layout of the charts that the entries fill."""
    tag_sets: set[tuple[str, ...]] = set()
    yield from encode(_noting_tags(entries, tag_sets))
    if values := layout.layout_values(frozenset(chain.from_iterable(tag_sets))):
        yield event(values, time_ms)


def _noting_tags(entries: Iterable[Entry], tag_sets: set[tuple[str, ...]]) -> Iterator[Entry]:
    known_tags = None
    for entry in entries:
        if entry.keys is not known_tags:
            tag_sets.add(known_tags := entry.keys)
        yield entry


def event(values: Iterable[Any], time_ms: int, step: int = 0) -> bytes:
    return tfevents.frame(Event(wall_time=time_ms / 1000, step=step, summary=Summary(value=values)).SerializeToString())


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


@lru_cache(256)
def _template(tags: tuple[str, ...]) -> Callable[[tuple[Value, ...]], bytes]:
    [single], [double] = struct.unpack("<f", _FLOAT_SLOT), struct.unpack("<d", _DOUBLE_SLOT)
    *pieces, end = re.split(_SLOT, _summary_event(((t, single) for t in tags), double))
    counts = [position for position, tag in enumerate(tags) if is_token_count(tag)]
    slots = "f" * len(tags) + "d" * len(counts)
    pack = struct.Struct("<" + "".join(f"{len(piece)}s{slot}" for piece, slot in zip(pieces, slots, strict=True))).pack
    blank: list[Any] = [item for piece in pieces for item in (piece, 0)]

    def fill(values: tuple[Value, ...]) -> bytes:
        arguments = blank.copy()  # threads share a template
        arguments[1::2] = (*values, *[values[position] for position in counts])
        return pack(*arguments) + end

    return fill


def read_points(path: Path) -> Iterator[Point]:
    for each in tfevents.read_events(path):
        values = each.summary.value
        exact = {v.tag[len(_EXACT) :]: v.tensor.double_val[0] for v in values if v.tensor.double_val}
        for value in values:
            if not each.step and is_score(value.tag):  # a series' tag begins with its section
                continue
            if value.HasField("simple_value"):
                number, precise = value.simple_value, exact.get(value.tag, math.nan)
                # If the two forms disagree, the rounded one is returned and the comparison shows it.
                yield Point(value.tag, each.step, precise if to_float32(precise) == number else number)
            elif (text := tfevents.text_of(value)) is not None:
                name = value.tag.removesuffix(tfevents.TEXT_SUFFIX)
                yield from () if name in _DETAILS else [Point(name, each.step, text)]


def hparams_value(details: Details, start_ms: int) -> Any:
    data = HParamsPluginData()
    data.session_start_info.start_time_secs = start_ms / 1000
    for key, value in {**{f"tag/{key}": tag for key, tag in details.tags.items()}, **details.params}.items():
        cell = data.session_start_info.hparams[key]
        if isinstance(value, bool):
            cell.bool_value = value
        elif isinstance(value, float) or (isinstance(value, int) and abs(value) <= limits.HPARAM_INTEGER):
            cell.number_value = value
        else:
            cell.string_value = str(value)
    plugin = {"plugin_name": "hparams", "content": data.SerializeToString()}
    return Summary.Value(tag="_hparams_/session_start_info", metadata={"plugin_data": plugin})


def text_values(held: Details, details: Details, prefix: str) -> Iterator[Any]:
    """The texts that describe a run, where they have changed."""
    for tag, part in _PARTS_BY_TAG.items():
        if (new := getattr(details, part)) != getattr(held, part):
            yield text_value(prefix + tag, as_markdown(json.dumps(new, indent=2, ensure_ascii=False, sort_keys=True)))
    if notes := new_description(new_description("", held.results) or "", details.results):
        yield text_value(prefix + "notes", notes)


def score_values(held: Details, details: Details) -> Iterator[Any]:
    """The scores that have changed, for step 0. The HParams tab shows a scalar's last value, even as it arrives."""
    for name, number in scores_in(details.results).items():
        if held.results.get(name) != details.results[name]:
            yield Summary.Value(tag=name, simple_value=to_float32(number))


def are_the_events_of(entries: Iterable[Entry], paths: Iterable[Path]) -> bool:
    """Whether the files hold these entries in order, and no other point of their series. Compares bytes, for speed."""
    tag_sets: set[tuple[str, ...]] = set()
    other_tags: set[str] = set()
    expected = (tfevents.unframe(framed)[_WALL_TIME_BYTES:] for framed in encode(_noting_tags(entries, tag_sets)))
    awaited = next(expected, None)
    for record in chain.from_iterable(map(tfevents.read_records, paths)):
        if record[_WALL_TIME_BYTES:] == awaited:
            awaited = next(expected, None)
        elif (tags := _text_tags(record)) is None:
            return False
        else:
            other_tags |= tags
    return awaited is None and other_tags.isdisjoint(chain.from_iterable(tag_sets))


def _text_tags(record: bytes) -> set[str] | None:
    """The tags of an event that describes the run. None for any other."""
    try:
        values = tfevents.parse_event(record).summary.value
    except tfevents.Damaged:
        return None
    if any(tfevents.scalar_of(value) is not None and not is_score(value.tag) for value in values):
        return None
    return {value.tag.removesuffix(tfevents.TEXT_SUFFIX) for value in values}
