"""The same run with epochs or tokens for steps, for a tracker that can only draw by step."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

from exporters.model import AXIS_KEYS, Entry, Run
from exporters.streams import Stream, history_stats

_STEPS_PER_UNIT = {"epoch": 1000, "tokens": 1}
EXPLANATIONS = {"epoch": "thousandths of an epoch", "tokens": "tokens"}


def companion(run: Run, axis: str, name: str, copy: int) -> Run:
    def entries() -> Iterator[Entry]:
        step = None
        for entry in run.entries:
            value = entry.metrics.get(AXIS_KEYS[axis])
            if isinstance(value, int | float) and 0 <= value * _STEPS_PER_UNIT[axis] < 2**63:
                step = round(value * _STEPS_PER_UNIT[axis])
            yield entry._replace(step=0, keys=(), values=()) if step is None else entry._replace(step=step)

    family = hashlib.sha256(f"{run.fingerprint.family} {axis} {copy}".encode()).hexdigest()[:16]
    return replace(
        run,
        name=f"{name}-by-{axis}",
        entries=Stream(entries),
        notices=(),
        fingerprint=replace(run.fingerprint, family=family),
        stats=history_stats(entries()),
    )
