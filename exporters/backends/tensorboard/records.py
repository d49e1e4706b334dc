"""The records of an event file: framing, checksums, and the events in them."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from google_crc32c import value as crc32c
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.types_pb2 import DT_DOUBLE, DT_FLOAT, DT_INT32, DT_INT64

_HEADER = struct.Struct("<QI")
_CHECKSUM_BYTES = 4
# For each type of tensor: the field that has its numbers, and their layout if they are packed instead.
_NUMBERS = {
    DT_FLOAT: ("float_val", struct.Struct("<f")),
    DT_DOUBLE: ("double_val", struct.Struct("<d")),
    DT_INT32: ("int_val", struct.Struct("<i")),
    DT_INT64: ("int64_val", struct.Struct("<q")),
}


def frame(data: bytes) -> bytes:
    return _header(len(data)) + data + _checksum(data).to_bytes(_CHECKSUM_BYTES, "little")


@lru_cache(256)
def _header(length: int) -> bytes:
    return _HEADER.pack(length, _checksum(length.to_bytes(8, "little")))


def _checksum(data: bytes) -> int:
    crc: int = crc32c(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def read_events(path: Path, largest_bytes: float = math.inf) -> Iterator[Any]:
    """Stops at a damaged record, as TensorBoard does. One that is too large goes unread, and gives an empty event."""
    with path.open("rb") as file:
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            length, _ = _HEADER.unpack(header)
            if header != _header(length):
                return
            if length > largest_bytes:
                file.seek(min(length + _CHECKSUM_BYTES, os.fstat(file.fileno()).st_size), os.SEEK_CUR)
                yield Event()
                continue
            data = file.read(length)
            if file.read(_CHECKSUM_BYTES) != _checksum(data).to_bytes(_CHECKSUM_BYTES, "little"):
                return
            try:
                yield Event.FromString(data)
            except DecodeError:
                return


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
