"""Makes sure that what was read is one version of a file, though a training may be writing it."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

from google_crc32c import extend as crc32c_extend

from exporters.errors import SourceError
from exporters.reader.limits import Malformed
from exporters.reader.sources.failures import Outdated, PassingFailure
from exporters.reader.sources.locations import Location

_CHUNK_BYTES = 1 << 20


class _Witness(io.BufferedIOBase):
    """Remembers what was read through it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.size = 0
        self.checksum = 0

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        data = self._file.read(-1 if size is None else size)
        self.size += len(data)
        self.checksum = crc32c_extend(self.checksum, data)
        return data


@contextmanager
def open_steady(location: Location) -> Iterator[IO[bytes]]:
    """Raises `PassingFailure` at the end if the file was rewritten meanwhile. It may grow, as a log does."""
    version = location.version()
    rewritten = PassingFailure(location.label, "it changed while it was being read; try again")
    try:
        with location.open() as file:
            witness = _Witness(file)
            yield cast(IO[bytes], witness)
    except (Malformed, UnicodeError, SourceError):
        if location.fresh_version() != version:  # what seemed bad may be half of each version
            raise rewritten from None
        raise
    finally:
        if location.is_outdated():
            raise Outdated(location.label, "its archive changed while it was being read; try again")
    if location.is_read_in_one_version:
        return
    if location.fresh_version() != version and not _begins_with(location, witness):
        raise rewritten


def _begins_with(location: Location, earlier: _Witness) -> bool:
    with location.open() as file:
        again = _Witness(file)
        while again.size < earlier.size:
            if not again.read(min(_CHUNK_BYTES, earlier.size - again.size)):
                return False
    return again.checksum == earlier.checksum
