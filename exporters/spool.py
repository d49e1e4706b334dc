"""Temporary storage for entries, so that a file is parsed once and memory stays flat."""

from __future__ import annotations

import marshal
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from exporters.model import Entry

_VALUES_PER_CHUNK = 30_000
_BYTES_IN_MEMORY = 1 << 20


class Spool:
    """One nameless temporary file, shared by many histories so that an archive needs one descriptor."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def store(self, entries: Iterable[Entry]) -> SpooledEntries:
        return self.store_chunks(chunks(entries))

    def store_chunks(self, packed: Iterable[bytes]) -> SpooledEntries:
        extents = []
        for chunk in packed:
            with self._lock:
                extents.append((self._file.seek(0, 2), self._file.write(chunk)))
        return SpooledEntries(self, extents)

    def load(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)


class SpooledEntries:
    def __init__(self, spool: Spool, extents: list[tuple[int, int]]) -> None:
        self._spool = spool
        self._extents = extents

    def __iter__(self) -> Iterator[Entry]:
        for extent in self._extents:
            yield from map(Entry._make, marshal.loads(self._spool.load(*extent)))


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
