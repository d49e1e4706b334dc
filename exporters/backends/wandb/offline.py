"""W&B with WANDB_MODE=offline: each export that adds to a run leaves a folder for `wandb sync`, with our record."""

import json
import os
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from exporters.backends import (
    Capabilities,
    Details,
    Entry,
    NewRun,
    Point,
    Record,
    StoredRun,
    Target,
    TrackerError,
    WithRemoval,
    new_description,
    shell_quote,
)
from exporters.backends.wandb import sdk
from exporters.backends.wandb.mapping import FAMILY, GROUP, RECORD, WandbMapping, start_ms_of, to_points, to_tags
from exporters.backends.wandb.run_file import RunFile, records_of, summary_of, values_of

_NOTE = "trainer-replay.json"
_STAGING = ".trainer-replay.partial"
_REMARK = "W&B is offline, so nothing was uploaded; after `wandb sync`, run the same export online to check the upload"


class _Part(NamedTuple):
    """One folder of a run, with the run as it was once that was written."""

    number: int
    family: str
    run: StoredRun

    @property
    def path(self) -> Path:
        return Path(self.run.location or "", f"run-{self.run.id}.wandb")


@dataclass
class _Pending:
    """A part that is being written, from `create` or `save` until `commit`."""

    number: int
    family: str
    claim: Record
    file: RunFile
    details: Details | None = None  # once the file is written


class OfflineWandb(WithRemoval, WandbMapping):
    """A part is written in a staging folder and moved out when whole, so `wandb sync` never meets half of one."""

    def __init__(self, target: Target, service: sdk.Service) -> None:
        super().__init__(target)
        self._service, settings = service, service.settings
        self._root = Path(os.path.relpath(settings.wandb_dir))
        self._scope = {"entity": target.where or settings.entity, "project": sdk.project_of(target, settings)}
        self._lock = threading.Lock()
        self._folder_names: set[str] = set()
        self._parts: defaultdict[str, dict[int, _Part]] = defaultdict(dict)  # by the run's id, and their numbers
        self._damaged: dict[str, Path] = {}  # notes, by the run's id
        self._pending: dict[str, _Pending] = {}
        self.capabilities = Capabilities(
            keeps_rows=True,
            remark=_REMARK,
            open_command=f"wandb sync {shell_quote(str(self._root))}/offline-run-*",
        )

    @property
    def address(self) -> str:
        return os.path.realpath(self._root)

    def shut_down(self) -> None:
        self._service.stop()

    def _last_parts(self) -> list[_Part]:
        """The last part of every run. A note never changes, so each is read once."""
        with self._lock:
            names = set(os.listdir(self._root) if self._root.exists() else ()) - {_STAGING}
            if not names >= self._folder_names:
                self._folder_names, self._parts, self._damaged = set(), defaultdict(dict), {}
            for name in sorted(names - self._folder_names):
                self._read_note(self._root / name)
            self._folder_names = names
            return [parts[max(parts)] for parts in self._parts.values()]

    def _read_note(self, folder: Path) -> None:
        if folder.is_symlink() or not (folder / _NOTE).exists():
            return
        try:
            note = json.loads((folder / _NOTE).read_bytes())
            run = StoredRun(note["id"], note["name"], note["record"], Details(**note["details"]), str(folder))
            part = _Part(int(note.get("part", 0)), note["family"], run)
            if note["scope"] == self._scope:
                self._parts[run.id][part.number] = part
        except (ValueError, LookupError, TypeError, RecursionError):
            self._damaged[folder.name.rpartition("-")[2]] = folder / _NOTE  # the folder is offline-run-TIME-ID

    def _refuse_if_damaged(self, run_id: str) -> None:
        """`find` cannot tell whose a damaged note is, but the same source asks for the same id again."""
        if path := self._damaged.get(run_id):
            raise TrackerError(f"{path} is damaged, so what that run holds is unknown; move its folder away to redo it")

    def find(self, family: str) -> list[StoredRun]:
        return [replace(part.run) for part in self._last_parts() if part.family == family]

    def has_name(self, name: str) -> bool:
        return any(part.run.name == name for part in self._last_parts())

    def reread_record(self, run: StoredRun, family: str) -> Record:
        pending = self._pending.get(run.id)
        return pending.claim if pending and pending.details else super().reread_record(run, family)

    def create(self, new: NewRun) -> StoredRun:
        self._refuse_if_damaged(new.id)
        run = {"display_name": new.name}
        file = RunFile(run=run, opened_ms=_now_ms(), start_ms=new.start_ms, zero_ms=new.start_ms)
        self._pending[new.id] = _Pending(0, new.family, new.record, file)
        return StoredRun(new.id, new.name, new.record)

    def save(self, run: StoredRun, record: Record) -> None:
        """Stores nothing: a part appears whole or not at all."""
        self._refuse_if_damaged(run.id)
        parts = self._parts[run.id]
        last = parts[max(parts)]
        self._pending[run.id] = _Pending(last.number + 1, last.family, record, _following(last.path))

    def write(self, run: StoredRun, entries: Iterable[Entry], details: Details, x_axis: str) -> None:
        pending, staged = self._pending[run.id], self._staged(run)
        file = pending.file
        notes = new_description(file.run.get("notes") or "", details.results) or file.run.get("notes")
        labels = {"tags": to_tags(details.tags), "run_group": details.tags.get(GROUP), "notes": notes}
        file.run, file.x_axis = {**file.run, **self._scope, **labels, "run_id": run.id}, x_axis
        # The record in the config stays incomplete: a sync may lose rows, so the first online export reads them back.
        file.config = {**details.params, FAMILY: pending.family, RECORD: dict(pending.claim)}
        shutil.rmtree(staged.parent, ignore_errors=True)  # what a killed export left
        staged.parent.mkdir(parents=True)
        try:
            file.write(staged, entries, details.results, {})
        except Exception:
            shutil.rmtree(staged.parent)
            raise
        pending.details = details

    def _staged(self, run: StoredRun) -> Path:
        return self._root / _STAGING / run.id / f"run-{run.id}.wandb"

    def commit(self, run: StoredRun, record: Record, end_ms: int) -> None:
        pending, staging = self._pending.pop(run.id), self._staged(run).parent
        note = {"id": run.id, "name": run.name, "family": pending.family, "scope": self._scope, "part": pending.number}
        (staging / _NOTE).write_text(json.dumps({**note, "details": vars(pending.details), "record": record}))
        times = (time.strftime("%Y%m%d_%H%M%S", time.localtime(seconds)) for seconds in count(int(time.time())))
        folders = (self._root / f"offline-run-{each}-{run.id}" for each in times)
        run.location = str(staging.rename(next(folder for folder in folders if not folder.exists())))

    def read(self, run: StoredRun) -> Iterator[Point]:
        self._refuse_if_damaged(run.id)
        parts, pending = self._parts.get(run.id, {}), self._pending.get(run.id)
        if sorted(parts) != list(range(len(parts))):
            raise TrackerError(
                f"an earlier folder of the offline run {run.name} is gone, so its rows cannot be read; "
                "sync the others and export online, or use --new-run for a second run"
            )
        staged = [self._staged(run)] if pending and pending.details else []
        for path in [parts[number].path for number in sorted(parts)] + staged:
            for record in records_of(path):
                yield from to_points(values_of(record.history.item))

    def other_content(self, run: StoredRun) -> Iterator[str]:
        for part in self._parts[run.id].values():
            names = {each.name for each in part.path.parent.rglob("*") if not each.is_dir()}
            if f"{part.path.name}.synced" in names:
                raise TrackerError(f"run {run.name} was uploaded by `wandb sync`; give the same command online")
            yield from names - {_NOTE, part.path.name, f"{part.path.name}.syncstate"}  # a refused sync leaves that

    def remove(self, run: StoredRun) -> None:
        """Deletes the last part first, so that what an interruption leaves is the run as it once was."""
        staging = self._staged(run).parent
        staging.parent.mkdir(exist_ok=True)
        for _, part in sorted(self._parts[run.id].items(), reverse=True):
            shutil.rmtree(staging, ignore_errors=True)
            shutil.rmtree(part.path.parent.rename(staging))


def _following(path: Path) -> RunFile:
    """The file that goes on where this one ends."""
    summary: dict[str, Any] = {}
    opened_ms, notes, zero_ms = 0, "", None
    for record in records_of(path):
        opened_ms, notes = max(opened_ms, record.run.start_time.ToMilliseconds()), record.run.notes or notes
        row = values_of(record.history.item)
        summary |= summary_of(row) | values_of(record.summary.update)
        if row and zero_ms is None:
            zero_ms = round((row["_timestamp"] - row["_runtime"]) * 1000)
    start_ms = start_ms_of(summary)
    return RunFile(
        run={"resume": True, "notes": notes},
        opened_ms=max(_now_ms(), opened_ms + 1),
        next_step=summary.get("_step", -1) + 1,
        summary=summary,
        start_ms=start_ms,
        zero_ms=zero_ms if start_ms is None else start_ms,
        last_runtime=summary.get("_runtime", 0),
    )


def _now_ms() -> int:
    return round(time.time() * 1000)
