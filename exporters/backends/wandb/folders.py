"""What exports have left in the `wandb` folder. It is all that an offline export knows of a project.

An offline export leaves a folder for `wandb sync`, with a note. An online export leaves only a note.
"""

import hashlib
import json
import os
import threading
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from exporters.backends import Details, StoredRun, TrackerError
from exporters.backends.wandb.mapping import inexact

NOTE = "trainer-replay.json"
STAGING = ".trainer-replay.partial"
_ONLINE = ".trainer-replay.online"
_DAMAGE = (ValueError, LookupError, TypeError, RecursionError)


class Part(NamedTuple):
    """One folder of a run, with the run as it was once that was written."""

    number: int
    family: str
    run: StoredRun

    @property
    def path(self) -> Path:
        return Path(self.run.location or "", f"run-{self.run.id}.wandb")

    @property
    def sync_marker(self) -> Path:
        """`wandb sync` leaves this file, and skips a folder that has it."""
        return self.path.with_suffix(".wandb.synced")


class OnlineNote(NamedTuple):
    """A run as the last online export left it."""

    next_part: int  # the folders with lower numbers came before it
    family: str
    run: StoredRun
    summary: dict[str, Any] | None  # None if only an online export can go on, as after one that failed


class Folders:
    """Those of one project. `entities` are the spellings of its entity: None stands for the default one."""

    def __init__(self, root: Path, project: str, entities: list[str | None]) -> None:
        self.root, self._project, self._entities = root, project, entities
        self._lock = threading.Lock()
        self._names: set[str] = set()
        self._parts: defaultdict[str, dict[int, Part]] = defaultdict(dict)  # by the run's id, and their numbers
        self._damaged: dict[str, Path] = {}  # notes, by the run's id

    def last_parts(self) -> list[Part]:
        """The last part of every run. A part's note never changes, so each is read once."""
        with self._lock:
            names = set(os.listdir(self.root) if self.root.is_dir() else ()) - {STAGING, _ONLINE}
            if not names >= self._names:
                self._names, self._parts, self._damaged = set(), defaultdict(dict), {}
            for name in sorted(names - self._names):
                self._read_part(self.root / name)
            self._names = names
            return [parts[max(parts)] for parts in self._parts.values()]

    def _read_part(self, folder: Path) -> None:
        if os.path.islink(folder) or not os.path.exists(folder / NOTE):
            return
        try:
            note = json.loads((folder / NOTE).read_bytes())
            run = StoredRun(note["id"], note["name"], note["record"], Details(**note["details"]), str(folder))
            part = Part(int(note.get("part", 0)), note["family"], run)
            if note["scope"]["project"] == self._project and note["scope"]["entity"] in self._entities:
                self._parts[run.id][part.number] = part
        except _DAMAGE:
            self._damaged[folder.name.rpartition("-")[2]] = folder / NOTE  # the folder is offline-run-TIME-ID

    def parts(self, run_id: str) -> list[Part]:
        """The oldest first, as `last_parts` last saw them."""
        return [part for _, part in sorted(self._parts.get(run_id, {}).items())]

    def refuse_if_damaged(self, run_id: str) -> None:
        """A damaged note does not tell whose it is, but the same source asks for the same id again."""
        if path := self._damaged.get(run_id):
            raise TrackerError(f"{path} is damaged, so what that run holds is unknown; move its folder away to redo it")

    def latest(self) -> dict[str, Part | OnlineNote]:
        """What the last export to each run left, by the run's id."""
        latest: dict[str, Part | OnlineNote] = dict(self.online_notes)
        for part in self.last_parts():
            if (note := self.online_notes.get(part.run.id)) is None or part.number >= note.next_part:
                latest[part.run.id] = part
        return latest

    @cached_property
    def online_notes(self) -> dict[str, OnlineNote]:
        notes = {}
        for path in (self.root / _ONLINE).glob("*.json"):
            try:
                note = json.loads(path.read_bytes())
                if note["project"] == self._project and set(note["entities"]) & set(self._entities):
                    details = Details(**inexact(note["details"]))
                    run = StoredRun(note["id"], note["name"], note["record"], details, note["location"])
                    notes[run.id] = OnlineNote(note["next_part"], note["family"], run, note["summary"])
            except _DAMAGE as error:
                raise TrackerError(f"{path} is damaged; delete it, and export online once") from error
        return notes

    def note_online(self, family: str, run: StoredRun, summary: dict[str, Any] | None) -> None:
        note = {
            "id": run.id,
            "name": run.name,
            "location": run.location,
            "record": run.record,
            "details": vars(run.details),
            "family": family,
            "project": self._project,
            "entities": self._entities,
            "next_part": max((part.number + 1 for part in self.parts(run.id)), default=0),
            "summary": summary,
        }
        path = self._online_path(run.id)
        with suppress(OSError):  # where nothing can be written, no offline export can follow
            path.parent.mkdir(parents=True, exist_ok=True)
            path.with_suffix(".partial").write_text(json.dumps(note))
            path.with_suffix(".partial").replace(path)

    def forget_online(self, run_id: str) -> None:
        with suppress(OSError):
            self._online_path(run_id).unlink()

    def _online_path(self, run_id: str) -> Path:
        name = hashlib.sha256(f"{self._entities[0]}/{self._project}/{run_id}".encode()).hexdigest()[:20]
        return self.root / _ONLINE / f"{name}.json"
