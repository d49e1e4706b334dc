"""Reads one file into a history: spooled entries, and the checksums that compare it with others."""

from __future__ import annotations

import codecs
import hashlib
import json
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

from exporters.errors import SourceError
from exporters.model import TOKEN_COUNTERS, Entry, Value
from exporters.reader.formats.log_file import looks_like_log, parse_log
from exporters.reader.formats.normalize import Normalizer, with_numbers
from exporters.reader.formats.state_file import parse_state
from exporters.reader.limits import CutShort, Malformed
from exporters.reader.sources.locations import Location, reading
from exporters.redact import scrub
from exporters.spool import Spool

NO_TIME = -1  # in a history, an entry's time is the log's elapsed time, or this
_CHUNK_BYTES = 1 << 16
_BOOKKEEPING = {"epoch", "throughput", "total_tokens"}


@dataclass(eq=False)
class History:
    place: Location
    is_log: bool = False
    entries: Iterable[Entry] = ()  # without the closing ones
    closings: list[tuple[int, int, Entry]] = field(default_factory=list)  # entries before it, checksum, entry
    fields: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    family: str = ""
    marks: bytearray = field(default_factory=bytearray)
    losses: bytearray = field(default_factory=bytearray)
    last_step: int = -1
    loss_area: float = 0.0  # each loss times the steps that it stands for
    counts_tokens: bool = False
    cut_short: bool = False
    remarks: Counter[str] = field(default_factory=Counter)
    _mark: int = 0
    _loss_mark: int = 0
    _loss_step: int = 0

    def __len__(self) -> int:
        return len(self.marks) // 4

    def add(self, step: int, metrics: Mapping[str, Value], packed: bytes) -> None:
        self._mark = zlib.crc32(packed, self._mark)
        self.marks += self._mark.to_bytes(4, "big")
        self.last_step = step
        if isinstance(loss := metrics.get("loss"), int | float):
            self._loss_mark = zlib.crc32(essence(step, metrics), self._loss_mark)
            self.losses += (self._loss_mark & 0xFFFF).to_bytes(2, "big")
            self.loss_area += loss * float(step - self._loss_step)
            self._loss_step = step


def load_history(place: Location, spool: Spool, salvage: bool) -> History:
    history = History(place)
    with reading(place), place.open() as file:
        head = file.read(_CHUNK_BYTES)
        _refuse_other_formats(head)
        chunks = chain([head], iter(partial(file.read, _CHUNK_BYTES), b""))
        text: Iterator[str] = codecs.iterdecode(chunks, json.detect_encoding(head))
        start = next((chunk for chunk in text if chunk.strip()), "")
        _refuse_other_text(start.lstrip())
        history.is_log = looks_like_log(start)
        text = chain([start], text)
        logged: Iterator[tuple[Any, float | None]]
        if history.is_log:
            logged = parse_log(text, history.fields, history.remarks)
        else:
            logged = ((item, None) for item in parse_state(text, history.fields, start.lstrip().startswith("|")))
        history.entries = spool.store(_scan(logged, history, salvage))
    history.fields = with_numbers(history.fields)
    if history.cut_short and not history.marks and not history.closings:
        raise SourceError(place.label, "it is cut short before its first whole entry")
    if not history.marks and history.closings:
        _identify_by_closings(history)
    return history


def _refuse_other_formats(head: bytes) -> None:
    if head.startswith((b"PK\x03\x04", b"\x1f\x8b", b"\x80")):
        raise Malformed("it is compressed or binary, not JSON")


def _refuse_other_text(start: str) -> None:
    if not start:
        raise Malformed("it is empty")
    if start.startswith("version https://git-lfs"):
        raise Malformed("it is a Git LFS pointer, not the file itself; run `git lfs pull`")
    if start.startswith("<"):
        raise Malformed("it is an HTML or XML page, not JSON; download the raw file")
    if start[0] not in '{["|':
        raise Malformed(f"it starts with {scrub(start.splitlines()[0])[:20]!r}, where a Trainer state starts with {{")


def _scan(logged: Iterator[tuple[Any, float | None]], history: History, salvage: bool) -> Iterator[Entry]:
    normalize = Normalizer(history.remarks)
    history.origins = normalize.origins
    closing_mark = 0
    closing_step = None
    seen_train_loss = False
    try:
        for item, elapsed in logged:
            step, metrics, keys, values, packed = normalize(item)
            time_ms = NO_TIME if elapsed is None else round(elapsed * 1000)
            history.counts_tokens = history.counts_tokens or any(map(metrics.get, TOKEN_COUNTERS))
            loss = metrics.get("loss")
            summary = loss is None and _is_summary(metrics, seen_train_loss)
            # LLaMA-Factory logs the summary with all of its values left out.
            summary |= history.is_log and step == history.fields["max_steps"] and _BOOKKEEPING.issuperset(keys)
            seen_train_loss |= "train_loss" in metrics
            if summary or (step == closing_step and loss is None):
                closing_step, closing_mark = step, zlib.crc32(packed, 0 if summary else closing_mark)
                history.closings.append((len(history), closing_mark, Entry(step, time_ms, keys, values, summary, True)))
                continue
            closing_step = None
            if not history.marks:
                history.family = _digest(essence(step, metrics) + _rounded(metrics.get("eval_loss")))
            history.add(step, metrics, packed)
            yield Entry(step, time_ms, keys, values)
    except CutShort:
        if not salvage:
            raise
        history.cut_short = True


def _is_summary(metrics: Mapping[str, Value], seen_train_loss: bool) -> bool:
    if "train_loss" in metrics:  # some training scripts log a train_loss of their own at every step
        return "train_runtime" in metrics or not seen_train_loss
    return "train_runtime" in metrics and not any(key.startswith("eval_") for key in metrics)


def _identify_by_closings(history: History) -> None:
    """A run shorter than its logging interval has only closing entries, so nothing else can tell it from others."""
    history.entries = [entry._replace(closing=False) for _, _, entry in history.closings]
    history.marks = bytearray(b"".join(mark.to_bytes(4, "big") for _, mark, _ in history.closings))
    history.family = _digest(bytes(history.marks[:4]))
    history.last_step = history.entries[-1].step
    history.closings = []


def essence(step: int, metrics: Mapping[str, Value]) -> bytes:
    """What a log and a state file have in common."""
    return b"%d," % step + _rounded(metrics.get("loss")) + _rounded(metrics.get("learning_rate"))


def _rounded(value: Value | None) -> bytes:
    """ms-swift rounds its log to eight decimals."""
    return b"%.8f," % value if isinstance(value, int | float) else b","


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
