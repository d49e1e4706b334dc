"""Proposes steps for the entries that one job printed, and accepts them only if they alone fit its epochs."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from exporters.reader.formats.console import LOSS, SUMMARY, PrintedJob
from exporters.reader.formats.console.epochs import EpochLength, Position, epoch_lengths, fitting
from exporters.reader.limits import Malformed

Steps = Mapping[int, int]  # by the number of the entry
_MOST_TRIED = 20  # logging intervals
_MOST_STEPS = 1000  # that are tried for one evaluation
_ADVICE = "give the whole output with its progress bars, or name the folder of its checkpoints too"


class Schedule(NamedTuple):
    """What the output, a checkpoint or the user says of a training."""

    logging_steps: int | None = None
    eval_steps: int | None = None
    max_steps: int | None = None


class JobSteps:
    def __init__(self, job: PrintedJob, schedules: Sequence[Schedule], before: tuple[int, float] | None) -> None:
        """`schedules` has the most trusted first. `before` is the step and epoch of a checkpoint that it resumed."""
        self._job, self._schedules, self._precision = job, schedules, job.precision
        summary = next((number for number, clue in enumerate(job.clues) if clue.kind == SUMMARY), len(job.clues))
        self._clues = job.clues[: summary + 1]  # what follows the summary is at its step
        self._losses = [number for number, clue in enumerate(self._clues) if clue.kind == LOSS]
        self._before = [self._position(*before)] if before else []
        self._last_epoch = self._position(0, self._clues[-1].epoch).most_epoch

    def find(self, saved: Steps) -> list[int]:
        """The step of each printed entry. `saved` has those of the entries that a checkpoint holds."""
        if self._job.states_steps:
            return [clue.stated.done for clue in self._job.clues if clue.stated]
        steps = {number: step for number, step in saved.items() if number < len(self._clues)}
        if len(steps) < len(self._clues):
            proposals = ({**drawn, **steps} for drawn in self._drawn())
            known = next((each for each in proposals if self._lengths(each)), steps)
            steps = self._with_the_rest(self._with_losses(known))
        return [steps[min(number, len(steps) - 1)] for number in range(len(self._job.clues))]

    def _position(self, step: int, epoch: float) -> Position:
        error = max(self._precision.epoch, self._precision.relative * epoch, 1e-9)
        return Position(step, epoch - error, epoch + error)

    def _lengths(self, steps: Steps) -> list[EpochLength]:
        """The check. It is empty if the steps are out of order, ahead of the bar, or do not fit the epochs."""
        placed = [(step, self._clues[number]) for number, step in sorted(steps.items())]
        if len({(step, clue.kind) for step, clue in placed}) < len(placed):
            return []
        if any(clue.bar_after is not None and step > clue.bar_after for step, clue in placed):
            return []
        if any(a > b or (a == b and one.epoch != other.epoch) for (a, one), (b, other) in pairwise(placed)):
            return []
        positions = [self._position(step, clue.epoch) for step, clue in placed]
        return epoch_lengths(self._before + positions, self._last_epoch)

    def _drawn(self) -> Iterator[Steps]:
        """What the bars propose, the fullest first."""
        job, clues = self._job, self._clues
        if len(job.redraws) == len(clues):
            yield dict(enumerate(job.redraws))
        end = {len(clues) - 1: job.end} if job.end and clues[-1].kind == SUMMARY else {}
        still = {n: c.bar_after for n, c in enumerate(clues) if c.bar_after is not None and c.bar_after == c.bar_before}
        if 2 * len(still) > len(clues):
            yield still | end
        yield end

    def _with_losses(self, known: Steps) -> Steps:
        if all(number in known for number in self._losses):
            return known
        stated = [each.logging_steps for each in self._schedules if each.logging_steps]
        for intervals in (*([each] for each in stated), self._intervals(known)):
            counts = [steps for every in intervals for steps in self._counted(every, known)]
            if not counts and len(intervals) == 1 and intervals[0] in stated:
                counts = self._rounded_up(intervals[0], known)
            if len(counts) == 1:
                return counts[0]
        if stated:
            cause = f"its epochs do not confirm a loss every {stated[0]} steps, or do not show where it began"
            raise Malformed(f"its steps cannot be known: {cause}; {_ADVICE}")
        cause = "no progress bar or checkpoint shows steps that fit its epochs"
        raise Malformed(f"its steps cannot be known: {cause}; {_ADVICE}, or give --param logging_steps=N")

    def _intervals(self, known: Steps) -> range:
        """The logging intervals that the known steps leave possible, if they are few."""
        lengths, gaps = self._lengths(known), len(self._losses) - 1
        if not lengths or not gaps:
            return range(0)
        first, last = (self._position(0, self._clues[self._losses[at]].epoch) for at in (0, -1))
        least = (last.least_epoch - first.most_epoch) * (min(each.least for each in lengths) - 1) / gaps
        most = (last.most_epoch - first.least_epoch) * (max(each.most for each in lengths) + 1) / gaps
        return range(max(int(least) - 1, 1), int(most) + 3) if 0 <= most - least < _MOST_TRIED else range(0)

    def _counted(self, every: int, known: Steps) -> list[Steps]:
        """The ways that fit to put a loss at each multiple of `every`. There are several unless the start is shown."""
        job, losses = self._job, self._losses
        latest = _round_up(job.first_step_by, every) if job.first_step_by else 2**53

        def count(first: int) -> Steps | None:
            steps = dict(zip(losses, (max(first + at * every, 1) for at in range(len(losses)))))
            is_possible = 0 <= first <= latest and steps[losses[0]] > job.settings.get("from global step", 0)
            is_possible = is_possible and known.items() <= {**known, **steps}.items() and bool(first or every > 1)
            return {**known, **steps} if is_possible and self._lengths({**known, **steps}) else None

        begin, end = self._clues[losses[0]].epoch, self._clues[losses[-1]].epoch
        likely = [begin / (end - begin) * (len(losses) - 1) * every] if end > begin else []
        likely += [begin * each.least for each in self._lengths(known)[:1]]
        likely += islice((known[number] - at * every for at, number in enumerate(losses) if number in known), 1)
        nearby = {round(min(step, latest) / every) + off for step in (0, latest, *likely) for off in (-1, 0, 1)}
        found = [at for at in nearby if count(at * every)]  # 0 stands for logging_first_step
        return [steps for at in {at + off for at in found[:2] for off in (-1, 0, 1)} if (steps := count(at * every))]

    def _rounded_up(self, every: int, known: Steps) -> list[Steps]:
        """For output with lines missing: the bar before each loss, which can lag, at the next multiple of `every`."""
        steps = {number: _round_up(self._clues[number].bar_before or 0, every) for number in self._losses} | dict(known)
        is_live = len(steps) > 1 and self._clues[self._losses[0]].bar_after
        return [steps] if is_live and all(steps.values()) and self._lengths(steps) else []

    def _with_the_rest(self, known: Steps) -> dict[int, int]:
        """Adds the evaluations and the summary, by their epochs alone or else at the multiples of `eval_steps`."""
        for every in (1, *(each.eval_steps for each in self._schedules if each.eval_steps)):
            steps, lengths = dict(known), self._lengths(known)
            for number, clue in enumerate(self._clues):
                if number not in steps:
                    if (step := self._only_step(number, steps, lengths, every)) is None:
                        break
                    steps[number], lengths = step, fitting(lengths, self._position(step, clue.epoch))
            else:
                if self._lengths(steps):
                    return steps
        what, setting = ("final summary", "max_steps") if clue.kind == SUMMARY else ("evaluation", "eval_steps")
        cause = f"the epoch of its {what}, {clue.epoch:g}, does not show one step"
        raise Malformed(f"its steps cannot be known: {cause}; {_ADVICE}, or give --param {setting}=N")

    def _only_step(self, number: int, steps: Steps, lengths: list[EpochLength], every: int) -> int | None:
        clue = self._clues[number]
        if not lengths:
            return None
        _, low, high = self._position(0, clue.epoch)
        first = max(steps.get(number - 1, 0), int(low * (min(each.least for each in lengths) - 1)) - 1)
        if number and (self._clues[number - 1].epoch != clue.epoch or self._clues[number - 1].kind == clue.kind):
            first = max(first, steps[number - 1] + 1)
        last = int(min(high * (max(each.most for each in lengths) + 1) + 1, 2**53))
        if following := next((at for at in range(number + 1, len(self._clues)) if at in steps), None):
            last = min(last, steps[following] - (self._clues[following].kind == LOSS))
        planned = [each.max_steps for each in self._schedules if each.max_steps and first <= each.max_steps <= last]
        due = range(_round_up(first, every), last + 1, every)
        for proposed in (range(first, last + 1), planned[:1] if clue.kind == SUMMARY else due or planned[:1]):
            fits = (step for step in proposed if fitting(lengths, Position(step, low, high)))
            if len(proposed) < _MOST_STEPS and len(found := list(islice(fits, 2))) == 1:
                return found[0]
        return None


def _round_up(step: int, every: int) -> int:
    return -(-step // every) * every
