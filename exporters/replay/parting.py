"""Tells the user why a source is not the run that it starts like."""

from __future__ import annotations

from itertools import count, islice

from exporters.backends.contract import Backend
from exporters.model import Run
from exporters.replay import evidence
from exporters.replay.compare import Comparison
from exporters.replay.family import TrackerRun
from exporters.replay.match import parting_step
from exporters.replay.projection import ProjectedRun
from exporters.support.wording import short_list

_MOST_READS = 10  # in one command, since in a sweep every run parts from another


class PartingSteps:
    """Reads a run's points where its record shows only between which steps a source parts from it."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._reads = count()

    def read(self, run: Run, other: TrackerRun) -> int | None:
        agreeing, differs_by = evidence.common_start(run.fingerprint.loss_checksums, other.loss_checksums)
        if differs_by in (None, agreeing + 1) or self._backend.capabilities.append_refusal:
            return None
        # A notice is not worth waiting for a thread that is writing that run.
        if other.failed or next(self._reads) >= _MOST_READS or not other.busy.acquire(blocking=False):
            return None
        try:
            source = ProjectedRun(run, self._backend, other.record.names)
            return parting_step(Comparison(source, other.record, other.points(self._backend)), other)
        finally:
            other.busy.release()


def explain_parting(run: Run, other: TrackerRun, step: int | None) -> str:
    """`step` is what the other's points showed, if they were read."""
    name = other.stored.name
    agreeing, differs_by = evidence.common_start(run.fingerprint.loss_checksums, other.loss_checksums)
    if differs_by is None and (traits := evidence.other_traits(run, other.record)):
        return f"it starts like run {name}, but has another {short_list(traits)}"
    if differs_by == agreeing + 1:
        step = _step_of_loss(run, agreeing + 1)
    if step is not None:
        return f"it parts from run {name} at step {step}"
    if differs_by is not None:
        earliest, latest = _step_of_loss(run, agreeing + 1), _step_of_loss(run, differs_by)
        return f"it parts from run {name} between steps {earliest} and {latest}"
    return f"it starts like run {name}, but logs other values"


def _step_of_loss(run: Run, number: int) -> int:
    entries = run.unfiltered or run.entries
    steps = (entry.step for entry in entries if isinstance(entry.metrics.get("loss"), int | float))
    return next(islice(steps, number - 1, None), run.stats.last_step)
