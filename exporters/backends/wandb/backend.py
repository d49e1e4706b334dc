"""The W&B backend: rows as the live callback logs them, and our record in the config."""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, NamedTuple
from urllib.parse import quote

from exporters.backends import (
    Backend,
    Capabilities,
    Details,
    Entry,
    NewRun,
    Point,
    Record,
    StoredRun,
    Target,
    TrackerError,
)
from exporters.backends.wandb import limits, sdk
from exporters.backends.wandb.diagnosis import diagnose, is_deleted, is_timeout
from exporters.backends.wandb.mapping import FAMILY, RECORD, WandbMapping, from_tags, record_of, to_points
from exporters.backends.wandb.offline import OfflineWandb
from exporters.backends.wandb.upload import Rows, Upload

_FIRST_TRY_SECONDS = 5


class _Look(NamedTuple):
    """A run as we last saw it, outside an upload."""

    record: Record
    rows: Rows


class WandbBackend(WandbMapping):
    """Weights & Biases, online or with WANDB_MODE=offline."""

    requires: ClassVar[Mapping[str, str]] = {"wandb": "the extra trainer-replay[wandb]"}
    isolated = True
    capabilities = Capabilities(keeps_rows=True, jobs=limits.RUNS_AT_ONCE)

    @classmethod
    def open(cls, target: Target) -> Backend:
        settings = sdk.load()
        target.alive()
        if settings.mode == "disabled":
            raise TrackerError("W&B is disabled (WANDB_MODE=disabled, or `wandb disabled`), so nothing would be stored")
        return OfflineWandb(target, settings) if settings.mode in ("offline", "dryrun") else cls(target, settings)

    def __init__(self, target: Target, settings: Any) -> None:
        import wandb

        super().__init__(target)
        self._base_url, self._app_url = settings.base_url, settings.app_url.rstrip("/")
        self._project = sdk.project_of(target, settings)
        with self._explained():
            self._api = wandb.Api(timeout=max(round(target.timeout_seconds), 1))
            self._entity = target.where or settings.entity or self._api.default_entity
        self._api.settings["entity"] = self._entity  # else each copy of the Api asks for the default one again
        self._folder = tempfile.mkdtemp()
        self._uploads: dict[str, Upload] = {}  # between `create` or `save`, and `commit`
        self._looks: dict[str, _Look] = {}  # what the next `save` of each run goes on from

    @property
    def address(self) -> str:
        return f"{self._base_url} {self._entity} {self._project}"

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except TrackerError:
            raise
        except Exception as error:
            raise diagnose(error, self._base_url, self.target.timeout_seconds) from error
        self.target.alive()

    def _uncached(self) -> Any:
        """The Api remembers every answer. Flushing a copy leaves other threads' calls alone."""
        api = copy.copy(self._api)
        api.flush()
        return api

    def _search(self, filters: Mapping[str, str]) -> list[Any]:
        with self._explained():
            try:
                return list(self._uncached().runs(f"{self._entity}/{self._project}", dict(filters), lazy=False))
            except ValueError as error:
                if "Could not find project" not in str(error):
                    raise
                return []

    def _fetch(self, run: StoredRun) -> Any:
        return self._uncached().run(f"{self._entity}/{self._project}/{run.id}")

    def find(self, family: str) -> list[StoredRun]:
        runs = [run for run in self._search({f"config.{FAMILY}": family}) if run.config.get(FAMILY) == family]
        return [StoredRun(run.id, run.name, record_of(run), _details(run), self._url(run.id)) for run in runs]

    def reread_record(self, run: StoredRun, family: str) -> Record:
        with self._explained():
            if upload := self._uploads.get(run.id):
                return upload.polled_record()
            look = self._look_at(run)
        # Rows that were read are what the plan rests on, unless another export has been here since.
        if run.id not in self._looks or self._looks[run.id].record != look.record:
            self._looks[run.id] = look
        return look.record

    def _look_at(self, run: StoredRun) -> _Look:
        remote = self._fetch(run)
        return _Look(record_of(remote), Rows(remote.lastHistoryStep + 1, remote.historyLineCount))

    def has_name(self, name: str) -> bool:
        return any(run.name == name for run in self._search({"displayName": name}))

    def _url(self, run_id: str) -> str:
        return f"{self._app_url}/{quote(self._entity or '')}/{quote(self._project)}/runs/{run_id}"

    def create(self, new: NewRun) -> StoredRun:
        run = StoredRun(new.id, new.name, new.record, location=self._url(new.id))
        with self._explained():
            # "never": if the search missed this run, failing is better than writing it twice.
            self._start(run, "never", {FAMILY: new.family, RECORD: dict(new.record)}, Rows())
        return run

    def save(self, run: StoredRun, record: Record) -> None:
        with self._explained():
            if upload := self._uploads.get(run.id):
                upload.save(record)
                return
            # If more rows have landed since we looked, the SDK drops our repeats.
            look = self._looks.pop(run.id, None) or self._look_at(run)
            self._start(run, "allow", {RECORD: dict(record)}, look.rows)

    def _start(self, run: StoredRun, resume: str, config: Mapping[str, Any], rows: Rows) -> None:
        seconds = self.target.timeout_seconds
        settings = {
            "finish_timeout": seconds,
            "finish_timeout_raises": True,
            "x_file_stream_transmit_interval": 1,  # the least that it takes; the usual 15 s would be spent waiting
            "x_file_stream_retry_wait_min_seconds": 0.5,
            "x_graphql_retry_wait_min_seconds": 0.5,
            "x_skip_transaction_log": True,  # the source is our copy
            "x_history_value_encoding_typed": True,
            "x_history_value_encoding_json": False,
        }
        where = {"entity": self._entity, "project": self._project, "dir": self._folder}
        start = partial(sdk.start, id=run.id, name=run.name, config=config, **where)
        # The SDK retries a deleted id until it times out, and only then says why. So the first try is a short one.
        try:
            live = start({**settings, "init_timeout": min(seconds, _FIRST_TRY_SECONDS)}, resume=resume)
        except Exception as error:
            if seconds <= _FIRST_TRY_SECONDS or is_deleted(error) or not is_timeout(error):
                raise
            self.target.alive()
            live = start({**settings, "init_timeout": seconds}, resume="allow")  # the first try may have landed
        self._uploads[run.id] = Upload(live, lambda: self._fetch(run), rows, self.target)

    def write(self, run: StoredRun, entries: Iterable[Entry], details: Details, x_axis: str) -> None:
        with self._explained():
            self._uploads[run.id].write(entries, run.details, details, x_axis)

    def commit(self, run: StoredRun, record: Record, end_ms: int) -> None:
        with self._explained():
            self._uploads.pop(run.id).finish(record)

    def read(self, run: StoredRun) -> Iterator[Point]:
        rows = Rows()
        with self._explained():
            remote = self._fetch(run)
            for row in remote.scan_history():
                rows = Rows(max(rows.next_step, row["_step"] + 1), rows.stored + 1)
                yield from to_points(row)
                if rows.stored % 256 == 0:
                    self.target.alive()
        if run.id not in self._uploads:
            self._looks[run.id] = _Look(record_of(remote), rows)


def _details(run: Any) -> Details:
    params = {key: value for key, value in run.config.items() if key not in (RECORD, FAMILY)}
    results = {key: value for key, value in run.summary_metrics.items() if not key.startswith("_")}
    return Details(params, from_tags(run.tags), results)
