"""Writes with Trackio's `SQLiteStorage`. It is not exported, but the public `log` sets no times and hides failures."""

import json
import math
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime, timedelta, timezone
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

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
    WithBaselines,
    WithListing,
    WithRemoval,
    new_description,
    numbered,
    sectioned,
    shell_quote,
    short_list,
)
from exporters.backends.trackio.calls import check_calls

_DEFAULT_PROJECT = "huggingface"  # as the Trainer's callback has it
_ROWS_AT_ONCE = 2000
STEP = "train/global_step"  # the live callback's own step counts its calls, so it logs the Trainer's under this name
RECORD, GROUP, CREATED = "_trainer_replay", "_Group", "_Created"  # config keys; the last two are Trackio's
# Config keys too, as Trackio has none of the three.
_OUR_KEYS = _TAGS, _RESULTS, _NOTES = "trainer_replay_tags", "trainer_replay_results", "trainer_replay_notes"
_INTEGERS = range(-(2**63), 2**64)  # any other fails a whole batch
_NON_FINITE = ("NaN", "Infinity", "-Infinity")  # how Trackio stores these floats
_ROW_KEYS = ("project", "run", "timestamp", "step", "time", "metrics")  # which Trackio reserves
_EPOCH = datetime.fromtimestamp(0, timezone.utc)


class TrackioBackend(WithBaselines, WithListing, WithRemoval, Backend):
    """Trackio's local store, in a folder (default TRACKIO_DIR, or Trackio's own)."""

    requires: ClassVar[Mapping[str, str]] = {"trackio": "trainer-replay[trackio]"}
    isolated = True  # Trackio reads TRACKIO_DIR once, when it is imported
    group_tag = GROUP

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        _point_trackio_at(target.where)
        check_calls()
        from trackio.sqlite_storage import SQLiteStorage

        asked = target.project or _DEFAULT_PROJECT
        try:
            SQLiteStorage.validate_project_name(asked)
        except ValueError as error:
            raise TrackerError(str(error)) from error
        self._storage = SQLiteStorage
        self._database = SQLiteStorage.get_project_db_path(asked)
        self._project = self._database.stem
        self.capabilities = Capabilities(
            keeps_rows=True,
            axis_remark="Trackio's dashboard chooses the axis: pick train/{key} as its X-axis",
            remark="; ".join(self._remarks(asked)) or None,
            open_command=self._open_command(),
        )

    @property
    def address(self) -> str:
        return str(self._database.resolve())

    def find(self, family: str) -> Iterator[StoredRun]:
        for run_id, name in self._names().items():
            if run_id.startswith(f"{family}-"):
                yield self._stored(run_id, name)

    def has_name(self, name: str) -> bool:
        return name in self._names().values()

    def exported_runs(self) -> list[StoredRun]:
        runs = (self._stored(run_id, name) for run_id, name in self._names().items())
        return [run for run in runs if run.record]

    def records(self) -> Iterator[tuple[str, Record]]:
        for run_id, config in self._storage.get_all_run_configs(self._project).items():
            if RECORD in config:
                yield run_id.partition("-")[0], config[RECORD]

    def create(self, new: NewRun) -> StoredRun:
        run_id = f"{new.family}-{new.id}"  # so that `find` need not read every run's config
        self._save_config(run_id, new.name, {CREATED: _to_timestamp(new.start_ms), RECORD: dict(new.record)})
        return self._stored(run_id, new.name)

    def save(self, run: StoredRun, record: Record) -> None:
        self._save_config(run.id, run.name, self._config(run.id) | {RECORD: dict(record)})

    def write(self, run: StoredRun, entries: Iterable[Entry], details: Details, x_axis: str) -> None:
        held = self._config(run.id)
        notes = new_description(str(held.get(_NOTES, "")), details.results)
        self._save_config(run.id, run.name, held | _to_config(details) | ({_NOTES: notes} if notes else {}))
        filled = (entry for entry in entries if entry.keys)
        while batch := list(islice(filled, _ROWS_AT_ONCE)):
            rows, steps = [_to_row(entry) for entry in batch], [entry.step for entry in batch]
            times = [_to_timestamp(entry.time_ms) for entry in batch]
            self._storage.bulk_log(self._project, run.name, rows, steps=steps, timestamps=times, run_id=run.id)
            self.target.alive()

    def read(self, run: StoredRun) -> Iterator[Point]:
        for row in self._storage.get_logs(self._project, run_id=run.id, max_points=None):
            for name, value in row.items():
                if name not in ("step", "timestamp", STEP) and isinstance(value, int | float | str):
                    yield Point(name, row["step"], value)

    def other_content(self, run: StoredRun) -> set[str]:
        storage = self._storage
        which: dict[str, Any] = {"project": self._project, "run_id": run.id}
        rows = storage.get_logs(**which, max_points=None)
        media = {name for row in rows for name, value in row.items() if isinstance(value, dict | list)}
        kinds = {
            "system metrics": storage.get_all_system_metrics_for_run(**which),
            "alerts": storage.get_alerts(**which),
            "traces": storage.get_traces(**which, limit=1),
            "artifacts": any(storage.get_run_artifacts(**which, run_name=run.name).values()),
        }
        return media | {kind for kind, found in kinds.items() if found}

    def remove(self, run: StoredRun) -> None:
        if not self._storage.delete_run(self._project, run.name, run_id=run.id):
            raise TrackerError(f"Trackio did not delete run {run.name}")

    def metric_name(self, key: str, taken: Collection[str]) -> str:
        """The live callback's name. The section also keeps a metric apart from a row's own `step` and `timestamp`."""
        name = sectioned(key)
        return f"{name}_logged" if name == STEP else name

    def scalar_name(self, tag: str, taken: Collection[str]) -> str:
        return self.metric_name(tag, taken) if tag in _ROW_KEYS or tag.startswith("__") else tag

    def stored_value(self, name: str, value: Value) -> Value:
        return _storable(value)

    def stored_details(self, details: Details, run: Run, notices: list[str]) -> Details:
        params: dict[str, Any] = {}
        reserved = [key for key in details.params if key.startswith("_") or key in _OUR_KEYS]
        for key, value in details.params.items():
            taken = {*details.params, *params, *_OUR_KEYS} if key in reserved else ()
            params[numbered(key.lstrip("_"), taken)] = value
        if reserved:
            notices.append(
                f"these params have names that are reserved in Trackio, so they were renamed: {short_list(reserved)}"
            )
        stored = Details(_quote_huge_integers(params), details.tags, _quote_huge_integers(details.results))
        if (stored.params, stored.results) != (params, details.results):
            notices.append("Trackio gets params and results that are integers beyond 64 bits as text")
        return stored

    @classmethod
    def loss_notices(cls, run: Run) -> Iterator[str]:
        found = Oddities.of(run)
        if rounded := found.beyond_float64:
            yield f"Trackio rounds integers beyond 2^53 when drawn, beyond 64 bits when stored: {short_list(rounded)}"
        entries = run.entries if found.text else ()
        if misread := {key for entry in entries for key, value in entry.metrics.items() if value in _NON_FINITE}:
            yield f'Trackio takes the texts "NaN" and "Infinity" for numbers: {short_list(sorted(misread))}'
        if "global_step" in run.metrics:
            yield f"{STEP} is Trackio's step axis, so the suffix _logged is added to: global_step"

    def _names(self) -> dict[str, str]:
        return {str(run["id"]): str(run["name"]) for run in self._storage.get_run_records(self._project)}

    def _config(self, run_id: str) -> dict[str, Any]:
        return self._storage.get_run_config(self._project, run_id=run_id) or {}

    def _stored(self, run_id: str, name: str) -> StoredRun:
        config = self._config(run_id)
        return StoredRun(run_id, name, config.get(RECORD, {}), _details_of(config), str(self._database))

    def _save_config(self, run_id: str, name: str, config: dict[str, Any]) -> None:
        """Saves it with an empty row, as Trackio needs one. The row dates the run; its `log_id` stops doubles."""
        if CREATED not in config:
            raise TrackerError("the run was deleted, or its config replaced, in Trackio; export again")
        self._storage.bulk_log(
            self._project,
            name,
            [{}],
            steps=[0],
            timestamps=[config[CREATED]],
            config=config,
            log_ids=[run_id],
            run_id=run_id,
        )

    def _remarks(self, asked_project: str) -> Iterator[str]:
        from trackio.utils import is_network_filesystem

        if asked_project != self._project:
            yield f"Trackio drops punctuation and spaces from a project's name, so this one is {self._project}"
        if os.environ.get("TRACKIO_SPACE_ID") or os.environ.get("TRACKIO_SERVER_URL"):
            yield "only Trackio's local store is written, not TRACKIO_SPACE_ID or TRACKIO_SERVER_URL"
        if is_network_filesystem(self._database.parent):
            yield "Trackio's folder is on a network file system, so no other machine may use it during an export"

    def _open_command(self) -> str:
        show = f"trackio show --project={shell_quote(self._project)}"
        if not self.target.where:
            return show
        folder = str(self._database.parent)
        if sys.platform == "win32":
            return f'set "TRACKIO_DIR={folder}" && {show}'
        return f"TRACKIO_DIR={shell_quote(folder)} {show}"


def _point_trackio_at(folder: str | None) -> None:
    if folder and "://" in folder:
        raise TrackerError("--to trackio takes a folder, not a URL; `trackio sync` then takes the project to a Space")
    if folder:
        os.environ["TRACKIO_DIR"] = str(Path(folder).expanduser())
    for name in ("TRACKIO_BUCKET_ID", "TRACKIO_DATASET_ID"):  # or a look-up would download over the folder
        os.environ.pop(name, None)


def _to_row(entry: Entry) -> dict[str, Value]:
    return {STEP: entry.step, **dict(zip(entry.keys, map(_storable, entry.values)))}


def _to_timestamp(time_ms: int) -> str:
    """An ISO time that is always of one length, since Trackio sorts these as text."""
    return (_EPOCH + timedelta(milliseconds=time_ms)).isoformat(timespec="microseconds")


def _to_config(details: Details) -> dict[str, Any]:
    tags = {key: text for key, text in details.tags.items() if key != GROUP}
    return {**details.params, GROUP: details.tags.get(GROUP), _TAGS: tags, _RESULTS: dict(details.results)}


def _details_of(config: Mapping[str, Any]) -> Details:
    params = {
        key: json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value  # it was text
        for key, value in config.items()
        if not key.startswith("_") and key not in _OUR_KEYS
    }
    group = {GROUP: config[GROUP]} if config.get(GROUP) else {}
    return Details(params, config.get(_TAGS, {}) | group, config.get(_RESULTS, {}))


def _storable(value: Value) -> Value:
    if isinstance(value, int) and value not in _INTEGERS:
        return float(str(value))  # by way of text, the largest become infinite and do not raise
    return float(value) if value in _NON_FINITE else value


def _quote_huge_integers(fields: Mapping[str, Any]) -> Any:
    return json.loads(json.dumps(dict(fields)), parse_int=lambda text: int(text) if int(text) in _INTEGERS else text)
