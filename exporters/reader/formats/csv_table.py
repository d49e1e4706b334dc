"""Streams a `log_history` that was saved as CSV: by pandas, by a spreadsheet, or by `inspect --history`."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from exporters.model import Value
from exporters.precision import FLOAT64, NINE_DECIMALS, Precision
from exporters.reader.formats.contract import Format, Logged, Parser
from exporters.reader.formats.text import decoded, head_text
from exporters.reader.limits import MAX_ENTRY_BYTES, TOO_LARGE, CutShort, Malformed
from exporters.support.csv_cells import without_formula
from exporters.support.redact import scrub
from exporters.support.wording import count
from exporters.trainer import LOGGED_TOKENS, TOKEN_COUNTERS, TOKENS, SeriesKind, as_number, kind_of, number_or_text

SUFFIXES = (".csv", ".tsv")

_DELIMITERS = ",;\t"
_STEP_COLUMNS = ("step", "global_step")
_OUR_COLUMNS = ["run", "step", "time"]  # with which `inspect --history` begins
_INDEX = re.compile(r"|Unnamed: \d+(\.\d+)?")  # as pandas writes it, and as it reads that back
_NUMBERS = {mark: re.compile(rf"[+-]?(\d+(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d+)?", re.ASCII) for mark in ".,"}
_SCIENTIFIC = re.compile(r"-?[0-9][.,][0-9]+[eE][+-][0-9]+")  # whose mark cannot be one of thousands
_DECIMAL_COMMA = re.compile(r"[+-]?(?![1-9]\d{0,2},\d{3}$)\d+,\d+([eE][+-]?\d+)?")  # 1,234 may be a thousand
_FORMATTED_NUMBER = re.compile(r"[+\u2212-]?\d+([,.'\s]\d{3})*([.,]\d+)?([eE][+-]?\d+)?\s?%?")
_SHORTENED = re.compile(r"\d[.,](\d{2,20})E([+-]\d{1,3})$")  # a spreadsheet saves 4.9875e-05 as 4.99E-05
_TRUTHS = {"true": 1, "false": 0}


class CsvParser(Parser):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        super().__init__()
        head = next(chunks, b"")
        self._delimiter, first_rows = _first_rows(head_text(head))
        self._mark = "," if any(_DECIMAL_COMMA.fullmatch(cell.strip()) for cell in chain(*first_rows)) else "."
        self._text = decoded(chain([head], chunks))
        self._line = self._row_size = 0
        self._is_last_line_open = False
        self._kinds: dict[str, tuple[bool, int, str]] = {}  # by column: whether it is text, and its first line and cell

    def __iter__(self) -> Iterator[Logged]:
        rows = self._rows()
        header = next(rows, [])
        while header and not header[-1]:  # a spreadsheet may save empty columns
            header.pop()
        step_column = _step_column(header)
        is_ours = header[: len(_OUR_COLUMNS)] == _OUR_COLUMNS
        names = _our_names(header) if is_ours else ["" if _INDEX.fullmatch(name) else name for name in header]
        run_place, runs = header.index("run") if "run" in header else None, set()
        for row in rows:
            self._check_length(row, header)
            if run_place is not None and row[run_place]:
                runs.add(row[run_place])
                if len(runs) > 1:
                    raise self._refusal("run", row[run_place], "is a second run; save each run in a file of its own")
            cells = {name: cell for name, cell in zip(names, row) if name and cell}
            entry = {name: _our_value(cell) if is_ours else self._value(name, cell) for name, cell in cells.items()}
            step = entry.get(step_column, "")
            if isinstance(step, str) or not 0 <= step < 2**63 or step % 1:
                raise self._refusal(step_column, cells.get(step_column, ""), "is not a whole number from 0 up")
            yield Logged(entry)

    def _rows(self) -> Iterator[list[str]]:
        """The rows that are not blank."""
        try:
            for row in csv.reader(self._lines(), delimiter=self._delimiter, skipinitialspace=True, strict=True):
                self._row_size = 0
                if any(cells := [cell.strip() for cell in row]):
                    yield cells
        except csv.Error as error:
            raise Malformed(f"line {self._line} is not valid CSV ({error})") from None

    def _lines(self) -> Iterator[str]:
        rest = ""
        for chunk in self._text:
            *lines, rest = (rest + chunk).split("\n")
            for line in lines:
                self._line, self._row_size = self._line + 1, self._row_size + len(line) + 1
                yield line + "\n"
            if self._row_size + len(rest) > MAX_ENTRY_BYTES:
                raise Malformed(TOO_LARGE)
        self._line, self._is_last_line_open = self._line + 1, True
        yield rest

    def _check_length(self, row: list[str], header: list[str]) -> None:
        if len(row) < len(header) and self._is_last_line_open:
            raise CutShort
        if len(row) < len(header) or any(row[len(header) :]):
            raise Malformed(f"line {self._line} has {count(len(row), 'cell')}, but the header has {len(header)}")

    def _value(self, name: str, cell: str) -> Value:
        value = self._number(name, cell)
        is_text = value is None
        was_text, line, first = self._kinds.setdefault(name, (is_text, self._line, cell))
        if is_text != was_text:
            problem = f"mixes text and numbers with {_shown(first)} on line {line}; a value not logged is an empty cell"
            raise self._refusal(name, cell, problem)
        return cell if value is None else value

    def _number(self, name: str, cell: str) -> float | None:
        if _NUMBERS[self._mark].fullmatch(cell) or _SCIENTIFIC.fullmatch(cell):
            if "E" in cell:
                self._note_rounding(cell)
            return _parsed(cell.replace(",", "."))
        if _FORMATTED_NUMBER.fullmatch(cell):
            problem = f"is not a plain number with the decimal mark {self._mark!r}; save it without a number format"
            raise self._refusal(name, cell, problem)
        number = _TRUTHS.get(cell.lower(), as_number(cell))
        if number is not None and math.isnan(number) and kind_of(name) is not SeriesKind.MEASURED:
            raise self._refusal(name, cell, "is never logged there; a value not logged is an empty cell")
        return number

    def _note_rounding(self, cell: str) -> None:
        if found := _SHORTENED.search(cell):
            relative, exponent = 0.51 * 10.0 ** -len(found[1]), int(found[2])
            own = Precision(absolute=relative * 10.0**exponent) if exponent < 0 else Precision(relative=relative)
            self.precision = own.least_exact(self.precision or FORMAT.precision)

    def _refusal(self, name: str, cell: str, problem: str) -> Malformed:
        return Malformed(f"on line {self._line}, {_shown(cell)} in the column {_shown(name)} {problem}")


def _first_rows(text: str) -> tuple[str, list[list[str]]]:
    """The delimiter that the header has most of, and the rows of the head that are not blank."""
    delimiter = max(_DELIMITERS, key=text.partition("\n")[0].count)
    rows: list[list[str]] = []
    with suppress(csv.Error):  # the parser says where
        rows.extend(filter(any, csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)))
    return delimiter, rows


def _step_column(header: list[str]) -> str:
    """The name of the step's column. Refuses a header that is not a history's."""
    if not header:
        raise Malformed("it is empty")
    if not (column := next((name for name in _STEP_COLUMNS if name in header), None)):
        hint = " (the 'Step' of a W&B chart counts rows)" if "Step" in header else ""
        first_row = f"its first row, which must be the header, is {_shown(', '.join(header))}"
        raise Malformed(f"it is a CSV without the Trainer's column 'step'{hint}; {first_row}")
    if twice := [name for name, times in Counter(header).items() if name and times > 1]:
        raise Malformed(f"it has the column {_shown(twice[0])} twice")
    if "" in header[1:]:
        raise Malformed(f"its column {header.index('', 1) + 1} has no name")
    return column


def _our_names(header: list[str]) -> list[str]:
    """The series' names as they were logged, with none for a column that we added."""
    names = {"run": "", "time": ""}
    if any(name in header for name in TOKEN_COUNTERS):
        names |= {TOKENS: "", LOGGED_TOKENS: TOKENS}
    return [names.get(name, name) for name in header]


def _our_value(cell: str) -> Value:
    if _NUMBERS["."].fullmatch(cell):
        return _parsed(cell)
    return cell[1:] if without_formula(cell[1:]) == cell else number_or_text(cell)


def _parsed(number: str) -> float:
    return int(number) if len(number) < 20 and number.lstrip("+-").isdecimal() else float(number)


def _shown(text: str) -> str:
    return repr(scrub(text)[:60])


def _recognises(head: bytes) -> bool:
    text = head_text(head)
    if text.startswith(("{", "[", "<", "|")) or "'epoch': " in text:  # JSON, a page, or console output
        return False
    header = {name.strip() for name in next(iter(_first_rows(text)[1]), [])}
    is_chart = "Step" in header and "Training Loss" not in header  # the latter is a notebook's table
    return len(header) > 1 and (is_chart or not header.isdisjoint(_STEP_COLUMNS))


FORMAT = Format(
    file_names=(),
    recognises=_recognises,
    parse=CsvParser,
    # pandas writes every digit, but nothing shows whether a spreadsheet has saved the file since.
    precision=Precision(absolute=NINE_DECIMALS, relative=FLOAT64),
    is_appended=False,
    owns_side_files=True,
)
