"""Skips the bytes with which a checkpoint's `log_history` repeats an earlier one's: they need no second parse."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import IO, NamedTuple

from google_crc32c import extend as crc32c_extend

from exporters.reader.formats.contract import HEAD_BYTES
from exporters.reader.limits import CutShort

# As the Trainer lays it out. With no bracket before it, the key is a top-level one.
_OPENING = re.compile(rb'\{[^{}\[\]]*\n  "log_history": \[(?=(\r?\n)    \{)')
_CLOSING = b"  ]"
_SKIP_BYTES = 1 << 18


class HistoryBytes(NamedTuple):
    """The size and checksum of what lies between the brackets of `log_history`."""

    size: int = 0
    checksum: int = 0

    def plus(self, data: bytes) -> HistoryBytes:
        return HistoryBytes(self.size + len(data), crc32c_extend(self.checksum, data))


class Differs(Exception):
    """The history does not begin with the known one."""


class StateBytes:
    """A file's bytes without the entries that are `known`. Once they are read, `history` describes all of its own."""

    def __init__(self, head: bytes, file: IO[bytes], known: HistoryBytes | None) -> None:
        self._pending, self._file, self._known = head, file, known
        self._seen = HistoryBytes()
        self.history: HistoryBytes | None = None  # stays None in any other layout

    def __iter__(self) -> Iterator[bytes]:
        if opening := _OPENING.match(self._pending):
            yield from self._through_the_history(opening)
        elif self._known:
            raise Differs
        yield self._pending
        while chunk := self._file.read(HEAD_BYTES):
            yield chunk

    def _through_the_history(self, opening: re.Match[bytes]) -> Iterator[bytes]:
        start, closing = opening[0], opening[1] + _CLOSING
        self._pending = self._pending[opening.end() :]
        if self._known:
            self._skip(self._known, closing)
        while (end := _position_of(closing, self._pending)) < 0 and (more := self._read_ahead()):
            yield start + self._take(max(len(self._pending) - len(closing), 0))
            start, self._pending = b"", self._pending + more
        if end >= 0:
            self.history = self._seen.plus(self._pending[:end])
        self._pending = start + self._pending

    def _read_ahead(self) -> bytes:
        """The next bytes, or none at a cut, since what lies before it is handed out first. The next read raises."""
        try:
            return self._file.read(HEAD_BYTES)
        except CutShort:
            return b""

    def _skip(self, known: HistoryBytes, closing: bytes) -> None:
        while self._seen.size < known.size and self._pending:
            self._take(known.size - self._seen.size)
            self._pending = self._pending or self._file.read(_SKIP_BYTES)
        self._pending += self._file.read(len(closing))
        if self._seen != known or not self._pending.startswith((b",", closing)):
            raise Differs
        if self._pending.startswith(b","):
            self._take(1)

    def _take(self, size: int) -> bytes:
        taken, self._pending = self._pending[:size], self._pending[size:]
        self._seen = self._seen.plus(taken)
        return taken


def _position_of(closing: bytes, data: bytes) -> int:
    """Where `closing` begins, or -1. It finds the bracket first, since line ends and blanks are everywhere."""
    bracket = data.find(b"]")
    return -1 if bracket < 0 else data.find(closing, max(bracket - len(closing), 0))
