"""Reads a `log_history` that pandas' `to_json` saved, which keeps ten decimals."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from exporters.precision import FLOAT64, TEN_DECIMALS, Precision
from exporters.reader.formats import history_lines, state_file
from exporters.reader.formats.contract import Logged, Parser
from exporters.reader.formats.text import decoded, head_text
from exporters.reader.limits import MAX_COLUMNS_BYTES, TOO_DEEP, Malformed

_COLUMNS = re.compile(r'\{\s*"[^"]*"\s*:\s*\{\s*"\d+"\s*:')
_ROW_NUMBER = re.compile(r"\d{1,18}")
_STEP_VALUE = re.compile(r'"step"\s*:\s*["\d]')  # as an entry has it
_STEP_WITHOUT_BLANK = re.compile(r'"step":\d')
_ELEVEN_DECIMALS = re.compile(r"\.\d{11}")
_TOO_LARGE = f"it is a table by columns, and larger than the limit of {MAX_COLUMNS_BYTES >> 20} MB; save it as CSV"


class ColumnsParser(Parser):
    """Reads the default layout, `{column: {row: value}}`. No entry is whole before the end, so it cannot stream."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        super().__init__()
        self._text = decoded(chunks)

    def __iter__(self) -> Iterator[Logged]:
        columns = self._columns()
        if "step" not in columns and "global_step" not in columns:
            raise Malformed("it has no log_history and no column 'step', so it is not a Trainer state")
        rows: defaultdict[int, dict[str, Any]] = defaultdict(dict)
        for name, column in columns.items():
            if not isinstance(column, dict) or not all(map(_ROW_NUMBER.fullmatch, column)):
                raise Malformed("it is a table by columns, but not every column has numbered rows")
            for row, value in column.items():
                if value is not None:
                    rows[int(row)][name] = value
        return (Logged(rows.pop(row)) for row in sorted(rows))

    def _columns(self) -> Any:
        chunks, size = [], 0
        for chunk in self._text:
            chunks.append(chunk)
            if (size := size + len(chunk)) > MAX_COLUMNS_BYTES:
                raise Malformed(_TOO_LARGE)
        try:
            return json.loads("".join(chunks))
        except RecursionError:
            raise Malformed(TOO_DEEP) from None
        except ValueError as error:
            raise Malformed(f"it is cut short or is not valid JSON ({error})") from None


def _is_by_columns(head: bytes) -> bool:
    text = head_text(head)
    return bool(_COLUMNS.match(text)) and '"log_history"' not in text and not _STEP_VALUE.search(text)


def _is_rounded(head: bytes) -> bool:
    """True if pandas may have written these entries. Python's `json` puts a blank after a colon."""
    text = head_text(head)
    return bool(_STEP_WITHOUT_BLANK.search(text)) and not _ELEVEN_DECIMALS.search(text) and '"log_history"' not in text


_PRECISION = Precision(absolute=TEN_DECIMALS, relative=FLOAT64)
COLUMNS = replace(history_lines.FORMAT, recognises=_is_by_columns, parse=ColumnsParser, precision=_PRECISION)
RECORDS = replace(
    COLUMNS,
    recognises=lambda head: head_text(head).startswith("[") and _is_rounded(head),
    parse=state_file.FORMAT.parse,
)
LINES = replace(
    COLUMNS,
    recognises=lambda head: history_lines.FORMAT.recognises(head) and _is_rounded(head),
    parse=history_lines.FORMAT.parse,
)
