"""The nulls that stand for NaN. TRL 1.x logs them, and since a null is no point, the entries do not have them."""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from exporters.trainer import SUMMARY_KEYS, is_evaluated


class _Left(NamedTuple):
    """What one entry left out."""

    beside: str  # a series that it has, which tells it from the other entries of its step
    keys: tuple[str, ...]


@dataclass
class Nulls:
    """Those of one file. A table, such as pandas' records, has none: its nulls stand for what was not logged."""

    is_table: bool = False
    _steps: array[int] = field(default_factory=lambda: array("q"))  # sorted
    _left: list[_Left] = field(default_factory=list)  # for each of those
    _shared: dict[_Left, _Left] = field(default_factory=dict)

    @property
    def keys(self) -> set[str]:
        return {key for left in self._shared for key in left.keys}

    def note(self, step: int, logged: Mapping[str, Any]) -> None:
        """Notes the nulls of a training entry or an evaluation."""
        if self.is_table or None not in logged.values():
            return
        keys = tuple(key for key, value in logged.items() if value is None)
        trained = next((key for key in ("loss", "learning_rate") if logged.get(key) is not None), None)
        # Only a table gives an entry the series of another kind of entry.
        if any(is_evaluated(key) or key in SUMMARY_KEYS for key in keys) if trained else "loss" in keys:
            self.is_table, self._steps, self._left, self._shared = True, array("q"), [], {}
        elif beside := trained or next((key for key in logged if is_evaluated(key) and key not in keys), None):
            left, place = _Left(beside, keys), bisect_right(self._steps, step)
            self._steps.insert(place, step)
            self._left.insert(place, self._shared.setdefault(left, left))

    def of(self, step: int, keys: tuple[str, ...]) -> Iterator[str]:
        """The series that are null in the entry with this step and these keys."""
        for left in self._left[bisect_left(self._steps, step) : bisect_right(self._steps, step)]:
            if left.beside in keys:
                yield from (key for key in left.keys if key not in keys)

    def copy(self) -> Nulls:
        return replace(self, _steps=self._steps[:], _left=self._left[:], _shared=dict(self._shared))
