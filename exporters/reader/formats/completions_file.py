"""Reads the best and worst rows of one of TRL's Parquet files of sampled text."""

import json
from functools import cache
from math import isfinite
from typing import Any, NamedTuple

from exporters.model import Cell
from exporters.reader.limits import Malformed
from exporters.support.redact import scrub

TEXTS = ("prompt", "completion")
ADVANTAGE = "advantage"
_ROWS_AT_EACH_END = 4
_CELL_CHARACTERS = 10_000


class Batch(NamedTuple):
    rows: list[dict[str, Cell]]  # the best first
    means: dict[str, float | None]  # of each column of numbers, over all rows of the file
    has_secrets: bool


def read_batch(content: bytes) -> Batch:
    """Raises Malformed, with a reason that suits several files."""
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        return _batch(ParquetFile(pyarrow.BufferReader(content)).read(use_threads=False))
    except Malformed:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, RecursionError):
        raise Malformed("their files are damaged") from None


def _batch(table: Any) -> Batch:
    if not {*TEXTS} <= {*table.column_names}:
        raise Malformed("their files have no prompt or no completion")
    numbers = _numbers(table)
    hidden = cache(scrub)  # the rows of a group share their prompt
    rows: list[dict[str, Cell]] = []
    has_secrets = False
    for index in _best_and_worst(numbers.get(ADVANTAGE) or [None] * table.num_rows):
        texts = {name: _readable(_decoded(table[name][index].as_py(), table[name].type)) for name in TEXTS}
        has_secrets |= any(hidden(text) != text for text in texts.values())
        row: dict[str, Cell] = {name: _cut(hidden(text)) for name, text in texts.items()}
        rows.append(row | {hidden(name): column[index] for name, column in numbers.items()})
    known = {name: [each for each in column if each is not None] for name, column in numbers.items()}
    means = {name: sum(column) / len(column) if column else None for name, column in known.items()}
    return Batch(rows, means, has_secrets)


def _numbers(table: Any) -> dict[str, list[float | None]]:
    """The rewards and the advantage. A reward that does not apply to a row is NaN or null in the file."""
    from pyarrow import types

    columns = {}
    for name, kind in zip(table.column_names, table.schema.types):
        if name not in ("step", *TEXTS) and (types.is_floating(kind) or types.is_integer(kind) or types.is_null(kind)):
            values = [each if each is not None and isfinite(each) else None for each in table[name].to_pylist()]
            columns[ADVANTAGE if name == "advantages" else name] = values
    return columns


def _best_and_worst(advantages: list[float | None]) -> list[int]:
    """Row numbers, the best first. Rows without an advantage only fill up."""
    known = {index: each for index, each in enumerate(advantages) if each is not None}
    ranked = sorted(known, key=known.__getitem__, reverse=True)
    del ranked[_ROWS_AT_EACH_END:-_ROWS_AT_EACH_END]
    return [*ranked, *(index for index in range(len(advantages)) if index not in known)][: 2 * _ROWS_AT_EACH_END]


def _decoded(value: Any, kind: Any) -> Any:
    """The value with its JSON parts parsed. TRL stores as JSON those messages whose fields differ."""
    if value is None:
        return None
    if getattr(kind, "extension_name", None) == "arrow.json":
        return json.loads(value)
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_decoded(each, kind.value_type) for each in value]
    if isinstance(value, dict):
        return {key: _decoded(each, kind.field(key).type) for key, each in value.items()}
    return value


def _readable(value: Any) -> str:
    """Text, a conversation, a message or a part of one, as text."""
    if isinstance(value, list):
        return "\n".join(filter(None, map(_readable, value)))
    if isinstance(value, dict) and "role" in value:
        thought = value.get("reasoning_content") or value.get("thinking")
        calls = [f"[tool call] {_as_json(call)}" for call in value.get("tool_calls") or ()]
        parts = [thought and f"[reasoning] {thought}", value.get("content"), *calls]
        return f"{value['role']}: {_readable(parts)}"
    if isinstance(value, dict) and "type" in value:
        return _readable(value.get("text")) if value["type"] == "text" else f"[{value['type']}]"
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value or "" if isinstance(value, str | None) else _as_json(value)


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=lambda other: f"[{type(other).__name__}]")


def _cut(text: str) -> str:
    """Keeps both ends of a long text, since the question and the answer come last."""
    text = text.encode(errors="replace").decode()  # JSON can hold half a surrogate pair
    if (excess := len(text) - _CELL_CHARACTERS) <= 0:
        return text
    half = _CELL_CHARACTERS // 2
    return f"{text[:half]}\n[... {excess:,} characters cut ...]\n{text[-half:]}"
