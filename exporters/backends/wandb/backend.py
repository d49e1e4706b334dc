"""The W&B backend: rows as the live callback logs them, and our record in the config."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple
from urllib.parse import quote

from exporters.backends import (
    Backend,
    Capabilities,
    Details,
    Entry,
    LiveRun,
    NewRun,
    Point,
    Record,
    Run,
    RunDeleted,
    StoredRun,
    Target,
    TrackerError,
    WithBaselines,
    WithListing,
    WithLiveRuns,
    WithLookAhead,
    WithOfflineMode,
    WithRemoval,
    without_our_sentences,
)
from exporters.backends.wandb import limits, sdk
from exporters.backends.wandb.adoption import AdoptedUpload
from exporters.backends.wandb.files import WandbFiles
from exporters.backends.wandb.folders import Folders
from exporters.backends.wandb.live import WandbLiveRun, files_it_under, is_someone_elses
from exporters.backends.wandb.mapping import (
    ADOPTED,
    FAMILY,
    NOTES,
    RECORD,
    SECTIONS,
    WandbMapping,
    details_of,
    last_step_of,
    record_of,
    repeats,
    to_points,
    to_times,
    without_points,
)
from exporters.backends.wandb.offline import OfflineWandb
from exporters.backends.wandb.offline_sync import sync_part
from exporters.backends.wandb.own_rows import OwnRows
from exporters.backends.wandb.project import Project, Rows
from exporters.backends.wandb.retry_policy import Logs, RetryPolicy
from exporters.backends.wandb.upload import Before, Upload

_DISABLED = "W&B is disabled (WANDB_MODE=disabled, or `wandb disabled`), so nothing would be stored"


class _BesidePoints(NamedTuple):
    other_values: set[str]  # the names of those in the rows that are no points
    details: Details  # without the summary values that repeat a row's


class WandbBackend(
    WandbFiles, WithBaselines, WithListing, WithLiveRuns, WithLookAhead, WithOfflineMode, WithRemoval, WandbMapping
):
    """Weights & Biases, online or with WANDB_MODE=offline."""

    requires: ClassVar[Mapping[str, str]] = {"wandb": "the extra trainer-replay[wandb]"}
    isolated = True
    capabilities = Capabilities(keeps_rows=True, jobs=limits.RUNS_AT_ONCE)

    @classmethod
    def open(cls, target: Target) -> Backend:
        service = sdk.Service()
        target.alive()
        try:
            if (mode := service.settings.mode) == "disabled":
                raise TrackerError(_DISABLED)
            return OfflineWandb(target, service) if mode in ("offline", "dryrun") else cls(target, service)
        except Exception:
            service.stop()
            raise

    def __init__(self, target: Target, service: sdk.Service) -> None:
        import wandb

        super().__init__(target)
        self._service, settings = service, service.settings
        self._base_url, self._app_url = settings.base_url, settings.app_url.rstrip("/")
        self._project_name = sdk.project_of(target, settings)
        self._retry_policy = retry_policy = RetryPolicy(target, self._base_url, Logs(service.folder))
        api = retry_policy.call(lambda: wandb.Api(timeout=sdk.NEVER_SECONDS))
        default_entity = retry_policy.call(lambda: api.default_entity)
        self._entity: str = target.where or settings.entity or default_entity or ""
        if not self._entity:
            raise TrackerError("this W&B account has no default entity; give --to wandb=ENTITY")
        entities: list[str | None] = [self._entity, None] if self._entity == default_entity else [self._entity]
        self._folders = Folders(sdk.folder_of(settings), self._project_name, entities)
        api.settings["entity"] = self._entity  # else each copy of the Api asks for the default one again
        self._project = Project(api, self._entity, self._project_name, retry_policy)
        self._uploads: dict[str, Upload] = {}  # between `create` or `save`, and `commit`
        self._states: dict[str, Before] = {}  # what the next `save` of each run goes on from
        self._beside_points: dict[str, _BesidePoints] = {}  # as the last `read` of each run found it
        self._new_names: set[str] = set()  # which a look-up that was made ahead cannot know
        self._found: dict[str, Any] = {}  # our runs as a search showed them, by their ids
        self._committed: dict[str, Any] = {}  # and as an upload left them
        self._synced: defaultdict[str, set[str]] = defaultdict(set)  # by family; a search may not show them yet
        self._sync_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    @property
    def address(self) -> str:
        return f"{self._base_url} {self._entity} {self._project_name}"

    def look_ahead(self, families: Sequence[str], names: Sequence[str]) -> None:
        self._project.by_family.expect(families)
        self._project.by_name.expect(names)

    def shut_down(self) -> None:
        self._service.stop()

    def sync_offline_exports(self, source: Run) -> Iterator[str]:
        for last in self._folders.last_parts():
            # An export from another kind of file has another family.
            if last.family != source.fingerprint.family and last.run.name != source.name:
                continue
            with self._sync_locks[last.run.id], suppress(RunDeleted):
                for part in self._folders.parts(last.run.id):
                    if part.sync_marker.exists():
                        continue
                    if not self.target.read_only:
                        sync_part(part, self._project, self._service, self._retry_policy)
                        self._synced[last.family].add(last.run.id)
                        self._new_names.add(last.run.name)
                    yield f"{part.path.parent} {'would be' if self.target.read_only else 'was'} synced first"

    def note_for_offline_exports(self, run: StoredRun) -> None:
        remote = self._committed.get(run.id) or self._found.get(run.id)
        if remote is None or self.target.read_only:
            return
        is_live = ADOPTED in remote.config  # a sync would replace what its own logger keeps in the config
        summary = None if is_live else {**remote.summary_metrics, "_step": max(Rows.of(remote)) - 1}
        self._folders.note_online(remote.config[FAMILY], self._stored(remote), summary)

    def find(self, family: str) -> list[StoredRun]:
        found = {run.id: run for run in self._project.by_family.ask(family) if run.config.get(FAMILY) == family}
        found |= {run_id: self._project.fetch(run_id) for run_id in tuple(self._synced[family])}
        self._found |= found
        return [self._stored(run) for run in found.values()]

    @cached_property
    def _listing(self) -> list[Any]:
        return self._project.runs()

    def exported_runs(self) -> list[StoredRun]:
        return [self._stored(run) for run in self._listing if FAMILY in run.config]

    def records(self) -> list[tuple[str, Record]]:
        return [(str(run.config[FAMILY]), record_of(run)) for run in self._listing if FAMILY in run.config]

    def live_runs(self) -> list[LiveRun]:
        others = [(self._stored(run), run) for run in self._listing if is_someone_elses(run)]
        return [WandbLiveRun(stored, run, self._project, partial(self._adopt, stored)) for stored, run in others]

    def _stored(self, remote: Any) -> StoredRun:
        name, url = remote.name or remote.id, self._url(remote.id)
        return StoredRun(remote.id, name, record_of(remote), details_of(remote), url, last_step=last_step_of(remote))

    def has_name(self, name: str) -> bool:
        return name in self._new_names or any(run.name == name for run in self._project.by_name.ask(name))

    def reread_record(self, run: StoredRun, family: str) -> Record:
        if (upload := self._uploads.get(run.id)) and (record := upload.polled_record) is not None:
            upload.polled_record = None  # it is fresh only once
            return record
        state, earlier = self._fetch_state(run), self._states.get(run.id)
        # Rows that were read are what the plan rests on, unless another export has been here since.
        if earlier is None or earlier.record != state.record:
            self._states[run.id] = state
        elif state.rows.stored > earlier.rows.stored:
            raise TrackerError(f"rows of another upload are still arriving in run {run.name}; try again when it ends")
        return state.record

    def _fetch_state(self, run: StoredRun) -> Before:
        remote = self._project.fetch(run.id)
        return _before(remote, Rows.of(remote))

    def _url(self, run_id: str) -> str:
        return f"{self._app_url}/{quote(self._entity)}/{quote(self._project_name)}/runs/{run_id}"

    def create(self, new: NewRun) -> StoredRun:
        run = StoredRun(new.id, new.name, new.record, location=self._url(new.id))
        config = {FAMILY: new.family, RECORD: dict(new.record)}
        self._project.create(new.id, new.name, config)
        self._open(run, Before({}, Rows(), to_times(new.start_ms, None), config, is_new=True))
        self._new_names.add(new.name)
        return run

    def _adopt(self, run: StoredRun, new: NewRun) -> None:
        before = self._take_state(run)._replace(config={FAMILY: new.family, ADOPTED: True})
        self._open(run, before).claim({FAMILY: new.family, RECORD: dict(new.record)})

    def _take_state(self, run: StoredRun) -> Before:
        return self._states.pop(run.id) if run.id in self._states else self._fetch_state(run)

    def save(self, run: StoredRun, record: Record) -> None:
        upload = self._uploads.get(run.id)
        if not (upload and upload.has_begun):
            upload = self._open(run, self._take_state(run))
        upload.claim({RECORD: dict(record)})

    def _open(self, run: StoredRun, before: Before) -> Upload:
        self._folders.note_online(before.config[FAMILY], run, None)  # until the upload is confirmed
        kind = AdoptedUpload if ADOPTED in before.config else Upload
        self._uploads[run.id] = kind(run, before, self._project, self._service, self._retry_policy)
        return self._uploads[run.id]

    def write(self, run: StoredRun, entries: Iterable[Entry], details: Details, x_axis: str) -> None:
        if self._uploads[run.id].has_begun:  # for an earlier export, which gave up
            self._open(run, self._take_state(run)).claim({RECORD: dict(run.record)})
        self._uploads[run.id].write(entries, run.details, details, x_axis)

    def commit(self, run: StoredRun, record: Record, end_ms: int) -> None:
        self._states.pop(run.id, None)
        self._committed[run.id] = self._uploads.pop(run.id).finish(record, end_ms)

    def other_content(self, run: StoredRun) -> list[str]:
        artifacts = ["an artifact"] if self._project.has_artifacts(run.id) else []
        return [*self.every_file(run), *self._beside_points[run.id].other_values, *artifacts]

    def lasting_details(self, run: StoredRun) -> Details:
        return self._beside_points.pop(run.id).details

    def takes_added_results(self) -> bool:
        return True

    def restore_advice(self) -> str:
        return "choose 'Undelete recently deleted runs' in the menu of the project's overview, within seven days"

    def remove(self, run: StoredRun) -> None:
        for listed in self._listing:
            if any(files_it_under(tag, run) for tag in listed.tags):
                now = self._project.fetch(listed.id)
                self._project.replace_tags(now, [tag for tag in now.tags if not files_it_under(tag, run)])
        self._project.delete(run.id)
        self._folders.forget_online(run.id)
        for synced in tuple(self._synced.values()):
            synced.discard(run.id)
        self._states.pop(run.id, None)

    def read(self, run: StoredRun) -> Iterator[Point]:
        remote, rows = self._project.fetch(run.id), Rows()
        last_values: dict[str, Any] = {}
        details, other_values = details_of(remote), set()
        results = dict(details.results)
        for row in self._project.rows(remote):
            other_values.update(without_points(row))
            for name in [name for name in results.keys() & row.keys() if repeats(results[name], row[name])]:
                del results[name]
            rows = rows.with_step(row["_step"])
            last_values |= {name: value for name, value in row.items() if value is not None}
            yield from to_points(row)
        self._states[run.id] = _before(remote, rows)._replace(last_values=last_values)
        is_ahead = remote.summary_metrics.get("_step", -1) >= rows.next_step
        if is_ahead or (not rows.stored and last_step_of(remote) is not None):  # it repeats rows that never arrived
            results = {name: value for name, value in results.items() if not name.startswith(SECTIONS)}
        notes = {NOTES: words} if (words := without_our_sentences(remote.notes or "")) else {}
        tags = {**details.tags, **notes}
        self._beside_points[run.id] = _BesidePoints(other_values, Details(details.params, tags, results))


def _before(remote: Any, rows: Rows) -> Before:
    """The run before an upload. Rows that are counted and cannot be read have their steps all the same."""
    stored = max(rows.stored, remote.historyLineCount)
    config = {key: remote.config[key] for key in (FAMILY, ADOPTED) if key in remote.config}
    rows = Rows(max(rows.next_step, stored), stored)
    summary, notes = dict(remote.summary_metrics), remote.notes or ""
    return Before(record_of(remote), rows, summary, config, notes, own_rows=OwnRows.of(remote))
