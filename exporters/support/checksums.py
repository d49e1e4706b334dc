"""Running checksums of a history."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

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


class CommonStart(NamedTuple):
    """How two histories begin alike, counted in entries or in losses."""

    agreeing: int  # this many are known to be the same
    differs_by: int | None  # this many are known not to be


def common_start(ours: Mapping[int, int], theirs: Mapping[int, int]) -> CommonStart:
    """`theirs` may have the checksums at only some counts, as a record does."""
    if isinstance(ours, Checksums) and isinstance(theirs, Checksums):
        counts: range | list[int] = range(1, min(len(ours), len(theirs)) + 1)
        if ours.begins(theirs) or theirs.begins(ours):
            return CommonStart(len(counts), None)
        same = bisect_left(counts, True, key=lambda n: not ours.packed.startswith(theirs.packed[: n * ours.width]))
    else:
        counts = [count for count in sorted(theirs) if count in ours]
        same = next((index for index, count in enumerate(counts) if ours[count] != theirs[count]), len(counts))
    return CommonStart(counts[same - 1] if same else 0, counts[same] if same < len(counts) else None)


def highest_count(checksums: Mapping[int, int]) -> int:
    return len(checksums) if isinstance(checksums, Checksums) else max(checksums, default=0)
