"""Between parsing and grouping: gives console output its steps, and makes one file of each job in it."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice, pairwise
from statistics import mode
from typing import Any, NamedTuple

from exporters.errors import SourceError
from exporters.reader.formats import console
from exporters.reader.formats.console import JOBS, Job
from exporters.reader.formats.contract import Logged
from exporters.reader.history import History, rebuilt
from exporters.reader.runs.files import ParsedFile
from exporters.reader.runs.printed_steps import JobSteps, Pace, Schedule
from exporters.reader.sources.failures import reading
from exporters.support.spool import Spool


class _Loss(NamedTuple):
    step: int
    epoch: float
    loss: float
    others: tuple[float, ...]  # four digits of a loss alone can agree by chance


def _loss_at(step: int, metrics: Mapping[str, Any]) -> _Loss:
    others = tuple(_float(metrics.get(key) or 0) for key in ("learning_rate", "grad_norm"))
    return _Loss(step, _float(metrics.get("epoch")), _float(metrics["loss"]), others)


class _Checkpoint:
    def __init__(self, history: History) -> None:
        self._history = history

    @cached_property
    def _losses(self) -> list[_Loss]:
        losses = (_loss_at(entry.step, entry.metrics) for entry in self._history.entries if "loss" in entry.keys)
        return [each for each in losses if each.step and 0 < each.epoch < math.inf]

    @cached_property
    def _schedule(self) -> Schedule:
        steps = [0, *(each.step for each in self._losses if each.step > 1)]
        gaps = [later - earlier for earlier, later in pairwise(steps) if later > earlier]
        evaluated = [
            entry.step for entry in self._history.entries if any(key.startswith("eval_") for key in entry.keys)
        ]
        stated = _stated(self._history.fields)
        last = self._losses[-1]
        error = 0.005 if last.epoch == round(last.epoch, 2) else last.epoch / last.step
        pace = Pace(max(last.epoch - error, 0) / last.step, (last.epoch + error) / last.step)
        every = mode(reversed(gaps)) if gaps else stated.logging_steps
        return Schedule(every, math.gcd(*evaluated) or stated.eval_steps, stated.max_steps, pace)

    def shared_with(self, job: Job) -> Schedule | None:
        """If it holds the job's first loss."""
        printed, precision = _loss_at(0, job.first_loss), job.precision
        close = partial(math.isclose, rel_tol=precision.relative, abs_tol=precision.absolute)
        for each in self._losses if printed.loss else ():
            same_values = close(each.loss, printed.loss) and all(map(close, each.others, printed.others))
            if same_values and close(each.epoch, printed.epoch, abs_tol=precision.epoch):
                return self._schedule._replace(first_loss_step=each.step)
        return None

    def continued_by(self, job: Job) -> Schedule | None:
        """If the job's first loss has the epoch of the one that would come next."""
        if not self._losses or not (every := self._schedule.logging_steps):
            return None
        epoch, precision, pace = _float(job.first_loss["epoch"]), job.precision, self._schedule.pace
        step = (self._losses[-1].step // every + 1) * every
        error = max(precision.epoch, precision.relative * epoch)
        is_next = step * pace.least - error <= epoch <= step * pace.most + error
        return self._schedule._replace(first_loss_step=step) if is_next else None


def place_printed(files: list[ParsedFile], params: Mapping[str, Any]) -> tuple[list[ParsedFile], list[SourceError]]:
    checkpoints = [_Checkpoint(file.history) for file in files if not file.history.precision.is_coarse]
    placed, errors = [], []
    spool = Spool()
    for file in files:
        if file.history.format is not console.FORMAT:
            placed.append(file)
            continue
        if file.found.root is not None:
            errors.append(
                SourceError(file.found.location.label, "it holds console output, which is read only when named")
            )
            continue
        jobs, entries = file.history.fields[JOBS], file.history.in_order()
        for number, job in enumerate(jobs, 1):
            own = islice(entries, len(job.clues))
            try:
                with reading(file.found.location):
                    steps = JobSteps(job).find([*_schedules(job, checkpoints), _stated(params)])
                    logged = (Logged({**entry.metrics, "step": step}) for entry, step in zip(own, steps))
                    history = rebuilt(_blank(file.history, job, is_first=number == 1), logged, spool)
                placed.append(replace(file, history=history))
            except SourceError as error:
                which = f"job {number} of {len(jobs)}: " if len(jobs) > 1 else ""
                errors.append(SourceError(error.source, which + error.cause))
                deque(own, maxlen=0)
    return placed, errors


def _blank(whole: History, job: Job, is_first: bool) -> History:
    planned = job.total or job.settings.get("Total optimization steps")
    history = History(whole.location, whole.format, job.precision, fields={"max_steps": planned} if planned else {})
    if is_first:
        history.remarks += whole.remarks
    return history


def _schedules(job: Job, checkpoints: list[_Checkpoint]) -> Iterator[Schedule]:
    if job.first_loss:
        related = [schedule for each in checkpoints if (schedule := each.shared_with(job))]
        related = related or [schedule for each in checkpoints if (schedule := each.continued_by(job))]
        if len({(each.logging_steps, each.first_loss_step) for each in related}) == 1:
            yield from dict.fromkeys(related)
    printed = _stated({**job.settings, "max_steps": job.total or job.settings.get("Total optimization steps")})
    examples, batch = job.settings.get("examples"), job.settings.get("Total train batch size")
    if examples and batch:  # versions differ in how they round
        printed = printed._replace(pace=Pace(1 / math.ceil(examples / batch), 1 / max(examples // batch, 1)))
    yield printed


def _stated(settings: Mapping[str, Any]) -> Schedule:
    def whole(name: str) -> int | None:
        number = _float(settings.get(name))
        return int(number) if 1 <= number < 2**53 and number.is_integer() else None

    return Schedule(whole("logging_steps"), whole("eval_steps"), whole("max_steps"))


def _float(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
