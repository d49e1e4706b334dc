"""W&B with WANDB_MODE=offline: a run folder for `wandb sync`, with our record beside it."""

import json
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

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
    new_description,
    shell_quote,
)
from exporters.backends.wandb import limits, sdk
from exporters.backends.wandb.mapping import FAMILY, GROUP, RECORD, WandbMapping, to_tags, to_times

_NOTE = "trainer-replay.json"
_STAGING = ".trainer-replay.partial"
_APPEND_REFUSAL = (
    "an offline W&B run cannot be read back or resumed; sync it and export online, or use --new-run for a second run"
)
_REMARK = "W&B is offline, so nothing was read back; after `wandb sync`, run the same export online to check it"


@dataclass
class _Notes:
    runs_by_family: defaultdict[str, list[StoredRun]] = field(default_factory=lambda: defaultdict(list))
    damaged_by_id: dict[str, Path] = field(default_factory=dict)


class OfflineWandb(WandbMapping):
    """A run is written in a staging folder and moved into place when whole, so `wandb sync` never meets half of one."""

    def __init__(self, target: Target, service: sdk.Service) -> None:
        super().__init__(target)
        self._service, settings = service, service.settings
        self._root = Path(os.path.relpath(settings.wandb_dir))
        self._scope = {"entity": target.where or settings.entity, "project": sdk.project_of(target, settings)}
        self._new: dict[str, NewRun] = {}
        self._written: dict[str, tuple[Path, Details]] = {}
        self.capabilities = Capabilities(
            keeps_rows=True,
            jobs=limits.RUNS_AT_ONCE_OFFLINE,
            append_refusal=_APPEND_REFUSAL,
            remark=_REMARK,
            open_command=f"wandb sync {shell_quote(str(self._root))}/offline-run-*",
        )

    @property
    def address(self) -> str:
        return os.path.realpath(self._root)

    def shut_down(self) -> None:
        self._service.stop()

    @cached_property
    def _notes(self) -> _Notes:
        notes = _Notes()
        for name in os.listdir(self._root) if self._root.exists() else ():
            if (path := self._root / name / _NOTE).exists() and not path.parent.is_symlink():
                try:
                    note = json.loads(path.read_bytes())
                    details = Details(**note["details"])
                    run = StoredRun(note["id"], note["name"], note["record"], details, str(path.parent))
                    if note["scope"] == self._scope:
                        notes.runs_by_family[note["family"]].append(run)
                except (ValueError, LookupError, TypeError, RecursionError):
                    notes.damaged_by_id[name.rpartition("-")[2]] = path  # the folder is offline-run-TIME-ID
        return notes

    def find(self, family: str) -> list[StoredRun]:
        return self._notes.runs_by_family.get(family, [])

    def has_name(self, name: str) -> bool:
        return any(run.name == name for runs in self._notes.runs_by_family.values() for run in runs)

    def create(self, new: NewRun) -> StoredRun:
        # `find` cannot tell whose a damaged note is, but the same source asks for the same id again.
        if path := self._notes.damaged_by_id.get(new.id):
            raise TrackerError(f"{path} is damaged, so what that run holds is unknown; move its folder away to redo it")
        self._new[new.id] = new
        return StoredRun(new.id, new.name, new.record)

    def write(self, run: StoredRun, entries: Iterable[Entry], details: Details, x_axis: str) -> None:
        staging = self._root / _STAGING / run.id
        shutil.rmtree(staging, ignore_errors=True)  # what a killed export left
        staging.mkdir(parents=True)
        # The record in the config stays incomplete: a sync may lose rows, so the first online export reads them back.
        config = {**details.params, FAMILY: self._new[run.id].family, RECORD: dict(run.record)}
        labels = {"name": run.name, "tags": to_tags(details.tags), "group": details.tags.get(GROUP)}
        live = sdk.start({}, id=run.id, config=config, dir=staging, **labels, **self._scope)
        if notes := new_description("", details.results):
            live.notes = notes
        sdk.define_axes(live, x_axis)
        size, end_ms = 0, None
        for index, entry in enumerate(entries):
            size, end_ms = size + sum(map(len, sdk.log(live, entry, index))), entry.time_ms
        live.summary.update({**details.results, **to_times(self._new[run.id].start_ms, end_ms)})
        log = Path(live.settings.sync_file)
        live.finish()
        # The SDK does not report a failed write. The log spells out every name of every row, so it has a least size.
        if log.stat().st_size < size or not shutil.disk_usage(staging).free:
            shutil.rmtree(staging)
            raise TrackerError(f"W&B could not write the whole run to {self._root}; is the disk full?")
        shutil.rmtree(log.parent / "logs", ignore_errors=True)  # debug logs, full of this machine's paths
        self._written[run.id] = log.parent, details

    def save(self, run: StoredRun, record: Record) -> None:
        folder, details = self._written.pop(run.id)
        note = {"id": run.id, "name": run.name, "family": self._new[run.id].family, "scope": self._scope}
        (folder / _NOTE).write_text(json.dumps({**note, "details": vars(details), "record": record}))
        run.location = str(folder.rename(self._root / folder.name))
        shutil.rmtree(self._root / _STAGING / run.id)

    def read(self, run: StoredRun) -> Iterable[Point]:
        raise TrackerError(f"the run has grown or changed since it was exported, and {_APPEND_REFUSAL}")
