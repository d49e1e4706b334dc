"""Temporary storage for entries, so that a file is parsed once and memory stays flat."""

from __future__ import annotations

import marshal
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import IO, Any, NamedTuple

from exporters.model import Entry, make_entry
from exporters.support.wording import cause

_VALUES_PER_CHUNK = 30_000
_BYTES_IN_MEMORY = 1 << 20


class SpoolError(OSError):
    """The temporary folder failed, which is no fault of the file being read."""


class _Extent(NamedTuple):
    offset: int
    size: int


class Spool:
    """One nameless temporary file, shared by many histories so that an archive needs one descriptor.

    The first chunks stay in memory, and the file has no buffer, so a write that fails harms no earlier chunk.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._room_in_memory = _BYTES_IN_MEMORY
        self._lock = threading.Lock()

    def store(self, entries: Iterable[Entry]) -> SpooledEntries:
        return self.store_chunks(chunks(entries))

    def store_chunks(self, packed: Iterable[bytes]) -> SpooledEntries:
        return SpooledEntries(self, [self._keep(chunk) for chunk in packed])

    def load(self, kept: bytes | _Extent) -> bytes:
        if isinstance(kept, bytes):
            return kept
        with self._using_file() as file:
            file.seek(kept.offset)
            return file.read(kept.size)

    def _keep(self, chunk: bytes) -> bytes | _Extent:
        with self._lock:
            if len(chunk) <= self._room_in_memory:
                self._room_in_memory -= len(chunk)
                return chunk
        with self._using_file() as file:
            offset, written = file.seek(0, os.SEEK_END), 0
            while written < len(chunk):
                written += file.write(chunk[written:])
        return _Extent(offset, written)

    @contextmanager
    def _using_file(self) -> Iterator[IO[bytes]]:
        try:
            with self._lock:
                if self._file is None:
                    self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                    weakref.finalize(self, self._file.close)
                yield self._file
        except OSError as error:
            advice = "make room there, or set TMPDIR to another folder"
            raise SpoolError(f"the temporary folder cannot be used ({cause(error)}); {advice}") from error


class SpooledEntries:
    def __init__(self, spool: Spool, kept: list[bytes | _Extent], before: SpooledEntries | None = None) -> None:
        self._spool = spool
        self._kept = kept
        self._before = before
        self._highest_steps: dict[int, int] = {}  # of the chunks that `since` has read

    def followed_by(self, entries: Iterable[Entry]) -> SpooledEntries:
        """These entries and then the new ones, without storing these again."""
        return SpooledEntries(self._spool, self._spool.store(entries)._kept, before=self)

    def __iter__(self) -> Iterator[Entry]:
        for chunk in self._all_kept():
            yield from map(make_entry, marshal.loads(self._spool.load(chunk)))

    def since(self, step: int) -> Iterator[Entry]:
        """The entries, less the chunks that are known to end before this step."""
        for number, chunk in enumerate(self._all_kept()):
            if self._highest_steps.get(number, step) >= step:
                batch = marshal.loads(self._spool.load(chunk))
                self._highest_steps[number] = max(map(itemgetter(0), batch))
                yield from map(make_entry, batch)

    def _all_kept(self) -> list[bytes | _Extent]:
        parts = [self]
        while before := parts[-1]._before:
            parts.append(before)
        return [chunk for part in reversed(parts) for chunk in part._kept]


def chunks(entries: Iterable[Entry]) -> Iterator[bytes]:
    batch: list[tuple[Any, ...]] = []
    size = 0
    for entry in entries:
        batch.append(tuple(entry))
        size += len(entry.values) + 5
        if size >= _VALUES_PER_CHUNK:
            yield marshal.dumps(batch)
            batch, size = [], 0
    if batch:
        yield marshal.dumps(batch)
