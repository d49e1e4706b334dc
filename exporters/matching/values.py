"""Whether two values agree, and what that shows."""

import math
from array import array

from exporters.model import Value
from exporters.precision import FLOAT32, Precision
from exporters.trainer import EPOCH

_FLOAT32_MARGIN = 2e-7  # two values that round alike in a file can still round apart in a tracker


def agree(key: str, one: Value, other: Value, precision: Precision) -> bool:
    """Whether both can be the same logged value. `precision` is that of the less exact side, at their step."""
    if one == other or (one != one and other != other):
        return True
    if precision.is_exact or isinstance(one, str) or isinstance(other, str):
        return False
    if math.isclose(one, other, rel_tol=precision.relative + _FLOAT32_MARGIN, abs_tol=_absolute(key, precision)):
        return True
    rounded_one, rounded_other = array("f", (one, other))  # a value beyond float32's range became 0 or infinite
    return rounded_one == rounded_other


def margin(key: str, value: float, precision: Precision) -> float:
    """No finite number that agrees with `value` is further from it than this."""
    return 2 * ((precision.relative + _FLOAT32_MARGIN) * abs(value) + _absolute(key, precision))


def _absolute(key: str, precision: Precision) -> float:
    return max(precision.absolute, precision.epoch) if key == EPOCH else precision.absolute


def is_informative(value: Value) -> bool:
    """Unrelated trainings all log 0 or NaN."""
    return not isinstance(value, str) and value != 0 and math.isfinite(value)


def has_many_digits(value: Value) -> bool:
    """More than three. Unrelated trainings often share a value such as 0.25 or 256."""
    return is_informative(value) and not agree("", value, float(f"{value:.3g}"), Precision(relative=FLOAT32))
