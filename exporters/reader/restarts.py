"""Finds where the steps of an appended file go back, which is where another attempt begins."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from exporters.matching.values import agree
from exporters.model import Entry
from exporters.precision import EXACT
from exporters.trainer import training_keys

# By these, the Trainer's own training entries are told from what a script logs at steps of its own choosing.
_TRAINERS_KEYS = frozenset(("loss", "learning_rate", "lr"))


class Restart(NamedTuple):
    position: int  # of the attempt's first entry
    step: int  # of its first training entry
    evaluations: frozenset[tuple[int, tuple[str, ...]]]  # the step and keys of each that it logged before that


def find_restarts(entries: Iterable[Entry]) -> list[Restart]:
    """Where training goes back to an earlier step. An evaluation alone is no restart: it can have step 0."""
    restarts = []
    trained: Entry | None = None
    gone_back: dict[tuple[int, tuple[str, ...]], int] = {}
    for position, entry in enumerate(entries):
        if _TRAINERS_KEYS.isdisjoint(entry.keys):
            if trained and entry.step < trained.step:
                gone_back.setdefault((entry.step, entry.keys), position)
            continue
        if trained and entry.step <= trained.step and _trains_again(entry, trained):
            restarts.append(Restart(min(gone_back.values(), default=position), entry.step, frozenset(gone_back)))
        trained = entry
        gone_back.clear()
    return restarts


def _trains_again(entry: Entry, previous: Entry) -> bool:
    ours, theirs = entry.metrics, previous.metrics
    measured = training_keys(entry.keys) & training_keys(previous.keys)
    return entry.step < previous.step or not all(agree(key, ours[key], theirs[key], EXACT) for key in measured)


def last_branch(entries: Iterable[Entry], restarts: list[Restart]) -> Iterator[Entry]:
    """The entries, less the steps that a later attempt trained again and the evaluations that it repeated."""
    ahead: deque[Restart] = deque()  # their steps rise: one that goes further back replaces those before it
    for restart in restarts:
        while ahead and ahead[-1].step >= restart.step:
            ahead.pop()
        ahead.append(restart)
    repeated_at = {evaluation: restart.position for restart in restarts for evaluation in restart.evaluations}
    for position, entry in enumerate(entries):
        if ahead and ahead[0].position == position:
            ahead.popleft()
        is_trained_again = bool(ahead) and entry.step >= ahead[0].step
        if not is_trained_again and position >= repeated_at.get((entry.step, entry.keys), position):
            yield entry
