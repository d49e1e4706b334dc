"""What `--require` asks of a run: that it finished, that it is finite, or that a measure is within a bound."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from exporters.errors import UsageError
from exporters.measuring.cutoff import NUMBER
from exporters.measuring.measures import GRAMMAR, STEP, Measure, Measured, Scope, compared, measurable, no_such_series
from exporters.model import RuleResult, Run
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


class Check(NamedTuple):
    """How a run did by one rule."""

    rule: str
    passed: bool
    value: float | None = None
    bound: float | None = None
    baseline: float | None = None  # its value, if the rule has one
    measure: Measure | None = None
    step: int | None = None  # of the value
    first_miss_step: int | None = None  # of the first point past the bound, if an extreme is
    cause: str | None = None  # why it failed, if the numbers do not say


class Requirements:
    def __init__(
        self, required: Collection[str], baseline: Run | None = None, why_no_baseline: str | None = None
    ) -> None:
        self._required, self._baseline, self._why_no_baseline = required, baseline, why_no_baseline
        self._thresholds = thresholds_in(required)
        self.measures = [each.measure for each in self._thresholds]

    def is_awaited(self, run: Run) -> bool:
        """Whether a watch holds the run back, since its training may yet end, or a checkpoint is still being saved."""
        return ("finished" in self._required and not run.finished) or bool(self._required and run.unread)

    def checks(self, run: Run) -> list[Check]:
        """Judges the whole run."""
        against = [each.measure for each in self._thresholds if each.has_baseline]
        scopes = compared([run, self._baseline], against, None) if self._baseline else []
        return self.checks_within(Scope(run), *scopes)

    def checks_within(self, scope: Scope, beside: Scope | None = None, baseline: Scope | None = None) -> list[Check]:
        """Judges part of a run. The rules with a baseline go by the two scopes that cover the same steps."""
        run = scope.run
        checks = [_check_word(word, run) for word in _WORDS if word in self._required]
        by_rule: dict[Threshold, Check] = {}
        for has_baseline, own, other in ((False, scope, None), (True, beside or scope, baseline)):
            thresholds = [each for each in self._thresholds if each.has_baseline is has_baseline]
            measures = [each.measure for each in thresholds]
            found, theirs = own.measure(measures), other.measure(measures) if other else {}
            by_rule |= {each: _check(each, own, found[each.measure], theirs.get(each.measure)) for each in thresholds}
        if cause := self._why_no_baseline:
            by_rule |= {each: check._replace(cause=cause) for each, check in by_rule.items() if each.has_baseline}
        checks += [by_rule[each] for each in self._thresholds]
        if run.unread:
            cause = f"{short_list(run.unread)} is damaged, and may hold more of the run"
            checks = [each._replace(passed=False, cause=cause) if each.passed else each for each in checks]
        return checks


def refusal(checks: Iterable[Check]) -> str | None:
    """The failed checks as a sentence, if there are any."""
    return scrub("; ".join(_sentence(each) for each in checks if not each.passed)) or None


def rule_results(checks: Iterable[Check]) -> tuple[RuleResult, ...]:
    return tuple(RuleResult(scrub(each.rule), each.passed, each.value, each.bound, each.baseline) for each in checks)


def _check_word(word: str, run: Run) -> Check:
    if word == "finished":
        return Check(word, run.finished, cause=None if run.finished else _how_far(run))
    metrics = short_list(f"{key} since step {step:,}" for key, step in run.non_finite_since.items())
    return Check(word, run.finite, cause=None if run.finite else f"ends with NaN or infinity in {metrics}")


def _check(threshold: Threshold, scope: Scope, found: Measured | None, baseline: Measured | None) -> Check:
    measure, meets = threshold.measure, _COMPARISONS[threshold.comparison]
    theirs = baseline.value if baseline else None
    bound = None if threshold.has_baseline and theirs is None else threshold.bound(theirs or 0)
    check = Check(threshold.text, False, bound=bound, baseline=theirs, measure=measure)
    if measure.name not in (names := measurable(scope.run)):
        return check._replace(cause=no_such_series(measure.name, names))
    if found is None:
        where = f" at that point of the {scope.cutoff.axis} axis" if scope.cutoff else ""
        return check._replace(cause=f"it has no value of {measure.text}{where}")
    check = check._replace(value=found.value, step=found.step)
    if bound is None:
        return check._replace(cause=f"the baseline has no value of {measure.text}")
    if theirs is not None and threshold.has_baseline and math.isinf(theirs):  # any run would beat a diverged one
        return check._replace(cause=f"the baseline's {measure.text} is {theirs}")
    if meets(found.value, bound):
        return check._replace(passed=True)
    if bound != bound or (measure.function, threshold.comparison[0]) not in (("max", "<"), ("min", ">")):
        return check
    misses = (step for _, value, step, _ in scope.points([measure.name]) if not meets(value, bound))
    return check._replace(first_miss_step=next((step for step in misses if step >= found.first_step), None))


def _sentence(check: Check) -> str:
    required = f"it is required to be {check.rule}" if check.rule in _WORDS else f"it is required that {check.rule}"
    if check.cause or check.measure is None:
        return f"{required}, but {check.cause}"
    # All digits where fewer would hide the difference.
    show = repr if f"{check.value:.6g}" == f"{check.bound:.6g}" or check.measure.name == STEP else "{:.6g}".format
    sentence = f"{required}, but {check.measure.text} is {show(check.value)}"
    if check.measure.function in ("min", "max") or check.value != check.value:
        sentence += f" at step {check.step:,}"
    if check.first_miss_step not in (None, check.step):
        sentence += f" (first past the bound at step {check.first_miss_step:,})"
    return sentence if check.baseline is None else f"{sentence}, and the baseline's is {show(check.baseline)}"


def _how_far(run: Run) -> str:
    if not run.stats.entries:
        return "nothing was logged"
    step, planned = run.results["final_step"], run.results.get("max_steps")
    if isinstance(planned, int) and planned > step:
        return f"it ends at step {step:,} of {planned:,}"
    return f"it ends at step {step:,} with no sign that training was over"
