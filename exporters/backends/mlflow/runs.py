"""Reads and writes the parts of a run, whoever created it."""

import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from exporters.backends import Details, Point, StoredRun, Value, as_final_value
from exporters.backends.mlflow import limits
from exporters.backends.mlflow.connection import Connection, Lag
from exporters.backends.mlflow.details import without_nul
from exporters.backends.mlflow.experiment import Experiment
from exporters.backends.mlflow.scores import score_points
from exporters.backends.mlflow.services import RunAddress, Service
from exporters.backends.mlflow.tags import OURS, RESULT, SEARCH_TAGS, as_revisions, changed, newest, under


@dataclass(frozen=True)
class Runs:
    connection: Connection
    service: Service
    experiment: Experiment
    lag: Lag
    _tags_with_colons: dict[str, dict[str, str]] = field(default_factory=dict)  # by run

    def stored(self, run: Any) -> StoredRun:
        info, connection = run.info, self.connection
        current = newest(run.data.tags) if self.service.writes_tags_once else run.data.tags
        self._tags_with_colons[info.run_id] = limits.names_with_colons(current)
        tags, params = _as_spelled_now(current), _as_spelled_now(run.data.params)
        record = {page: text for page, text in under(OURS, tags).items() if page not in SEARCH_TAGS}
        others = {key: text for key, text in tags.items() if not key.startswith((OURS, RESULT))}
        location = self.service.link(RunAddress(connection.uri, connection.site, info.experiment_id, info.run_id))
        scores = {point.key: as_final_value(self.held_value(point.value)) for point in score_points(run)}
        details = Details(params, others, under(RESULT, tags) | scores)
        name = info.run_name or info.run_id
        last_step = max((point.step for point in last_points(run)), default=None)
        is_deleted = info.lifecycle_stage != "active"
        series = frozenset(run.data.metrics.keys() - scores)
        return StoredRun(info.run_id, name, record, details, location, is_deleted, last_step=last_step, series=series)

    def series(self, run: StoredRun, name: str) -> Iterator[Point]:
        history = self.connection.call(lambda client: client.get_metric_history(run.id, name))
        for point in sorted(history, key=lambda point: point.timestamp):
            yield Point(name, point.step, self.held_value(point.value))

    @staticmethod
    def held_value(value: Value) -> Value:
        """SQL stores turn an infinity into the largest float and the file store does not, so both sides are clamped."""
        return math.copysign(sys.float_info.max, value) if isinstance(value, float) and math.isinf(value) else value

    def await_search(self, tag: str, value: str, run_id: str) -> None:
        """Returns once `Experiment.runs_with` finds the run by a tag that it has just been given."""

        def is_found() -> bool:
            return any(run.info.run_id == run_id for run in self.experiment.search(tag, value))

        self.experiment.note_tagged(run_id)
        self.lag.wait_until(is_found, "the run")

    def set_tags(self, run: StoredRun, tags: Mapping[str, str]) -> None:
        from mlflow.entities import RunTag

        if not tags:
            return
        held_names = self._tags_with_colons.get(run.id, {})
        tags = {held_names.get(key, key): text for key, text in tags.items()}

        def held() -> Mapping[str, str]:
            return dict(self.experiment.run(run.id).data.tags)

        sent = as_revisions(tags, held()) if self.service.writes_tags_once else tags
        self._log(run, "tags", [RunTag(*tag) for tag in sent.items()])
        self.lag.wait_until(lambda: not changed(sent, held()), "a change of tags")

    def add_params(self, run: StoredRun, params: Mapping[str, str]) -> None:
        from mlflow.entities import Param

        self._log(run, "params", [Param(*param) for param in params.items()])

    def _log(self, run: StoredRun, kind: Literal["params", "tags"], fields: list[Any]) -> None:
        from mlflow import MlflowClient

        for start in range(0, len(fields), limits.FIELDS_PER_REQUEST):
            batch: dict[str, Any] = {kind: fields[start : start + limits.FIELDS_PER_REQUEST]}
            self.connection.call(partial(MlflowClient.log_batch, run_id=run.id, synchronous=True, **batch))


def _as_spelled_now(held: Mapping[str, str]) -> dict[str, str]:
    """Earlier releases stored colons and NUL where the database took them."""
    names = {old: new for new, old in limits.names_with_colons(held).items()}
    return {names.get(key, key): without_nul(text) for key, text in held.items()}


def last_points(run: Any) -> list[Any]:
    """`data.metrics` has them without their steps and times. MLflow's readings of the machine count other steps."""
    scores = {point.key for point in score_points(run)}
    return [point for point in run.data._metric_objs if not (point.key.startswith("system/") or point.key in scores)]


def is_closed(run: Any) -> bool:
    return run.info.status not in ("RUNNING", "SCHEDULED")
