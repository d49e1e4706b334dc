"""Runs that someone else logged, such as the Trainer's own callback."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from exporters.backends import LiveRun, NewRun, Point, StoredRun, TrackerError
from exporters.backends.mlflow.experiment import Experiment
from exporters.backends.mlflow.runs import Runs, is_closed, last_points
from exporters.backends.mlflow.tags import OURS, PARENT, name_digest, prefixed, was_created_by_us


def live_runs(listed: list[Any], experiment: Experiment, runs: Runs) -> list[LiveRun]:
    parents = {run.data.tags.get(PARENT) for run in listed}
    return [
        _MlflowLiveRun(run, experiment, runs, has_children=run.info.run_id in parents)
        for run in listed
        if not was_created_by_us(run.data.tags)
    ]


class _MlflowLiveRun(LiveRun):
    def __init__(self, run: Any, experiment: Experiment, runs: Runs, has_children: bool) -> None:
        super().__init__(
            stored=runs.stored(run),
            start_ms=run.info.start_time or 0,
            samples=[Point(last.key, last.step, runs.held_value(last.value)) for last in last_points(run)],
            adopted=OURS + "family" in run.data.tags,
            # One with children may be above the whole run.
            can_be_marked=PARENT not in run.data.tags and not has_children,
        )
        self._seen, self._experiment, self._runs = run, experiment, runs

    def series(self, name: str) -> Iterator[Point]:
        return self._runs.series(self.stored, name)

    def last_point_ms(self) -> int:
        return max((last.timestamp for last in self._seen.data._metric_objs), default=self.start_ms)

    def is_closed(self) -> bool:
        """An open run is asked for again: the listing may be so old by now that a busy one would look dead."""
        if not is_closed(self._seen):
            self._seen = self._experiment.run(self.stored.id)
        return is_closed(self._seen)

    def adopt(self, new: NewRun) -> None:
        """A batch is not atomic, so the tag by which the run is found gets a request of its own, the last."""
        self._runs.set_tags(self.stored, prefixed(OURS, {**new.record, "name": name_digest(new.name)}))
        self._runs.set_tags(self.stored, prefixed(OURS, {"family": new.family}))
        self._runs.await_search("family", new.family, self.stored.id)

    def mark_as_leg_of(self, whole: StoredRun) -> None:
        if self.stored.id in self._with_ancestors(whole.details.tags.get(PARENT)):
            raise TrackerError(
                f"run {whole.name} is nested under its own attempt {self.stored.id}, which is not put under it; "
                f"remove the tag {PARENT} from the run, or export without --repair"
            )
        self._runs.set_tags(self.stored, {PARENT: whole.id})
        held = self.stored.details
        self.stored.details = replace(held, tags={**held.tags, PARENT: whole.id})  # another branch may yet adopt it

    def _with_ancestors(self, run_id: str | None) -> set[str]:
        """A run and all above it, even in other experiments, which the listing does not show."""
        ids: set[str] = set()
        while run_id and run_id not in ids:
            ids.add(run_id)
            run = self._experiment.run_if_there(run_id)
            run_id = run and run.data.tags.get(PARENT)
        return ids
