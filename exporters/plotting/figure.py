"""Draws the panels with matplotlib. It uses no pyplot, so no window opens and no figure is kept."""

import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from exporters.entries.scores import BEST_STEP
from exporters.errors import UsageError
from exporters.measuring.cutoff import Cutoff
from exporters.model import Run
from exporters.plotting.curves import (
    LARGEST,
    Curve,
    Numbers,
    capped,
    extremes,
    is_too_large,
    read_curves,
    smoothed,
    usual_weight,
)
from exporters.plotting.panels import MOST_PANELS, Panel, choose_panels, is_evaluation
from exporters.support.wording import cause, printable, short_list

# Okabe and Ito's colours, less yellow. Later runs have Paul Tol's darker ones, and dashes to tell them from the first.
_SOLID = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHED = ("#332288", "#882255", "#999933", "#117733", "#777777")
_STYLES: list[dict[str, Any]] = [
    {"color": each, "linestyle": "-" if each in _SOLID else (0, (4, 1.5))} for each in (*_SOLID, *_DASHED)
]
_MARKS: dict[str, dict[str, Any]] = {
    "evaluation": {"marker": "o", "markersize": 4},
    "best checkpoint": {"marker": "*", "markersize": 13, "markeredgecolor": "black", "markeredgewidth": 0.6},
    "first NaN": {"marker": "X", "markersize": 9, "markeredgecolor": "black", "markeredgewidth": 0.6},
    "first infinity": {"marker": "^", "markersize": 9, "markeredgecolor": "black", "markeredgewidth": 0.6},
}
_SETTINGS = {
    **{"font.size": 10, "axes.titlesize": 11, "axes.titlelocation": "left", "pdf.fonttype": 42},
    **{"axes.spines.top": False, "axes.spines.right": False, "axes.grid": True, "grid.color": "0.92"},
}
_PANEL_INCHES = (4.0, 2.9)
_LEGEND_ROW_INCHES = 0.22
_LETTERS_PER_INCH = 13
_FLATTENED = 25  # times that a panel's range may exceed that of its ordinary values, on a linear scale
_MOST_MARKED = 60  # evaluations with markers of full size


class _Line(NamedTuple):
    """One series of one run."""

    run: Run
    style: dict[str, Any]
    key: str
    curve: Curve


def draw(
    runs: Sequence[Run], patterns: Sequence[str], axis: str, weight: float | None, output: Path | None
) -> tuple[Figure, list[str]]:
    """The figure, and its notices."""
    if len(runs) > len(_STYLES):
        raise UsageError(
            f"{len(runs):,} runs are too many to tell apart; choose up to {len(_STYLES)} with --select or --skip,"
            " for example the first of `inspect --sort MEASURE`"
        )
    panels = choose_panels(runs, patterns)
    cutoff, notice = Cutoff(axis, 0).among(runs)
    notices = [notice] if notice else []
    if len(panels) > MOST_PANELS:
        notices.append(f"no room for {short_list(each.title for each in panels[MOST_PANELS:])}; choose with --metric")
        del panels[MOST_PANELS:]
    keys = [{key for panel in panels for key in panel.keys[number]} for number in range(len(runs))]
    curves = [read_curves(run, own, cutoff) for run, own in zip(runs, keys)]
    for run, own, found in zip(runs, keys, curves):
        if not found:
            notices.append(
                f"{run.name} is not drawn, since it has {f'no {axis} axis' if own else 'none of the metrics'}"
            )
    if large := sorted({key for found in curves for key, curve in found.items() if is_too_large(curve.y).any()}):
        notices.append(f"values of {short_list(large)} that are larger than {LARGEST:g} are drawn at that size")
    drawn = {panel.title: _lines_of(panel, runs, curves) for panel in panels}
    if blank := [title for title, lines in drawn.items() if lines and not _has_a_number(lines)]:
        notices.append(f"no panel for {short_list(blank)}, with nothing but NaN or infinity")
    drawn = {title: lines for title, lines in drawn.items() if _has_a_number(lines)}
    if not drawn:
        raise UsageError(f"there is nothing to draw: {short_list(notices) or 'no run was found'}")

    # matplotlib's own style, whatever the caller has set, which comes back afterwards.
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure = _figure(drawn, axis, weight)
        _save(figure, output)
    if any("missing from" in str(each.message) for each in caught):
        notices.append("the font lacks some letters of these names, and draws boxes; --name-format gives other names")
    return figure, notices


def _save(figure: Figure, output: Path | None) -> None:
    try:
        figure.savefig(output, dpi=150) if output else figure.draw_without_rendering()
    except OSError as error:
        raise UsageError(f"the picture cannot be written: {cause(error)}") from None


def _lines_of(panel: Panel, runs: Sequence[Run], curves: list[dict[str, Curve]]) -> list[_Line]:
    by_run = zip(runs, _STYLES, panel.keys, curves)
    return [_Line(run, style, key, capped(own[key])) for run, style, keys, own in by_run for key in keys if key in own]


def _has_a_number(lines: list[_Line]) -> bool:
    return any(np.isfinite(line.curve.y).any() for line in lines)


def _figure(panels: dict[str, list[_Line]], axis: str, weight: float | None) -> Figure:
    columns = 2 if len(panels) == 4 else min(len(panels), 3 if len(panels) <= 12 else 4)
    rows, zoom = math.ceil(len(panels) / columns), 1.6 if len(panels) == 1 else 1
    figure = Figure((_PANEL_INCHES[0] * columns * zoom, _PANEL_INCHES[1] * rows * zoom), layout="constrained")
    marks: set[str] = set()
    for place, (title, lines) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, place, sharex=figure.axes[0] if figure.axes else None)
        is_logarithmic = _set_scale(axes, [line.curve.y[np.isfinite(line.curve.y)] for line in lines])
        axes.set_title(_as_text(title, 40) + " (log scale)" * is_logarithmic, parse_math=False)
        axes.set_xlabel(axis if place > len(panels) - columns else "")
        for line in lines:
            marks.update(_draw_line(axes, line, weight))
        marks.update(_mark_first(axes, lines, "first NaN", np.isnan))
        marks.update(_mark_first(axes, lines, "first infinity", np.isinf))
    if axis != "epoch":
        figure.axes[0].xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1, steps=[1, 2, 2.5, 5, 10]))
        figure.axes[0].xaxis.set_major_formatter(FuncFormatter(lambda value, _: _short_count(value)))
    in_order = sorted(chain(*panels.values()), key=lambda line: _STYLES.index(line.style))
    styles = {line.run.name: line.style for line in in_order}
    _add_legend(figure, [*styles.items(), *((name, _mark(name, "0.45")) for name in _MARKS if name in marks)])
    return figure


def _set_scale(axes: Axes, finite_values: list[Numbers]) -> bool:
    """Makes the scale logarithmic if a spike would flatten the ordinary values, and returns whether it did."""
    values = np.concatenate(finite_values)
    low, high = np.percentile(values, [10, 90], method="lower")
    if low == high or np.ptp(values) <= _FLATTENED * (high - low):
        if np.abs(values).max() < 1e-3:  # or a factor would stand where the title is
            axes.yaxis.set_major_formatter("{x:g}")
        return False
    ordinary = min(np.median(np.abs(each[each != 0])) for each in finite_values if each.any())
    for each in finite_values:  # a curve that often crosses 0 would jump on a logarithmic scale
        if (each < 0).sum() > len(each) / 10:
            ordinary = max(ordinary, 10 * np.percentile(np.abs(each), 90, method="lower"))
    if values.min() > ordinary / 1000:
        axes.set_yscale("log")
        if values.max() < 100 * values.min():
            axes.yaxis.set_minor_locator(LogLocator(subs=(2, 3, 5)))
            axes.yaxis.set_minor_formatter("{x:g}")
            axes.yaxis.set_major_formatter("{x:g}")
    else:  # which is linear around 0
        axes.set_yscale("symlog", linthresh=10 ** math.floor(math.log10(ordinary)), linscale=1.5)
        axes.yaxis.get_major_locator().set_params(numticks=7)  # type: ignore[call-arg]
        axes.yaxis.set_minor_locator(NullLocator())
    return True


def _draw_line(axes: Axes, line: _Line, weight: float | None) -> Iterator[str]:
    """Yields the names of the marks that it uses."""
    run, style, key, (steps, x, y) = line
    colour, raw = style["color"], extremes(x, y)
    weight = usual_weight(len(y)) if weight is None else weight
    if is_evaluation(key):
        size = 2 if len(y) > _MOST_MARKED else _MARKS["evaluation"]["markersize"]
        axes.plot(*raw, color=colour, marker="o", markersize=size, linestyle=":", linewidth=1, zorder=3)
        yield "evaluation"
        if len(best := np.flatnonzero((steps == run.results.get(BEST_STEP)) & np.isfinite(y))):
            axes.plot(x[best[0]], y[best[0]], **_mark("best checkpoint", colour), zorder=4)
            yield "best checkpoint"
    elif weight and key != "learning_rate":
        axes.plot(*raw, color=colour, alpha=0.35, linewidth=0.7, zorder=1.8)
        scale = axes.yaxis.get_transform()  # on a logarithmic one, so that a spike does not drag the curve along
        axes.plot(*extremes(x, scale.inverted().transform(smoothed(scale.transform(y), weight))), **style)
    else:
        axes.plot(*raw, **style, marker="." if np.isfinite(y).sum() == 1 else "")


def _mark_first(axes: Axes, lines: list[_Line], name: str, is_marked: np.ufunc) -> Iterator[str]:
    """One for each run, at the top of the panel. Yields the name of the mark if it is used."""
    for colour, own in groupby(lines, lambda line: line.style["color"]):
        if len(places := np.concatenate([line.curve.x[is_marked(line.curve.y)] for line in own])):
            axes.axvline(places.min(), color=colour, linewidth=0.8, linestyle="--")
            axes.plot(places.min(), 0.96, **_mark(name, colour), transform=axes.get_xaxis_transform(), zorder=4)
            yield name


def _mark(name: str, colour: str) -> dict[str, Any]:
    return {**_MARKS[name], "color": colour, "linestyle": ""}


def _add_legend(figure: Figure, entries: list[tuple[str, dict[str, Any]]]) -> None:
    """Below the panels, in as many columns as fit. The figure grows to make room."""
    width, height = figure.get_size_inches()
    room = int(width * _LETTERS_PER_INCH)
    labels = [_as_text(name, room - 8) for name, _ in entries]
    columns = min(len(labels), max(room // (max(map(len, labels)) + 7), 1))
    lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)
    figure.set_size_inches(width, height + _LEGEND_ROW_INCHES * lines + 0.1)
    handles = [Line2D([], [], **style) for _, style in entries]
    legend = figure.legend(handles, ["x"] * len(labels), loc="outside lower center", ncols=columns, frameon=False)
    for text, label in zip(legend.get_texts(), labels):  # set only now, or a leading _ would hide it
        text.set(text=label, parse_math=False)


def _as_text(name: str, width: int) -> str:
    return textwrap.fill(printable(name), width)


def _short_count(value: float) -> str:
    for size, letter, least in ((1e12, "T", 1e12), (1e9, "B", 1e9), (1e6, "M", 1e6), (1e3, "k", 1e4)):
        if abs(value) >= least:
            return f"{value / size:g}{letter}"
    return f"{value:,.0f}"
