"""Whether two values agree, and what that shows."""

import math
import re
from array import array
from enum import IntEnum, auto
from functools import lru_cache

from exporters.model import EPOCH, TOKENS, Value
from exporters.precision import FLOAT32, Precision

_FLOAT32_MARGIN = 2e-7  # two values that round alike in a file can still round apart in a tracker


class SeriesKind(IntEnum):
    MEASURED = auto()  # a loss, a reward, a gradient norm: only one training has these values
    SCHEDULED = auto()  # the epoch and the learning rate: unrelated trainings share them
    COUNTER = auto()  # of tokens or episodes: shared too, and a resume may start it again
    TIMING = auto()  # only one process has these values
    IGNORED = auto()  # derived by us, or a reading that differs from rank to rank


_KINDS = {
    SeriesKind.IGNORED: re.compile(rf"^{TOKENS}$|speed|throughput|memory"),
    SeriesKind.TIMING: re.compile(r"(runtime|_per_second|step_time)$"),
    SeriesKind.SCHEDULED: re.compile(r"(^|[_/])(epoch|learning_rate|lr|global_step)$"),
    SeriesKind.COUNTER: re.compile(r"(num_tokens|total_tokens|tokens_seen|total_flos|episode)$"),
}
_EVALUATION_PREFIXES = ("eval_", "test_", "predict_")


@lru_cache(4096)
def kind_of(key: str) -> SeriesKind:
    return next((kind for kind, pattern in _KINDS.items() if pattern.search(key)), SeriesKind.MEASURED)


@lru_cache(256)
def training_keys(keys: tuple[str, ...]) -> frozenset[str]:
    """What an entry measured of the training itself. None in an evaluation, whatever else that logs."""
    if "learning_rate" not in keys and "loss" not in keys and any(key.startswith(_EVALUATION_PREFIXES) for key in keys):
        return frozenset()
    return frozenset(key for key in keys if kind_of(key) is SeriesKind.MEASURED)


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
