"""One session of the SDK with one run. The SDK reports success for refused uploads, so everything is read back."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from exporters.backends import Details, Entry, Record, new_description
from exporters.backends.wandb import limits, sdk
from exporters.backends.wandb.mapping import GROUP, RECORD, STEP, inexact, plain, record_of, to_tags, to_times
from exporters.backends.wandb.project import Project, Rows, row_count
from exporters.backends.wandb.retry_policy import RetryPolicy


class Before(NamedTuple):
    """What a run has before an upload."""

    record: Record
    rows: Rows
    start_ms: int | None
    is_adopted: bool = False
    last_values: Mapping[str, Any] = {}  # of each series, if the rows were read
    notes: str = ""


class Upload:
    settings: ClassVar[Mapping[str, Any]] = {
        "x_file_stream_transmit_interval": 1,  # the least that it takes; the usual 15 s would be spent waiting
        "x_file_stream_retry_wait_min_seconds": 0.5,
        "x_graphql_retry_wait_min_seconds": 0.5,
        "x_skip_transaction_log": True,  # the source is our copy
        "x_history_value_encoding_typed": True,
        "x_history_value_encoding_json": False,
    }

    def __init__(self, run: Mapping[str, Any], before: Before, project: Project, retry_policy: RetryPolicy) -> None:
        """`run` has the arguments of `wandb.init`."""
        self._fetch, self._retry_policy = partial(project.fetch, run["id"]), retry_policy
        self._project, self._group = project, run["group"]
        self._new_group: str | None = None
        self._held, self._start_ms = before.rows, before.start_ms
        self._notes = None if before.is_adopted else before.notes  # someone else's run gets none
        self._summary: dict[str, Any] = {}
        self._confirmed = self._held.next_step
        self._last_poll: Any = None
        self._folder = Path(tempfile.mkdtemp(dir=retry_policy.logs.folder))
        self.live = retry_policy.call(partial(sdk.start, self.settings, dir=self._folder, **run), self._folder)

    def _poll(self) -> Any:
        self._last_poll = self._fetch()
        return self._last_poll

    def polled_record(self) -> Record:
        """The poll that confirmed the last row has just brought the record along, so it is used once."""
        remote, self._last_poll = self._last_poll or self._fetch(), None
        return record_of(remote)

    def save(self, record: Record) -> None:
        self.live.config.update({RECORD: dict(record)}, allow_val_change=True)
        self._last_poll = None
        self._wait(lambda: _has_record(self._fetch(), record), "the run's config")

    def write(self, entries: Iterable[Entry], held: Details, details: Details, x_axis: str) -> None:
        live = self.live
        live.config.update({key: value for key, value in details.params.items() if key not in held.params})
        if details.tags != held.tags:
            live.tags = self._tags(held, details)
        if details.tags.get(GROUP) not in (held.tags.get(GROUP), self._group):
            self._new_group = details.tags.get(GROUP)
        if self._notes is not None and (notes := new_description(self._notes, details.results)):
            live.notes = notes
        sdk.define_axes(live, x_axis)
        last_step = self._log(entries)
        results = {**details.results, **to_times(self._start_ms, None)}
        self._summary = {key: value for key, value in results.items() if held.results.get(key) != value}
        # The SDK copies each row into the summary, even the closing entry of an earlier attempt.
        is_behind = last_step is not None and last_step < held.results.get(STEP, -1)
        live.summary.update(plain(results if is_behind else self._summary))

    def _tags(self, held: Details, details: Details) -> list[str]:
        return to_tags(details.tags)

    def _log(self, entries: Iterable[Entry]) -> int | None:
        """Confirms each segment while the next is on its way, which also bounds what the SDK buffers."""
        rows = self._held.next_step
        size, last_step, previous = 0, None, 0
        for entry in entries:
            sdk.log(self.live, entry, rows)
            rows, size, last_step = rows + 1, size + len(entry.values), entry.step
            if size >= limits.VALUES_PER_SEGMENT:
                self._confirm(previous)
                previous, size = rows, 0
        self._confirm(rows)
        return last_step

    def _confirm(self, rows: int) -> None:
        """Waits out the ingestion lag for as long as rows keep arriving."""

        def arrived() -> bool:
            before = self._confirmed
            seen = Rows.of(self._poll())
            # The count shows a row that went missing on the way; the last step, that the rows can be read.
            if (counted := seen.stored - self._held.stored + self._held.next_step) > before:
                self._confirmed = max(before, min(counted, seen.next_step))
            return self._confirmed > before

        while self._confirmed < rows:
            self._wait(arrived, row_count(rows - self._confirmed))

    def finish(self, record: Record, end_ms: int) -> None:
        times = to_times(self._start_ms, end_ms)
        self.live.summary.update(times)
        self._close(record, self._summary | times)
        if self._new_group:  # the SDK cannot change the group of a run that it has opened
            self._project.replace_group(self._fetch(), self._new_group)
            self._wait(lambda: self._fetch().group == self._new_group, "the run's group")
        shutil.rmtree(self._folder, ignore_errors=True)

    def _close(self, record: Record, summary: Mapping[str, Any]) -> None:
        self.live.config.update({RECORD: dict(record)}, allow_val_change=True)
        self._retry_policy.call(self.live.finish, self._folder)
        self._wait(lambda: self._has_arrived(record, summary), "the run's config and summary")

    def _has_arrived(self, record: Record, summary: Mapping[str, Any]) -> bool:
        remote = self._fetch()
        held = inexact(remote.summary_metrics)
        return _has_record(remote, record) and all(held.get(key) == value for key, value in summary.items())

    def _wait(self, arrived: Callable[[], bool], what: str) -> None:
        self._retry_policy.until(arrived, what, self._folder)


def _has_record(remote: Any, record: Record) -> bool:
    """Pages of an earlier record may be left over."""
    return record.items() <= record_of(remote).items()
