"""What one export sends to one run. The SDK reports success for refused uploads, so everything is read back."""

import math
import shutil
import tempfile
import time
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from exporters.backends import Details, Entry, Record, StoredRun, new_description
from exporters.backends.wandb.mapping import GROUP, NOTES, RECORD, inexact, record_of, runtime_of, start_ms_of, to_tags
from exporters.backends.wandb.own_rows import OwnRows
from exporters.backends.wandb.project import Project, Rows, row_count
from exporters.backends.wandb.retry_policy import RetryPolicy
from exporters.backends.wandb.run_file import RunFile, summary_of
from exporters.backends.wandb.sdk import Service


class Before(NamedTuple):
    """What a run has before an upload."""

    record: Record
    rows: Rows
    summary: Mapping[str, Any]
    config: Mapping[str, Any]  # our keys, with the record only if the run is new: a resume keeps the latest claim
    notes: str = ""
    last_values: Mapping[str, Any] = {}  # of each series, if the rows were read
    is_new: bool = False
    own_rows: OwnRows = OwnRows()


class Upload:
    """`claim`, unless the run is new, then `write`, then `finish`."""

    settings: ClassVar[Mapping[str, Any]] = {}

    def __init__(
        self, run: StoredRun, before: Before, project: Project, service: Service, retry_policy: RetryPolicy
    ) -> None:
        self._run, self._before, self._project, self._service = run, before, project, service
        self._retry_policy = retry_policy
        self._confirmed = before.rows.next_step
        self._own_rows = before.own_rows.and_all_from(before.rows.next_step)
        self._remote: Any = None  # as the last poll showed it
        self._pinned: Mapping[str, Any] = {}  # summary values that must not follow the rows
        self.has_begun = False
        self.polled_record: Record | None = None  # which the poll that confirmed the last row brought along

    def _poll(self) -> Any:
        self._remote = self._project.fetch(self._run.id)
        return self._remote

    def claim(self, config: Mapping[str, Any]) -> None:
        """Stores our keys of the config, before any row is sent."""
        self.polled_record = None
        self._project.update_config(self._run.id, {**config, RECORD: self._own_rows.added_to(config[RECORD])})
        self._wait_for_record(config[RECORD])

    def _wait_for_record(self, record: Record) -> None:
        """Waits until the run has these pages. Those of an earlier record may be left over."""
        self._retry_policy.until(lambda: record.items() <= record_of(self._poll()).items(), "the run's config")

    def write(self, entries: Iterable[Entry], held: Details, details: Details, x_axis: str) -> None:
        self.has_begun = True
        self._file = self._new_file(held, details, x_axis)
        self._file.config = dict(self._before.config) | {
            key: value for key, value in details.params.items() if key not in held.params
        }
        self._send(entries, details.results)
        self.polled_record = record_of(self._remote)

    def _new_file(self, held: Details, details: Details, x_axis: str) -> RunFile:
        before, carried = self._before, details.tags.get(NOTES)
        run = {
            **self._project.scope,
            "run_id": self._run.id,
            "resume": not before.is_new,
            "tags": to_tags(details.tags) if details.tags != held.tags else [],
            "run_group": details.tags.get(GROUP),
            "notes": new_description(carried or before.notes, details.results) or carried,
        }
        # An upload that was cut off has left rows that the summary does not show.
        is_outdated = before.last_values.get("_step", -1) > before.summary.get("_step", -1)
        summary = {**before.summary, **(summary_of(before.last_values) if is_outdated else {})}
        return RunFile(
            run=run,
            x_axis=x_axis,
            opened_ms=round(time.time() * 1000),
            next_step=before.rows.next_step,
            summary=summary,
            start_ms=start_ms_of(summary),
            zero_ms=self._zero_ms(),
            last_runtime=max(runtime_of(before.summary), before.last_values.get("_runtime", 0)),
        )

    def _zero_ms(self) -> int | None:
        """When `_runtime` was 0: the start, or the first row's time in a run of the first release, which has none."""
        if (start_ms := start_ms_of(self._before.summary)) is not None or not self._before.rows.stored:
            return start_ms
        first = next(self._project.readable_rows(self._remote), {})
        return round(first["_timestamp"] * 1000) if "_timestamp" in first else None

    def _send(self, entries: Iterable[Entry], results: Mapping[str, Any]) -> None:
        folder = Path(tempfile.mkdtemp(dir=self._service.folder))
        path, first_step = folder / "run.wandb", self._file.next_step
        try:
            self._file.write(path, self._reporting(entries), results, self._pinned)
            sync = partial(self._service.sync, path, self.settings)
            self._retry_policy.call(sync, folder, self._has_more_rows)
            while self._confirmed < self._file.next_step:  # waits out the ingestion lag while rows keep arriving
                self._retry_policy.until(self._has_more_rows, row_count(self._file.next_step - self._confirmed), folder)
            if not (self._remote and self._has_details(self._remote)):
                self._retry_policy.until(
                    lambda: self._has_details(self._poll()), "the run's config and summary", folder
                )
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        if self._file.next_step == first_step > 0:  # a sync takes the summary's `_step` only from a row
            self._project.replace_summary(self._remote, self._file.summary)

    def _reporting(self, entries: Iterable[Entry]) -> Iterable[Entry]:
        for number, entry in enumerate(entries):
            if number % 1000 == 0:
                self._retry_policy.alive()
            yield entry

    def _has_more_rows(self) -> bool:
        before, held, seen = self._confirmed, self._before.rows, Rows.of(self._poll())
        # The count shows a row that went missing on the way; the last step, that the rows can be read.
        counted = seen.stored - held.stored + held.next_step
        self._confirmed = max(before, min(counted, seen.next_step))
        return self._confirmed > before

    def _has_details(self, remote: Any) -> bool:
        file, summary = self._file, inexact(remote.summary_metrics)
        sent = {key: value for key, value in file.summary.items() if not key.startswith("_")}
        return (
            all(summary.get(key) == value for key, value in sent.items() if _is_returned_as_sent(value))
            and all(key in remote.config for key in file.config if not key.startswith("_"))
            and set(file.run["tags"]) <= set(remote.tags)
            and file.run["run_group"] in (None, remote.group)
        )

    def finish(self, record: Record, end_ms: int) -> Any:
        """Returns the run as W&B now has it."""
        if end_ms != self._file.end_ms:  # the run does not end with the last row that was sent
            self._file.end_ms, self._file.run = end_ms, {**self._file.run, "resume": True}
            self._file.config = {key: value for key, value in self._file.config.items() if key != RECORD}
            self._send((), {})
        self._complete(self._own_rows.until(self._file.next_step).added_to(record))
        self._wait_for_record(record)
        return self._remote

    def _complete(self, record: Record) -> None:
        if self._before.is_new:
            self._project.update_polled_config(self._remote, {RECORD: dict(record)})
        else:
            self._project.update_config(self._run.id, {RECORD: dict(record)})


def _is_returned_as_sent(value: Any) -> bool:
    """False for NaN and infinities, which a summary may drop."""
    return not isinstance(value, float) or math.isfinite(value)
