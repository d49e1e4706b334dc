"""All that is known of one history, whether it is in files or in a tracker."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice, takewhile

from exporters.matching.points import Points
from exporters.matching.values import is_informative
from exporters.model import Arguments, Entry, Value
from exporters.precision import EXACT, Precision
from exporters.trainer import SeriesKind, kind_of


@dataclass(frozen=True)
class Side:
    """What is left at its default is unknown. Values are compared if both sides have `points`, and else checksums."""

    name: str  # for --debug
    arguments: Arguments
    last_step: int = -1
    is_finished: bool = False
    has_summary: bool = False  # at its last step
    precision: Precision = EXACT
    timings_vary: bool = False  # they may be those of another rank than the first
    family: str = ""
    entry_checksums: Mapping[int, int] = field(default_factory=dict)  # by count; a record has only a few
    loss_checksums: Mapping[int, int] = field(default_factory=dict)
    points: Callable[[], Points] | None = None  # called only if a rule needs them, since it may ask a tracker
    runtimes: Mapping[int, Collection[Value]] = field(default_factory=dict)  # of its summaries, by step
    # The rest is asked only of the first side of a match.
    entries: Iterable[Entry] = ()
    keys: Collection[str] = ()  # of those entries
    saved_step: float = math.inf  # up to here it is the chain of attempts that survived
    resumed_steps: Callable[[], Collection[int]] = tuple  # the first steps of its attempts

    def is_unsaved_at(self, step: int) -> bool:
        """True if the step lies past its last checkpoint, so that a resume would train it again."""
        return not self.is_finished and 0 < self.precision.from_step <= step

    def has_informative_value(self, kind: SeriesKind, until_step: float = math.inf) -> bool:
        entries = takewhile(lambda entry: entry.step <= until_step, self.entries)
        logged = (pair for entry in entries if not entry.closing for pair in zip(entry.keys, entry.values))
        return any(kind_of(key) is kind and is_informative(value) for key, value in logged)

    def step_of_entry(self, number: int, with_loss: bool = False) -> int:
        """The step that an entry checksum, or a loss checksum, stands for. They count from 1."""
        counted = (entry for entry in self.entries if not entry.closing)
        steps = (each.step for each in counted if not with_loss or isinstance(each.metrics.get("loss"), int | float))
        return next(islice(steps, number - 1, None), self.last_step)


def runtimes_of(entries: Iterable[Entry]) -> dict[int, list[Value]]:
    runtimes = defaultdict(list)
    for entry in entries:
        if entry.summary and "train_runtime" in entry.keys:
            runtimes[entry.step].append(entry.metrics["train_runtime"])
    return dict(runtimes)
