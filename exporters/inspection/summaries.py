"""What the sources hold, without contacting a tracker."""

import math
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from exporters.backends.contract import Backend
from exporters.backends.registry import backend_class, installed
from exporters.errors import SourceError, TrackerError, explain
from exporters.inspection.requirements import refusal
from exporters.model import EPOCH, Run, Value
from exporters.support.streams import distinct

_TREND_POINTS = 24


@dataclass
class MetricSummary:
    first: Value
    last: Value
    points: int = 0
    lowest: float | None = None  # NaN and text have no order
    highest: float | None = None
    first_nan_step: int | None = None
    trend: list[float] = field(default_factory=list)  # means of the finite values over equal parts of the run
    lowest_step: int | None = None  # where that value first came
    highest_step: int | None = None


@dataclass(frozen=True)
class Inspection:
    run: str | None
    source: str
    error: str | None = None
    finished: bool | None = None
    entries: int = 0
    steps: int | None = None
    epochs: Value | None = None
    tokens: int | None = None
    first_nan: Mapping[str, Any] | None = None  # its metric and step
    metrics: Mapping[str, MetricSummary] = field(default_factory=dict)
    params: Mapping[str, Any] = field(default_factory=dict)
    results: Mapping[str, Any] = field(default_factory=dict)
    notices: tuple[str, ...] = ()
    limits: Mapping[str, list[str]] = field(default_factory=dict)  # by backend, what it could not hold
    finite: bool | None = None


def inspect_runs(
    runs: Iterable[Run], errors: Iterable[SourceError], required: Collection[str] = ()
) -> list[Inspection]:
    backends = {}
    for name in installed():
        with suppress(TrackerError):  # `backends` says what is wrong with it
            backends[name] = backend_class(name)
    unreadable = [Inspection(None, error.source, str(error)) for error in errors]
    return [_inspect(run, backends, required) for run in runs] + unreadable


def _inspect(run: Run, backends: Mapping[str, type[Backend]], required: Collection[str]) -> Inspection:
    metrics = _summarize(run)
    nans = [(each.first_nan_step, key) for key, each in metrics.items() if each.first_nan_step is not None]
    return Inspection(
        run=run.name,
        source=run.source,
        error=refusal(run, required),
        finished=run.finished,
        finite=run.finite,
        entries=run.stats.entries,
        steps=run.results["final_step"],
        epochs=metrics[EPOCH].last if EPOCH in metrics else None,
        tokens=run.results.get("final_tokens"),
        first_nan=dict(zip(("step", "metric"), min(nans))) if nans else None,
        metrics=metrics,
        params=run.params,
        results=run.results,
        notices=run.notices if run.stats.entries else (*run.notices, "nothing was logged yet"),
        limits={name: _loss_notices(name, backend, run) for name, backend in backends.items()},
    )


def _loss_notices(name: str, backend: type[Backend], run: Run) -> list[str]:
    try:
        return [*backend.routine_losses(run), *backend.loss_notices(run)]
    except Exception as error:  # a broken plugin breaks only itself
        return [f"its limits are unknown: {explain(error, name)}"]


def _note_extremes(summary: MetricSummary, value: float, step: int) -> None:
    if summary.lowest is None or value < summary.lowest:
        summary.lowest, summary.lowest_step = value, step
    if summary.highest is None or value > summary.highest:
        summary.highest, summary.highest_step = value, step


def _summarize(run: Run) -> dict[str, MetricSummary]:
    metrics: dict[str, MetricSummary] = {}
    parts: dict[str, dict[int, tuple[float, int]]] = {key: {} for key in run.metrics}
    for index, entry in enumerate(distinct(run.entries, run.stats.revisited)):
        part = index * _TREND_POINTS // run.stats.entries
        for key, value in zip(entry.keys, entry.values):
            summary = metrics.get(key) or metrics.setdefault(key, MetricSummary(value, value))
            summary.last = value
            summary.points += 1
            if isinstance(value, str):
                continue
            if value != value:
                summary.first_nan_step = entry.step if summary.first_nan_step is None else summary.first_nan_step
                continue
            _note_extremes(summary, value, entry.step)
            if math.isfinite(value):
                mean, count = parts[key].get(part, (0.0, 0))
                parts[key][part] = mean + value / (count + 1) - mean / (count + 1), count + 1
    for key, summary in metrics.items():
        summary.trend = [mean for mean, _ in parts[key].values()]
    return dict(sorted(metrics.items()))
