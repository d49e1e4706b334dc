"""The checksums that tell one history from another. Trackers store them: see docs/internals/stored-format.md."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from exporters.model import Value
from exporters.support.checksums import ENTRY_CHECKSUM_BYTES, LOSS_CHECKSUM_BYTES, Checksums


@dataclass
class RunningChecksums:
    """Checksums of the entries that are not closing ones. `packed` is an entry as the `Normalizer` packs it."""

    family: str = ""
    _entries: bytearray = field(default_factory=bytearray)
    _losses: bytearray = field(default_factory=bytearray)
    _entry_crc: int = 0
    _loss_crc: int = 0
    _ends: tuple[int, int] | None = None  # of its own part of the two arrays, once other histories share them

    @classmethod
    def of_closings(cls, checksums: Sequence[int], first_entry: bytes) -> RunningChecksums:
        """Checksums of closing entries, which are all that a run shorter than its logging interval has."""
        entries = b"".join(checksum.to_bytes(ENTRY_CHECKSUM_BYTES, "big") for checksum in checksums)
        family = _digest(closing_checksum(first_entry).to_bytes(ENTRY_CHECKSUM_BYTES, "big"))
        return cls(family, bytearray(entries))

    @property
    def entry_count(self) -> int:
        return self._sizes[0] // ENTRY_CHECKSUM_BYTES

    @property
    def _sizes(self) -> tuple[int, int]:
        return self._ends or (len(self._entries), len(self._losses))

    @property
    def _own_entries(self) -> bytearray:
        return self._entries[: self._ends[0]] if self._ends else self._entries

    @property
    def _own_losses(self) -> bytearray:
        return self._losses[: self._ends[1]] if self._ends else self._losses

    def add(self, step: int, metrics: Mapping[str, Value], packed: bytes, has_few_digits: bool) -> None:
        if not self._entries:
            self.family = _digest(loss_signature(step, metrics) + _rounded(metrics.get("eval_loss")))
        self._entry_crc = zlib.crc32(packed, self._entry_crc)
        self._entries += self._entry_crc.to_bytes(ENTRY_CHECKSUM_BYTES, "big")
        if not has_few_digits and isinstance(metrics.get("loss"), (int, float)):
            self._loss_crc = zlib.crc32(loss_signature(step, metrics), self._loss_crc)
            self._losses += (self._loss_crc & 0xFFFF).to_bytes(LOSS_CHECKSUM_BYTES, "big")

    def copy(self) -> RunningChecksums:
        return replace(self, _entries=self._own_entries.copy(), _losses=self._own_losses.copy(), _ends=None)

    def share_memory_with(self, earlier: RunningChecksums) -> None:
        """Shares the bytes of `earlier` if these go on from them, to save room on checkpoints. Both must be whole."""
        if self._ends or not (self._entries.startswith(earlier._entries) and self._losses.startswith(earlier._losses)):
            return
        self._ends, earlier._ends = self._sizes, earlier._sizes
        earlier._entries += self._entries[len(earlier._entries) :]
        earlier._losses += self._losses[len(earlier._losses) :]
        self._entries, self._losses = earlier._entries, earlier._losses

    def key_of_first(self, count: int) -> tuple[str, int, bytes]:
        """A key that is equal for histories whose first `count` entries are, and for hardly any others."""
        end = count * ENTRY_CHECKSUM_BYTES
        return self.family, count, bytes(self._entries[end - ENTRY_CHECKSUM_BYTES : end])

    def name_suffix(self, traits: Mapping[str, int]) -> str:
        """Tells apart runs that would have the same name."""
        return _digest(bytes(self._own_entries) + repr(traits).encode())[:6]

    @property
    def of_entries(self) -> Checksums:
        return Checksums(bytes(self._own_entries), ENTRY_CHECKSUM_BYTES)

    @property
    def of_losses(self) -> Checksums:
        return Checksums(bytes(self._own_losses), LOSS_CHECKSUM_BYTES)


def closing_checksum(packed: bytes, previous: int = 0) -> int:
    """A closing entry's checksum. An evaluation after a summary carries on from the `previous` one."""
    return zlib.crc32(packed, previous)


def loss_signature(step: int, metrics: Mapping[str, Value]) -> bytes:
    """The step, loss and learning rate as bytes, on which a log and a state file agree."""
    loss, rate = metrics.get("loss"), metrics.get("learning_rate")
    if type(loss) is float and type(rate) is float:  # the same bytes, at once
        return b"%d,%.8f,%.8f," % (step, loss, rate)
    return b"%d,%b%b" % (step, _rounded(loss), _rounded(rate))


def _rounded(value: Value | None) -> bytes:
    """A number to eight decimals, as ms-swift rounds its log. Only the comma for anything else."""
    return b"%.8f," % value if isinstance(value, (int, float)) else b","


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
