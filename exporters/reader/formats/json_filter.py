"""Makes the JSON that Python writes acceptable to ijson.

ijson refuses NaN, Infinity and numbers beyond 64 bits, so they pass through it as marked strings. And since it gives a
value at a time, which is slow, a stretch of whole objects in a list is parsed at once, and passes as one marker.
"""

import os
import re
from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import Any

import jiter

from exporters.reader.limits import MAX_ENTRY_BYTES, TOO_LARGE, Malformed

MARK = f"number-{os.urandom(8).hex()}:"  # random, so that no file's own text can be taken for a number
STRETCH = f"stretch-{os.urandom(8).hex()}"

_BETWEEN_OBJECTS = re.compile(rb"\},\s*\{")
_NEXT_OBJECT = re.compile(rb"\s*\{")
_EXCERPT_REACH = 30  # an excerpt starts this many bytes before the error, and has blanks for line ends
_SPECIAL = re.compile(rb"NaN|-?Infinity|(?<![\d.eE+-])-?(?:\d{19,}(?![\d.eE])|\d+(?:\.\d+)?[eE]\+?\d{3,})")
_MARKED = b"\x01" + MARK.encode() + rb"\g<0>" + b"\x01"
_NUMBER_SHAPES = bytes(48 if 48 <= byte <= 57 else {46: 46, 69: 101, 101: 101}.get(byte, 32) for byte in range(256))
_SURROGATES = re.compile(rb"(\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|\\u[dD][89a-fA-F]\w\w")


def unmark(text: str) -> str | int | float:
    if not text.startswith(MARK):
        return text
    token = text[len(MARK) :]
    try:
        return int(token)
    except ValueError:
        return float(token)


class JsonFilter:
    """A file object for ijson. Each piece that it returns ends outside any string or number."""

    def __init__(self, text: Iterator[str], barred: bool) -> None:
        self._text = text
        self._barred = barred
        self._rest = b""
        self._piece = b""  # the one that the parser is working on
        self._lines_before = 0
        self.stretches: deque[list[Any]] = deque()  # one for each STRETCH that was handed out
        self.last_piece: bytes | None = None
        self.unclaimed = 0  # bytes handed out since the parser last finished an entry

    def read(self, size: int = -1) -> bytes:
        if size == 0 or self.last_piece is not None:
            return b""
        if not self._piece and (first := self._first_piece()):
            return first
        for chunk in self._text:
            if self.unclaimed + len(self._rest) > MAX_ENTRY_BYTES:
                raise Malformed(TOO_LARGE)
            data = self._rest + chunk.encode()
            if marker := self._take_stretch(data):
                return marker
            data = _with_plain_quotes(data)
            boundary = _end_of_last_object(data)
            if piece := self._cut(data, boundary if _is_outside_strings(data, boundary) else _last_comma(data) + 1):
                return piece
        if marker := self._take_stretch(self._rest):
            return marker
        self.last_piece = self._hand_out(_with_plain_quotes(self._rest))
        return self.last_piece

    def _first_piece(self) -> bytes:
        """The bytes up to the end of a list's first object, so that the rest of even a small file is one stretch."""
        data = _with_plain_quotes(self._rest + next(self._text, "").encode())
        self._text = chain([""], self._text)  # so that the rest is handed out before a read that may find a cut
        boundary = found.start() + len(b"},") if (found := _BETWEEN_OBJECTS.search(data)) else 0
        return self._cut(data, boundary if _is_outside_strings(data, boundary) else 0)

    def _cut(self, data: bytes, end: int) -> bytes:
        self._rest = data[end:]
        self.unclaimed += end
        return self._hand_out(data[:end]) if end else b""

    def _take_stretch(self, data: bytes) -> bytes | None:
        """Parses a stretch of objects at once. None if it does not parse, so that ijson can say what is wrong."""
        end = _end_of_last_object(data) if self._piece and _NEXT_OBJECT.match(data) else 0
        if not end:
            return None
        try:
            self.stretches.append(jiter.from_json(b"[%s]" % data[: end - 1], cache_mode="keys"))
        except ValueError:
            return None
        self._rest = data[end:]
        marker = self._hand_out(b'"%s",' % STRETCH.encode())
        self._lines_before += data.count(b"\n", 0, end)
        return marker

    def line_of(self, excerpt: bytes) -> int | None:
        """The line of a syntax error. ijson gives no position, only an excerpt of the piece around the error."""
        one_line = b" " * _EXCERPT_REACH + self._piece.replace(b"\n", b" ")
        position = one_line.find(excerpt) if excerpt.strip() else -1
        if position < 0:
            return None
        return self._lines_before + self._piece[:position].rstrip().count(b"\n") + 1

    def _hand_out(self, piece: bytes) -> bytes:
        self._lines_before += self._piece.count(b"\n")
        self._piece = self._rewrite(piece)
        return self._piece

    def _rewrite(self, piece: bytes) -> bytes:
        if b"\\" in piece:  # half a surrogate pair is no character, so it stays as the text of its escape
            piece = _SURROGATES.sub(lambda match: match[1] or b"\\" + match[0], piece)
        special = _may_hold_special(piece)
        if not (special or self._barred):
            return piece
        parts = piece.split(b'"')
        outside = b'"'.join(parts[::2])
        if self._barred:  # copied out of a web page's table, with bars around each line
            outside = outside.replace(b"|", b" ")
        parts[::2] = (_SPECIAL.sub(_MARKED, outside) if special else outside).split(b'"')
        return b'"'.join(parts).replace(b"\x01", b'"')


def _may_hold_special(piece: bytes) -> bool:
    if b"NaN" in piece or b"Infinity" in piece:
        return True
    shapes = b" " + piece.translate(_NUMBER_SHAPES, b"+")
    return b" " + b"0" * 19 in shapes or b"0e000" in shapes


def _with_plain_quotes(data: bytes) -> bytes:
    """Respells escapes, so that every quote opens or closes a string."""
    return data.replace(b"\\\\", b"\\u005c").replace(b'\\"', b"\\u0022") if b"\\" in data else data


def _is_outside_strings(data: bytes, position: int) -> bool:
    return position > 0 and data.count(b'"', 0, position) % 2 == 0


def _end_of_last_object(data: bytes) -> int:
    """The position after the last comma that seems to lie between two objects, or 0."""
    end = len(data)
    while (end := data.rfind(b"},", 0, end)) >= 0:
        if _NEXT_OBJECT.match(data, end + 2):
            return end + 2
    return 0


def _last_comma(data: bytes) -> int:
    """The position of the last comma outside a string, or -1."""
    end, quotes = len(data), data.count(b'"')
    while (comma := data.rfind(b",", 0, end)) >= 0:
        quotes -= data.count(b'"', comma, end)
        if quotes % 2 == 0:
            break
        end = comma
    return comma
