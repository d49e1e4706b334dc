"""The MLflow backend: metrics and params as the live callback logs them; results and our record in tags."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

from exporters.backends import (
    Backend,
    Capabilities,
    Details,
    Entry,
    LiveRun,
    NewRun,
    Oddities,
    Point,
    Record,
    Run,
    StoredRun,
    Target,
    TrackerError,
    TrackerUnreachable,
    Value,
    WithBaselines,
    WithListing,
    WithLiveRuns,
    WithRemoval,
    as_final_value,
    link_to_job,
    new_description,
    numbered,
    scores_in,
    shell_quote,
    short_list,
    without_our_sentences,
)
from exporters.backends.mlflow import limits
from exporters.backends.mlflow.artifacts import TABLES, MlflowFiles
from exporters.backends.mlflow.connection import Connection, Lag
from exporters.backends.mlflow.details import Fitting, without_nul
from exporters.backends.mlflow.experiment import Experiment
from exporters.backends.mlflow.limits import file_store_name, legal_name, numbered_in_any_case
from exporters.backends.mlflow.live import live_runs
from exporters.backends.mlflow.runs import Runs, is_closed
from exporters.backends.mlflow.scores import next_entry
from exporters.backends.mlflow.services import choose_service
from exporters.backends.mlflow.tags import (
    ORIGIN_TAGS,
    OURS,
    PARENT,
    RESULT,
    changed,
    name_digest,
    prefixed,
    was_created_by_us,
)

if TYPE_CHECKING:
    from mlflow import MlflowClient

_DESCRIPTION = "mlflow.note.content"
_AXIS_REMARK = "MLflow keeps a chart's axis in its UI: in the chart's menu choose Configure, X-axis, Metric, {key}"


class MlflowBackend(MlflowFiles, WithBaselines, WithListing, WithLiveRuns, WithRemoval, Backend):
    """An MLflow server or database (default MLFLOW_TRACKING_URI)."""

    requires: ClassVar[Mapping[str, str]] = {
        "mlflow": "the extra trainer-replay[mlflow], or [mlflow-client] for a server"
    }
    options = ("service", "lag")
    isolated = True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._connection = connection = Connection(target)
        self._call = connection.call
        self._service = service = choose_service(target, connection.uri)
        self._experiment = Experiment(connection, service, target.project)
        self._lag = Lag(service, target)
        self._runs = Runs(connection, service, self._experiment, self._lag)
        self._found_ids: set[str] = set()
        self._created_by_us: set[str] = set()
        self._live_runs_seen: dict[str, Any] = {}  # by id, as they last were
        self._written_results: dict[str, Mapping[str, Any]] = {}  # by run id
        self.capabilities = Capabilities(
            holds_text=False,
            orders_by_step=True,
            most_params=service.most_params,
            most_tags=service.most_tags and service.most_tags - limits.OUR_TAGS,
            scores_are_series=True,
            most_series=service.most_metrics,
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

    def find(self, family: str) -> list[StoredRun]:
        self._lag.wait_out_earlier_exports()
        runs = [self._stored(run) for run in self._experiment.runs_with("family", family)]
        self._found_ids.update(run.id for run in runs)
        return runs

    def has_name(self, name: str) -> bool:
        return bool(_living(self._experiment.runs_with("name", name_digest(name))))

    def reread_record(self, run: StoredRun, family: str) -> Record:
        return self._stored(self._experiment.run(run.id)).record

    def _stored(self, run: Any) -> StoredRun:
        stored = self._runs.stored(run)
        if was_created_by_us(run.data.tags):
            self._created_by_us.add(run.info.run_id)
        else:
            self._live_runs_seen[run.info.run_id] = run
        # Only a person marks one of our runs as FAILED, and only a run that is short has a status that can go stale.
        if stored.id in self._created_by_us and _is_short(stored.details.results):
            stored.has_old_status = run.info.status not in (self._status(stored.details.results), "FAILED")
        return stored

    def _status(self, results: Mapping[str, Any]) -> str:
        if not _is_short(results):
            return "FINISHED"
        return "RUNNING" if self.target.is_following else "KILLED"

    @cached_property
    def _listing(self) -> list[Any]:
        return self._experiment.living_runs()

    def exported_runs(self) -> list[StoredRun]:
        return [self._runs.stored(run) for run in self._listing if OURS + "family" in run.data.tags]

    def read_series(self, run: StoredRun, names: Collection[str]) -> Iterator[Point]:
        for name in run.series.intersection(names):
            yield from self._runs.series(run, name)

    def records(self) -> list[tuple[str, Record]]:
        families = ((run.data.tags.get(OURS + "family"), run) for run in self._listing)
        return [(family, self._runs.stored(run).record) for family, run in families if family]

    def live_runs(self) -> list[LiveRun]:
        return live_runs(self._listing, self._experiment, self._runs)

    def create(self, new: NewRun) -> StoredRun:
        experiment = self._experiment
        experiment_id = str(experiment.id(create=True))
        found_by = {"id": new.id, "name": name_digest(new.name), "family": new.family}
        # The file store writes tags one by one, so the tag by which a run is found comes after its record.
        tags = self._leading_tags(new.details) | prefixed(OURS, {**new.record, **found_by})
        name = without_nul(new.name[-limits.RUN_NAME_LENGTH :])

        def create(client: MlflowClient) -> Any:
            return client.create_run(experiment_id, new.start_ms, tags, name)

        def again(client: MlflowClient) -> Any:
            self._lag.wait_out()
            return next(iter(_living(experiment.search("id", new.id))), None) or create(client)

        run = self._call(create, again)
        self._runs.await_search("id", new.id, run.info.run_id)
        if not self._connection.path:
            self._refuse_a_duplicate(new, run.info.run_id)
        return replace(self._stored(run), details=Details())  # so that `write` sends them all, as to any empty run

    def _leading_tags(self, details: Details) -> dict[str, str]:
        """MLflow's page lists tags as they arrived, so these go before the record. Any that may be refused wait."""
        if self._service.most_tags or self._service.writes_tags_once:
            return {}
        origin = {key: text for key, text in details.tags.items() if key in (*ORIGIN_TAGS, _DESCRIPTION)}
        results = {key: text for key, text in _without_scores(details.results).items() if not key.startswith("text.")}
        return origin | prefixed(RESULT, results)

    def _refuse_a_duplicate(self, new: NewRun, run_id: str) -> None:
        """Raises if another machine created this run at the same time. The one that checks last sees both."""
        same = {run.info.run_id for run in _living(self._experiment.search("id", new.id, first_page_only=True))}
        if duplicates := same - self._found_ids - {run_id}:
            raise TrackerError(
                f"another export created run {new.name} at the same time, as {short_list(sorted(duplicates))}, so "
                f"nothing was sent to {run_id}; export again when it has ended, and then delete the run that is "
                "still empty"
            )

    def save(self, run: StoredRun, record: Record) -> None:
        """Sends every page, even one that looks unchanged: another machine may have replaced it."""
        pages = list(prefixed(OURS, record).items())
        self._runs.set_tags(run, dict(pages[:-1]))
        self._runs.set_tags(run, dict(pages[-1:]))  # a batch is not atomic, so the last page gets a request of its own

    def write(self, run: StoredRun, entries: Iterable[Entry], details: Details, x_axis: str) -> None:
        from exporters.backends.mlflow.batches import PointSender

        if run.details.results and run.id in self._created_by_us:  # an append; a live run keeps its status
            self._call(lambda client: client.update_run(run.id, "RUNNING"))
        # Points go first, so that no refusal of a param or a tag can hold them back.
        sender = PointSender(self._connection, self._lag, run.id, self._service.points_per_request)
        sender.send(entries)
        if scores := scores_in(changed(details.results, run.details.results)):
            sender.send([next_entry(self._experiment.run(run.id), scores)])
        try:
            self._write_details(run, details)
        except TrackerUnreachable:
            raise
        except TrackerError as error:
            remedy = "leave out what it names (MLFLOW_MAX_LOG_PARAMS=0 sends no params)"
            raise TrackerError(f"the points are stored, but not every param and tag: {error}; {remedy}") from error

    def _write_details(self, run: StoredRun, details: Details) -> None:
        held = run.details
        self._written_results[run.id] = details.results
        results = prefixed(RESULT, changed(_without_scores(details.results), held.results))
        self._runs.set_tags(run, changed(details.tags, held.tags) | self._description(run, details) | results)
        self._runs.add_params(run, {key: text for key, text in details.params.items() if key not in held.params})

    def _description(self, run: StoredRun, details: Details) -> dict[str, str]:
        """None in someone else's run, nor where it could never be put right."""
        if run.id not in self._created_by_us or self._service.writes_tags_once:
            return {}
        text = new_description(details.tags.get(_DESCRIPTION, ""), details.results)
        return {_DESCRIPTION: text} if text else {}

    def commit(self, run: StoredRun, record: Record, end_ms: int) -> None:
        results = self._written_results.pop(run.id, run.details.results)
        status = self._status(results)
        held = self._live_runs_seen.get(run.id)  # from `reread_record`, which comes just before
        if held and is_closed(held):
            has_finished_since = (
                held.info.status == "KILLED" and _is_short(run.details.results) and status == "FINISHED"
            )
            status = status if has_finished_since else held.info.status
            end_ms = max(end_ms, held.info.end_time or 0)
        elif held and status == "RUNNING":  # we would not come back to close someone else's run
            status = "KILLED"
        if status == "RUNNING":
            self._call(lambda client: client.update_run(run.id, status))
        else:
            self._call(lambda client: client.set_terminated(run.id, status, end_ms))
        run.has_old_status = False
        self.save(run, record)

    def read(self, run: StoredRun) -> Iterator[Point]:
        for name in self._experiment.run(run.id).data.metrics:
            yield from self._runs.series(run, name)

    def removal_refusal(self) -> str | None:
        reason = f"{self._service.title} cannot list a run's files, so what a run holds cannot be checked"
        return None if self._service.lists_files else reason

    def restore_advice(self) -> str:
        return "MLflow keeps it among the deleted runs, where it can be restored until `mlflow gc` purges it"

    def other_content(self, run: StoredRun) -> list[str]:
        held = self._experiment.run(run.id)
        outputs = getattr(held, "outputs", None)  # MLflow 2 has none
        kinds = {
            "a logged model": outputs and outputs.model_outputs,
            "a registered model": self._call(lambda client: client.search_model_versions(f"run_id = '{run.id}'", 1)),
            "a dataset": held.inputs and held.inputs.dataset_inputs,
        }
        return [*self.every_file(run.id), *(kind for kind, found in kinds.items() if found)]

    def children(self, run: StoredRun) -> list[str]:
        return [child.info.run_id for child in self._experiment.children_of(run.id)]

    def lasting_details(self, run: StoredRun) -> Details:
        tags = {key: text for key, text in run.details.tags.items() if key not in ("mlflow.runName", TABLES)}
        words = without_our_sentences(tags.pop(_DESCRIPTION, ""))
        return replace(run.details, tags=tags | ({_DESCRIPTION: words} if words else {}))

    def remove(self, run: StoredRun) -> None:
        """MLflow's page does not show the children of a deleted run."""
        for child in self.children(run):
            self._call(partial(_take_out_of_parent, run_id=child))
        self._call(partial(_delete, run_id=run.id))

    def metric_name(self, key: str, taken: Collection[str]) -> str:
        if self._service.ignores_case:
            return numbered_in_any_case(legal_name(key), taken)
        return file_store_name(key, taken) if self._connection.is_file_store else legal_name(key)

    def stored_value(self, name: str, value: Value) -> Value:
        return self._runs.held_value(value)

    def origin_details(self, origin: Mapping[str, str]) -> Details:
        tags = {key: origin[fact] for key, fact in ORIGIN_TAGS.items() if fact in origin}
        if "job" in origin:  # a link in a tag cannot be clicked
            tags[_DESCRIPTION] = link_to_job(origin["job"])
        return Details(tags=tags)

    def stored_details(self, details: Details, run: Run, notices: list[str]) -> Details:
        self._refuse_too_many_metrics(run)
        texts = _without_scores(details.results)
        results = {key: value for key, value in texts.items() if key not in run.metrics or key == "total_flos"}
        fitted = Fitting(self._service, notices, run.given_params).fit(Details(details.params, details.tags, results))
        return replace(fitted, results={**fitted.results, **self._stored_scores(details.results, run, notices)})

    def _stored_scores(self, results: Mapping[str, Any], run: Run, notices: list[str]) -> dict[str, Value]:
        scores: dict[str, Value] = {}
        free_name = numbered_in_any_case if self._service.ignores_case else numbered
        for key, number in scores_in(results).items():
            kind, _, series = legal_name(key).partition("/")
            if self._connection.is_file_store:  # where a name cannot be the folder of another
                series = series.replace("/", "_")
                if kind in run.metrics:
                    notices.append(f"MLflow's file store cannot hold {key} beside the series {kind}")
                    continue
            scores[free_name(f"{kind}/{series}", scores)] = as_final_value(self._runs.held_value(float(number)))
        return scores

    def _refuse_too_many_metrics(self, run: Run) -> None:
        most, count = self._service.most_metrics, len(run.metrics) - len(Oddities.of(run).text)
        if most and count > most:
            raise TrackerError(
                f"{self._service.title} takes {most} metrics in a run, and this one has {count}; "
                "choose among them with --include or --exclude (`trainer-replay inspect` lists them)"
            )

    @classmethod
    def loss_notices(cls, run: Run) -> Iterator[str]:
        found = Oddities.of(run)
        if illegal := [key for key in run.metrics if legal_name(key) != key]:
            yield f"MLflow does not take these names as they are, and gets _ for what it refuses: {short_list(illegal)}"
        if without_nul(run.name) != run.name:
            yield "not every database of MLflow's takes NUL, so U+FFFD stands for it in the run's name"
        if found.infinite:
            yield f"MLflow's SQL stores hold an infinity as the largest float, 1.8e308: {short_list(found.infinite)}"
        if found.beyond_float64:
            yield f"MLflow rounds integers beyond 2^53: {short_list(found.beyond_float64)}"
        if found.text:
            kept = f"only the last text is kept, in a tag {RESULT}text.*"
            yield f"MLflow has no text series; {kept}: {short_list(found.text)}"


def _without_scores(results: Mapping[str, Any]) -> dict[str, Any]:
    """The results that are stored as tags."""
    scores = scores_in(results)
    return {key: value for key, value in results.items() if key not in scores}


def _is_short(results: Mapping[str, Any]) -> bool:
    """True if the training is known not to have reached its end. The results are tags, and so are text."""
    step, planned = results.get("final_step", ""), results.get("max_steps", "")
    is_known = step.isdecimal() and planned.isdecimal()
    return is_known and int(step) < int(planned) and results.get("finished") == "False"


def _take_out_of_parent(client: MlflowClient, run_id: str) -> None:
    """Looks first, as does `_delete`: a request that failed may have taken effect."""
    if PARENT in client.get_run(run_id).data.tags:
        client.delete_tag(run_id, PARENT)


def _delete(client: MlflowClient, run_id: str) -> None:
    if _living([client.get_run(run_id)]):
        client.delete_run(run_id)


def _living(runs: list[Any]) -> list[Any]:
    return [run for run in runs if run.info.lifecycle_stage == "active"]
