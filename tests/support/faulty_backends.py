"""The CSV example, with one mistake each that a backend's author could make."""

import json
from contextlib import suppress
from dataclasses import replace

from trainer_replay_csv import CsvBackend

from exporters.backends import Capabilities, TrackerError


class MakesItsFolderAtOnce(CsvBackend):
    def __init__(self, target):
        super().__init__(target)
        self._folder.mkdir(exist_ok=True)


class LogsToTheWorkingFolder(CsvBackend):
    def __init__(self, target):
        super().__init__(target)
        open("client.log", "w").close()


class DropsOnePoint(CsvBackend):
    def write(self, run, entries, details, x_axis):
        kept = (e._replace(keys=e.keys[1:], values=e.values[1:]) if e.step == 7 else e for e in entries)
        super().write(run, kept, details, x_axis)


class TakesTheAxisForAMetric(CsvBackend):
    def write(self, run, entries, details, x_axis):
        if x_axis != "step":
            entries = (entry for entry in entries if x_axis in entry.keys)
        super().write(run, entries, details, x_axis)


class HasStepsOf32Bits(CsvBackend):
    capabilities = Capabilities(axis_by_companion=True)

    def write(self, run, entries, details, x_axis):
        super().write(run, (entry._replace(step=entry.step % 2**32) for entry in entries), details, x_axis)


class FindsRunsInTheBin(CsvBackend):
    def find(self, family):
        in_bin = CsvBackend(replace(self.target, project="bin"))
        return [*super().find(family), *in_bin.find(family)]


class SavesOnlyAtCommit(CsvBackend):
    def save(self, run, record):
        pass

    def commit(self, run, record, end_ms):
        super().save(run, record)


class NeverCommits(CsvBackend):
    def commit(self, run, record, end_ms):
        pass


class StaysLockedUntilCommit(CsvBackend):
    def create(self, new):
        run = super().create(new)
        self._lock()
        return run

    def save(self, run, record):
        self._lock()
        super().save(run, record)

    def commit(self, run, record, end_ms):
        super().save(run, record)
        (self._folder / "lock").unlink()

    def _lock(self):
        (self._folder / "lock").touch(exist_ok=False)


class RewritesItsNoteInPlace(CsvBackend):
    def _save_note(self, run_id, note):
        (self._folder / f"{run_id}.json").write_text(json.dumps(note))


class HidesAFailedSave(CsvBackend):
    def save(self, run, record):
        with suppress(OSError):
            super().save(run, record)


class HidesAFailedWrite(CsvBackend):
    def write(self, run, entries, details, x_axis):
        with suppress(OSError, TrackerError):
            super().write(run, entries, details, x_axis)
