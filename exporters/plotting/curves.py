"""A run's series along an axis, smoothed, and reduced to what a picture can show."""

from array import array
from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import accumulate, tee
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from exporters.entries.series import loads_best_model, series
from exporters.measuring.cutoff import Cutoff
from exporters.model import Run

Numbers = NDArray[np.float64]

LARGEST = 1e100  # near the largest float, the margins and ticks of an axis overflow
_STRETCHES = 1000  # about as many as a panel has pixels
_SMOOTHED_PARTS = 60  # by default a curve is smoothed over a 60th of its points, since more would visibly delay it
_FEWEST_SMOOTHED = 30  # points
_LEAST_WEIGHT = 0.4


class Curve(NamedTuple):
    steps: Numbers
    x: Numbers
    y: Numbers


def read_curves(run: Run, keys: Collection[str], axis: Cutoff) -> dict[str, Curve]:
    """In one pass. Empty if the run lacks the axis."""
    columns = {key: array("d") for key in keys}  # the step, position and value of each point
    places = lru_cache(256)(lambda logged: [(logged.index(key), columns[key]) for key in keys if key in logged])
    entries, to_place = tee(series(run))
    positions = (entry.step for entry in to_place) if axis.axis == "step" else axis.positions(run, to_place)
    has_axis, loads_best = False, loads_best_model(run)
    for (step, _, logged, values, summary, closing), position in zip(entries, positions):
        has_axis = has_axis or position is not None
        for place, column in places(logged):
            is_no_new_point = closing and column and (column[-3] == step or (loads_best and not summary))
            if not (isinstance(value := values[place], str) or is_no_new_point):
                column.extend((step, position or 0, value))
    return {key: _in_order(column) for key, column in columns.items() if column and has_axis}


def _in_order(column: Iterable[float]) -> Curve:
    points = np.asarray(column).reshape(-1, 3)
    return Curve(*points[np.argsort(points[:, 0], kind="stable")].T)


def is_too_large(values: Numbers) -> NDArray[np.bool_]:
    return np.isfinite(values) & (np.abs(values) > LARGEST)


def capped(curve: Curve) -> Curve:
    return curve._replace(y=np.where(is_too_large(curve.y), np.copysign(LARGEST, curve.y), curve.y))


def usual_weight(points: int) -> float:
    return max(1 - _SMOOTHED_PARTS / points, _LEAST_WEIGHT) if points >= _FEWEST_SMOOTHED else 0


def smoothed(values: Numbers, weight: float) -> Numbers:
    """The moving average that TensorBoard draws. What is not finite stays as it is, and counts for nothing."""
    is_finite, result = np.isfinite(values), values.copy()
    shares = (values[is_finite] * (1 - weight)).tolist()
    averages = np.fromiter(accumulate(shares, lambda average, share: average * weight + share), float, len(shares))
    result[is_finite] = averages / (1 - weight ** np.arange(1, len(shares) + 1))
    return result


def extremes(x: Numbers, y: Numbers) -> tuple[Numbers, Numbers]:
    """The ends of a curve, and the lowest and highest point of each stretch, so that no spike is lost."""
    if len(y) <= 2 * _STRETCHES:
        return x, y
    kept = {0, len(y) - 1}
    for stretch in np.array_split(np.arange(len(y)), _STRETCHES):
        finite = stretch[np.isfinite(y[stretch])]
        kept.update((finite[y[finite].argmin()], finite[y[finite].argmax()]) if len(finite) else stretch[:1])
    places = sorted(kept)
    return x[places], y[places]
