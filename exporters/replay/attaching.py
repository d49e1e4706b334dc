"""Brings a run's files up to date. What was sent is noted in one more file, since the record must stay small."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from exporters.backends.abilities import WithFiles
from exporters.backends.contract import Backend, StoredRun
from exporters.errors import SourceError, TrackerError
from exporters.model import Attachment, Run
from exporters.replay.decide import Outcome
from exporters.support.scratch import scratch_folder
from exporters.support.wording import short_list

MANIFEST = "trainer-replay-files.json"
_UNDER_WAY = ""  # in place of a digest: the file is ours, but its upload may not have ended


class _Listed(NamedTuple):
    sha256: str
    progress: list[int]  # of the furthest source that had it: the step, and the number of closing entries


class _Refused(Exception):
    """This file is not sent. The others still are."""


def attach(run: Run, outcome: Outcome, backend: Backend, notices: list[str], *, repair: bool, dry_run: bool) -> Outcome:
    if not (run.attachments and outcome.target):
        return outcome
    if not isinstance(backend, WithFiles):
        notices.append("this destination holds no files, so nothing is attached")
        return outcome
    if outcome.target.record.live and not (repair and outcome.target.record.complete):
        notices.append("a run that was logged live gets files only when --repair has taken it on")
        return outcome
    with outcome.target.busy, scratch_folder() as scratch:
        (copies := scratch / "copies").mkdir()
        files = _RunFiles(run, outcome.target.stored, backend, copies, dry_run)
        try:
            files.update()
        except TrackerError:
            notices.append("the points are stored, but not every file; export again to finish")
            raise
        finally:
            if files.sent:
                notices.append(f"{'would attach' if dry_run else 'attached'} {short_list(files.sent)}")
            notices += (f"{reason}: {short_list(names)}" for reason, names in files.kept.items())
    if files.refusals:
        reasons = "; ".join(f"{short_list(names)}: {reason}" for reason, names in files.refusals.items())
        return outcome._replace(status="failed", error=f"the run is not affected, but --attach refused {reasons}")
    return outcome._replace(status="appended") if files.sent and outcome.status == "unchanged" else outcome


def attached_files(stored: StoredRun, backend: Backend) -> list[str]:
    """Those that we stored with a run that has our list of them."""
    return list(_parse(backend.read_file(stored, MANIFEST))) if isinstance(backend, WithFiles) else []


class _RunFiles:
    def __init__(self, run: Run, stored: StoredRun, backend: WithFiles, scratch: Path, dry_run: bool) -> None:
        self._attachments, self._stored, self._backend = run.attachments, stored, backend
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
            self._held = set(self._backend.held_files(self._stored, [MANIFEST, *names]))
        if MANIFEST in self._held:
            self._saved = _parse(self._backend.read_file(self._stored, MANIFEST))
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
        if file.name == MANIFEST:
            return "our list of the attached files has that name"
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
        finally:
            copy.unlink(missing_ok=True)
        self._notes[file.name] = _Listed(digest.hexdigest(), self._progress)
        self.sent.append(file.name)

    def _save_notes(self) -> None:
        if self._notes != self._saved:
            path = self._scratch / MANIFEST
            path.write_text(json.dumps({"files": {name: note._asdict() for name, note in self._notes.items()}}))
            self._write(MANIFEST, path)
            self._saved = dict(self._notes)

    def _write(self, name: str, path: Path) -> None:
        if not self._dry_run:
            self._backend.write_file(self._stored, name, path)


def _parse(manifest: bytes) -> dict[str, _Listed]:
    try:
        listed = json.loads(manifest)["files"].items()
        return {name: _Listed(str(note["sha256"]), list(map(int, note["progress"]))) for name, note in listed}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise TrackerError(f"the run's file {MANIFEST} is damaged; delete it and the files that it listed") from None
