"""A file that is appended to keeps the steps that a resume abandoned. Its last branch is what is left without them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from exporters.model import Entry
from exporters.support.streams import comparable


class _Restart(NamedTuple):
    position: int  # of the first loss that was trained again
    step: int


class LastBranch:
    """Goes through `entries` once to find the restarts, and again each time that it is iterated."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._entries = entries
        self._restarts: list[_Restart] = []  # their steps rise: one that goes further back replaces those before it
        # A resumed training can evaluate before it logs a loss. The position of each, by step and keys.
        self._evaluated_again: dict[tuple[int, tuple[str, ...]], int] = {}
        self._find_restarts()

    @property
    def is_whole_file(self) -> bool:
        return not self._restarts

    def __iter__(self) -> Iterator[Entry]:
        ahead = deque(self._restarts)
        for position, entry in enumerate(self._entries):
            if ahead and ahead[0].position == position:
                ahead.popleft()
            trained_again = bool(ahead) and entry.step >= ahead[0].step
            evaluated_again = position < self._evaluated_again.get((entry.step, entry.keys), position)
            if not (trained_again or evaluated_again):
                yield entry

    def _find_restarts(self) -> None:
        """Only a loss is evidence: an evaluation by itself is logged at step 0, and abandons nothing."""
        trained: Entry | None = None
        gone_back = {}
        for position, entry in enumerate(self._entries):
            if "loss" not in entry.keys:
                if trained and entry.step < trained.step:
                    gone_back[entry.step, entry.keys] = position
                continue
            if trained and _trains_again(entry, trained):
                while self._restarts and self._restarts[-1].step >= entry.step:
                    self._restarts.pop()
                self._restarts.append(_Restart(position, entry.step))
                self._evaluated_again |= gone_back
            trained = entry
            gone_back.clear()


def _trains_again(entry: Entry, previous: Entry) -> bool:
    if entry.step == previous.step:
        return comparable(entry.metrics["loss"]) != comparable(previous.metrics["loss"])
    return entry.step < previous.step
