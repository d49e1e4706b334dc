"""Which values show that two records are of one training. The reader and the replay go by the same ones."""

from __future__ import annotations

import math
from collections.abc import Iterable

from exporters.model import Value

SEVERAL = 3
TIMINGS = ("runtime", "_per_second", "step_time")  # a repeat with the same seed differs in nothing else


def is_telling(loss: Value) -> bool:
    """Unrelated runs that diverge all log NaN, or 0."""
    return not isinstance(loss, str) and loss != 0 and math.isfinite(loss)


def telling(losses: Iterable[Value]) -> set[Value]:
    return set(filter(is_telling, losses))
