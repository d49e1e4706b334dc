"""Brings a run's files up to date. What was sent is noted in one more file, since the record must stay small."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from exporters.backends.abilities import FILE_LIST, WithFiles, WithTables
from exporters.backends.contract import Backend, StoredRun
from exporters.errors import SourceError, TrackerError
from exporters.model import Attachment, Run
from exporters.replay.decide import Job, Outcome
from exporters.support.scratch import scratch_folder
from exporters.support.wording import short_list

_TABLE = "completions"
_UNDER_WAY = ""  # in place of a digest: the file is ours, but its upload may not have ended


class _Listed(NamedTuple):
    sha256: str
    progress: list[int]  # of the furthest source that had it: the step, and the number of closing entries


class _Refused(Exception):
    """This file is not sent. The others still are."""


def attach(job: Job, outcome: Outcome, backend: Backend, *, dry_run: bool) -> Outcome:
    """Stores the files that --attach names, and the table of completions."""
    run, notices, target = job.run, job.notices, outcome.target
    wants_files, wants_table = bool(run.attachments), job.selection.completions
    if wants_files and not isinstance(backend, WithFiles):
        notices.append("this destination holds no files, so nothing is attached")
        wants_files = False
    if wants_table and not isinstance(backend, WithTables):
        notices.append("this destination holds no tables, so the completions are not sent")
        wants_table = False
    store = _store(backend)
    if not (target and store and (wants_files or wants_table)):
        return outcome
    if target.record.live and not (job.repair and target.record.complete):
        notices.append("a run that was logged live gets files and completions only when --repair has taken it on")
        return outcome
    errors, table = [], None
    try:
        table = _table_file(job, backend, target.stored) if wants_table else None
    except SourceError as error:
        errors.append(f"the completions cannot be read: {error}")
    with target.busy, scratch_folder() as scratch:
        (copies := scratch / "copies").mkdir()
        files = _RunFiles(run, run.attachments if wants_files else (), table, target.stored, store, copies, dry_run)
        try:
            files.update()
        except TrackerError:
            notices.append("the points are stored, but not every file; export again to finish")
            raise
        finally:
            if files.sent:
                notices.append(f"{'would attach' if dry_run else 'attached'} {short_list(files.sent)}")
            notices += (f"{reason}: {short_list(names)}" for reason, names in files.kept.items())
    outcome = outcome._replace(files=tuple(files.sent))
    if files.refusals:
        reasons = "; ".join(f"{short_list(names)}: {reason}" for reason, names in files.refusals.items())
        errors.append(f"--attach refused {reasons}")
    if errors:
        return outcome._replace(status="failed", error=f"the run is not affected, but {', and '.join(errors)}")
    return outcome._replace(status="appended") if files.sent and outcome.status == "unchanged" else outcome


def attached_files(stored: StoredRun, backend: Backend) -> list[str]:
    """Those that we stored with a run that has our list of them."""
    store = _store(backend)
    return list(_parse(store.read_file(stored, FILE_LIST))) if store else []


def _store(backend: Backend) -> WithFiles | None:
    if isinstance(backend, WithFiles):
        return backend
    return backend.table_store() if isinstance(backend, WithTables) else None


@dataclass(frozen=True)
class _TableFile(Attachment):
    content: bytes
    show: Callable[[], None]

    def chunks(self) -> Iterator[bytes]:
        yield self.content

    def objection_to(self, copy: Path, alive: Callable[[], None]) -> None:
        """None: the reader has withheld the secrets."""


def _table_file(job: Job, backend: Backend, stored: StoredRun) -> _TableFile | None:
    assert isinstance(backend, WithTables)
    run = job.whole or job.run
    table = run.completions and run.completions.table(run, job.notices, backend.target.alive)
    if not table:
        job.notices.append("no completions of this run were found; TRL writes them if log_completions is set")
        return None
    name, content = backend.table_file(_TABLE, table)
    return _TableFile(name, "", None, content, partial(backend.show_table, stored, name))


class _RunFiles:
    def __init__(
        self,
        run: Run,
        attachments: Sequence[Attachment],
        table: _TableFile | None,
        stored: StoredRun,
        backend: WithFiles,
        scratch: Path,
        dry_run: bool,
    ) -> None:
        self._attachments = [*attachments, *filter(None, [table])]
        self._table, self._stored, self._backend = table, stored, backend
        self._scratch, self._dry_run = scratch, dry_run
        self._progress = [run.stats.highest_step, len(run.fingerprint.closing_checksums)]
        self._held: set[str] = set()
        self._notes: dict[str, _Listed] = {}
        self._saved: dict[str, _Listed] = {}
        self.sent: list[str] = []
        self.kept: dict[str, list[str]] = {}  # names by reason
        self.refusals: dict[str, list[str]] = {}

    def update(self) -> None:
        if self._stored.id:  # a dry run may have none
            names = [each.name for each in self._attachments if not self._refusal(each)]
            self._held = set(self._backend.held_files(self._stored, [FILE_LIST, *names]))
        if FILE_LIST in self._held:
            self._saved = _parse(self._backend.read_file(self._stored, FILE_LIST))
            self._notes = dict(self._saved)
        for file in self._attachments:
            try:
                self._update(file)
            except _Refused as reason:
                self.refusals.setdefault(str(reason), []).append(file.name)
            except SourceError as error:
                self.refusals.setdefault(error.cause, []).append(file.name)
        self._save_notes()

    def _refusal(self, file: Attachment) -> str | None:
        if file.name == FILE_LIST:
            return "our list of the attached files has that name"
        if self._table and file.name == self._table.name and file is not self._table:
            return "the table of completions has that name"
        return file.refusal or self._backend.file_refusal(file.name)

    def _update(self, file: Attachment) -> None:
        if refusal := self._refusal(file):
            raise _Refused(refusal)
        note = self._notes.get(file.name)
        if file.name not in self._held:
            self._send(file)
        elif note is None:
            self.kept.setdefault("the run keeps the files that it has from elsewhere", []).append(file.name)
        elif note.sha256 == self._digest(file):
            self._notes[file.name] = note._replace(progress=max(note.progress, self._progress))
        elif note.progress > self._progress:
            self.kept.setdefault("the run keeps the files that it has from a later checkpoint", []).append(file.name)
        else:
            self._send(file)

    def _chunks(self, file: Attachment) -> Iterator[bytes]:
        for chunk in file.chunks():
            self._backend.target.alive()
            yield chunk

    def _digest(self, file: Attachment) -> str:
        digest = hashlib.sha256()
        for chunk in self._chunks(file):
            digest.update(chunk)
        return digest.hexdigest()

    def _send(self, file: Attachment) -> None:
        """Uploads a copy of the file, so that what is checked, what is sent and what is noted are the same bytes."""
        copy, digest = self._scratch / file.name.rpartition("/")[2], hashlib.sha256()
        try:
            with copy.open("wb") as writer:
                for chunk in self._chunks(file):
                    digest.update(chunk)
                    writer.write(chunk)
            if objection := file.objection_to(copy, self._backend.target.alive):
                raise _Refused(objection)
            self._notes[file.name] = _Listed(_UNDER_WAY, self._progress)
            self._save_notes()
            self._write(file.name, copy)
            if isinstance(file, _TableFile) and not self._dry_run:
                file.show()
        finally:
            copy.unlink(missing_ok=True)
        self._notes[file.name] = _Listed(digest.hexdigest(), self._progress)
        self.sent.append(file.name)

    def _save_notes(self) -> None:
        if self._notes != self._saved:
            path = self._scratch / FILE_LIST
            path.write_text(json.dumps({"files": {name: note._asdict() for name, note in self._notes.items()}}))
            self._write(FILE_LIST, path)
            self._saved = dict(self._notes)

    def _write(self, name: str, path: Path) -> None:
        if not self._dry_run:
            self._backend.write_file(self._stored, name, path)


def _parse(manifest: bytes) -> dict[str, _Listed]:
    try:
        listed = json.loads(manifest)["files"].items()
        return {name: _Listed(str(note["sha256"]), list(map(int, note["progress"]))) for name, note in listed}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise TrackerError(f"the run's file {FILE_LIST} is damaged; delete it and the files that it listed") from None
