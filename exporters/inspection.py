"""What the sources hold, without contacting a tracker."""

import math
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from exporters.backends.contract import Backend
from exporters.backends.registry import backend_class, installed
from exporters.entries.series import series, series_names
from exporters.entries.streams import only
from exporters.errors import SourceError, TrackerError, explain
from exporters.measuring.measures import Measure, Scope, compared, measurable, no_such_series
from exporters.measuring.requirements import Check, Requirements, refusal, rule_results
from exporters.model import MainMetric, RuleResult, Run, Value
from exporters.options import Options
from exporters.support.redact import scrub
from exporters.trainer import EPOCH

_TREND_POINTS = 24
_MAIN_METRICS = (  # the first row whose series the run has gives its first one
    *(("reward",), ("objective/rlhf_reward",), ("objective/scores",)),  # GRPO and RLOO; PPO and online DPO
    *(("eval_rewards/accuracies",), ("rewards/accuracies",)),  # DPO and its like
    *(("eval_rewards/margins",), ("rewards/margins",)),  # KTO, which has no pairs to be accurate on
    *(("eval_accuracy", "margin"), ("accuracy", "margin")),  # reward models
    ("eval_loss",),
)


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
    particular_limits: Mapping[str, list[str]] = field(default_factory=dict)  # less those of nearly every run
    main_metric: str | None = None  # the series that matters most for this kind of run
    measures: Mapping[str, float | None] = field(default_factory=dict)  # by the text that was given
    at: Mapping[str, Any] | None = None  # the axis and the value up to which they were taken
    checks: tuple[RuleResult, ...] = ()
    _baseline_name: str | None = field(default=None, repr=False, compare=False)  # not part of the API
    measure_steps: Mapping[str, int | None] = field(default_factory=dict)  # of each `min` and `max`
    measure_checkpoints: Mapping[str, str] = field(default_factory=dict)  # the folders of those steps, if on disk


def inspect_runs(
    runs: Sequence[Run], errors: Iterable[SourceError], options: Options, baseline: Run | None
) -> list[Inspection]:
    backends = {}
    for name in installed():
        with suppress(TrackerError):  # `backends` says what is wrong with it
            backends[name] = backend_class(name)
    all_runs = [*runs, baseline] if baseline else runs
    cutoff, notice = options.at.among(all_runs) if options.at else (None, None)
    requirements = Requirements(options.require, baseline)
    measures = list(dict.fromkeys(filter(None, (*options.metrics, options.sort))))
    scopes = compared(all_runs, [*measures, *requirements.measures] if cutoff else [], cutoff)
    inspections = []
    for scope in scopes[: len(runs)]:
        if cutoff:
            checks = requirements.checks_within(scope, baseline=scopes[-1] if baseline else None)
        else:
            checks = requirements.checks(scope.run)
        inspection = _inspect(scope, backends, checks, measures)
        inspections.append(replace(inspection, _baseline_name=baseline.name if baseline else None))
    if options.sort:
        inspections.sort(key=partial(_rank, text=options.sort.text, is_descending=options.descending))
    known = dict.fromkeys(key for run in runs for key in measurable(run))
    unknown = dict.fromkeys(scrub(no_such_series(each.name, known)) for each in measures if each.name not in known)
    if inspections:
        inspections[0] = replace(inspections[0], notices=(*inspections[0].notices, *filter(None, (notice, *unknown))))
    return inspections + [Inspection(None, error.source, str(error)) for error in errors]


def _rank(inspection: Inspection, text: str, is_descending: bool) -> tuple[int, float]:
    """A key to sort by. NaN comes after every number, and no value after that."""
    value = inspection.measures[text]
    if value is None or value != value:
        return 2 if value is None else 1, 0
    return 0, -value if is_descending else value


def main_metric_of(run: Run) -> MainMetric | None:
    metrics = _summarize(run)
    name = _main_metric(metrics)
    return MainMetric(name, metrics[name].last, metrics[name].trend) if name else None


def _main_metric(keys: Collection[str]) -> str | None:
    """What matters most for this kind of run."""
    losses = (key for key in keys if key.endswith("_loss") and key != "train_loss")
    evaluated = (key for key in keys if key.startswith("eval_") and key.endswith("_loss"))
    usual = (row[0] for row in _MAIN_METRICS if all(key in keys for key in row))
    return next((key for key in (*usual, *evaluated, "loss", *losses) if key in keys), None)


def _inspect(
    scope: Scope, backends: Mapping[str, type[Backend]], checks: list[Check], measures: list[Measure]
) -> Inspection:
    run, cutoff = scope.run, scope.cutoff
    metrics = _summarize(run)
    main = _main_metric(metrics)
    if cutoff and main and not measures:
        measures = [Measure(main, "last", main)]
    measured = scope.measure(measures)
    steps = {each.text: found and found.step for each, found in measured.items() if each.function in ("min", "max")}
    limits = {name: _limits(name, backend, run) for name, backend in backends.items()}
    nans = [(each.first_nan_step, key) for key, each in metrics.items() if each.first_nan_step is not None]
    return Inspection(
        run=run.name,
        source=run.source,
        error=refusal(checks),
        checks=rule_results(checks),
        finished=run.results.get("finished"),
        finite=run.finite,
        entries=run.stats.entries,
        steps=run.results["final_step"],
        epochs=metrics[EPOCH].last if EPOCH in metrics else None,
        tokens=run.results.get("final_tokens"),
        first_nan=dict(zip(("step", "metric"), min(nans))) if nans else None,
        metrics=metrics,
        params=run.params,
        results=run.results,
        notices=(*run.notices, *_remarks(run)),
        limits={name: routine + particular for name, (routine, particular) in limits.items()},
        particular_limits={name: particular for name, (_, particular) in limits.items()},
        main_metric=main,
        measures={each.text: found and found.value for each, found in measured.items()},
        at=cutoff and {"axis": cutoff.axis, "value": cutoff.value},
        measure_steps=steps,
        measure_checkpoints={text: path for text, step in steps.items() if (path := _checkpoint(run, step))},
    )


def _checkpoint(run: Run, step: int | None) -> str | None:
    if run.local_folder is None or step is None:
        return None
    path = os.path.normpath(os.path.join(run.local_folder, f"checkpoint-{step}"))
    return path if os.path.isdir(path) else None


def _remarks(run: Run) -> Iterator[str]:
    if not run.stats.entries:
        yield "nothing was logged yet"
    if run.has_completions:
        yield "TRL's sampled text in completions/ is sent only with export --completions"


def _limits(name: str, backend: type[Backend], run: Run) -> tuple[list[str], list[str]]:
    """What the backend would lose of the run: the losses of nearly every run, and the others."""
    try:
        return list(backend.routine_losses(run)), list(backend.loss_notices(run))
    except Exception as error:  # a broken plugin breaks only itself
        return [], [f"its limits are unknown: {explain(error, name)}"]


def _summarize(run: Run) -> dict[str, MetricSummary]:
    metrics: dict[str, MetricSummary] = {}
    parts: dict[str, dict[int, tuple[float, int]]] = {key: {} for key in series_names(run) if key not in run.omitted}
    for index, entry in enumerate(only(series(run), parts) if run.omitted else series(run)):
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
            if summary.lowest is None or value < summary.lowest:
                summary.lowest, summary.lowest_step = value, entry.step
            if summary.highest is None or value > summary.highest:
                summary.highest, summary.highest_step = value, entry.step
            if math.isfinite(value):
                mean, count = parts[key].get(part, (0.0, 0))
                parts[key][part] = mean + value / (count + 1) - mean / (count + 1), count + 1
    for key, summary in metrics.items():
        summary.trend = [mean for mean, _ in parts[key].values()]
    return dict(sorted(metrics.items()))
