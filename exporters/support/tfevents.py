"""TensorBoard's event files: their names, their records, and the events in those.

Protobuf is slow to import, so that waits until an event is read.
"""

import io
import math
import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import IO, Any

from google_crc32c import value as crc32c

TEXT_SUFFIX = "/text_summary"  # what add_text puts after a tag
OUR_FILE = re.compile(r"(?P<beginning>.*)\.(?P<stamp>\d{10})(\.[0-9a-f]{8})?\.(trainer-replay|hparams|table)")

_HEADER = struct.Struct("<QI")
_HEADER_BYTES = _HEADER.size
_CHECKSUM_BYTES = 4
_pack_checksum = struct.Struct("<I").pack
_LARGEST_RECORD_BYTES = 1 << 31  # protobuf's limit
_CHUNK_BYTES = 1 << 16
# For each of TensorFlow's DataType numbers: the field that has a tensor's values, and their layout if they are packed.
_NUMBERS = {
    1: ("float_val", struct.Struct("<f")),
    2: ("double_val", struct.Struct("<d")),
    3: ("int_val", struct.Struct("<i")),
    9: ("int64_val", struct.Struct("<q")),
}


class Damaged(ValueError):
    """A record is wrong, and more follows it."""


def is_foreign(file_name: str) -> bool:
    """Whether it is an event file that someone else wrote."""
    return "tfevents" in file_name and not OUR_FILE.fullmatch(file_name)


def frame(data: bytes) -> bytes:
    return _header(len(data)) + data + _pack_checksum(_checksum(data))


def unframe(framed: bytes) -> bytes:
    return framed[_HEADER_BYTES:-_CHECKSUM_BYTES]


def _length(header: bytes) -> int | None:
    """The length that a record's header states. None if it is no such header."""
    length = int.from_bytes(header[:8], "little")
    return length if length <= _LARGEST_RECORD_BYTES and header == _header(length) else None


@cache
def _short_lengths() -> dict[bytes, int]:
    """The short lengths by their headers, since a file of scalars has millions of such records."""
    return {_header(length): length for length in range(256)}


@lru_cache(256)
def _header(length: int) -> bytes:
    return _HEADER.pack(length, _checksum(length.to_bytes(8, "little")))


def _checksum(data: bytes) -> int:
    crc: int = crc32c(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def begins_with_record(data: bytes) -> bool:
    return data[:_HEADER_BYTES] == _header(int.from_bytes(data[:8], "little"))


def read_events(path: Path, largest_bytes: float = math.inf) -> Iterator[Any]:
    """The file's events up to the first damaged record, as TensorBoard reads them."""
    with path.open("rb") as file, suppress(Damaged):
        yield from map(parse_event, records_in(file, largest_bytes))


def read_records(path: Path) -> Iterator[bytes]:
    """The file's records up to the first damaged one."""
    with path.open("rb") as file, suppress(Damaged):
        yield from records_in(file, math.inf)


def parse_event(record: bytes) -> Any:
    event_type, decode_error = _protobuf()
    try:
        return event_type.FromString(record)
    except decode_error:
        raise Damaged from None


@cache
def _protobuf() -> tuple[Any, type[Exception]]:
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event

    return Event, DecodeError


def records_in(file: IO[bytes], largest_bytes: float) -> Iterator[bytes]:
    """Yields each whole record. One that is too large goes unread, and is empty."""
    read, short_length = file.read, _short_lengths().get
    while (length := short_length(header := read(_HEADER_BYTES)) or _length(header)) is not None:
        if length > largest_bytes:
            _skip(file, length + _CHECKSUM_BYTES)
            yield b""
            continue
        data = read(length)
        if read(_CHECKSUM_BYTES) != _pack_checksum(_checksum(data)):
            break
        yield data
    if file.read(_CHUNK_BYTES).strip(b"\0"):  # a crash can leave zeros in the place of the last records
        raise Damaged


def _skip(file: IO[bytes], size: int) -> None:
    if file.seekable():
        file.seek(size, os.SEEK_CUR)
        return
    while size and (dropped := file.read(min(size, _CHUNK_BYTES))):
        size -= len(dropped)


def as_file(chunks: Iterator[bytes]) -> IO[bytes]:
    return io.BufferedReader(_Chunks(chunks), _CHUNK_BYTES)


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._next_chunk = partial(next, filter(None, chunks), b"")
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._rest or memoryview(self._next_chunk())
        size = min(len(buffer), len(chunk))
        buffer[:size], self._rest = chunk[:size], chunk[size:]
        return size


def scalar_of(value: Any) -> float | None:
    """The number in a summary's value. Writers store it plainly, or as a tensor without dimensions."""
    if value.HasField("simple_value"):
        return float(value.simple_value)
    tensor = value.tensor
    if tensor.dtype not in _NUMBERS or tensor.tensor_shape.dim:
        return None
    field, layout = _NUMBERS[tensor.dtype]
    is_packed = len(tensor.tensor_content) == layout.size
    numbers = layout.unpack(tensor.tensor_content) if is_packed else getattr(tensor, field)
    return float(numbers[0]) if numbers else None


def text_of(value: Any) -> str | None:
    strings = value.tensor.string_val
    return strings[0].decode(errors="replace") if strings else None
