"""The TensorBoard backend: a folder for each run, a new event file for each export, and our record beside them."""

from __future__ import annotations

import json
import os
import re
import shlex
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from exporters.backends.common import about, replace_text, sectioned
from exporters.backends.contract import Backend, Details, NewRun, Point, Record, StoredRun, Target
from exporters.backends.tensorboard.values import as_markdown, is_token_count, to_float32
from exporters.errors import TrackerError
from exporters.model import Entry, Run, Value

_NOTE = "trainer-replay.json"
_PARTIAL = ".trainer-replay.partial"  # TensorBoard loads any file with "tfevents" in its name, so this one has none
_FAST_LOADER = "TensorBoard's default loader hides some of them; start it with --load_fast=false"


class TensorBoardBackend(Backend):
    """Event files in a folder (default ./tensorboard)."""

    axis_by_companion = True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        if "://" in (target.where or ""):
            raise TrackerError("TensorBoard logs are written to a local folder; export to one, then copy it")
        logdir = Path(target.where or "tensorboard").expanduser()
        self._project = _safe_path(target.project) if target.project else ""
        self._root = logdir / self._project
        self.view = f"tensorboard --logdir {shlex.quote(str(logdir))}"
        self._notes: dict[Path, dict[str, Any]] = {}
        self._families: defaultdict[str, list[Path]] | None = None
        self._lock = threading.Lock()

    @property
    def address(self) -> str:
        return os.path.realpath(self._root)

    def find(self, family: str) -> list[StoredRun]:
        with self._lock:
            if self._families is None:
                self._families = self._scan()
            return [self._stored(folder) for folder in self._families[family]]

    def _scan(self) -> defaultdict[str, list[Path]]:
        """Reads every note once. Users rename and move run folders, so no index could be trusted."""

        def refuse(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise error

        families = defaultdict(list)
        for parent, _, files in os.walk(self._root, onerror=refuse):
            if _NOTE in files:
                folder = Path(parent)
                try:
                    note = json.loads((folder / _NOTE).read_bytes())
                    in_subproject = note["project"] and folder == self._root / note["project"] / note["folder"]
                    family = note["family"]
                except (ValueError, LookupError, TypeError):
                    raise TrackerError(f"{folder / _NOTE} is damaged, so what that run holds is unknown") from None
                if not in_subproject:
                    self._notes[folder] = note
                    families[family].append(folder)
        return families

    def _stored(self, folder: Path) -> StoredRun:
        note = self._notes[folder]
        sizes = {file.name: file.stat().st_size for file in _event_files(folder)}
        damaged = any(sizes.get(name) != size for name, size in note["files"].items())
        # Details live in the event files too, so after damage they are written again.
        details = Details() if damaged else Details(**note["details"])
        name = folder.relative_to(self._root).as_posix() if folder != self._root else folder.resolve().name
        return StoredRun(note["id"], name, note["record"], details, str(folder), damaged=damaged)

    def has_name(self, name: str) -> bool:
        return _in_use(self._folder(name))

    def _folder(self, name: str) -> Path:
        """Never inside another run: that is not ours, and its hparams would break a companion with large steps."""
        path = _safe_path(name)
        parents = [self._root / parent for parent in Path(path).parents[:-1]]
        inside = any(parent.is_file() or (parent / _NOTE).exists() or _event_files(parent) for parent in parents)
        return self._root / (_safe_path(path.replace("/", "_")) if inside else path)

    def create(self, new: NewRun) -> StoredRun:
        with self._lock:
            folder = self._folder(new.name)
            while _in_use(folder):
                folder = folder.with_name(f"{folder.name}-{new.id[:6]}")
            folder.mkdir(parents=True, exist_ok=True)
            place = {"project": self._project, "folder": folder.relative_to(self._root).as_posix()}
            run = {"id": new.id, "family": new.family, "start_ms": new.start_ms}
            self._update(folder, **run, **place, files={}, details=vars(Details()), record=new.record)
            if self._families is not None:
                self._families[new.family].append(folder)
        return self._stored(folder)

    def save(self, run: StoredRun, record: Record) -> None:
        self._update(Path(str(run.location)), record=record)

    def _update(self, folder: Path, /, **changes: object) -> None:
        note = {**self._notes.get(folder, {}), **changes}
        replace_text(folder / _NOTE, json.dumps(note))
        self._notes[folder] = note

    def write(self, run: StoredRun, entries: Iterable[Entry], details: Details, x_axis: str) -> None:
        from exporters.backends.tensorboard import events, tabs

        folder = Path(str(run.location))
        start_ms = self._notes[folder]["start_ms"]
        names = [file.name for file in _event_files(folder)]
        # A running server follows only files that sort after the last one it read.
        stamps = [int(match[1]) + 1 for name in names if (match := re.match(r"events\.out\.tfevents\.(\d+)", name))]
        texts = list(tabs.text_values(run.details, details))
        records = chain([events.event(texts, start_ms)] if texts else [], events.encode(entries))
        _publish(folder, f"{max(int(time.time()), *stamps, 0)}.trainer-replay", events.file_start(start_ms), records)
        held = run.details
        is_companion = not details.results
        if not is_companion and (not held.results or (held.params, held.tags) != (details.params, details.tags)):
            # The HParams tab takes the first value that it meets, so newer hparams sort before older ones.
            rank = 999_999 - sum(name.endswith(".hparams") for name in names)
            hparams = events.event([tabs.hparams_value(details, start_ms)], start_ms)
            _publish(folder, f"0000{rank}.hparams", events.file_start(start_ms), [hparams])
        sizes = {file.name: file.stat().st_size for file in _event_files(folder)}
        self._notes[folder] = {**self._notes[folder], "files": sizes, "details": vars(details)}  # commit saves it

    def read(self, run: StoredRun) -> Iterator[Point]:
        from exporters.backends.tensorboard.events import read_points

        return chain.from_iterable(map(read_points, _event_files(Path(str(run.location)))))

    def metric_name(self, key: str, taken: Collection[str]) -> str:
        return sectioned(key)

    def held_as(self, name: str, value: Value) -> Value:
        if isinstance(value, str):
            return as_markdown(value)
        return value if is_token_count(name) else to_float32(value)

    @classmethod
    def limits(cls, run: Run) -> Iterator[str]:
        found = run.stats
        if found.needs_float64:
            yield "TensorBoard rounds values to float32 (7 digits); token counts are also under exact/, unrounded"
        yield from about(run, found.beyond_float32, "values beyond float32 become infinite in TensorBoard")
        if found.revisited:
            yield f"where the steps go back all points are written, but {_FAST_LOADER}"
        yield from about(run, found.repeated, f"several values at one step are all written, but {_FAST_LOADER}")
        if found.last_step >= 2**31:
            yield "steps from 2^31 up empty TensorBoard's HParams tab"


def _publish(folder: Path, suffix: str, start: bytes, records: Iterable[bytes]) -> None:
    """The file appears whole or not at all."""
    partial = folder / _PARTIAL
    try:
        with partial.open("wb", buffering=1 << 18) as file:
            file.write(start)
            file.writelines(records)
        os.replace(partial, folder / f"events.out.tfevents.{suffix}")
    finally:
        partial.unlink(missing_ok=True)


def _event_files(folder: Path) -> list[Path]:
    names = os.listdir(folder) if folder.is_dir() else ()
    return [folder / name for name in sorted(names) if "tfevents" in name and (folder / name).is_file()]


def _in_use(folder: Path) -> bool:
    """A kill during creation can leave an empty folder, or one with half a note."""
    return (
        any(not name.endswith(".partial") for name in os.listdir(folder))
        if folder.is_dir()
        else os.path.lexists(folder)
    )


def _safe_path(name: str) -> str:
    """A relative path that stays in the log folder. A folder with "tfevents" in its name breaks the Python loader."""
    name = re.sub(r'[\x00-\x1f\x7f\\:*?"<>|]', "_", name).replace("tfevents", "tf-events")
    parts = [part.encode()[:200].decode(errors="ignore") for part in name.split("/") if part.strip(". ")]
    return "/".join(parts[-8:]) or "run"
