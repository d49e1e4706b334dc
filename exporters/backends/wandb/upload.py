"""One session of the SDK with one run. The SDK reports success for refused uploads, so everything is read back."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from exporters.backends import Details, Entry, Record, Target, TrackerError, TrackerUnreachable, backoff
from exporters.backends.wandb import limits, sdk
from exporters.backends.wandb.mapping import RECORD, STEP, record_of, to_tags


class Rows(NamedTuple):
    """What a run has before the upload. The two differ only if W&B once lost a row."""

    next_step: int = 0
    stored: int = 0


class Upload:
    def __init__(self, live: Any, fetch: Callable[[], Any], held: Rows, target: Target) -> None:
        self.live, self._fetch, self._held, self._target = live, fetch, held, target
        self._summary: dict[str, Any] = {}
        self._confirmed = held.next_step
        self._last_poll: Any = None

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
            live.tags = to_tags(details.tags)
        sdk.define_axes(live, x_axis)
        last_step = self._log(entries)
        self._summary = {key: value for key, value in details.results.items() if held.results.get(key) != value}
        # The SDK copies each row into the summary, even the closing entry of an earlier leg.
        is_behind = last_step is not None and last_step < held.results.get(STEP, -1)
        live.summary.update(dict(details.results) if is_behind else self._summary)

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
            remote = self._poll()
            # The count shows a row that went missing on the way; the last step, that the rows can be read.
            if (counted := remote.historyLineCount - self._held.stored + self._held.next_step) > before:
                self._confirmed = max(before, min(counted, remote.lastHistoryStep + 1))
            return self._confirmed > before

        while self._confirmed < rows:
            missing = rows - self._confirmed
            self._wait(arrived, "1 row" if missing == 1 else f"{missing:,} rows")

    def finish(self, record: Record) -> None:
        def arrived() -> bool:
            remote = self._fetch()
            summary = remote.summary_metrics
            return _has_record(remote, record) and all(summary.get(k) == v for k, v in self._summary.items())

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
                    words = [str(fields[key]) for key in ("msg", "status", "error", "body") if key in fields]
                    return " ".join(words)[:400]
        return ""


def _has_record(remote: Any, record: Record) -> bool:
    """Pages of an earlier record may be left over."""
    return record.items() <= record_of(remote).items()
