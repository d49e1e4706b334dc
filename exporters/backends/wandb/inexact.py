"""Numbers as W&B returns them from a config or a summary."""

from __future__ import annotations

import json
import math
from typing import Any

from exporters.backends.wandb.limits import RELATIVE_DRIFT

NON_FINITE = ("NaN", "Infinity", "-Infinity")  # how the API may return those numbers
_EXACT_INTEGERS = 2**53


class _Inexact(float):
    """Equal to whatever it may have been when it was sent, so that plain `==` compares details at any depth."""

    def __eq__(self, other: Any) -> bool:
        if not isinstance(other, int | float) and other not in NON_FINITE:
            return False
        number = float(other)
        return math.isnan(number) if math.isnan(self) else math.isclose(self, number, rel_tol=RELATIVE_DRIFT)

    def __ne__(self, other: object) -> bool:
        return not self == other


def inexact(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: inexact(item) for key, item in value.items()}
    if isinstance(value, list):
        return [inexact(item) for item in value]
    is_large = isinstance(value, int) and abs(value) >= _EXACT_INTEGERS  # a whole float comes back as an integer
    return _Inexact(value) if is_large or isinstance(value, float) else value


def plain(value: Any) -> Any:
    """The reverse, for the SDK."""
    return json.loads(json.dumps(value))
