"""The public view of a run's statistics, for `Backend.loss_notices`."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from exporters.model import Run


@dataclass(frozen=True, kw_only=True)
class Oddities:
    """What a run has that some trackers cannot hold. Each tuple names metrics that the filters left in."""

    text: tuple[str, ...]
    infinite: tuple[str, ...]
    beyond_float32: tuple[str, ...]  # finite, but infinite as a float32
    beyond_float64: tuple[str, ...]  # integers that a float64 rounds
    repeated: tuple[str, ...]  # several values at one step
    needs_float64: bool  # a float32 rounds some value
    steps_go_back: bool
    highest_step: int

    @classmethod
    def of(cls, run: Run) -> Oddities:
        """Costs no pass over the entries."""

        def exported(keys: Collection[str]) -> tuple[str, ...]:
            return tuple(key for key in run.metrics if key in keys)

        stats = run.stats
        return cls(
            text=exported(stats.last_text),
            infinite=exported(stats.infinite),
            beyond_float32=exported(stats.beyond_float32),
            beyond_float64=exported(stats.beyond_float64),
            repeated=exported(stats.repeated),
            needs_float64=stats.needs_float64,
            steps_go_back=bool(stats.revisited),
            highest_step=stats.highest_step,
        )
