"""Running checksums of a history."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

ENTRY_CHECKSUM_BYTES = 4
LOSS_CHECKSUM_BYTES = 2


@dataclass(frozen=True)
class Checksums(Mapping[int, int]):
    """`checksums[n]` is that of the first n items, from 1 up. Packed, since a history can have millions."""

    packed: bytes
    width: int

    def __len__(self) -> int:
        return len(self.packed) // self.width

    def __iter__(self) -> Iterator[int]:
        return iter(range(1, len(self) + 1))

    def __getitem__(self, count: int) -> int:
        if not 1 <= count <= len(self):
            raise KeyError(count)
        return int.from_bytes(self.packed[(count - 1) * self.width : count * self.width], "big")

    def begins(self, other: Checksums) -> bool:
        return other.packed.startswith(self.packed)
