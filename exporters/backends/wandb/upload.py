"""One session of the SDK with one run. The SDK reports success for refused uploads, so everything is read back."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from exporters.backends.common import backoff
from exporters.backends.contract import Details, Record, Target
from exporters.backends.wandb import sdk
from exporters.backends.wandb.mapping import RECORD, STEP, to_points, to_tags
from exporters.errors import TrackerError, TrackerUnreachable
from exporters.model import Entry

_VALUES_PER_SEGMENT = 50_000


class Upload:
    def __init__(self, live: Any, fetch: Callable[[], Any], next_row: int, target: Target) -> None:
        self.live, self._fetch, self._next_row, self._target = live, fetch, next_row, target
        self._summary: dict[str, Any] = {}

    @cached_property
    def _remote(self) -> Any:
        return self._fetch()

    def write(self, entries: Iterable[Entry], held: Details, details: Details, x_axis: str) -> None:
        live = self.live
        live.config.update({key: value for key, value in details.params.items() if key not in held.params})
        if details.tags != held.tags:
            live.tags = to_tags(details.tags)
        sdk.define_axes(live, x_axis)
        last_step = self._log(entries)
        self._summary = {key: value for key, value in details.results.items() if held.results.get(key) != value}
        # The SDK copies each row into the summary, even the closing entry of an earlier leg.
        is_behind = last_step is not None and last_step < held.results.get(STEP, -1)
        live.summary.update(dict(details.results) if is_behind else self._summary)

    def _log(self, entries: Iterable[Entry]) -> int | None:
        """Reads each segment back while the next is on its way, which also bounds what the SDK buffers."""
        previous: dict[int, int] = {}
        current: dict[int, int] = {}
        size, last_step = 0, None
        for index, entry in enumerate(entries, self._next_row):
            current[index] = _checksum(sdk.log(self.live, entry, index))
            size, last_step = size + len(entry.values), entry.step
            if size >= _VALUES_PER_SEGMENT:
                self._confirm(previous)
                previous, current, size = current, {}, 0
        self._confirm(previous | current)
        return last_step

    def _confirm(self, sent: dict[int, int]) -> None:
        """Waits out the ingestion lag for as long as rows keep arriving."""

        def arrived() -> bool:
            before = len(sent)
            if self._remote.lastHistoryStep < min(sent):
                return False
            for row in self._remote.scan_history(min_step=min(sent), max_step=max(sent) + 1):
                if (index := row["_step"]) in sent and sent.pop(index) != _checksum(row):
                    raise TrackerError(f"W&B holds other values than were sent for step {row.get(STEP)}")
            return len(sent) < before

        while sent:
            self._wait(arrived, f"{len(sent):,} rows")

    def finish(self, record: Record) -> None:
        def arrived() -> bool:
            remote = self._fetch()
            summary = remote.summary_metrics
            return remote.config.get(RECORD) == record and all(summary.get(k) == v for k, v in self._summary.items())

        self.live.config.update({RECORD: dict(record)}, allow_val_change=True)
        self.live.finish()
        self._wait(arrived, "the run's config and summary")

    def _wait(self, arrived: Callable[[], bool], what: str) -> None:
        seconds = self._target.timeout_seconds
        for _ in backoff(seconds, 0.2):
            done = arrived()
            self._target.alive()
            if done:
                return
            if refusal := self._complaint("fatal error"):
                raise TrackerError(f"W&B refused the upload: {refusal}")
        reason = self._complaint("retrying") or "the server gave no reason"
        raise TrackerUnreachable(f"W&B did not store {what} within {seconds:g} s: {reason}")

    def _complaint(self, kind: str) -> str:
        """Only the SDK's debug log says why an upload failed. It words the error, and never decides success."""
        with suppress(OSError, ValueError):
            for line in reversed(Path(self.live.settings.log_internal).read_text(errors="replace").splitlines()):
                if kind in line:
                    fields = json.loads(line)
                    return " ".join(str(fields[key]) for key in ("msg", "status", "error", "body") if key in fields)[
                        :400
                    ]
        return ""


def _checksum(row: Mapping[str, Any]) -> int:
    """Numbers count as doubles, which is all that W&B promises to keep."""
    points = to_points(row)
    return hash(
        frozenset((name, step, v if isinstance(v, str) else float(v) if v == v else "") for name, step, v in points)
    )
