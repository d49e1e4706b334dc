"""A folder with someone else's event files, as a live run. So is one of ours that has lost its manifest."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from exporters.backends import Details, LiveRun, NewRun, Point, StoredRun, tfevents, without_secrets
from exporters.backends.tensorboard import files, limits
from exporters.backends.tensorboard.limits import as_markdown, to_float32

_CLOSING_LOSS, _ARGS = "train/train_loss", "args" + tfevents.TEXT_SUFFIX
_SECTIONS = ("train/", "eval/", "test/")
_HPARAMS_PLUGIN = "hparams"


class LiveFolder(LiveRun):
    def __init__(self, stored: StoredRun, adopted: bool, write_manifest: Callable[[LiveRun, NewRun], None]) -> None:
        """Reads only the head of each file."""
        self._folder, self._write_manifest = Path(str(stored.location)), write_manifest
        self._files = files.foreign_files if adopted else files.event_files
        heads = [head for head in map(_read_head, self._files(self._folder)) if head.start_ms]
        heads.sort(key=lambda head: head.start_ms)
        params = next((head.params for head in reversed(heads) if head.params), {})
        super().__init__(
            stored=stored if adopted else replace(stored, details=Details(params)),
            start_ms=heads[0].start_ms if heads else 0,
            samples=[Point(name, step, value) for head in heads for (name, step), value in head.samples.items()],
            adopted=adopted,
        )

    def series(self, name: str) -> Iterator[Point]:
        for path in self._files(self._folder):
            yield from (point for point in read_foreign_points(path) if point.name == name)

    def last_point_ms(self) -> int:
        return self._newest_end.time_ms

    def is_closed(self) -> bool:
        return self._newest_end.is_closing_summary

    def summary_step(self) -> int | None:
        return last_step_of(self._files(self._folder)) if self.is_closed() else None

    def adopt(self, new: NewRun) -> None:
        self._write_manifest(self, new)

    @cached_property
    def _newest_end(self) -> _End:
        ends = map(_read_end, self._files(self._folder))
        return max(ends, key=lambda end: end.time_ms, default=_End())


def read_foreign_points(path: Path) -> Iterator[Point]:
    """The points in someone else's event file, in the form in which we would have stored them."""
    for event in tfevents.read_events(path, limits.FOREIGN_RECORD_BYTES):
        for value in event.summary.value:
            if (number := tfevents.scalar_of(value)) is not None:
                yield Point(value.tag, event.step, to_float32(number))
            elif value.tag.endswith(tfevents.TEXT_SUFFIX) and (text := tfevents.text_of(value)) is not None:
                yield Point(value.tag.removesuffix(tfevents.TEXT_SUFFIX), event.step, as_markdown(text))


def last_step_of(paths: Iterable[Path]) -> int | None:
    return max((point.step for path in paths for point in read_foreign_points(path)), default=None)


def have_hparams(paths: Iterable[Path]) -> bool:
    events = (event for path in paths for event in tfevents.read_events(path, limits.FOREIGN_RECORD_BYTES))
    values = (value for event in events for value in event.summary.value)
    return any(value.metadata.plugin_data.plugin_name == _HPARAMS_PLUGIN for value in values)


@dataclass
class _Head:
    start_ms: int = 0  # 0 for a file without events
    params: dict[str, Any] = field(default_factory=dict)
    samples: dict[tuple[str, int], float] = field(default_factory=dict)  # by name and step


def _read_head(path: Path) -> _Head:
    head, steps = _Head(), set()
    for event in islice(tfevents.read_events(path, limits.HEAD_RECORD_BYTES), limits.HEAD_RECORDS):
        head.start_ms = head.start_ms or _time_ms(event)
        for value in event.summary.value:
            if value.tag == _ARGS:
                head.params = _params(tfevents.text_of(value) or "")
            elif value.tag.startswith(_SECTIONS) and (number := tfevents.scalar_of(value)) is not None:
                steps.add(event.step)
                if len(steps) > limits.HEAD_STEPS:
                    return head
                head.samples[value.tag, event.step] = to_float32(number)
    return head


def _params(text: str) -> dict[str, Any]:
    """The params in an `args` text. Empty unless it is a JSON object, since other programs write that name too."""
    try:
        params = json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return {}
    return without_secrets(params, []) if isinstance(params, dict) else {}


@dataclass
class _End:
    time_ms: int = 0
    is_closing_summary: bool = False


def _read_end(path: Path) -> _End:
    """The file's last time, and whether it ends in a summary. Reads it all: records are found from the front."""
    end, summary_step = _End(), None
    for event in tfevents.read_events(path, limits.FOREIGN_RECORD_BYTES):
        end.time_ms = max(end.time_ms, _time_ms(event))
        for value in event.summary.value:
            if value.tag == _CLOSING_LOSS:
                summary_step = event.step
            if value.tag.startswith("train/"):
                end.is_closing_summary = event.step == summary_step
    return end


def _time_ms(event: Any) -> int:
    time_ms: float = event.wall_time * 1000
    return round(time_ms) if math.isfinite(time_ms) else 0
