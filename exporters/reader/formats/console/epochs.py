"""The one check of proposed steps: a single number of steps to an epoch must give every entry its printed epoch."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

_MOST_LENGTHS = 5000  # beyond that, one short step is far less than an epoch's rounding


class Position(NamedTuple):
    """A step, and the bounds of the epoch that was printed for it."""

    step: int
    least_epoch: float
    most_epoch: float


class EpochLength(NamedTuple):
    """Bounds on an epoch's batches over the batches of a step, such as 37.5."""

    least: float
    most: float
    steps: int | None  # 38 if the last step is short, 37 if it is dropped, and None if it runs into the next epoch

    def narrowed(self, step: int, least_epoch: float, most_epoch: float) -> "EpochLength | None":
        """The part of it that gives the step such an epoch, if there is one."""
        whole, rest = divmod(step - 1, self.steps) if self.steps and step else (0, step - 1)
        low, high = least_epoch - whole, most_epoch - whole
        if high <= 0 or (self.steps and low > 1):
            return None
        least = self.least if self.steps and high >= 1 else max(self.least, (rest + 1) / high)
        most = min(self.most, (rest + 1) / low) if low > 0 else self.most
        return EpochLength(least, most, self.steps) if least <= most else None


def fitting(lengths: Iterable[EpochLength], position: Position) -> list[EpochLength]:
    return [narrower for each in lengths if (narrower := each.narrowed(*position))]


def epoch_lengths(positions: Sequence[Position], last_epoch: float) -> list[EpochLength]:
    """Those that fit all the positions, which are in step order. `last_epoch` is how far the job went."""
    lengths = [EpochLength(0.0, math.inf, None)]
    if positions and positions[-1].least_epoch > 0 and last_epoch >= 1:
        step, low, high = positions[-1]
        least, most = max((step - 1) / high - 1, 1), (step + 1) / low + 2
        if most - least < _MOST_LENGTHS:
            lengths += [EpochLength(steps - 0.999, steps + 0.999, steps) for steps in range(int(least), int(most))]
    for _, group in groupby(reversed(positions), lambda each: each.most_epoch):
        last, *others = group  # those between two with one epoch fit if the two do
        for position in (last, *others[-1:]):
            if not (lengths := fitting(lengths, position)):
                return []
    return lengths
