"""Tells the user why a source is not the run that it starts like."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

from exporters.backends.contract import Backend
from exporters.model import Run
from exporters.replay import evidence
from exporters.replay.compare import Comparison
from exporters.replay.family import TrackerRun
from exporters.replay.match import parting_step
from exporters.replay.projection import ProjectedRun
from exporters.wording import short_list


def closest(run: Run, relatives: Iterable[TrackerRun]) -> TrackerRun | None:
    living = (each for each in relatives if not each.stored.deleted and not each.unreadable)
    return max(living, key=lambda each: evidence.common_losses(run, each.record).agreeing, default=None)


def explain_parting(run: Run, other: TrackerRun, backend: Backend) -> str:
    name = other.stored.name
    agreeing, differs_by = evidence.common_losses(run, other.record)
    if differs_by is None and (traits := evidence.other_traits(run, other.record)):
        return f"it starts like run {name}, but has another {short_list(traits)}"
    if differs_by == agreeing + 1:
        return f"it parts from run {name} at step {_step_of_loss(run, agreeing + 1)}"
    if (step := _read_parting_step(run, other, backend)) is not None:
        return f"it parts from run {name} at step {step}"
    if differs_by is not None:
        return f"it parts from run {name} by step {_step_of_loss(run, differs_by)}"
    return f"it starts like run {name}, but logs other values"


def _read_parting_step(run: Run, other: TrackerRun, backend: Backend) -> int | None:
    """A notice is not worth waiting for a thread that is writing that run."""
    if backend.capabilities.append_refusal or other.failed or not other.busy.acquire(blocking=False):
        return None
    try:
        source = ProjectedRun(run, backend, other.record.names)
        return parting_step(Comparison(source, other.record, other.points(backend)), other)
    finally:
        other.busy.release()


def _step_of_loss(run: Run, number: int) -> int:
    entries = run.unfiltered or run.entries
    steps = (entry.step for entry in entries if isinstance(entry.metrics.get("loss"), int | float))
    return next(islice(steps, number - 1, None), run.stats.last_step)
