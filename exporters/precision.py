"""How far a value that a file shows can be from the one that was logged."""

from __future__ import annotations

from dataclasses import dataclass

_NEVER = 2**63  # beyond every step


@dataclass(frozen=True)
class Precision:
    """Values before `from_step` are a state file's, and exact. The others may be rounded, and some may be absent."""

    from_step: int = 0
    absolute: float = 0.0
    relative: float = 0.0
    epoch: float = 0.0  # absolute; the epoch is often rounded harder than the rest

    @property
    def is_exact(self) -> bool:
        return self.from_step == _NEVER

    @property
    def has_few_digits(self) -> bool:
        """True if too few digits are right for a checksum to compare a loss, as in console output or an event file."""
        return self.relative > 0

    @property
    def has_few_digits_throughout(self) -> bool:
        return self.has_few_digits and self.from_step == 0

    def is_rounded_at(self, step: int) -> bool:
        return step >= self.from_step

    def at(self, step: int) -> Precision:
        return self if step >= self.from_step else EXACT

    def least_exact(self, other: Precision) -> Precision:
        return Precision(
            min(self.from_step, other.from_step),
            max(self.absolute, other.absolute),
            max(self.relative, other.relative),
            max(self.epoch, other.epoch),
        )


EXACT = Precision(from_step=_NEVER)
TEN_DECIMALS = 5.1e-11
NINE_DECIMALS = 5.1e-10
EIGHT_DECIMALS = 5.1e-9
TWO_DECIMALS = 5.1e-3
FOUR_DIGITS = 5.1e-4
FLOAT32 = 1.2e-7
FLOAT64 = 2.3e-16
