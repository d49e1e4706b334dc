"""A `run-ID.wandb` file: what one export adds to a run, as the SDK would have written it offline.

`run.log` would overwrite each row's `_runtime`, but a sync takes rows as they are. It derives no summary from them,
and replaces the one that the run has, so each file carries the whole summary.
"""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib import import_module
from operator import add
from pathlib import Path
from typing import Any

from exporters.backends import AXIS_KEYS, Entry, TrackerError, sectioned
from exporters.backends.wandb.limits import LONGEST_RUNTIME_SECONDS
from exporters.backends.wandb.mapping import CLOSING, SECTIONS, STEP, end_ms_of, runtime_of, to_row, to_times
from exporters.support.transaction_log import Damaged, UnknownVersion, framed, records_in

_HIDDEN = frozenset(CLOSING.values())
_LARGEST_RECORD_BYTES = 1 << 30
_ONE_A_LINE = json.JSONEncoder(separators=("\n", ":"))  # JSON escapes a line break in a text, and all but ASCII


@dataclass(kw_only=True)
class RunFile:
    """A file to write. `next_step`, `summary` and the times begin as the run has them, and follow its rows."""

    run: Mapping[str, Any]  # fields of the SDK's `RunRecord`
    config: Mapping[str, Any] = field(default_factory=dict)
    x_axis: str = "step"
    opened_ms: int  # the files of a run are synced in this order
    next_step: int = 0  # counts the tracker's rows; the Trainer's step repeats, and so would be dropped
    summary: dict[str, Any] = field(default_factory=dict)
    start_ms: int | None = None  # of the training
    zero_ms: int | None = None  # when `_runtime` was 0; if unknown, it goes on from `last_runtime`
    end_ms: int | None = None
    last_runtime: float = 0
    keeps_runtime: bool = False

    def write(
        self, path: Path, entries: Iterable[Entry], results: Mapping[str, Any], pinned: Mapping[str, Any]
    ) -> None:
        """Writes the file. `results` are all that the run should have; `pinned` summary values overrule the rows."""
        path.with_name("files").mkdir()  # where a sync puts config.yaml and wandb-summary.json, to upload them
        with path.open("wb") as file:
            file.writelines(framed(record.SerializeToString() for record in self._records(entries, results, pinned)))

    def _records(
        self, entries: Iterable[Entry], results: Mapping[str, Any], pinned: Mapping[str, Any]
    ) -> Iterator[Any]:
        opening = _record(run={**self.run, "config": {"update": _items(self.config)}})
        opening.run.start_time.FromMilliseconds(self.opened_ms)
        yield opening
        held = dict(self.summary)
        self.summary |= to_times(self.start_ms, None)
        yield self._summary_record()  # or an upload that is cut off would leave the run without one
        yield from self._rows(entries)
        # Rows that fill a hole are not the last, and a result that only repeats an earlier row is out of date.
        is_behind = self.summary.get(STEP, math.inf) < held.get(STEP, -1)
        self.summary |= {key: value for key, value in results.items() if is_behind or held.get(key) != value}
        self.summary |= {**pinned, **to_times(self.start_ms, self.end_ms)}
        runtime = self._runtime(held)
        self.summary |= {"_runtime": runtime, "_wandb": {**held.get("_wandb", {}), "runtime": runtime}}
        yield self._summary_record()
        yield _record(exit={"runtime": runtime})

    def _rows(self, entries: Iterable[Entry]) -> Iterator[Any]:
        axis = sectioned(AXIS_KEYS[self.x_axis]) if self.x_axis in AXIS_KEYS else STEP
        yield _record(metric={"name": STEP, "options": {"defined": True}})
        # Without step_sync, with which a row that lacks the axis would be given a value that nobody logged.
        yield _record(metric={"glob_name": "*", "step_metric": axis, "options": {"defined": True}})
        # A file's definitions replace the earlier ones.
        names = (CLOSING.get(sectioned(key), key) for key in self.summary)
        earlier = [name for name in names if name.startswith(SECTIONS) or name in _HIDDEN]
        defined = {STEP, "_timestamp"}
        yield from _definitions(earlier, axis, defined)
        self.end_ms = end_ms_of(self.summary) if self.end_ms is None else self.end_ms
        for entry in entries:
            row = to_row(entry)
            if not defined.issuperset(row):
                yield from _definitions(row, axis, defined)
            if self.zero_ms is None:
                self.zero_ms = entry.time_ms - round(self.last_runtime * 1000)
            row["_runtime"], row["_step"] = max(entry.time_ms - self.zero_ms, 0) / 1000, self.next_step
            record = _record(history={"step": {"num": self.next_step}})
            record.history.MergeFromString(_serialized_items(row))
            yield record
            self.summary |= summary_of(row) if entry.summary else row
            self.next_step += 1
            self.end_ms = entry.time_ms if self.end_ms is None else max(self.end_ms, entry.time_ms)

    def _summary_record(self) -> Any:
        # Key by key, since the exit record sets one of them.
        internal = self.summary.get("_wandb", {})
        items = [{"nested_key": ["_wandb", key], "value_json": json.dumps(value)} for key, value in internal.items()]
        others = {key: value for key, value in self.summary.items() if key != "_wandb"}
        return _record(summary={"update": items + _items(others)})

    def _runtime(self, held: Mapping[str, Any]) -> int:
        """What the Runtime column shows. The record takes whole seconds."""
        if self.keeps_runtime or self.zero_ms is None or self.end_ms is None:
            seconds: float = math.ceil(runtime_of(held))
        else:
            seconds = (self.end_ms - self.zero_ms) / 1000
        return min(max(round(seconds), 0), LONGEST_RUNTIME_SECONDS)


def _record(**fields: Any) -> Any:
    return _messages().Record(**fields)


@cache
def _messages() -> Any:
    """The SDK's protos. It must not be imported before `Service` has set its environment."""
    return import_module("wandb.proto.wandb_internal_pb2")


def _items(values: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{"key": key, "value_json": json.dumps(value)} for key, value in values.items()]


def _serialized_items(row: Mapping[str, Any]) -> bytes:
    """The row's items in a `HistoryRecord`, which is faster than adding each."""
    texts = _ONE_A_LINE.encode(list(row.values()))[1:-1].split("\n")
    return "".join(map(add, map(_item_head, row, map(len, texts)), texts)).encode("latin-1")


@lru_cache(1 << 16)
def _item_head(key: str, length: int) -> str:
    """The bytes that go before a value of this length, each as a character."""
    item: bytes = _messages().HistoryRecord(item=[{"key": key, "value_json": "0" * length}]).SerializeToString()
    return item[:-length].decode("latin-1")


def _definitions(names: Iterable[str], axis: str, defined: set[str]) -> Iterator[Any]:
    """Defines each metric that is not in `defined` yet, since not every server expands the glob."""
    for name in names:
        if name in defined:
            continue
        defined.add(name)
        if name in _HIDDEN:
            definition: dict[str, Any] = {"options": {"hidden": True, "defined": True}, "summary": {"none": True}}
        else:
            definition = {"step_metric": axis, "options": {}, "expanded_from_glob": True}
        yield _record(metric={"name": name, **definition})


def summary_of(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in row.items() if name not in _HIDDEN}


def records_of(path: Path) -> Iterator[Any]:
    """The records of a file that an export wrote, in this release or, through the SDK, in an earlier one."""
    has_ended = False
    try:
        with path.open("rb") as file:
            for record in map(_record().FromString, records_in(file, _LARGEST_RECORD_BYTES)):
                has_ended = has_ended or record.HasField("exit")
                yield record
    except (Damaged, UnknownVersion, FileNotFoundError):
        has_ended = False
    if not has_ended:
        raise TrackerError(f"{path} is damaged, so what that run holds is unknown; move its folder away to redo it")


def row_numbers(path: Path) -> range:
    """The values of `_step` in a file. If it has no rows, the range starts where they would."""
    rows, last = 0, -1
    for record in records_of(path):
        rows += record.HasField("history")
        last = values_of(record.history.item or record.summary.update).get("_step", last)
    return range(last + 1 - rows, last + 1)


def values_of(items: Iterable[Any]) -> dict[str, Any]:
    """The values of a record's items by key, without the nested ones."""
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items if len(item.nested_key) < 2}
