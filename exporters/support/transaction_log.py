"""The framing of W&B's transaction log, a `run-ID.wandb` file. W&B does not document it.

After a 7-byte header it is LevelDB's log format: blocks of 32 KiB, filled with chunks that each have a checksum. A
record is one chunk or several, and holds a `wandb_internal_pb2.Record`. This module needs nothing of W&B's.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO

SIGNATURE = b":W&B\xe1\xbe"
_VERSION = b"\0"
_BLOCK_BYTES = 32 << 10  # the file's header counts towards the first block
_CHUNK_HEADER = struct.Struct("<IHB")  # the CRC-32 of kind and payload, the payload's length, and the kind
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4


class Damaged(ValueError):
    """A chunk is wrong, and more follows it."""


class UnknownVersion(ValueError):
    """The file is in a later format than this one."""


def framed(records: Iterable[bytes]) -> Iterator[bytes]:
    """The bytes of a whole file."""
    yield SIGNATURE + _VERSION
    room = _BLOCK_BYTES - len(SIGNATURE + _VERSION)
    for record in records:
        start, is_first, is_last = 0, True, False
        while not is_last:
            if room < _CHUNK_HEADER.size:
                yield bytes(room)
                room = _BLOCK_BYTES
            payload = record[start : start + room - _CHUNK_HEADER.size]
            start, room = start + len(payload), room - _CHUNK_HEADER.size - len(payload)
            is_last = start == len(record)
            kind = (_WHOLE if is_last else _FIRST) if is_first else (_LAST if is_last else _MIDDLE)
            yield _CHUNK_HEADER.pack(_checksum(kind, payload), len(payload), kind) + payload
            is_first = False


def records_in(file: IO[bytes], largest_bytes: int) -> Iterator[bytes]:
    """Yields each whole record; a killed job leaves half of one at the end. One that is too large is empty."""
    block, position = file.read(_BLOCK_BYTES), len(SIGNATURE + _VERSION)
    if block[len(SIGNATURE) : position] not in (_VERSION, b""):
        raise UnknownVersion
    parts: list[bytes] = []
    size = 0
    while block:
        while position + _CHUNK_HEADER.size <= len(block):
            checksum, length, kind = _CHUNK_HEADER.unpack_from(block, position)
            start, position = position + _CHUNK_HEADER.size, position + _CHUNK_HEADER.size + length
            payload = block[start:position]
            follows_on = kind in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST))
            if not follows_on or len(payload) < length or checksum != _checksum(kind, payload):
                rest = chain([block[position:]], iter(lambda: file.read(_BLOCK_BYTES), b""))
                if any(each.strip(b"\0") for each in rest):  # a crash can leave zeros at the end
                    raise Damaged
                return
            size += length
            parts = [*parts, payload] if size <= largest_bytes else [b""]
            if kind in (_WHOLE, _LAST):
                yield b"".join(parts)
                parts, size = [], 0
        block, position = file.read(_BLOCK_BYTES), 0


def _checksum(kind: int, payload: bytes) -> int:
    return zlib.crc32(payload, zlib.crc32(bytes([kind])))
