"""What `--require` asks of a run: that it finished, that it is finite, or that a measure is within a bound."""

from __future__ import annotations

import operator
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from exporters.errors import UsageError
from exporters.measuring.measures import GRAMMAR, NUMBER, Cutoff, Measure, Measured, measure, no_such_series
from exporters.model import Run
from exporters.support.redact import scrub
from exporters.support.wording import short_list

_WORDS = ("finished", "finite")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_BOUND = re.compile(rf"(?P<number>{NUMBER})|baseline(?:(?=[+-])(?P<offset>{NUMBER})(?P<percent>%)?)?")


class Threshold(NamedTuple):
    text: str
    measure: Measure
    comparison: str
    number: float  # with a baseline, what is added to its value
    has_baseline: bool
    is_percent: bool

    @classmethod
    def parse(cls, text: str) -> Threshold:
        """Raises UsageError."""
        parts = re.fullmatch(r"(.*[^<>=!])([<>]=?)([^<>]*)", text, re.DOTALL)
        bound = _BOUND.fullmatch("".join(parts[3].split())) if parts else None
        if not (parts and bound):
            raise UsageError(
                scrub(f"{text!r} cannot be required: write finished, finite, or MEASURE OP BOUND as in 'max(kl)<100'. ")
                + f"OP is <, <=, > or >=; BOUND is a number, baseline, baseline-0.05 or baseline+2%; {GRAMMAR}"
            )
        number, has_baseline = float(bound["number"] or bound["offset"] or 0), not bound["number"]
        return cls(
            text.strip(), Measure.parse(parts[1].strip()), parts[2], number, has_baseline, bool(bound["percent"])
        )

    def bound(self, baseline: float) -> float:
        if not self.has_baseline:
            return self.number
        return baseline + (abs(baseline) * self.number / 100 if self.is_percent else self.number)


def thresholds_in(required: Collection[str]) -> list[Threshold]:
    return [Threshold.parse(text) for text in required if text not in _WORDS]


class Requirements:
    def __init__(self, required: Collection[str], baseline: Run | None = None, cutoff: Cutoff | None = None) -> None:
        self._required, self._thresholds, self._cutoff = required, thresholds_in(required), cutoff
        self._measures = [each.measure for each in self._thresholds]
        self._baseline = measure(baseline, self._measures, cutoff) if baseline else {}

    def refusal(self, run: Run) -> str | None:
        """Why the run falls short, if it does."""
        return scrub("; ".join(self._reasons(run))) or None

    def is_awaited(self, run: Run) -> bool:
        """Whether a watch holds the run back, since its training may yet end."""
        return "finished" in self._required and not run.finished

    def _reasons(self, run: Run) -> Iterator[str]:
        if self.is_awaited(run):
            yield f"it is required to be finished, but {_how_far(run)}"
        if "finite" in self._required and not run.finite:
            metrics = (f"{key} since step {step:,}" for key, step in run.stats.non_finite_since.items())
            yield f"it is required to be finite, but ends with NaN or infinity in {short_list(metrics)}"
        found = measure(run, self._measures, self._cutoff) if self._measures else {}
        for threshold in self._thresholds:
            if shortfall := self._shortfall(run, threshold, found[threshold.measure]):
                yield f"it is required that {threshold.text}, but {shortfall}"

    def _shortfall(self, run: Run, threshold: Threshold, found: Measured | None) -> str | None:
        name, text = threshold.measure.name, threshold.measure.text
        if name not in run.stats.keys:
            return no_such_series(name, run.stats.keys)
        if found is None:
            return f"it has no value of {text}" + (
                f" at that point of the {self._cutoff.axis} axis" if self._cutoff else ""
            )
        baseline = self._baseline.get(threshold.measure)
        if threshold.has_baseline and baseline is None:
            return f"the baseline has no value of {text}"
        bound = threshold.bound(baseline.value if baseline else 0)
        if _COMPARISONS[threshold.comparison](found.value, bound):
            return None
        # All digits where fewer would hide the difference.
        show = repr if f"{found.value:.6g}" == f"{bound:.6g}" else "{:.6g}".format
        at_step = "" if found.step is None else f" at step {found.step:,}"
        against = f", and the baseline's is {show(baseline.value)}" if baseline and threshold.has_baseline else ""
        return f"{text} is {show(found.value)}{at_step}{against}"


def _how_far(run: Run) -> str:
    if not run.stats.entries:
        return "nothing was logged"
    step, planned = run.results["final_step"], run.results.get("max_steps")
    if isinstance(planned, int) and planned > step:
        return f"it ends at step {step:,} of {planned:,}"
    return f"it ends at step {step:,} with no sign that training was over"
