"""Scores, such as `best/eval_f1`, as metrics: the table of runs sorts tags as text.

MLflow shows the point with the greatest step, time and value. So all of a score's points are at step 0, where they
draw no curve, and each is a millisecond later than the one before.
"""

from collections.abc import Mapping
from typing import Any

from exporters.backends import Entry, is_score


def score_points(run: Any) -> list[Any]:
    """The latest point of each score."""
    return [point for point in run.data._metric_objs if point.step == 0 and is_score(point.key)]


def next_entry(run: Any, scores: Mapping[str, float]) -> Entry:
    """The entry that makes these the run's latest values."""
    time_ms = max((point.timestamp + 1 for point in score_points(run)), default=run.info.start_time or 0)
    return Entry(0, time_ms, tuple(scores), tuple(scores.values()))
