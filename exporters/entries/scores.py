"""Scores: the final values that a tracker's table of runs can sort by, such as `best/eval_f1` and `max/kl`."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

from exporters.model import Run, Value
from exporters.trainer import as_number, is_timing

BEST = "best/"
BEST_STEP = "best/step"
_NAME = re.compile(r"(best|last|first|(min|max|mean)(_\d+)?)/.")
_CHECKPOINT = re.compile(r"checkpoint-(\d{1,18})[/\\]*$")


def is_score(name: str) -> bool:
    """True if a score can have this name: its kind, a slash, and its series."""
    return bool(_NAME.match(name))


def scores_in(results: Mapping[str, Any]) -> dict[str, float]:
    """The scores among a run's final values, as numbers."""
    named = ((name, value) for name, value in results.items() if is_score(name) and isinstance(value, Value))
    return {name: number for name, value in named if (number := as_number(value)) is not None}


def as_final_value(number: Value) -> Value:
    """Strict JSON has only text for NaN and the infinities."""
    return json.dumps(number) if isinstance(number, float) and not math.isfinite(number) else number


def best_scores(run: Run) -> dict[str, Value]:
    """The best checkpoint's step, and the numbers of its evaluation. Empty if the run has no best checkpoint."""
    step = run.results.get("best_global_step")
    if not isinstance(step, int):  # older states have only the path
        if not (found := _CHECKPOINT.search(str(run.results.get("best_model_checkpoint")))):
            return {}
        step = int(found[1])
    scores: dict[str, Value] = {BEST_STEP: step}
    for entry in run.entries if run.stats.revisited else takewhile(lambda each: each.step <= step, run.entries):
        if entry.step == step and not entry.closing:  # an evaluation after the summary may be of other data
            for key, value in zip(entry.keys, entry.values):
                is_wanted = key.startswith("eval_") and not (is_timing(key) or key.endswith("_time"))
                if is_wanted and (number := as_number(value)) is not None:
                    scores[BEST + key] = as_final_value(number)
    return scores


def with_scores_of_its_series(run: Run) -> Run:
    """The run with each of the best checkpoint's scores renamed or left out, as its series was."""
    results = {}
    for name, value in run.results.items():
        if not (name.startswith(BEST) and (key := name.removeprefix(BEST)) in run.omitted):
            results[name] = value
        elif run.renamed.get(key) in run.metrics:
            results[BEST + run.renamed[key]] = value
        elif value == run.results.get("best_metric"):  # which is that score under another name
            results.pop("best_metric", None)
    return replace(run, results=results)
