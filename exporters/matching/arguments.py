"""What the training arguments of two histories say about them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

from exporters.trainer import DECIDING_ARGUMENTS, MODEL_NAMES


class Folder(Enum):
    """Of two histories' output folders."""

    UNKNOWN = auto()
    SAME = auto()
    DIFFERENT = auto()


class Arguments:
    """Parsed once, since one history's are held against many. A tracker may have them all as text."""

    def __init__(self, params: Mapping[str, Any]) -> None:
        self.output_dir = str(params.get("output_dir") or "")
        self._values = {name: _parsed(params[name]) for name in DECIDING_ARGUMENTS if name in params}

    def differing(self, other: Arguments) -> list[str]:
        """The names of those that both sides know."""
        theirs = other._values
        return [name for name, value in self._values.items() if name in theirs and not _is_same(value, theirs[name])]

    def folder(self, other: Arguments) -> Folder:
        if not (self.output_dir and other.output_dir):
            return Folder.UNKNOWN
        return Folder.SAME if self.output_dir == other.output_dir else Folder.DIFFERENT


def _parsed(value: Any) -> float | str:
    """None counts as 0, since versions of transformers use either for "off"."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        text = str(value).rpartition(".")[2].lower()  # SchedulerType.LINEAR is "linear"
        return 0.0 if text == "none" else text


def _is_same(one: float | str, other: float | str) -> bool:
    return one == other or (isinstance(one, float) and isinstance(other, float) and math.isclose(one, other))


def differing_traits(ours: Mapping[str, int], theirs: Mapping[str, int], shared_entries: int = 0) -> list[str]:
    """The same for the checksums of arguments that a fingerprint and a record have.

    One model has many names, such as its Hub id and a local path. Two models do not log the same values twice, so the
    name counts only while the histories have fewer than two `shared_entries`.
    """
    ignored = MODEL_NAMES if shared_entries >= 2 else ()
    return [name for name, value in ours.items() if theirs.get(name, value) != value and name not in ignored]
