"""Holds the runs on their way to a tracker against `--require`."""

from dataclasses import replace
from typing import NamedTuple

from exporters.entries.renaming import with_renamed_series
from exporters.inspection import main_metric_of
from exporters.measuring.requirements import Requirements, refusal, rule_results, thresholds_in
from exporters.model import MainMetric, Result, RuleResult, Run
from exporters.options import Options
from exporters.replay.baseline import BaselineQuery, BaselineResult
from exporters.runner.reading import read_baseline


class Judged(NamedTuple):
    run: Run
    checks: tuple[RuleResult, ...]
    refusal: str | None
    is_held_back: bool
    lacks_baseline: bool  # since the look-up failed
    baseline_name: str | None
    main_metric: MainMetric | None

    def added_to(self, result: Result) -> Result:
        error = "; ".join(filter(None, (result.error, self.refusal))) or None
        return replace(
            result, error=error, checks=self.checks, _baseline_name=self.baseline_name, _main_metric=self.main_metric
        )


class Gate:
    """Reads a baseline that is a file when it is made."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._baseline = read_baseline(options)
        keys = tuple(each.measure.name for each in thresholds_in(options.require) if each.has_baseline)
        self.query = BaselineQuery(options.baseline_run, keys) if options.baseline_run else None

    def is_awaited(self, run: Run) -> bool:
        return Requirements(self._options.require).is_awaited(run)

    def holds_back(self, result: Result) -> bool:
        """Whether the result is of a run that was not sent, since it misses a rule."""
        return not (self._options.publish_failed or all(each.passed for each in result.checks))

    def judge(self, run: Run, look_up: Result | None) -> Judged:
        """`look_up` is the first tracker's answer to `query`."""
        options = self._options
        baseline = look_up.baseline if isinstance(look_up, BaselineResult) else self._baseline
        problem = f"there is no baseline from {look_up.backend}: {look_up.error}" if look_up and look_up.error else None
        renamed = with_renamed_series(run, options.rename) if options.require or options.ci else run
        checks = Requirements(options.require, baseline, problem).checks(renamed)
        reason = refusal(checks)
        return Judged(
            run,
            rule_results(checks),
            reason,
            is_held_back=bool(reason) and not options.publish_failed,
            lacks_baseline=bool(problem),
            baseline_name=baseline.name if baseline else None,
            main_metric=main_metric_of(renamed) if options.ci else None,
        )
