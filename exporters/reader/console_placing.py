"""Splits console output into its attempts, and finds their steps, with the help of the training's checkpoints."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import islice, pairwise
from statistics import mode
from typing import Any

from exporters.entries.spool import Spool
from exporters.errors import SourceError
from exporters.matching.compare import entries_agree
from exporters.matching.index import SampleIndex
from exporters.matching.points import samples_of
from exporters.model import Entry
from exporters.reader.discover import SourceFile
from exporters.reader.formats.console import FORMAT, JOBS, Kind, PrintedJob, float_or_nan
from exporters.reader.formats.console.steps import JobSteps, Pace, Schedule
from exporters.reader.history import History, part_of
from exporters.reader.sources.failures import reading
from exporters.trainer import training_keys

_NO_ENTRY = (
    "it is no Trainer state, and as console output it holds no entry such as {'loss': ...}: the job may have ended"
    " before its first, or its standard output may be in another file"
)


class _SavedState:
    def __init__(self, history: History) -> None:
        self.history = history

    def _trained(self) -> Iterator[Entry]:
        trained = (entry for entry in self.history.entries if entry.step and training_keys(entry.keys))
        return (entry for entry in trained if 0 < _epoch(entry) < math.inf)

    @cached_property
    def _last(self) -> Entry | None:
        return next(iter(deque(self._trained(), maxlen=1)), None)

    @cached_property
    def _schedule(self) -> Schedule:
        steps = [0, *(entry.step for entry in self._trained() if entry.step > 1)]
        gaps = [later - earlier for earlier, later in pairwise(steps) if later > earlier]
        evaluated = [each.step for each in self.history.entries if any(key.startswith("eval_") for key in each.keys)]
        stated = _stated(self.history.fields)
        step, epoch = (self._last.step, _epoch(self._last)) if self._last else (1, 0.0)
        error = 0.005 if epoch == round(epoch, 2) else epoch / step
        pace = Pace(max(epoch - error, 0) / step, (epoch + error) / step)
        every = mode(reversed(gaps)) if gaps else stated.logging_steps
        return Schedule(every, math.gcd(*evaluated) or stated.eval_steps, stated.max_steps, pace)

    def holding(self, first: Entry, job: PrintedJob) -> Schedule | None:
        """The checkpoint's schedule, if it holds the job's first training entry."""
        precision = job.precision.least_exact(self.history.precision)
        step = next((entry.step for entry in self._trained() if entries_agree(entry, first, precision)), None)
        return None if step is None else self._schedule._replace(first_loss_step=step)

    def continued_by(self, first: Entry, job: PrintedJob) -> Schedule | None:
        """The checkpoint's schedule, if the job's first training entry has the epoch that would come next."""
        if not self._last or not (every := self._schedule.logging_steps):
            return None
        epoch, precision, pace = _epoch(first), job.precision, self._schedule.pace
        step = (self._last.step // every + 1) * every
        error = max(precision.epoch, precision.relative * epoch)
        is_next = step * pace.least - error <= epoch <= step * pace.most + error
        return self._schedule._replace(first_loss_step=step) if is_next else None


def place_printed(
    files: Mapping[SourceFile, History], params: Mapping[str, Any]
) -> tuple[dict[SourceFile, list[History]], list[SourceError]]:
    """The attempts of each file of console output, and an error for each attempt whose steps cannot be known."""
    printed = {file: history for file, history in files.items() if history.format is FORMAT}
    checkpoints = [_SavedState(history) for history in files.values() if not history.format.is_secondary]
    related = _related_schedules([history for file, history in printed.items() if file.root is None], checkpoints)
    placed: dict[SourceFile, list[History]] = {file: [] for file in printed}
    errors, spool = [], Spool()
    for file, whole in printed.items():
        if file.root is not None:
            errors.append(SourceError(file.location.label, "it holds console output, which is read only when named"))
            continue
        if not whole and any(files.values()):  # a job that was killed before its first entry
            placed[file].append(whole)
            continue
        if not whole:
            errors.append(SourceError(file.location.label, _NO_ENTRY))
            continue
        jobs, entries = whole.fields[JOBS], whole.in_order()
        for number, job in enumerate(jobs, 1):
            own, planned = islice(entries, len(job.clues)), job.total or job.settings.get("Total optimization steps")
            try:
                with reading(file.location):
                    steps = JobSteps(job).find([*related.get(job, ()), _printed(job, planned), _stated(params)])
                    stepped = (entry._replace(step=step) for entry, step in zip(own, steps))
                    fields = {"max_steps": planned} if planned else {}
                    part = part_of(whole, stepped, spool, precision=job.precision, fields=fields)
                placed[file].append(replace(part, remarks=part.remarks + whole.remarks) if number == 1 else part)
            except SourceError as error:
                which = f"job {number} of {len(jobs)}: " if len(jobs) > 1 else ""
                errors.append(SourceError(error.source, which + error.cause))
                deque(own, maxlen=0)
    return placed, errors


def _related_schedules(outputs: list[History], checkpoints: list[_SavedState]) -> dict[PrintedJob, list[Schedule]]:
    """For each job, those of the checkpoints that hold or precede its first training entry, if they agree."""
    firsts: dict[PrintedJob, Entry] = {}
    for output in outputs:
        clues = ((job, clue) for job in output.fields[JOBS] for clue in job.clues)
        for (job, clue), entry in zip(clues, output.in_order()):
            if clue.kind is Kind.LOSS:
                firsts.setdefault(job, entry)
    index: SampleIndex[PrintedJob] = SampleIndex()
    for job, first in firsts.items():
        index.add(job, (sample._replace(step=None) for sample in samples_of(first)), job.precision)
    holders = defaultdict(list)
    for checkpoint in checkpoints:
        for job, hits in index.hits(checkpoint.history.entries, checkpoint.history.precision).items():
            holders[job].append((hits, checkpoint))
    related = {}
    for job, first in firsts.items():
        enough = min(2, max((hits for hits, _ in holders[job]), default=0))  # one value alone can agree by chance
        likeliest = [each for hits, each in holders[job] if hits >= enough]
        schedules = [schedule for each in likeliest if (schedule := each.holding(first, job))]
        schedules = schedules or [schedule for each in checkpoints if (schedule := each.continued_by(first, job))]
        if len({(each.logging_steps, each.first_loss_step) for each in schedules}) == 1:
            related[job] = list(dict.fromkeys(schedules))
    return related


def _printed(job: PrintedJob, planned: int | None) -> Schedule:
    printed = _stated({**job.settings, "max_steps": planned})
    examples, batch = job.settings.get("examples"), job.settings.get("Total train batch size")
    if examples and batch:  # versions differ in how they round
        printed = printed._replace(pace=Pace(1 / math.ceil(examples / batch), 1 / max(examples // batch, 1)))
    return printed


def _stated(settings: Mapping[str, Any]) -> Schedule:
    def whole(name: str) -> int | None:
        number = float_or_nan(settings.get(name))
        return int(number) if 1 <= number < 2**53 and number.is_integer() else None

    return Schedule(whole("logging_steps"), whole("eval_steps"), whole("max_steps"))


def _epoch(entry: Entry) -> float:
    return float_or_nan(entry.metrics.get("epoch"))
