"""Shows the results of inspect."""

import csv
import io
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import mean
from typing import Any

from exporters.api import read
from exporters.cli.grouping import error_lines, notice_lines
from exporters.cli.layout import Column
from exporters.cli.terminal import say, say_json, say_table, say_wrapped, terminal_width
from exporters.errors import UsageError
from exporters.history_table import history_rows
from exporters.inspection import Inspection
from exporters.model import Value
from exporters.options import ReadKeywords
from exporters.support.csv_cells import without_formula
from exporters.support.wording import count, sparkline
from exporters.trainer import AXES

_ROOMY = 132  # a narrower terminal gets fewer digits and bars
_FEW_BARS = 8


def describe(inspections: Sequence[Inspection], as_json: bool, as_csv: bool, measures: Sequence[str]) -> None:
    runs = [each for each in inspections if each.run is not None]
    is_narrow = (terminal_width() or _ROOMY) < _ROOMY
    if as_json:
        say_json("results", inspections)
    elif as_csv:
        _write_csv(runs, measures)
    elif len(runs) == 1 and not (measures or runs[0].at):
        _describe_one(runs[0], is_narrow)
    elif runs:
        _describe_many(runs, measures, is_narrow)
    for line in error_lines((each.run and each.source, "", each.error) for each in inspections if each.error):
        say_wrapped(line, err=True)


def _describe_one(run: Inspection, is_narrow: bool) -> None:
    say_wrapped(f"{run.run}  ({run.source})")
    facts = [count(run.steps or 0, "step")]
    facts += [f"{_number(run.epochs)} epochs"] if run.epochs is not None else []
    facts += [count(run.tokens, "token")] if run.tokens else []
    facts += [count(run.entries, "entry", "entries")]
    facts += [] if run.finished is None else ["finished" if run.finished else "not finished"]
    facts += [] if run.finite else ["not finite"]
    say_wrapped(f"  {', '.join(facts)}; times {run.results['clock']}")
    if run.metrics:
        say_table(_metric_columns(run, is_narrow), indent="  ")
    if run.first_nan:
        say_wrapped(f"  first NaN: {run.first_nan['metric']} at step {run.first_nan['step']}")
    for notice in run.notices:
        say_wrapped(f"  notice: {notice}")
    for backend, limits in run.particular_limits.items():
        for limit in limits:
            say_wrapped(f"  {backend}: {limit}")


def _metric_columns(run: Inspection, is_narrow: bool) -> list[Column]:
    metrics = run.metrics.values()
    return [
        Column("METRIC", list(run.metrics), room=24),
        _numbers("POINTS", [each.points for each in metrics], spare=4),
        _numbers("FIRST", [each.first for each in metrics], is_narrow, spare=3),
        _numbers("LAST", [each.last for each in metrics], is_narrow, spare=1),
        _numbers("LOWEST", [each.lowest for each in metrics], is_narrow),
        _numbers("AT", [each.lowest_step for each in metrics]),
        _numbers("HIGHEST", [each.highest for each in metrics], is_narrow),
        _numbers("AT", [each.highest_step for each in metrics]),
        Column("", [_plot(each.trend, is_narrow) for each in metrics], spare=2),
    ]


def _describe_many(runs: Sequence[Inspection], measures: Sequence[str], is_narrow: bool) -> None:
    names = {run.main_metric for run in runs} - {None}
    trends = [run.metrics[run.main_metric].trend if run.main_metric else [] for run in runs]
    values = [column for text in measures for column in _measure_columns(runs, text, is_narrow)] or [
        *([Column("METRIC", [run.main_metric or "" for run in runs])] if len(names) > 1 else []),
        _numbers(str(*names).upper() if len(names) == 1 else "VALUE", list(map(_main_value, runs)), is_narrow),
        _numbers("BEST", [_best(run) for run in runs], is_narrow, spare=2),
    ]
    say_table(
        [
            Column("RUN", [str(run.run) for run in runs]),
            _numbers("STEPS", [run.steps for run in runs]),
            _numbers("TOKENS", [run.tokens for run in runs], is_narrow),
            *values,
            Column("DONE", ["?" if run.finished is None else "yes" if run.finished else "no" for run in runs]),
            _numbers("NAN", [run.first_nan["step"] if run.first_nan else None for run in runs]),
            *([] if measures else [Column("TREND", [_plot(trend, is_narrow) for trend in trends], spare=1)]),
        ]
    )
    if remark := _cutoff_remark(runs):
        say_wrapped(remark)
    for line in notice_lines((str(run.run), notice) for run in runs for notice in run.notices):
        say_wrapped(f"notice: {line}")
    for backend in runs[0].limits:
        for line in notice_lines((str(run.run), limit) for run in runs for limit in run.particular_limits[backend]):
            say_wrapped(f"{backend}: {line}")
    finished, with_nan = sum(bool(run.finished) for run in runs), sum(bool(run.first_nan) for run in runs)
    say(f"{count(len(runs), 'run')}: {finished:,} finished, {with_nan:,} with NaN")


def _measure_columns(runs: Sequence[Inspection], text: str, is_narrow: bool) -> list[Column]:
    """The measure and, for a `min` or `max`, its step and checkpoint."""
    places = [
        _numbers("AT", [run.measure_steps.get(text) for run in runs], spare=2),
        Column("CHECKPOINT", [run.measure_checkpoints.get(text, "") for run in runs], spare=3),
    ]
    values = _numbers(text, [run.measures[text] for run in runs], is_narrow)
    return [values, *(column for column in places if any(column.cells))]


def write_history(sources: Sequence[str], options: Mapping[str, Any]) -> None:
    given = {name: value for name, value in options.items() if value}
    if given.keys() - ReadKeywords.__annotations__.keys():
        raise UsageError("--history prints every entry, so it takes no measures and no rules")
    runs = read(sources, **given)
    for row in history_rows(runs):
        _say_row(row)
    for line in notice_lines((run.name, each) for run in runs for each in run.notices):
        say_wrapped(f"notice: {line}", err=True)


def _write_csv(runs: Sequence[Inspection], measures: Sequence[str]) -> None:
    _say_row(["run", "steps", "epochs", "tokens", *(measures or ("metric", "value")), "finished", "finite"])
    for run in runs:
        values: list[object] = [run.measures[text] for text in measures] or [run.main_metric, _main_value(run)]
        _say_row([run.run, run.steps, run.epochs, run.tokens, *values, run.finished, run.finite])
    remarks = [f"notice: {line}" for line in notice_lines((str(run.run), each) for run in runs for each in run.notices)]
    for remark in filter(None, [_cutoff_remark(runs), *remarks]):
        say_wrapped(remark, err=True)


def _say_row(cells: Sequence[object]) -> None:
    """Prints a row of CSV, with a quote before any text that a spreadsheet would take for a formula."""

    row = io.StringIO()
    csv.writer(row, lineterminator="").writerow(map(without_formula, cells))
    say(row.getvalue())


def _cutoff_remark(runs: Sequence[Inspection]) -> str | None:
    if not (runs and (at := runs[0].at)):
        return None
    if at["value"] is None:
        return f"The runs have no {at['axis']} axis in common, so none has a value."
    axis = AXES.get(at["axis"])
    point = count(at["value"], axis.unit) if axis and axis.is_count else f"{at['axis']} {_number(at['value'])}"
    is_any_blank = any(None in run.measures.values() for run in runs)
    return f"Compared at {point}. Only the measures are cut off there." + (
        " A run that stopped short, or lacks the axis or the series, has no value." * is_any_blank
    )


def _main_value(run: Inspection) -> Value | None:
    if run.main_metric is None:
        return None
    return run.measures.get(run.main_metric, run.metrics[run.main_metric].last)


def _best(run: Inspection) -> Value | None:
    best = run.results.get("best_metric")
    return best if isinstance(best, Value) else None


def _numbers(title: str, values: Sequence[Value | None], brief: bool = False, spare: int = 0) -> Column:
    return Column(title, [_number(value, brief) for value in values], right=True, spare=spare)


def _number(value: Value | None, brief: bool = False) -> str:
    if value is None or isinstance(value, str):
        return (value or "")[: 8 if brief else 16]
    if abs(value) < (1e5 if brief else 1e15) and value == int(value):
        return f"{int(value):,}"
    return f"{value:.4g}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-") if brief else f"{value:.5g}"


def _plot(trend: Sequence[float], brief: bool) -> str:
    if brief and len(trend) > _FEW_BARS:
        edges = [part * len(trend) // _FEW_BARS for part in range(_FEW_BARS + 1)]
        trend = [mean(trend[start:end]) for start, end in pairwise(edges)]
    return sparkline(trend)
