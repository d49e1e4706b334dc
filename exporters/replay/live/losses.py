"""A source's losses, for a cheap first look at many live runs."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator

from exporters.model import Value
from exporters.replay.compare import FLOAT32_STEP, StepValue
from exporters.replay.projection import ProjectedRun
from exporters.telling import SEVERAL, telling


class Losses:
    def __init__(self, source: ProjectedRun) -> None:
        run = source.run
        self._relative, self._absolute = run.precision.relative + FLOAT32_STEP, run.precision.absolute
        logged = ((entry.step, entry.metrics.get("loss")) for entry in run.unfiltered or run.entries)
        self._by_step = {step: loss for step, loss in logged if isinstance(loss, int | float)}
        self._sorted = sorted(loss for loss in self._by_step.values() if math.isfinite(loss))
        self.last_step = max(self._by_step, default=-1)
        self._enough = max(min(SEVERAL, len(telling(self._sorted))), 1)

    def has(self, loss: Value) -> bool:
        """At any step, since not every tracker tells the step of a run's last loss."""
        if isinstance(loss, str):
            return False
        if not math.isfinite(loss):
            return len(self._sorted) < len(self._by_step)
        above = bisect_left(self._sorted, loss)
        return any(map(self._is_close, self._sorted[max(above - 1, 0) : above + 1], (loss, loss)))

    def ranges(self) -> Iterator[tuple[float, float]]:
        """In rising order. Every finite value that it `has` lies in one of them."""
        for loss in self._sorted:
            margin = 2 * (self._relative * abs(loss) + self._absolute)
            yield loss - margin, loss + margin

    def are_shared_by(self, series: Iterable[StepValue]) -> bool:
        shared = (loss for step, loss in series if self._is_close(self._by_step.get(step, math.nan), loss))
        return len(telling(shared)) >= self._enough

    def _is_close(self, ours: float, theirs: Value) -> bool:
        return not isinstance(theirs, str) and math.isclose(
            ours, theirs, rel_tol=self._relative, abs_tol=self._absolute
        )
