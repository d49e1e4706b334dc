"""Splits console output into its attempts, and finds their steps, with the help of the training's checkpoints."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice, pairwise, takewhile
from statistics import mode
from typing import Any

from exporters.entries.spool import Spool
from exporters.errors import SourceError
from exporters.matching.compare import entries_agree
from exporters.matching.index import SampleIndex
from exporters.matching.points import samples_of
from exporters.model import Entry
from exporters.precision import TWO_DECIMALS
from exporters.reader.discover import SourceFile
from exporters.reader.formats.console import FORMAT, JOBS, LOSS, PrintedJob, float_or_nan
from exporters.reader.formats.console.steps import JobSteps, Schedule
from exporters.reader.history import History, part_of
from exporters.reader.limits import Malformed
from exporters.reader.sources.failures import reading
from exporters.trainer import training_keys

_NOT_NAMED = "it holds console output, which is read only when named"
_NO_ENTRY = (
    "it is no Trainer state, and as console output it holds no entry such as {'loss': ...}: the job may have ended"
    " before its first, or its standard output may be in another file"
)


class _SavedState:
    def __init__(self, history: History) -> None:
        self.history = history

    @cached_property
    def _trained(self) -> list[tuple[int, float]]:
        entries = (entry for entry in self.history.entries if entry.step > 1 and training_keys(entry.keys))
        return [(entry.step, float_or_nan(entry.metrics.get("epoch"))) for entry in deque(entries, maxlen=5)]

    @cached_property
    def schedule(self) -> Schedule:
        gaps = [b - a for a, b in pairwise([0, *(step for step, _ in self._trained)]) if b > a]
        evaluated = [each.step for each in self.history.entries if any(key.startswith("eval_") for key in each.keys)]
        stated = _stated(self.history.fields)
        every = mode(reversed(gaps)) if gaps else stated.logging_steps
        return Schedule(every, math.gcd(*evaluated) or stated.eval_steps, stated.max_steps)

    def steps_of(self, printed: Sequence[Entry], job: PrintedJob) -> list[int]:
        """Those of the job's first entries, as far as it holds them."""
        agree = partial(entries_agree, precision=job.precision.least_exact(self.history.precision))
        starts = [number for number, entry in enumerate(self.history.entries) if agree(entry, printed[0])]
        pairs = zip(islice(self.history.entries, starts[0], None), printed) if len(starts) == 1 else ()
        return [saved.step for saved, _ in takewhile(lambda pair: agree(*pair), pairs)]

    def end_before(self, job: PrintedJob) -> tuple[int, float] | None:
        """The step and epoch of its last loss, if the job's first has about the epoch that would come next."""
        first = next((clue.epoch for clue in job.clues if clue.kind == LOSS), math.nan)
        step, epoch = self._trained[-1] if self._trained else (1, math.nan)
        error = job.precision.epoch + job.precision.relative * first + epoch / step / 2
        error += TWO_DECIMALS if epoch == round(epoch, 2) else 0
        is_next = abs(epoch * (1 + (self.schedule.logging_steps or 0) / step) - first) <= error
        return (step, epoch) if is_next else None


def place_printed(
    files: Mapping[SourceFile, History], params: Mapping[str, Any]
) -> tuple[dict[SourceFile, list[History]], list[SourceError]]:
    """The attempts of each file of console output, and an error for each attempt whose steps cannot be known."""
    printed = {file: history for file, history in files.items() if history.format is FORMAT}
    checkpoints = [_SavedState(history) for history in files.values() if not history.format.is_secondary]
    holders = _holders([history for file, history in printed.items() if file.root is None], checkpoints)
    placed: dict[SourceFile, list[History]] = {file: [] for file in printed}
    errors, spool = [], Spool()
    for file, whole in printed.items():
        if file.root is not None or not any(files.values()):
            errors.append(SourceError(file.location.label, _NO_ENTRY if file.root is None else _NOT_NAMED))
            continue
        if not whole:  # a job that was killed before its first entry
            placed[file].append(whole)
            continue
        jobs, entries = whole.fields[JOBS], whole.in_order()
        for number, job in enumerate(jobs, 1):
            own = list(islice(entries, len(job.clues)))
            planned = job.total or job.settings.get("Total optimization steps")
            try:
                with reading(file.location):
                    steps = _steps(
                        job,
                        own,
                        [_stated({**job.settings, "max_steps": planned}), _stated(params)],
                        holders.get(job, []),
                        checkpoints,
                    )
                    stepped = (entry._replace(step=step) for entry, step in zip(own, steps))
                    fields = {"max_steps": planned} if planned else {}
                    part = part_of(whole, stepped, spool, precision=job.precision, fields=fields)
                placed[file].append(replace(part, remarks=part.remarks + whole.remarks) if number == 1 else part)
            except SourceError as error:
                which = f"job {number} of {len(jobs)}: " if len(jobs) > 1 else ""
                errors.append(SourceError(error.source, which + error.cause))
    return placed, errors


def _steps(
    job: PrintedJob, own: list[Entry], stated: list[Schedule], holders: list[_SavedState], states: list[_SavedState]
) -> list[int]:
    """With the help of the checkpoint that holds the most of the job, or else of the one that it goes on from."""
    held = [(state.steps_of(own, job), state.schedule) for state in holders]
    saved, schedule = max(held, key=lambda pair: len(pair[0]), default=([], Schedule()))
    if saved and all(steps == saved for steps, _ in held if len(steps) == len(saved)):
        return JobSteps(job, [schedule, *stated], None).find(dict(enumerate(saved)))
    try:
        return JobSteps(job, stated, None).find({})
    except Malformed:
        ends = [(end, state.schedule) for state in states if (end := state.end_before(job))]
        if len({(step, schedule.logging_steps) for (step, _), schedule in ends}) != 1:
            raise
        return JobSteps(job, [*(schedule for _, schedule in ends), *stated], ends[0][0]).find({})


def _holders(outputs: list[History], states: list[_SavedState]) -> dict[PrintedJob, list[_SavedState]]:
    """For each job, the checkpoints that have the most values of its first entry."""
    index: SampleIndex[PrintedJob] = SampleIndex()
    for output in outputs:
        clues = ((job, clue) for job in output.fields[JOBS] for clue in job.clues)
        for (job, clue), entry in zip(clues, output.in_order()):
            if clue is job.clues[0]:
                index.add(job, (sample._replace(step=None) for sample in samples_of(entry)), job.precision)
    holders: dict[PrintedJob, dict[int, list[_SavedState]]] = defaultdict(dict)
    for state in states:
        for job, hits in index.hits(state.history.entries, state.history.precision).items():
            holders[job].setdefault(min(hits, 2), []).append(state)  # one value alone can agree by chance
    return {job: by_hits[max(by_hits)] for job, by_hits in holders.items()}


def _stated(settings: Mapping[str, Any]) -> Schedule:
    def whole(name: str) -> int | None:
        number = float_or_nan(settings.get(name))
        return int(number) if 1 <= number < 2**53 and number.is_integer() else None

    return Schedule(whole("logging_steps"), whole("eval_steps"), whole("max_steps"))
