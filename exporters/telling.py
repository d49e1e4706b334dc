"""Which values show that two records are of one training. The reader and the replay go by the same ones."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from exporters.model import Value

SEVERAL = 3  # so many shared losses are no coincidence
TIMINGS = ("runtime", "_per_second", "step_time")  # a repeat with the same seed differs in nothing else


def is_telling(loss: Value) -> bool:
    """Unrelated runs that diverge all log NaN, or 0."""
    return not isinstance(loss, str) and loss != 0 and math.isfinite(loss)


def telling(losses: Iterable[Value]) -> set[Value]:
    return set(filter(is_telling, losses))


def conflicting_traits(ours: Mapping[str, int], theirs: Mapping[str, int], shared_losses: int = 0) -> list[str]:
    """The hyper-parameters that both sides know, and that differ.

    One model has many names, such as its Hub id and a local path. Two models do not give the same losses twice, so
    the name counts only while the histories have fewer than two `shared_losses`.
    """
    ignored = ("_name_or_path", "base_model_name_or_path") if shared_losses >= 2 else ()
    return [name for name, value in ours.items() if theirs.get(name, value) != value and name not in ignored]
