"""The MLflow backend: metrics and params as the live callback logs them; results and our record in tags."""

from __future__ import annotations

import hashlib
import math
import os
import sys
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from exporters.backends import (
    Backend,
    Capabilities,
    Details,
    Entry,
    NewRun,
    Oddities,
    Point,
    Record,
    Run,
    StoredRun,
    Target,
    TrackerError,
    Value,
    shell_quote,
    short_list,
)
from exporters.backends.mlflow import limits
from exporters.backends.mlflow.connection import Connection
from exporters.backends.mlflow.names import file_store_name, legal_name, spelled

if TYPE_CHECKING:
    from mlflow import MlflowClient

_OURS = "trainer_replay."
_RESULT = "outcome."
_SEARCH_TAGS = ("id", "name", "family")  # ours too, but no pages of the record
_AXIS_REMARK = "MLflow keeps a chart's axis in its UI: in the chart's menu choose Configure, X-axis, Metric, {key}"


class MlflowBackend(Backend):
    """An MLflow server or database (default MLFLOW_TRACKING_URI)."""

    requires: ClassVar[Mapping[str, str]] = {"mlflow": "the extra trainer-replay[mlflow]"}
    isolated = True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._connection = connection = Connection(target)
        self._call = connection.call
        self._project = target.project or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        self._experiment_id: str | None = None
        self._lock = threading.Lock()
        self.capabilities = Capabilities(
            holds_text=False,
            axis_remark=_AXIS_REMARK,
            jobs=limits.RUNS_AT_ONCE if connection.is_server else 1,
            open_command=None
            if connection.is_server
            else f"mlflow ui --backend-store-uri {shell_quote(connection.uri)}",
        )

    @property
    def address(self) -> str:
        """A store is locked whole: an experiment has both a name and an id, and two would both create a database."""
        if path := self._connection.path:
            return os.path.realpath(path)
        return (self._connection.site or self._connection.uri).replace("localhost", "127.0.0.1")

    def _experiment(self, create: bool = False) -> str | None:
        with self._lock:
            if self._experiment_id is None and (create or self._connection.exists):
                self._experiment_id = self._call(partial(self._look_up_experiment, create=create))
            return self._experiment_id

    def _look_up_experiment(self, client: MlflowClient, create: bool) -> str | None:
        if self._project:
            experiment = client.get_experiment_by_name(self._project)
            if experiment is None:
                return client.create_experiment(self._project) if create else None
        else:
            experiment = client.get_experiment(os.environ.get("MLFLOW_EXPERIMENT_ID") or "0")
        if experiment.lifecycle_stage != "active":
            raise TrackerError(
                f"the MLflow experiment {experiment.name} is deleted; restore it, or use another --project"
            )
        return str(experiment.experiment_id)

    def _search(self, tag: str, value: str, deleted_too: bool) -> list[Any]:
        """Filters cannot escape quotes, so runs are only ever found by a hex tag."""
        from mlflow.entities import ViewType

        if (experiment := self._experiment()) is None:
            return []
        query = f"tags.`{_OURS}{tag}` = '{value}'"
        view = ViewType.ALL if deleted_too else ViewType.ACTIVE_ONLY
        runs: list[Any] = []
        token = None
        while True:
            page = self._call(
                lambda client: client.search_runs([experiment], query, view, limits.RUNS_PER_PAGE, page_token=token)
            )
            runs += page
            if not (token := page.token):
                return runs

    def find(self, family: str) -> list[StoredRun]:
        return [self._stored(run) for run in self._search("family", family, deleted_too=True)]

    def has_name(self, name: str) -> bool:
        return bool(self._search("name", _name_digest(name), deleted_too=False))

    def reread_record(self, run: StoredRun, family: str) -> Record:
        return self._stored(self._call(lambda client: client.get_run(run.id))).record

    def _stored(self, run: Any) -> StoredRun:
        tags, info = run.data.tags, run.info
        ours = {key.removeprefix(_OURS): text for key, text in tags.items() if key.startswith(_OURS)}
        record = {page: text for page, text in ours.items() if page not in _SEARCH_TAGS}
        results = {key.removeprefix(_RESULT): text for key, text in tags.items() if key.startswith(_RESULT)}
        others = {key: text for key, text in tags.items() if not key.startswith((_OURS, _RESULT))}
        site = self._connection.site
        location = site and f"{site}/#/experiments/{info.experiment_id}/runs/{info.run_id}"
        details = Details(run.data.params, others, results)
        return StoredRun(info.run_id, info.run_name, record, details, location, info.lifecycle_stage != "active")

    def create(self, new: NewRun) -> StoredRun:
        experiment = str(self._experiment(create=True))
        found_by = {"id": new.id, "name": _name_digest(new.name), "family": new.family}
        # The file store writes tags one by one, so the tag by which a run is found comes after its record.
        tags = {_OURS + key: text for key, text in {**new.record, **found_by}.items()}

        def create(client: MlflowClient) -> Any:
            return client.create_run(experiment, new.start_ms, tags, new.name[-limits.RUN_NAME_LENGTH :])

        def again(client: MlflowClient) -> Any:
            return next(iter(self._search("id", new.id, deleted_too=False)), None) or create(client)

        return self._stored(self._call(create, again))

    def save(self, run: StoredRun, record: Record) -> None:
        """Sends every page, even one that looks unchanged: another machine may have replaced it."""
        pages = [(_OURS + page, text) for page, text in record.items()]
        self._log(run, dict(pages[:-1]))
        self._log(run, dict(pages[-1:]))  # a batch is not atomic, so the last page gets a request of its own

    def write(self, run: StoredRun, entries: Iterable[Entry], details: Details, x_axis: str) -> None:
        from exporters.backends.mlflow.batches import send_points

        held = run.details
        tags = {key: text for key, text in details.tags.items() if held.tags.get(key) != text}
        tags |= {_RESULT + key: text for key, text in details.results.items() if held.results.get(key) != text}
        if held.results:  # an append
            self._call(lambda client: client.update_run(run.id, "RUNNING"))
        self._log(run, tags, {key: text for key, text in details.params.items() if key not in held.params})
        send_points(self._connection, run.id, entries)

    def commit(self, run: StoredRun, record: Record, end_ms: int) -> None:
        self._call(lambda client: client.set_terminated(run.id, "FINISHED", end_ms))
        self.save(run, record)

    def _log(self, run: StoredRun, tags: Mapping[str, str], params: Mapping[str, str] | None = None) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param, RunTag

        all_tags, all_params = [RunTag(*tag) for tag in tags.items()], [Param(*p) for p in (params or {}).items()]
        for start in range(0, max(len(all_tags), len(all_params)), limits.FIELDS_PER_REQUEST):
            part = slice(start, start + limits.FIELDS_PER_REQUEST)
            self._call(
                partial(
                    MlflowClient.log_batch,
                    run_id=run.id,
                    params=all_params[part],
                    tags=all_tags[part],
                    synchronous=True,
                )
            )

    def read(self, run: StoredRun) -> Iterator[Point]:
        from mlflow import MlflowClient

        for name in self._call(lambda client: client.get_run(run.id)).data.metrics:
            history = self._call(partial(MlflowClient.get_metric_history, run_id=run.id, key=name))
            for point in sorted(history, key=lambda point: point.timestamp):
                yield Point(name, point.step, self.stored_value(name, point.value))

    def metric_name(self, key: str, taken: Collection[str]) -> str:
        return file_store_name(key, taken) if self._connection.is_file_store else legal_name(key)

    def stored_value(self, name: str, value: Value) -> Value:
        """SQL stores turn an infinity into the largest float and the file store does not, so both sides are clamped."""
        return math.copysign(sys.float_info.max, value) if isinstance(value, float) and math.isinf(value) else value

    def stored_details(self, details: Details, run: Run, notices: list[str]) -> Details:
        if reserved := [key for key in details.tags if key.startswith((_OURS, _RESULT))]:
            raise TrackerError(f"tags that start with {_OURS} or {_RESULT} are our own: {short_list(reserved)}")
        results = {
            key: value for key, value in details.results.items() if key not in run.metrics or key == "total_flos"
        }
        return Details(
            spelled(details.params, limits.PARAM_LENGTH, notices),
            spelled(details.tags, limits.TAG_LENGTH, notices),
            spelled(results, limits.TAG_LENGTH, notices),
        )

    @classmethod
    def loss_notices(cls, run: Run) -> Iterator[str]:
        found = Oddities.of(run)
        if illegal := [key for key in run.metrics if legal_name(key) != key]:
            yield f"MLflow does not take these names as they are, and gets _ for what it refuses: {short_list(illegal)}"
        if found.infinite:
            yield f"MLflow's SQL stores hold an infinity as the largest float, 1.8e308: {short_list(found.infinite)}"
        if found.beyond_float64:
            yield f"MLflow rounds integers beyond 2^53: {short_list(found.beyond_float64)}"
        if found.text:
            kept = f"only the last text is kept, in a tag {_RESULT}text.*"
            yield f"MLflow has no text series; {kept}: {short_list(found.text)}"


def _name_digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:16]
