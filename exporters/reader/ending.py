"""Decides how a training ended: at `max_steps`, by early stopping, or short of both."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from exporters.model import Ending, Entry


class _EarlyStopping(NamedTuple):
    patience: float = 1
    threshold: float = 0.0
    counter: float = 0  # of evaluations in a row that were no better, as of the last save


def ending_of(fields: Mapping[str, Any], step: int, has_summary: bool, entries: Iterable[Entry]) -> Ending:
    """`fields` are what the files say of the whole run, and `step` is the last that they show."""
    planned = _number(fields, "max_steps")
    if 0 < planned <= step or (has_summary and not planned > 0):
        return Ending.FINISHED
    callbacks = fields.get("stateful_callbacks")
    was_told_to_stop = _at(callbacks, "TrainerControl", "args", "should_training_stop") is True
    # Only a state of the last step can say why that was the last.
    has_ended = fields.get("global_step") == step and (has_summary or was_told_to_stop)
    if has_ended and _has_stopped_early(fields, step, entries):
        return Ending.FINISHED
    if not planned > 0:
        return Ending.UNKNOWN
    return Ending.STOPPED if has_ended else Ending.SHORT


def _has_stopped_early(state: Mapping[str, Any], step: int, entries: Iterable[Entry]) -> bool:
    """The Trainer stores a callback's counter only when it saves, so the evaluations are counted again."""
    callbacks = list(_early_stopping_callbacks(state.get("stateful_callbacks")))
    if any(each.counter >= each.patience for each in callbacks):
        return True
    scores = _scores(entries, _number(state, "best_metric", default=math.nan), step) if callbacks else []
    return bool(scores) and any(
        all(_evaluations_without_gain(series, each.threshold) >= each.patience for series in scores)
        for each in callbacks
    )


def _early_stopping_callbacks(callbacks: Any) -> Iterator[_EarlyStopping]:
    """Subclasses too. A state from before transformers 4.41 lists no callbacks, so it may have had any."""
    if not (callbacks and isinstance(callbacks, dict)):
        yield _EarlyStopping()
        return
    for listed in callbacks.values():
        for each in listed if isinstance(listed, list) else [listed]:
            if (patience := _number(each, "args", "early_stopping_patience")) > 0:
                threshold = _number(each, "args", "early_stopping_threshold")
                counter = _number(each, "attributes", "early_stopping_patience_counter")
                yield _EarlyStopping(patience, threshold, counter)


def _scores(entries: Iterable[Entry], best: float, step: int) -> list[list[float]]:
    """The series evaluated at this step that `best` is the best of, with the sign that makes greater better.

    A state names neither the metric nor its direction.
    """
    series: defaultdict[str, list[float]] = defaultdict(list)
    last_steps = {}
    for entry in entries:
        for key, value in zip(entry.keys, entry.values):
            if key.startswith("eval_"):
                series[key].append(value if isinstance(value, int | float) else math.nan)
                last_steps[key] = entry.step
    return [
        [sign * value for value in values]
        for key, values in series.items()
        for sign in (1, -1)
        if last_steps[key] == step and best in values and not any(sign * value > sign * best for value in values)
    ]


def _evaluations_without_gain(scores: Sequence[float], threshold: float) -> int:
    """How many of the last scores did not beat the best before them by more than the threshold."""
    best, counter = scores[0], 0
    for score in scores[1:]:
        counter = 0 if score > best + threshold else counter + 1
        best = max(best, score)
    return counter


def _at(tree: Any, *path: str) -> Any:
    for key in path:
        tree = tree.get(key) if isinstance(tree, Mapping) else None
    return tree


def _number(tree: Any, *path: str, default: float = 0) -> float:
    value = _at(tree, *path)
    return value if isinstance(value, int | float) else default
