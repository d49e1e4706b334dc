"""Decides which run a coarse file is of, wherever it lies. A wrong match is worse than none."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import chain

from exporters.model import Entry
from exporters.precision import FLOAT32, Precision
from exporters.reader.history import History
from exporters.reader.runs.files import ParsedFile, RunFiles
from exporters.reader.runs.trails import LossIndex, Overlap, Trail, agree
from exporters.telling import SEVERAL, conflicting_traits, is_telling

_WRITER = re.compile(r"tfevents\.\d+\.(?P<host_and_process>.+\.\d+)\.\d+$")
_ENOUGH_TO_RESUME = 2  # losses that a job's very first steps repeat


class _Evidence(IntEnum):
    NONE = 0
    FOLDER = 1  # it goes on where the run stopped, in the same output folder
    RETRAINED = 2  # it resumed, and got the same losses in other times
    LOSSES = 3
    TIMING = 4


@dataclass(eq=False)
class _Training:
    run: RunFiles
    saved: Trail | None  # of its state and log; None if it has only coarse files
    jobs: list[ParsedFile] = field(default_factory=list)

    @property
    def output_dir(self) -> str:
        known = (self.run.side.params.get("output_dir"), *(job.output_dir for job in self.jobs))
        return next((str(each) for each in known if each), "")

    def evidence_for(self, file: ParsedFile) -> _Evidence:
        if conflicting_traits(self.run.traits, file.traits, SEVERAL):
            return _Evidence.NONE
        same_folder = self._same_folder(file)
        if self.saved and file.trail.first_step <= self.saved.last_step:
            finished_otherwise = file.trail.ended_at is not None and _parts_from(self.saved, file.trail)
            return _Evidence.NONE if finished_otherwise else _evidence(self.saved, file.trail, same_folder)
        by_values = max((_evidence(job.trail, file.trail, same_folder) for job in self.jobs), default=_Evidence.NONE)
        return by_values or (_Evidence.FOLDER if same_folder and self._is_resumed_by(file) else _Evidence.NONE)

    def _same_folder(self, file: ParsedFile) -> bool | None:
        if self.output_dir and file.output_dir:
            return self.output_dir == file.output_dir
        path = file.found.location.path
        lies_within = any(path.startswith(f"{folder.path}/") for folder in self.run.folders)
        return True if self.saved and lies_within and file.history.format.has_wall_clock else None

    def _is_resumed_by(self, file: ParsedFile) -> bool:
        trails = [job.trail for job in self.jobs] + ([self.saved] if self.saved else [])
        interval = file.trail.interval or max(trail.interval or 0 for trail in trails)
        begins_in_reach = file.trail.first_step <= max(trail.last_step for trail in trails) + interval
        begins_later = file.trail.begins_late and file.trail.first_step > min(trail.first_step for trail in trails)
        is_older = any(0 < file.began_ms < job.began_ms for job in self.jobs)
        return begins_in_reach and begins_later and not is_older


def _evidence(held: Trail, job: Trail, same_folder: bool | None) -> _Evidence:
    overlap = Overlap.of(held, job)
    shared = overlap.telling_losses(before=overlap.parts_at)
    if overlap.parts and job.ended_at is not None and job.last_step <= held.last_step:
        return _Evidence.NONE  # it finished, so nothing of it was trained again
    is_abandoned_or_same = not overlap.parts or job.ended_at is None
    if shared and overlap.shares_a_timing and is_abandoned_or_same:
        return _Evidence.TIMING
    shares_enough = shared >= SEVERAL or _shares_all_of_a_few(held, job, overlap)
    if shares_enough and is_abandoned_or_same and _losses_suffice(held, job, overlap, same_folder):
        return _Evidence.LOSSES
    resumes = job.begins_late and job.first_step > held.first_step and same_folder is not False
    if resumes and not overlap.parts_in_values and overlap.telling_losses() >= _ENOUGH_TO_RESUME:
        return _Evidence.RETRAINED
    return _Evidence.NONE


def _shares_all_of_a_few(held: Trail, job: Trail, overlap: Overlap) -> bool:
    """By default a first checkpoint has one loss. That can agree by chance, but hardly with its gradient's norm too."""
    has_all = not overlap.parts and overlap.telling_losses() == len(held.losses)
    has_trained = max(held.losses, default=0) > 1  # a sweep's siblings share their first step
    precision = held.precision.coarsest(job.precision)
    same_norm = is_telling(held.first_grad_norm) and agree("", held.first_grad_norm, job.first_grad_norm, precision)
    return has_all and has_trained and same_norm


def _losses_suffice(held: Trail, job: Trail, overlap: Overlap, same_folder: bool | None) -> bool:
    if overlap.parts:  # a repeat parts only in its timings, and a sweep's sibling has its own folder
        return bool(same_folder) and overlap.parts_in_values
    shorter, longer = sorted((held, job), key=lambda trail: trail.last_step)
    if shorter.ended_at is not None and shorter.last_step < longer.last_step:
        return bool(same_folder)  # as in a sweep over the number of epochs
    return same_folder is not False


class _Trainings:
    def __init__(self, runs: Iterable[RunFiles]) -> None:
        self.all: list[_Training] = []
        self._losses = LossIndex()
        self._by_folder: defaultdict[str, set[int]] = defaultdict(set)
        for run in runs:
            saved = _saved_trail(run)
            self._losses.add(saved, len(self.all))
            for folder in (run.side.params.get("output_dir"), *(each.path for each in run.folders)):
                self._by_folder[str(folder)].add(len(self.all))
            self.all.append(_Training(run, saved))

    def place(self, file: ParsedFile) -> None:
        home = self._home_of(file)
        if home is not None:
            self.all[home].run.witnesses.append(file)
        elif file.is_named:
            home = len(self.all)
            self.all.append(_Training(RunFiles([file], file.traits), None))
        else:
            return
        self.all[home].jobs.append(file)
        self._losses.add(file.trail, home)
        if file.output_dir:
            self._by_folder[file.output_dir].add(home)

    def _home_of(self, file: ParsedFile) -> int | None:
        candidates = set(self._losses.likeliest(file.trail))
        if file.trail.begins_late:
            above = file.found.location.parent
            for folder in (file.output_dir, above.path, above.parent.path, above.parent.parent.path):
                candidates |= self._by_folder.get(folder, set())
        evidence = {each: self.all[each].evidence_for(file) for each in sorted(candidates)}
        best = max(evidence.values(), default=_Evidence.NONE)
        homes = [each for each in evidence if best and evidence[each] == best]
        if best == _Evidence.TIMING:  # branches share the job that they began with
            return min(homes, key=lambda each: _parts_from(self.all[each].saved, file.trail))
        return homes[0] if len(homes) == 1 else None


def _parts_from(saved: Trail | None, job: Trail) -> bool:
    return saved is not None and Overlap.of(saved, job).parts


def _saved_trail(run: RunFiles) -> Trail:
    state = run.head.history
    if not run.logs:
        return Trail(state.in_order(), state.precision)
    log = run.logs[0].history
    tail = (entry for entry in log.in_order() if entry.step > state.last_step)
    return Trail(chain(state.in_order(), tail), state.precision.coarsest(log.precision))


def with_witnesses(runs: list[RunFiles], coarse: list[ParsedFile]) -> list[RunFiles]:
    """Gives each run its coarse files. Those that were named, and are of no run, make runs of their own."""
    if not coarse:
        return runs
    trainings = _Trainings(runs)
    trained = [file for file in coarse if file.trail.losses]
    for file in sorted(trained, key=_order_of_placing):
        trainings.place(file)
    endings = {_ending(job): each.run for each in trainings.all for job in each.jobs if job.trail.ended_at is not None}
    alone = []
    for file in (file for file in coarse if not file.trail.losses):
        if _WRITER.search(file.found.location.name) and (run := endings.get(_ending(file))):
            run.witnesses.append(file)
        elif file.is_named:
            alone.append(RunFiles([file], file.traits))
    for each in trainings.all:
        each.run.witnesses = oldest_first(each.run.witnesses)
    return [each.run for each in trainings.all] + alone


def oldest_first(files: list[ParsedFile]) -> list[ParsedFile]:
    if all(file.began_ms for file in files):
        return sorted(files, key=lambda file: file.began_ms)
    return sorted(files, key=lambda file: (file.trail.first_step, file.modified, file.found.location.path))


def _order_of_placing(file: ParsedFile) -> tuple[int, bool, float, int, str]:
    """Each leg after the one that it resumes. Of copies, the first names the run."""
    trail = file.trail
    return trail.first_step, not file.is_named, trail.precision.relative, -trail.last_step, file.found.location.path


def _ending(file: ParsedFile) -> object:
    """The callback closes its file when training ends, so the same process opens another for a last evaluation."""
    location = file.found.location
    writer = _WRITER.search(location.name)
    return location.parent, writer and writer["host_and_process"], file.trail.last_step


class Probe:
    """Says from an event file's first few entries whether the rest is worth reading."""

    def __init__(self, histories: Iterable[History]) -> None:
        self._losses = LossIndex()
        self._reaches: set[int] = set()
        for history in histories:
            self.add(history)

    def add(self, history: History) -> None:
        """A file that was read may be continued by the next, so give files oldest first and add each."""
        trail = Trail(history.entries, history.precision)
        self._losses.add(trail, 0)
        self._reaches.add(trail.last_step)

    def may_belong(self, first_entries: Iterable[Entry], may_be_resumed: bool = True) -> bool:
        trail = Trail(first_entries, Precision(relative=FLOAT32))
        if not trail.losses or self._losses.likeliest(trail):
            return True
        resumed_at = trail.first_step - (trail.interval or trail.first_step)
        return may_be_resumed and trail.begins_late and any(resumed_at <= reach for reach in self._reaches)
