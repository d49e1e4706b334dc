"""A W&B project's runs, without resuming them."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from exporters.backends.wandb import limits
from exporters.backends.wandb.batching import ReadAhead, SharedPoll
from exporters.backends.wandb.mapping import FAMILY
from exporters.backends.wandb.retry_policy import RetryPolicy

_ROWS_PER_CALL = 500
# The SDK's `Run.update` would send every field and the summary again, and its parsed config is not the stored one.
_CONFIG = """query RunConfig($entity: String!, $project: String!, $name: String!) {
    project(entityName: $entity, name: $project) { run(name: $name) { config } }
}"""
_SET_CONFIG = """mutation SetConfig($id: String!, $config: JSONString!) {
    upsertBucket(input: {id: $id, config: $config}) { bucket { id } }
}"""
_SET_TAGS = """mutation SetTags($id: String!, $tags: [String!]) {
    upsertBucket(input: {id: $id, tags: $tags}) { bucket { id } }
}"""
_SET_GROUP = """mutation SetGroup($id: String!, $groupName: String) {
    upsertBucket(input: {id: $id, groupName: $groupName}) { bucket { id } }
}"""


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

    def __init__(self, api: Any, path: str, retry_policy: RetryPolicy) -> None:
        self._api, self._path, self._retry_policy = api, path, retry_policy
        self.by_family = ReadAhead(partial(self._search, f"config.{FAMILY}"))
        self.by_name = ReadAhead(partial(self._search, "displayName"))
        self._by_id = SharedPoll(partial(self._search, "name"), retry_policy.logs.is_throttled)

    def _uncached(self) -> Any:
        """The Api remembers every answer. Flushing a copy leaves other threads' calls alone."""
        api = copy.copy(self._api)
        api.flush()
        return api

    def _search(self, field: str, values: list[str]) -> list[Any]:
        return self.runs({field: {"$in": values}})

    def runs(self, filters: dict[str, Any] | None = None) -> list[Any]:
        """W&B lists no deleted run."""
        search = partial(self._uncached().runs, per_page=limits.RUNS_PER_QUERY, lazy=False, include_sweeps=False)
        try:
            runs = search(self._path, filters)
            return list(self._with_retries(runs, limits.RUNS_PER_QUERY))
        except ValueError as error:
            if "Could not find project" not in str(error):
                raise
            return []

    def _with_retries(self, items: Iterable[Any], per_call: int) -> Iterator[Any]:
        """The SDK fetches pages as they are needed, and each has the whole timeout."""
        remaining = (item for item in items)  # the SDK's iterators rewind whenever a loop begins
        while batch := self._retry_policy.call(lambda: list(islice(remaining, per_call))):
            yield from batch

    def fetch(self, run_id: str) -> Any:
        """The run as it is now."""
        for remote in self._by_id.ask(run_id):
            if remote.id == run_id:
                return remote
        # A search may not know of a new run yet.
        return self._retry_policy.call(lambda: self._uncached().run(f"{self._path}/{run_id}"))

    def whole_config(self, remote: Any) -> dict[str, Any]:
        """As it is stored now: with `_wandb`, and each value under the key "value"."""
        return dict(json.loads(self.execute(remote, _CONFIG)["project"]["run"]["config"] or "{}"))

    def replace_config(self, remote: Any, whole_config: dict[str, Any]) -> None:
        self.execute(remote, _SET_CONFIG, id=remote.storage_id, config=json.dumps(whole_config))

    def replace_tags(self, remote: Any, tags: list[str]) -> None:
        self.execute(remote, _SET_TAGS, id=remote.storage_id, tags=tags)

    def replace_group(self, remote: Any, group: str) -> None:
        self.execute(remote, _SET_GROUP, id=remote.storage_id, groupName=group)

    def execute(self, remote: Any, query: str, **variables: Any) -> Any:
        return self._retry_policy.call(partial(remote._exec, query, **variables))

    def readable_rows(self, remote: Any, first_step: int = 0) -> Iterator[dict[str, Any]]:
        # The SDK's cache knows a run's archived rows by its id alone, so it would hide those of an append.
        scan = self._retry_policy.call(partial(remote.scan_history, min_step=first_step, use_cache=False))
        return self._with_retries(scan, _ROWS_PER_CALL)

    def rows(self, remote: Any) -> Iterator[dict[str, Any]]:
        """Every row that W&B has counted. To plan without some would be to give their steps to others."""
        read, counted = Rows(), remote.historyLineCount

        def more_can_be_read() -> bool:
            return Rows.of(self.fetch(remote.id)).next_step > read.next_step

        while True:
            for row in self.readable_rows(remote, read.next_step):
                read = read.with_step(row["_step"])
                yield row
            if read.stored >= counted:
                return
            self._retry_policy.until(more_can_be_read, f"{row_count(counted - read.stored)} of an earlier upload")


def row_count(rows: int) -> str:
    return "1 row" if rows == 1 else f"{rows:,} rows"
