"""The TensorBoard backend: a folder for each run, a new event file for each export, and our record beside them."""

import os
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from itertools import chain
from pathlib import Path

from exporters.backends import (
    Backend,
    Capabilities,
    Details,
    Entry,
    LiveRun,
    NewRun,
    Oddities,
    Point,
    Record,
    Run,
    StoredRun,
    Table,
    Target,
    TrackerError,
    Value,
    WithBaselines,
    WithListing,
    WithLiveRuns,
    WithQuickVerify,
    WithRemoval,
    WithTables,
    is_timing,
    sectioned,
    shell_quote,
    short_list,
    tfevents,
)
from exporters.backends.tensorboard import files, limits
from exporters.backends.tensorboard.files import folder_of, manifest_to_change, path_below
from exporters.backends.tensorboard.limits import as_markdown, is_token_count, to_float32
from exporters.backends.tensorboard.live import LiveFolder, have_hparams, last_step_of, read_foreign_points
from exporters.backends.tensorboard.tables import TableStore

_FAST_LOADER = "TensorBoard's default loader hides some of them; start it with --load_fast=false"
_REPEATED = f"several values at one step are all written, but {_FAST_LOADER}"


class TensorBoardBackend(WithBaselines, WithListing, WithLiveRuns, WithQuickVerify, WithRemoval, WithTables, Backend):
    """Event files in a folder (default ./tensorboard)."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        if "://" in (target.where or ""):
            raise TrackerError("TensorBoard logs are written to a local folder; export to one, then copy it")
        self._logdir = Path(target.where or "tensorboard").expanduser()
        self._project = path_below(self._logdir, target.project) if target.project else ""
        self._root = self._logdir / self._project
        self.capabilities = Capabilities(
            axis_by_companion=True,
            shares_charts_by_name=True,
            shared_folder=self._root,
            hole_remark=f"points were added before later ones of their series, and {_FAST_LOADER}",
            open_command=f"tensorboard --logdir {shell_quote(str(self._logdir))}",
        )
        self._written: dict[Path, Details] = {}  # for the next `save`, which spares `write` a manifest of its own
        self._first_listing = cache(files.event_files)  # of a folder that may hold thousands of runs
        self._lock = threading.Lock()

    @property
    def address(self) -> str:
        return os.path.realpath(self._root)

    def find(self, family: str) -> list[StoredRun]:
        with self._lock:
            # A run whose manifest is damaged may be of any family. Its points tell whose it is.
            return [self._stored(folder) for folder in (*self._families[family], *self._families[None])]

    @cached_property
    def _families(self) -> defaultdict[str | None, dict[Path, None]]:
        """The run folders by family; under None if the manifest is damaged. Users move them, so no index is kept."""
        families: defaultdict[str | None, dict[Path, None]] = defaultdict(dict)
        for folder, names in self._walk():
            if files.MANIFEST in names:
                manifest = files.read_manifest(folder)
                if not (manifest and self._is_in_subproject(folder, manifest)):
                    families[manifest.family if manifest else None][folder] = None
        return families

    def _walk(self) -> Iterator[tuple[Path, list[str]]]:
        """Each folder once, with the names of its files. Follows links, as TensorBoard does."""

        def refuse(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise error

        root = self._root.resolve()
        entered = {root}

        def is_new(path: str) -> bool:
            if not os.path.islink(path):
                return len(entered) == 1 or Path(path).resolve() not in entered
            target = Path(path).resolve()
            if root.is_relative_to(target) or any(map(entered.__contains__, (target, *target.parents))):
                return False
            entered.add(target)
            return os.access(target, os.R_OK | os.X_OK)

        for parent, folders, names in os.walk(self._root, onerror=refuse, followlinks=True):
            folders[:] = [name for name in sorted(folders) if is_new(os.path.join(parent, name))]
            yield Path(parent), names

    def exported_runs(self) -> list[StoredRun]:
        with self._lock:
            return [self._stored(folder) for folders in self._families.values() for folder in folders]

    def records(self) -> list[tuple[str, Record]]:
        with self._lock:
            folders = [folder for folders in self._families.values() for folder in folders]
        return [(manifest.family, manifest.record) for manifest in map(files.read_manifest, folders) if manifest]

    def live_runs(self) -> Iterator[LiveRun]:
        for folder, names in sorted(self._walk()):
            if any(tfevents.is_foreign(name) if files.MANIFEST in names else "tfevents" in name for name in names):
                # TensorBoard cannot show a colleague's private run either, so it must not stop an export.
                with suppress(PermissionError, FileNotFoundError):
                    yield LiveFolder(self._stored(folder), files.MANIFEST in names, self._adopt)

    def _is_in_subproject(self, folder: Path, manifest: files.Manifest) -> bool:
        """True if the run is still in the project that it was exported to, and that one lies inside this one."""
        project = self._logdir / manifest.project
        is_inside = self._root in project.parents and project in folder.parents
        return is_inside or (bool(manifest.project) and folder == self._root / manifest.project / manifest.folder)

    def _stored(self, folder: Path) -> StoredRun:
        name = folder.relative_to(self._root).as_posix() if folder != self._root else folder.resolve().name
        manifest = files.read_manifest(folder) if (folder / files.MANIFEST).exists() else None
        if manifest is None:
            return StoredRun(name, name, {}, location=str(folder))
        damaged = files.has_lost_events(folder, manifest.files)
        # Details live in the event files too, so after damage they count as lost, and `write` restores them.
        details = Details() if damaged else manifest.details
        stored = StoredRun(manifest.id, name, manifest.record, details, str(folder), damaged=damaged)
        theirs = files.foreign_files(folder)
        if grown := [each for each in theirs if each.stat().st_size != manifest.files.get(each.name)]:
            stored.last_step = last_step_of(grown)
        return stored

    def reread_record(self, run: StoredRun, family: str) -> Record:
        manifest = files.read_manifest(folder_of(run))
        return manifest.record if manifest else {}

    def find_again(self, run: StoredRun, family: str) -> list[StoredRun]:
        return [self._stored(folder_of(run))]

    def has_name(self, name: str) -> bool:
        return _in_use(self._folder(name))

    def _folder(self, name: str) -> Path:
        """The folder for a new run. Never inside another run, whose hparams would break a companion's large steps."""
        path = path_below(self._root, name)
        parents = [self._root / parent for parent in Path(path).parents[:-1]]
        inside = any(
            parent.is_file() or (parent / files.MANIFEST).exists() or self._first_listing(parent) for parent in parents
        )
        return self._root / (path_below(self._root, path.replace("/", "_")) if inside else path)

    def create(self, new: NewRun) -> StoredRun:
        with self._lock:
            folder = self._folder(new.name)
            while _in_use(folder):
                folder = folder.with_name(f"{folder.name}-{new.id[:6]}")
            folder.mkdir(parents=True, exist_ok=True)
            self._write_first_manifest(folder, new, Details())
        return self._stored(folder)

    def _adopt(self, live: LiveRun, new: NewRun) -> None:
        folder = folder_of(live.stored)
        with self._lock:
            if (folder / files.MANIFEST).exists():
                raise TrackerError(f"another export has begun to repair run {live.stored.name}; try again")
            self._write_first_manifest(folder, replace(new, start_ms=live.start_ms), live.stored.details)
            live.stored.id = new.id  # it had only its folder's name, which the next training may be given

    def _write_first_manifest(self, folder: Path, new: NewRun, details: Details) -> None:
        manifest = files.Manifest(
            id=new.id,
            family=new.family,
            start_ms=new.start_ms,
            project=self._project,
            folder=folder.relative_to(self._root).as_posix(),
            files={},
            details=details,
            record=new.record,
        )
        files.write_manifest(folder, manifest)
        self._families[new.family][folder] = None

    def save(self, run: StoredRun, record: Record) -> None:
        """Changes the manifest as it is on disk, so that what another machine has added stays listed."""
        folder = folder_of(run)
        manifest = replace(manifest_to_change(folder), record=record)
        if (details := self._written.pop(folder, None)) is not None:
            details = _on_top_of(manifest.details, details)
            manifest = replace(manifest, details=details, files=files.event_file_sizes(folder))
        files.write_manifest(folder, manifest)

    def write(self, run: StoredRun, entries: Iterable[Entry], details: Details, x_axis: str) -> None:
        from exporters.backends.tensorboard import events

        folder = folder_of(run)
        manifest = manifest_to_change(folder)
        details = _on_top_of(manifest.details, details)
        files.remove_abandoned(folder)
        start = [events.file_start(manifest.start_ms)]
        theirs = files.foreign_files(folder)
        # A text of ours would hide theirs of the same name, and so would our hparams and layout.
        texts = list(events.text_values(run.details, details, prefix="trainer-replay/" if theirs else ""))
        scores = list(events.score_values(run.details, details))
        described = [events.event(values, manifest.start_ms) for values in (texts, scores) if values]
        points = events.encode(entries) if theirs else events.with_layout(entries, manifest.start_ms)
        files.publish(files.next_points_file(folder), chain(start, described, points))
        if _needs_hparams(run.details, details) and not have_hparams(theirs):
            hparams = events.event([events.hparams_value(details, manifest.start_ms)], manifest.start_ms)
            files.publish(files.next_hparams_file(folder), [*start, hparams])
        self._written[folder] = details

    def read(self, run: StoredRun) -> Iterator[Point]:
        from exporters.backends.tensorboard.events import read_points

        for file in files.event_files(folder_of(run)):
            yield from read_foreign_points(file) if tfevents.is_foreign(file.name) else read_points(file)

    def holds_exactly(self, run: StoredRun, entries: Iterable[Entry]) -> bool:
        from exporters.backends.tensorboard.events import are_the_events_of

        return are_the_events_of(entries, files.event_files(folder_of(run)))

    def table_file(self, name: str, table: Table) -> tuple[str, bytes]:
        return name, super().table_file(name, table)[1]

    def table_store(self) -> TableStore:
        return TableStore(self.target)

    def other_content(self, run: StoredRun) -> list[str]:
        """The files that others added, apart from subfolders and hidden files. Raises if the run may not be ours."""
        folder = folder_of(run)
        entries = [each for each in folder.iterdir() if not each.is_dir() and not each.name.startswith(".")]
        if doubt := self._doubt_of_place(folder, entries):
            raise TrackerError(f"run {run.name} is kept, since {doubt}; if it is yours, delete {folder} by hand")
        names = [each.name for each in entries]
        return [name for name in names if name != files.MANIFEST and not tfevents.OUR_FILE.fullmatch(name)]

    def _doubt_of_place(self, folder: Path, entries: list[Path]) -> str | None:
        """Why the run may not lie in this project. A moved run looks just like one of a log folder inside ours."""
        without_links = self._logdir.resolve() / folder.relative_to(self._logdir)
        if folder.resolve() != without_links or any(each.is_symlink() for each in entries):
            return "it lies behind a link"
        if folder.parent != (self._root / manifest_to_change(folder).folder).parent or folder == self._root:
            return "it was moved, or exported with another --to or --project"
        return None

    def remove(self, run: StoredRun) -> None:
        folder = folder_of(run)
        with self._lock:
            family = manifest_to_change(folder).family
            files.remove_ours(folder, self._root)
            self._families[family].pop(folder, None)

    def restore_advice(self) -> str:
        return "export it as before; restart a running TensorBoard to see such a new copy, or a replacement"

    def rename(self, run: StoredRun, name: str) -> None:
        with self._lock:
            old, new = folder_of(run), self._folder(name)
            if _in_use(new):
                return
            manifest = replace(manifest_to_change(old), folder=new.relative_to(self._root).as_posix())
            files.move_folder(old, new, self._root)
            files.write_manifest(new, manifest)
            self._families[manifest.family].pop(old, None)
            self._families[manifest.family][new] = None
        run.name, run.location = manifest.folder, str(new)

    def metric_name(self, key: str, taken: Collection[str]) -> str:
        return sectioned(key)

    def scalar_name(self, tag: str, taken: Collection[str]) -> str:
        return tag

    def stored_value(self, name: str, value: Value) -> Value:
        if isinstance(value, str):
            return as_markdown(value)
        return value if is_token_count(name) else to_float32(value)

    @classmethod
    def routine_losses(cls, run: Run) -> Iterator[str]:
        found = Oddities.of(run)
        if found.needs_float64:
            yield "TensorBoard rounds values to float32 (7 digits); token counts are also under exact/, unrounded"
        if timings := [key for key in found.repeated if is_timing(key)]:  # a summary or last evaluation repeats them
            yield f"{_REPEATED}: {short_list(timings)}"

    @classmethod
    def loss_notices(cls, run: Run) -> Iterator[str]:
        found = Oddities.of(run)
        if found.beyond_float32:
            yield f"values beyond float32 become infinite in TensorBoard: {short_list(found.beyond_float32)}"
        if found.steps_go_back:
            yield f"where the steps go back all points are written, but {_FAST_LOADER}"
        if repeated := [key for key in found.repeated if not is_timing(key)]:
            yield f"{_REPEATED}: {short_list(repeated)}"
        if found.highest_step >= limits.HPARAMS_STEP:
            yield "steps from 2^31 up empty TensorBoard's HParams tab"


def _on_top_of(listed: Details, new: Details) -> Details:
    """The new details with the listed ones, which may be a lost event file's or another machine's."""
    return Details({**new.params, **listed.params}, {**listed.tags, **new.tags}, {**listed.results, **new.results})


def _needs_hparams(held: Details, details: Details) -> bool:
    if not details.results:  # a companion, whose large steps would empty the HParams tab
        return False
    is_first_write = not held.results
    return is_first_write or (held.params, held.tags) != (details.params, details.tags)


def _in_use(folder: Path) -> bool:
    """True if more is there than a killed export or a removal leaves: half a manifest, or hidden files."""
    if folder.is_dir():
        return any(not (each.name.endswith(".partial") or files.is_hidden_file(each)) for each in folder.iterdir())
    return os.path.lexists(folder)
