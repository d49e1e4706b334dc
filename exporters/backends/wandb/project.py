"""A W&B project's runs, without resuming them."""

from __future__ import annotations

import copy
import json
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from exporters.backends import TrackerError
from exporters.backends.wandb import limits
from exporters.backends.wandb.batching import ReadAhead, SharedPoll
from exporters.backends.wandb.mapping import FAMILY, utc_ms
from exporters.backends.wandb.own_rows import OwnRows
from exporters.backends.wandb.retry_policy import RetryPolicy

# W&B itself calls a run crashed once its heartbeats stop. One that is pending or preempted is expected to go on.
CLOSED_STATES = ("finished", "failed", "crashed", "killed")
_ROWS_PER_CALL = 500
# As the SDK's `Api.create_run`, which takes no config.
_CREATE = """mutation UpsertBucket(
    $entity: String, $project: String, $name: String, $displayName: String, $config: JSONString
) {
    upsertBucket(
        input: {entityName: $entity, modelName: $project, name: $name, displayName: $displayName, config: $config}
    ) { bucket { id } }
}"""
# The SDK's `Run.update` would send every field and the summary again, and its parsed config is not the stored one.
_CONFIG = """query RunConfig($entity: String!, $project: String!, $name: String!) {
    project(entityName: $entity, name: $project) { run(name: $name) { id config } }
}"""
_SET_CONFIG = """mutation SetConfig($id: String!, $config: JSONString!) {
    upsertBucket(input: {id: $id, config: $config}) { bucket { id } }
}"""
_SET_SUMMARY = """mutation SetSummary($id: String!, $summaryMetrics: JSONString) {
    upsertBucket(input: {id: $id, summaryMetrics: $summaryMetrics}) { bucket { id } }
}"""
_SET_TAGS = """mutation SetTags($id: String!, $tags: [String!]) {
    upsertBucket(input: {id: $id, tags: $tags}) { bucket { id } }
}"""
# As the SDK's `Run.logged_artifacts`, with fewer fields.
_ARTIFACTS = """query RunOutputArtifacts($entity: String!, $project: String!, $run: String!) {
    project(entityName: $entity, name: $project) { run(name: $run) { artifacts: outputArtifacts(first: 100) {
        totalCount edges { node { artifactType { name } } }
    } } }
}"""
# As the SDK's `Run.delete`, which needs the whole run first. The run's artifacts stay.
_DELETE = "mutation DeleteRun($id: ID!) { deleteRun(input: {id: $id}) { clientMutationId } }"


class Rows(NamedTuple):
    """What a run has. W&B counts a row before it can be read, and a row that it lost leaves a gap in the steps."""

    next_step: int = 0  # after the last row that can be read
    stored: int = 0

    @classmethod
    def of(cls, remote: Any) -> Rows:
        # `lastHistoryStep` would cost a query.
        return cls((remote.history_keys or {}).get("lastStep", -1) + 1, remote.historyLineCount)

    def with_step(self, step: int) -> Rows:
        return Rows(max(self.next_step, step + 1), self.stored + 1)


class Project:
    """Gives the SDK's own objects for runs."""

    def __init__(self, api: Any, entity: str, name: str, retry_policy: RetryPolicy) -> None:
        self._api, self._path, self._retry_policy = api, f"{entity}/{name}", retry_policy
        self.scope = {"entity": entity, "project": name}
        self.by_family = ReadAhead(partial(self._search, f"config.{FAMILY}"))
        self.by_name = ReadAhead(partial(self._search, "displayName"))
        self._by_id = SharedPoll(partial(self._search, "name"), retry_policy.logs.is_throttled)

    def _uncached(self) -> Any:
        """An Api that remembers no answer. Flushing a copy leaves other threads' calls alone."""
        api = copy.copy(self._api)
        api.flush()
        return api

    def _search(self, field: str, values: list[str]) -> list[Any]:
        return self.runs({field: {"$in": values}})

    def runs(self, filters: dict[str, Any] | None = None) -> list[Any]:
        """The runs that match. W&B lists no deleted run."""
        search = partial(self._uncached().runs, per_page=limits.RUNS_PER_QUERY, lazy=False, include_sweeps=False)
        try:
            runs = search(self._path, filters)
            return list(self._with_retries(runs, limits.RUNS_PER_QUERY))
        except ValueError as error:
            if "Could not find project" not in str(error):
                raise
            return []

    def _with_retries(self, items: Iterable[Any], per_call: int) -> Iterator[Any]:
        """The items of a lazy listing. The SDK fetches pages as they are needed, and each has the whole timeout."""
        remaining = (item for item in items)  # the SDK's iterators rewind whenever a loop begins
        while batch := self._retry_policy.call(lambda: list(islice(remaining, per_call))):
            yield from batch

    def fetch(self, run_id: str) -> Any:
        """The run as it is now."""
        for remote in self._by_id.ask(run_id):
            if remote.id == run_id:
                return remote
        # A search may not know of a new run yet. Between slashes, the SDK would drop a project called `runs`.
        return self._retry_policy.call(lambda: self._uncached().run(f"{self._path}:{run_id}"))

    def _ask(self, query: str, **variables: Any) -> Any:
        return self._retry_policy.call(partial(self._api._service_api.execute_graphql, query, variables))

    def _stored(self, run_id: str) -> Any:
        """The run's storage id and config, or None if there is no such run."""
        return (self._ask(_CONFIG, **self.scope, name=run_id)["project"] or {}).get("run")

    def has(self, run_id: str) -> bool:
        return bool(self._stored(run_id))

    def create(self, run_id: str, name: str, config: Mapping[str, Any]) -> None:
        if self.has(run_id):  # the search missed it, and failing is better than writing it twice
            raise TrackerError(f"W&B has a run {run_id} already, which its search does not show yet; export again")
        self._ask(_CREATE, **self.scope, name=run_id, displayName=name, config=_with_values({}, config))

    def delete(self, run_id: str) -> None:
        if run := self._stored(run_id):
            self._ask(_DELETE, id=run["id"])

    def has_artifacts(self, run_id: str) -> bool:
        """Apart from those in which W&B archives a run, whose types begin with its name."""
        found = self._ask(_ARTIFACTS, **self.scope, run=run_id)["project"]["run"]["artifacts"]
        archives = sum(edge["node"]["artifactType"]["name"].startswith("wandb-") for edge in found["edges"])
        return bool(found["totalCount"] > archives)

    def whole_config(self, run_id: str) -> dict[str, Any]:
        """The config as it is stored now: with `_wandb`, and each value under the key "value"."""
        return dict(json.loads(self._existing(run_id)["config"] or "{}"))

    def update_config(self, run_id: str, values: Mapping[str, Any]) -> None:
        """Sends the other keys too, since it is not documented that a server keeps them."""
        run = self._existing(run_id)
        self._ask(_SET_CONFIG, id=run["id"], config=_with_values(json.loads(run["config"] or "{}"), values))

    def update_polled_config(self, remote: Any, values: Mapping[str, Any]) -> None:
        """Saves a query, for a config that is all ours. The SDK's parsed one lacks the values' descriptions."""
        self._ask(_SET_CONFIG, id=remote.storage_id, config=_with_values({}, {**remote.rawconfig, **values}))

    def _existing(self, run_id: str) -> Any:
        if run := self._stored(run_id):
            return run
        raise TrackerError(f"run {run_id} was deleted from W&B during the export")

    def replace_summary(self, remote: Any, summary: Mapping[str, Any]) -> None:
        self._ask(_SET_SUMMARY, id=remote.storage_id, summaryMetrics=json.dumps(summary))

    def replace_tags(self, remote: Any, tags: list[str]) -> None:
        self.execute(remote, _SET_TAGS, id=remote.storage_id, tags=tags)

    def execute(self, remote: Any, query: str, **variables: Any) -> Any:
        return self._retry_policy.call(partial(remote._exec, query, **variables))

    def readable_rows(self, remote: Any, first_step: int = 0) -> Iterator[dict[str, Any]]:
        # The SDK's cache knows a run's archived rows by its id alone, so it would hide those of an append.
        scan = self._retry_policy.call(partial(remote.scan_history, min_step=first_step, use_cache=False))
        return self._with_retries(scan, _ROWS_PER_CALL)

    def rows(self, remote: Any) -> Iterator[dict[str, Any]]:
        """Every row that W&B has counted, unless it has lost someone else's. A plan without ours would repeat them."""
        read, counted, ours = Rows(), remote.historyLineCount, OwnRows.of(remote)
        ours_unread = ours.count(counted)

        def more_can_be_read() -> bool:
            return Rows.of(self.fetch(remote.id)).next_step > read.next_step

        while True:
            for row in self.readable_rows(remote, read.next_step):
                read = read.with_step(row["_step"])
                ours_unread -= row["_step"] in ours
                yield row
            if read.stored >= counted or (ours_unread <= 0 and _gets_no_more_rows(remote, read)):
                return
            self._retry_policy.until(more_can_be_read, f"{row_count(counted - read.stored)} of an earlier upload")


def _gets_no_more_rows(remote: Any, read: Rows) -> bool:
    """True if waiting is in vain: W&B can count rows that never become readable."""
    if remote.state not in CLOSED_STATES:
        return False
    quiet_seconds = time.time() - utc_ms(remote.heartbeat_at or remote.created_at) / 1000
    return read.next_step >= remote.historyLineCount or quiet_seconds > limits.LONGEST_LAG_SECONDS


def _with_values(whole_config: Mapping[str, Any], values: Mapping[str, Any]) -> str:
    return json.dumps({**whole_config, **{key: {"value": value} for key, value in values.items()}})


def row_count(rows: int) -> str:
    return "1 row" if rows == 1 else f"{rows:,} rows"
