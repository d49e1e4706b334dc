"""W&B with WANDB_MODE=offline: each export that adds to a run leaves a folder for `wandb sync`, with our record."""

import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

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
from exporters.backends.wandb.folders import NOTE, STAGING, Folders, OnlineNote
from exporters.backends.wandb.mapping import FAMILY, GROUP, RECORD, WandbMapping, start_ms_of, to_points, to_tags
from exporters.backends.wandb.own_rows import OwnRows
from exporters.backends.wandb.run_file import RunFile, records_of, row_numbers, summary_of, values_of

_REMARK = (
    "W&B is offline, so nothing was uploaded; after `wandb sync`, run the same export online to check the upload"
    " and to bring tags and notes up to date"
)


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
        self._root = sdk.folder_of(settings)
        entity, project = target.where or settings.entity, sdk.project_of(target, settings)
        self._scope = {"entity": entity, "project": project}
        self._folders = Folders(self._root, project, [entity])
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

    def find(self, family: str) -> list[StoredRun]:
        return [replace(each.run) for each in self._folders.latest().values() if each.family == family]

    def has_name(self, name: str) -> bool:
        return any(each.run.name == name for each in self._folders.latest().values())

    def reread_record(self, run: StoredRun, family: str) -> Record:
        pending = self._pending.get(run.id)
        return pending.claim if pending and pending.details else super().reread_record(run, family)

    def create(self, new: NewRun) -> StoredRun:
        self._folders.refuse_if_damaged(new.id)
        run = {"display_name": new.name}
        file = RunFile(run=run, opened_ms=_now_ms(), start_ms=new.start_ms, zero_ms=new.start_ms)
        self._pending[new.id] = _Pending(0, new.family, new.record, file)
        return StoredRun(new.id, new.name, new.record)

    def save(self, run: StoredRun, record: Record) -> None:
        """Stores nothing: a part appears whole or not at all."""
        self._folders.refuse_if_damaged(run.id)
        last = self._folders.latest()[run.id]
        if not isinstance(last, OnlineNote):
            self._pending[run.id] = _Pending(last.number + 1, last.family, record, _following(last.path))
        elif last.summary is None:
            raise _needs_the_server(run)
        else:
            self._pending[run.id] = _Pending(last.next_part, last.family, record, _resuming(last.summary))

    def write(self, run: StoredRun, entries: Iterable[Entry], details: Details, x_axis: str) -> None:
        pending, staged = self._pending[run.id], self._staged(run)
        file = pending.file
        labels: dict[str, Any] = {}
        if not file.run.get("resume"):  # later, they would replace the tags and notes that people have written
            labels = {"tags": to_tags(details.tags), "notes": new_description("", details.results)}
        if details.tags.get(GROUP) != run.details.tags.get(GROUP):
            labels["run_group"] = details.tags.get(GROUP)
        file.run, file.x_axis = {**file.run, **self._scope, **labels, "run_id": run.id}, x_axis
        params = {key: value for key, value in details.params.items() if key not in run.details.params}
        # The record in the config stays incomplete: a sync may lose rows, so the first online export reads them back.
        file.config = {**params, FAMILY: pending.family, RECORD: OwnRows().added_to(pending.claim)}
        shutil.rmtree(staged.parent, ignore_errors=True)  # what a killed export left
        staged.parent.mkdir(parents=True)
        try:
            file.write(staged, entries, details.results, {})
        except Exception:
            shutil.rmtree(staged.parent)
            raise
        pending.details = details

    def _staged(self, run: StoredRun) -> Path:
        return self._root / STAGING / run.id / f"run-{run.id}.wandb"

    def commit(self, run: StoredRun, record: Record, end_ms: int) -> None:
        pending, staging = self._pending.pop(run.id), self._staged(run).parent
        note = {"id": run.id, "name": run.name, "family": pending.family, "scope": self._scope, "part": pending.number}
        (staging / NOTE).write_text(json.dumps({**note, "details": vars(pending.details), "record": record}))
        times = (time.strftime("%Y%m%d_%H%M%S", time.localtime(seconds)) for seconds in count(int(time.time())))
        folders = (self._root / f"offline-run-{each}-{run.id}" for each in times)
        run.location = str(staging.rename(next(folder for folder in folders if not folder.exists())))

    def read(self, run: StoredRun) -> Iterator[Point]:
        self._folders.refuse_if_damaged(run.id)
        parts, pending = self._folders.parts(run.id), self._pending.get(run.id)
        if note := self._folders.online_notes.get(run.id):
            rows = sum(len(row_numbers(part.path)) for part in parts if part.number < note.next_part)
            if note.summary is None or rows <= note.summary["_step"]:
                raise _needs_the_server(run)
        if [part.number for part in parts] != list(range(len(parts))):
            raise TrackerError(
                f"an earlier folder of the offline run {run.name} is gone, so its rows cannot be read; "
                "export online, or use --new-run for a second run"
            )
        staged = [self._staged(run)] if pending and pending.details else []
        for path in [part.path for part in parts] + staged:
            for record in records_of(path):
                yield from to_points(values_of(record.history.item))

    def other_content(self, run: StoredRun) -> Iterator[str]:
        parts = self._folders.parts(run.id)
        if run.id in self._folders.online_notes or any(part.sync_marker.exists() for part in parts):
            raise TrackerError(f"run {run.name} was uploaded to W&B; give the same command online")
        for part in parts:
            names = {each.name for each in part.path.parent.rglob("*") if not each.is_dir()}
            yield from names - {NOTE, part.path.name, f"{part.path.name}.syncstate"}  # a refused sync leaves that

    def remove(self, run: StoredRun) -> None:
        """Deletes the last part first, so that what an interruption leaves is the run as it once was."""
        staging = self._staged(run).parent
        staging.parent.mkdir(exist_ok=True)
        for part in reversed(self._folders.parts(run.id)):
            shutil.rmtree(staging, ignore_errors=True)
            shutil.rmtree(part.path.parent.rename(staging))


def _needs_the_server(run: StoredRun) -> TrackerError:
    return TrackerError(f"run {run.name} was exported online, and only W&B can tell what it lacks; do this online")


def _following(path: Path) -> RunFile:
    """The file that goes on where this one ends."""
    summary: dict[str, Any] = {}
    opened_ms, zero_ms = 0, None
    for record in records_of(path):
        opened_ms = max(opened_ms, record.run.start_time.ToMilliseconds())
        row = values_of(record.history.item)
        summary |= summary_of(row) | values_of(record.summary.update)
        if row and zero_ms is None:
            zero_ms = round((row["_timestamp"] - row["_runtime"]) * 1000)
    return _resuming(summary, opened_ms, zero_ms)


def _resuming(summary: dict[str, Any], opened_ms: int = 0, zero_ms: int | None = None) -> RunFile:
    start_ms = start_ms_of(summary)
    return RunFile(
        run={"resume": True},
        opened_ms=max(_now_ms(), opened_ms + 1),
        next_step=summary.get("_step", -1) + 1,
        summary=dict(summary),
        start_ms=start_ms,
        zero_ms=zero_ms if start_ms is None else start_ms,
        last_runtime=summary.get("_runtime", 0),
    )


def _now_ms() -> int:
    return round(time.time() * 1000)
