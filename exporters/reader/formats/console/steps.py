"""The step of each entry that one job printed: from the bar, or by a count that the epochs confirm. Never a guess."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import mode
from typing import NamedTuple

from exporters.reader.formats.console import Clue, Kind, PrintedJob
from exporters.reader.limits import Malformed

_CHECKPOINT_TOO = "name the folder of its checkpoints too"


class Pace(NamedTuple):
    """Bounds on the epochs that one step takes."""

    least: float = 0.0
    most: float = math.inf
    slack: int = 0  # in steps: an epoch's last step can be a short one


class Schedule(NamedTuple):
    """What the output, a checkpoint or the user says of a training."""

    logging_steps: int | None = None
    eval_steps: int | None = None
    max_steps: int | None = None
    pace: Pace = Pace()
    first_loss_step: int | None = None


class JobSteps:
    def __init__(self, job: PrintedJob) -> None:
        self._job = job
        self._precision = job.precision
        self._losses = [clue for clue in job.clues if clue.kind is Kind.LOSS]

    def find(self, schedules: Sequence[Schedule]) -> list[int]:
        """The step of each printed entry. `schedules` has the most trusted first."""
        if self._job.states_steps:
            return [clue.stated.done for clue in self._job.clues if clue.stated]
        steps, pace = self._loss_steps(schedules)
        is_buffered = any((clue.bar_before or 0) > step for clue, step in zip(self._losses, steps))
        found: list[int] = []
        passed, has_ended = 0, False
        for clue in self._job.clues:
            if clue.kind is Kind.LOSS:
                found.append(steps[passed])
                passed += 1
            elif has_ended:
                found.append(found[-1])
            else:
                until = steps[passed] if passed < len(steps) else 2**62
                previous = self._job.clues[len(found) - 1] if found else None
                between = range(found[-1] if found else 0, until + 1)
                is_late = is_buffered and clue.kind is Kind.EVALUATION and clue.bar_before != between.start
                trusted = Clue(clue.kind, clue.epoch) if is_late else clue  # the bar may have moved on
                found.append(self._other_step(trusted, previous, between, pace, schedules))
                has_ended = clue.kind is Kind.SUMMARY
        return found

    def error_of(self, epoch: float) -> float:
        return max(self._precision.epoch, self._precision.relative * epoch)

    def _loss_steps(self, schedules: Sequence[Schedule]) -> tuple[list[int], Pace | None]:
        if not self._losses:
            return [], next((each.pace for each in schedules if each.pace.least), None)
        if drawn := self._drawn_steps():
            return drawn, self._pace(drawn, Pace())
        of_checkpoint = next((each.pace for each in schedules if each.first_loss_step), Pace())
        for schedule in schedules:
            if placed := self._snapped(schedule.logging_steps, of_checkpoint):
                return placed
        known = next((each.pace for each in schedules if each.pace.least), Pace())
        for schedule in schedules:
            if placed := self._counted(schedule, known):
                return placed
        if placed := self._snapped(self._usual_gap(), of_checkpoint) or self._counted_by_pace(known):
            return placed
        if stated := next((each.logging_steps for each in schedules if each.logging_steps), None):
            raise Malformed(
                f"its steps cannot be known: its epochs do not confirm a loss every {stated} steps, as when lines are"
                f" missing or too few; give the whole output with its progress bars, or {_CHECKPOINT_TOO}"
            )
        raise Malformed(
            "its steps cannot be known: no progress bar shows them, and no source is a checkpoint of its training;"
            f" {_CHECKPOINT_TOO}, or give --param logging_steps=N"
        )

    def _drawn_steps(self) -> list[int] | None:
        """The losses' steps as the bar shows them, if it moves between any two: buffered output arrives in bursts."""
        steps = [clue.bar_before for clue in self._losses if clue.bar_before and clue.bar_before == clue.bar_after]
        last = self._losses[-1]
        if len(steps) == len(self._losses) - 1 >= 2 and last.bar_after is None:  # it ends before the bar is redrawn
            expected = 2 * steps[-1] - steps[-2]
            steps += [expected] if self._pace([*steps, expected], Pace()) else []
        return steps if len(steps) == len(self._losses) and _rises(steps) else None

    def _usual_gap(self) -> int | None:
        bars = [clue.bar_before for clue in self._losses if clue.bar_before]
        gap = mode(later - earlier for earlier, later in pairwise(bars)) if len(bars) > 2 else 0
        return gap if gap > 0 and 2 * sum(bar % gap == 0 for bar in bars) > len(bars) else None

    def _snapped(self, every: int | None, known: Pace) -> tuple[list[int], Pace] | None:
        """The bar's steps rounded up to the logging interval, with their pace. A bar can be behind."""
        if not every or self._ends_in_a_burst():
            return None
        for logs_first_step in (False, True):
            steps = [0]
            for clue in self._losses:
                if clue.bar_before is None:
                    return None
                step = _round_up(max(clue.bar_before, steps[-1] + 1), 1 if logs_first_step and not steps[-1] else every)
                if clue.bar_after is not None and step > clue.bar_after:
                    break
                steps.append(step)
            else:
                if pace := self._pace(steps[1:], known):
                    return steps[1:], pace
        return None

    def _ends_in_a_burst(self) -> bool:
        """True if several losses follow the last bar, as when a buffer is emptied as the job dies."""
        return sum(clue.bar_after is None for clue in self._losses) > 1

    def _counted(self, schedule: Schedule, known: Pace) -> tuple[list[int], Pace] | None:
        every = schedule.logging_steps
        if not every or not (known.least or self._losses[0].epoch < self._losses[-1].epoch):
            return None
        for slack in (0, 1):
            for starts in self._starts(schedule, every, known):
                counts = (self._count_from(start, every) for start in starts)
                fitting = [(steps, pace) for steps in counts if (pace := self._pace_with(steps, known, slack))]
                if fitting:
                    return fitting[0] if len(fitting) == 1 else None
        return None

    def _starts(self, schedule: Schedule, every: int, known: Pace) -> Iterator[set[int]]:
        """Steps that the first loss may have. Within one set, only one may fit."""
        if resumed := self._job.settings.get("from global step"):
            yield {_round_up(resumed + 1, every)}
        elif schedule.first_loss_step:
            yield {schedule.first_loss_step}
        else:
            yield {every}
            yield {1}  # logging_first_step
            first, last = self._losses[0].epoch, self._losses[-1].epoch
            between_losses = known.least * every or (last - first) / (len(self._losses) - 1)
            nearest = round(min(first / between_losses, 2**40))
            yield {count * every for count in (nearest - 1, nearest, nearest + 1) if count > 0}

    def _count_from(self, start: int, every: int) -> list[int]:
        second = _round_up(start + 1, every)
        return [start, *range(second, second + (len(self._losses) - 1) * every, every)]

    def _counted_by_pace(self, known: Pace) -> tuple[list[int], Pace] | None:
        if not known.least or len(self._losses) < 2:
            return None
        between_losses = (self._losses[-1].epoch - self._losses[0].epoch) / (len(self._losses) - 1)
        nearest = round(min(between_losses / known.least, 2**40))
        tried = (self._counted(Schedule(every), known) for every in range(max(nearest - 2, 1), nearest + 2))
        fitting = list(filter(None, tried))
        return fitting[0] if len(fitting) == 1 else None

    def _pace(self, steps: list[int], known: Pace) -> Pace | None:
        return self._pace_with(steps, known, 0) or self._pace_with(steps, known, 1)

    def _pace_with(self, steps: list[int], known: Pace, slack: int) -> Pace | None:
        """The pace that gives these steps their epochs, if any does."""
        least, most = known.least, known.most
        for step, clue in zip(steps, self._losses):
            error = self.error_of(clue.epoch)
            play = slack if clue.epoch > 1 else 0
            least = max(least, (clue.epoch - error) / (step + play))
            most = min(most, (clue.epoch + error) / max(step - play, 1))
        return Pace(least, most, slack) if least <= most else None

    def _other_step(
        self, clue: Clue, previous: Clue | None, between: range, pace: Pace | None, schedules: Sequence[Schedule]
    ) -> int:
        possible = self._steps_at(clue.epoch, between, pace)
        if clue.bar_before is not None and clue.bar_before in possible and clue.bar_after in (None, clue.bar_before):
            return clue.bar_before
        if len(possible) == 1:
            return possible[0]
        epoch_shows_steps = pace is not None and 2 * self.error_of(clue.epoch) < pace.least
        if previous and previous.epoch == clue.epoch and epoch_shows_steps:
            return between.start
        if clue.epoch == 0 and previous is None:  # eval_on_start
            return 0
        is_summary = clue.kind is Kind.SUMMARY
        for schedule in schedules:
            every = schedule.max_steps if is_summary else schedule.eval_steps
            if every and len(due := range(_round_up(possible.start, every), possible.stop, every)) == 1:
                return due[0]
        if clue.bar_before is not None and clue.bar_before in possible:
            return clue.bar_before
        what, setting = ("final summary", "max_steps") if is_summary else ("evaluation", "eval_steps")
        raise Malformed(
            f"the step of its {what} at epoch {clue.epoch:g} cannot be known;"
            f" {_CHECKPOINT_TOO}, or give --param {setting}=N"
        )

    def _steps_at(self, epoch: float, between: range, pace: Pace | None) -> range:
        if pace is None or not pace.least:
            return between
        error = self.error_of(epoch)
        first = math.ceil(min((epoch - error) / pace.most, between.stop)) - pace.slack
        last = math.floor(min((epoch + error) / pace.least, between.stop)) + pace.slack
        return range(max(first, between.start), min(last + 1, between.stop))


def _round_up(step: int, every: int) -> int:
    return -(-step // every) * every


def _rises(steps: list[int]) -> bool:
    return all(earlier < later for earlier, later in pairwise(steps))
