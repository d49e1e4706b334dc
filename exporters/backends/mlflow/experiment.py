"""The experiment that runs go to, and the search for ours in it."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from exporters.backends import TrackerError
from exporters.backends.mlflow import limits
from exporters.backends.mlflow.connection import Connection
from exporters.backends.mlflow.services import Service, workspace
from exporters.backends.mlflow.tags import OURS, PARENT

if TYPE_CHECKING:
    from mlflow import MlflowClient

# Says that it holds training runs, not GenAI evaluations.
_KIND = {"mlflow.experimentKind": "custom_model_development"}
_OUT_OF_SIGHT = ("RESOURCE_DOES_NOT_EXIST", "PERMISSION_DENIED", "INVALID_PARAMETER_VALUE")


class Experiment:
    def __init__(self, connection: Connection, service: Service, project: str | None) -> None:
        self._connection, self._service = connection, service
        self._name = project or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        self._asked_id = os.environ.get("MLFLOW_EXPERIMENT_ID")
        has_zero = service.has_experiment_zero and not workspace()
        if not (self._name or self._asked_id or has_zero):
            self._name = "Default"
        if service.experiments_are_paths and self._name and not self._name.startswith("/"):
            raise TrackerError(
                f"an experiment's name on {service.title} is an absolute path in the workspace; "
                f"give one such as --experiment /Users/YOUR_LOGIN/{self._name}"
            )
        self._id: str | None = None
        self._listing: dict[str, Any] | None = None
        self._lock = threading.RLock()

    def id(self, create: bool = False) -> str | None:
        with self._lock:
            if self._id is None and (create or self._connection.exists):
                self._id = self._connection.call(partial(self._look_up, create=create))
            return self._id

    def _look_up(self, client: MlflowClient, create: bool) -> str | None:
        if self._name:
            experiment = client.get_experiment_by_name(self._name)
            if experiment is None:
                return client.create_experiment(self._name, tags=_KIND) if create else None
        else:
            experiment = client.get_experiment(self._asked_id or "0")
        if experiment.lifecycle_stage != "active":
            raise TrackerError(
                f"the MLflow experiment {experiment.name} is deleted; restore it, or use another --project"
            )
        return str(experiment.experiment_id)

    def runs_with(self, tag: str, value: str) -> list[Any]:
        """Like `search`, but where a search returns every run, the experiment is listed only once."""
        if self._service.filters_searches:
            return self.search(tag, value)
        return [self.run(run.info.run_id) for run in _having(tag, value, self._every_run())]

    def living_runs(self) -> list[Any]:
        runs = self._list(deleted_too=False).values() if self._service.filters_searches else self._every_run()
        return [run for run in runs if run.info.lifecycle_stage == "active"]

    def children_of(self, run_id: str) -> list[Any]:
        """The runs nested under one, except deleted ones. A run's id is hex, or a UUID, so it needs no escaping."""
        query = f"tags.`{PARENT}` = '{run_id}'" if self._service.filters_searches else ""
        return [run for run in self._found(query, deleted_too=False) if run.data.tags.get(PARENT) == run_id]

    def note_tagged(self, run_id: str) -> None:
        with self._lock:
            if self._listing is not None:
                self._listing[run_id] = self.run(run_id)

    def _every_run(self) -> list[Any]:
        with self._lock:
            if self._listing is None:
                self._listing = self._list(deleted_too=True)
            return list(self._listing.values())

    def _list(self, deleted_too: bool) -> dict[str, Any]:
        """All runs by id, since a run that is created meanwhile pushes another onto two pages."""
        return {run.info.run_id: run for run in self._found("", deleted_too)}

    def search(self, tag: str, value: str, first_page_only: bool = False) -> list[Any]:
        """The runs with one of our tags, deleted ones too. The value is hex, since filters cannot escape quotes."""
        return _having(tag, value, self._found(f"tags.`{OURS}{tag}` = '{value}'", first_page_only=first_page_only))

    def run(self, run_id: str) -> Any:
        return self._connection.call(lambda client: client.get_run(run_id))

    def run_if_there(self, run_id: str) -> Any:
        """The run, or None if it was purged or is not ours to read."""

        def get(client: MlflowClient) -> Any:
            from mlflow.exceptions import MlflowException

            try:
                return client.get_run(run_id)
            except MlflowException as error:
                if error.error_code in _OUT_OF_SIGHT:
                    return None
                raise

        return self._connection.call(get)

    def _found(self, query: str, deleted_too: bool = True, first_page_only: bool = False) -> Iterator[Any]:
        from mlflow.entities import ViewType

        if (experiment := self.id()) is None:
            return
        view, token = ViewType.ALL if deleted_too else ViewType.ACTIVE_ONLY, None

        def next_page(client: MlflowClient) -> Any:
            return client.search_runs([experiment], query, view, limits.RUNS_PER_PAGE, page_token=token)

        while True:
            page = self._connection.call(next_page)
            yield from page
            if first_page_only or not (token := page.token):
                return


def _having(tag: str, value: str, runs: Iterable[Any]) -> list[Any]:
    """The runs with this tag. A service that ignores the filter would have us take others' runs for ours."""
    return [run for run in runs if run.data.tags.get(OURS + tag) == value]
