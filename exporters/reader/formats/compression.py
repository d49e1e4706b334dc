"""Unpacks a gzip file while it is read, so that every format may come compressed."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, cast

from exporters.reader.limits import CutShort, Malformed

_GZIP_MAGIC = b"\x1f\x8b"
_DIAGNOSIS_BYTES = 16 << 20


class _Unpacked(io.BufferedIOBase):
    def __init__(self, packed: IO[bytes]) -> None:
        self._file = gzip.GzipFile(fileobj=packed, mode="rb")
        self._is_cut = False

    def read(self, size: int | None = -1) -> bytes:
        """Gives all that comes before a cut, which --salvage can use, and raises only at the next call."""
        data = bytearray()
        wanted = size if size is not None and size >= 0 else float("inf")
        while len(data) < wanted and (more := self._next(int(min(wanted - len(data), 1 << 20)))):
            data += more
        if self._is_cut and not data:
            raise CutShort
        return bytes(data)

    def _next(self, size: int) -> bytes:
        try:
            return b"" if self._is_cut else self._file.read1(size)
        except EOFError:
            self._is_cut = True
            return b""
        except (gzip.BadGzipFile, zlib.error) as error:
            raise _Damaged(f"its gzip data is damaged ({error}); get the file again") from None


class _Damaged(Malformed):
    pass


@contextmanager
def decompressed(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """The file, unpacked if its content is compressed: a browser or a server may unpack a file and keep its name."""
    buffered = io.BufferedReader(cast(io.RawIOBase, file))
    if not buffered.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC):
        yield buffered
        return
    unpacked = _Unpacked(buffered)
    try:
        yield cast(IO[bytes], unpacked)
    except _Damaged:
        raise
    except (Malformed, UnicodeError):
        with suppress(CutShort):  # damage garbles the text before the checksum at the end shows it
            unpacked.read(_DIAGNOSIS_BYTES)
        raise
