"""Fits tables and sentences to a terminal's width. Without a width, as for a pipe, nothing is cut or broken."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

_GAP = "  "
_CUT = "..."
_LEAST_ROOM = 8


def width_of(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_cells, text))


def _cells(char: str) -> int:
    if unicodedata.category(char) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(char) in ("W", "F") else 1


def _shortened(text: str, width: int) -> str:
    """The text without its middle. Names mostly differ at the end, so that keeps more."""
    if width_of(text) <= width:
        return text
    room = max(width - len(_CUT), 0)
    start = _start_of(text, room // 3)
    return start + _CUT + _start_of(text[::-1], room - width_of(start))[::-1]


def _start_of(text: str, width: int) -> str:
    for index, char in enumerate(text):
        width -= _cells(char)
        if width < 0:
            return text[:index]
    return text


def wrapped(sentence: str, width: int | None) -> list[str]:
    """The sentence in lines, broken only at spaces, so that a link or a path can still be copied."""
    if width is None:
        return [sentence]
    text = sentence.lstrip(" ")
    indent = sentence.removesuffix(text)
    first, *words = text.split(" ")
    lines = [indent + first]
    for word in words:
        if width_of(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(_indented(word, indent + _GAP, width))
    return lines


def _indented(text: str, indent: str, width: int) -> str:
    return indent + text if width_of(indent + text) <= width else text


@dataclass(frozen=True)
class Column:
    title: str
    cells: Sequence[str]
    right: bool = False
    spare: int = 0  # if not 0 it may be left out, the highest first
    room: int = 16  # the first column: spare ones go before its names get less than this
    whole: bool = False  # the last column, of links or paths: they go below their rows rather than being cut

    @property
    def width(self) -> int:
        return max(map(width_of, (self.title, *self.cells)))


def table(columns: Sequence[Column], width: int | None) -> list[str]:
    """The lines of a table. Only the first column, which has the names, is ever shortened."""
    if width is None:
        return _aligned(columns)
    names, *others = columns
    if others[-1].whole:
        in_line = _without_spares(others, width - names.width)
        if names.width + _span(in_line) <= width:
            return _aligned([names, *in_line])
    below = others.pop().cells if others[-1].whole else [""] * len(names.cells)
    others = _without_spares(others, width - min(names.width, names.room))
    return list(_narrowed(names, others, below, width))


def _span(columns: Sequence[Column]) -> int:
    return sum(len(_GAP) + column.width for column in columns)


def _without_spares(columns: Sequence[Column], room: int) -> list[Column]:
    kept = list(columns)
    for spare in sorted((column for column in columns if column.spare), key=lambda column: -column.spare):
        if _span(kept) > room:
            kept.remove(spare)
    return kept


def _narrowed(names: Column, others: Sequence[Column], below: Sequence[str], width: int) -> Iterator[str]:
    """A table with shortened names. Those that would then look alike stand whole, above their rows."""
    room = max(width - _span(others), _LEAST_ROOM)
    short = {name: _shortened(name, room) for name in names.cells}
    uses = Counter(short.values())
    cells = [short[name] if uses[short[name]] == 1 else "" for name in names.cells]
    lines = _aligned([replace(names, cells=cells), *others])
    if names.title:
        yield lines.pop(0)
    for name, cell, line, rest in zip(names.cells, cells, lines, below):
        if not cell:
            yield name
        yield line
        if rest:
            yield _indented(rest, _GAP, width)


def _aligned(columns: Sequence[Column]) -> list[str]:
    lines = [_GAP.join(row).rstrip() for row in zip(*map(_padded, columns))]
    return lines if columns[0].title else lines[1:]


def _padded(column: Column) -> Iterator[str]:
    width = min(column.width, 60)  # one very long cell does not push all rows apart
    for cell in (column.title, *column.cells):
        padding = " " * (width - width_of(cell))
        yield padding + cell if column.right else cell + padding
