"""Streams what the Trainer printed. It prints no steps: this gathers the clues, and `console_placing.py` uses them."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, takewhile
from typing import Any

from exporters.precision import EIGHT_DECIMALS, FLOAT32, FOUR_DIGITS, TWO_DECIMALS, Precision
from exporters.reader.formats.console.lines import BAR, NESTED_BAR, Bar, Printed, Redraw, Setting, findings
from exporters.reader.formats.contract import HEAD_BYTES, Format, Logged, Parser
from exporters.reader.formats.log_file import PROGRESS_KEYS, SWIFT_STEP
from exporters.reader.formats.text import head_text
from exporters.reader.limits import Malformed
from exporters.trainer import is_timing

JOBS = "printed_jobs"  # the field that holds the clues
RANKS = "entries that were printed again, as by another rank, were read once"
GARBLED = "printed entries were cut short or garbled, and left out"
OTHER_DICTS = "printed dicts are not the Trainer's losses, evaluations or summary, and were passed over"

_FOUR_DECIMALS = 5.1e-5  # of a printed tensor
_ENTRY = re.compile(r"(?<!\\)'(?:\w{0,40}loss|\w{1,40}_runtime)': [^\n]{0,2000}'epoch': ")
_JSON_START = re.compile(r'[\s|]*(?:\{[\s|]*"|\[[\s|]*\{|")')
_TABLE = re.compile(
    r"Training Loss[\s|,</thd>]{1,60}(?:Epoch|Step|Validation)|(?:Step|Epoch)[\s|,</thd>]{1,60}Training Loss"
)
_MODEL_CARD = re.compile(r"generated_from_trainer|### Training (?:results|hyperparameters)")
_REMEMBERED = 1000  # entries, by which one rank's output may lag behind another's
_NEARBY = 3  # the same, where lines do not name their rank
_STEP_OF_TOTAL = re.compile(r"(\d{1,15})/(\d{1,15})")


LOSS, SUMMARY = "loss", "summary"  # the kind of any other entry is its first key, such as eval_loss


@dataclass(slots=True)
class Clue:
    """What is known of one entry's step."""

    kind: str  # a step has at most one entry of each
    epoch: float
    bar_before: int | None = None
    bar_after: int | None = None
    stated: Bar | None = None  # ms-swift prints the step and the total in each entry


@dataclass(eq=False)
class PrintedJob:
    """One call of `train()`."""

    clues: list[Clue] = field(default_factory=list)
    settings: dict[str, int] = field(default_factory=dict)
    total: int | None = None  # of its training bar
    first_step_by: int | None = None  # its first step is no later
    end: int | None = None  # the last step, if the bar reached its total
    redraws: list[int] = field(default_factory=list)  # the bar's step each time that it made way for a line
    is_quoted: bool = False
    has_tensor: bool = False

    @property
    def states_steps(self) -> bool:
        return bool(self.clues) and self.clues[0].stated is not None

    @property
    def precision(self) -> Precision:
        absolute = _FOUR_DECIMALS if self.has_tensor else EIGHT_DECIMALS if self.states_steps else 0.0
        if self.is_quoted:
            return Precision(absolute=absolute, relative=FOUR_DIGITS)
        is_rounded = all(clue.epoch == round(clue.epoch, 2) for clue in self.clues)
        return Precision(absolute=absolute, relative=FLOAT32, epoch=TWO_DECIMALS if is_rounded else _FOUR_DECIMALS)


class _Repeats:
    def __init__(self) -> None:
        self._seen: dict[str, tuple[int, str, int]] = {}  # each entry's number, first rank and copies
        self._count = 0
        self._ranks = 1
        self._has_copied_losses = False

    def has_seen(self, printed: Printed, metrics: dict[str, Any], trains: bool) -> bool:
        # Each rank has timings of its own, and ms-swift adds the elapsed and the remaining time.
        key = repr([item for item in metrics.items() if not (is_timing(item[0]) or item[0].endswith("_time"))])
        number, rank, copies = self._seen.get(key, (-_REMEMBERED, printed.rank, 0))
        if rank != printed.rank:
            return True
        # A training that broke down prints the same line step after step.
        is_stuck = trains and not any(abs(float_or_nan(metrics[key])) > 0 for key in metrics if key.endswith("loss"))
        # With one rank, an evaluation that comes again after another entry is a new one with the same result.
        reach = _NEARBY if trains or self._has_copied_losses else 1
        is_repeat = self._count - number < reach and not (is_stuck and copies % self._ranks == 0)
        if not is_repeat:
            self._count += 1
            number, copies = self._count, 0
        self._seen[key] = number, rank, copies + 1
        if trains and not is_stuck:
            self._ranks = copies + 1
            self._has_copied_losses |= is_repeat
        if len(self._seen) > _REMEMBERED:
            del self._seen[next(iter(self._seen))]
        return is_repeat


class _Bars:
    """Tells the training bar from the others by its total, and notes where it stood around each entry."""

    def __init__(self) -> None:
        self.total: int | None = None
        self.done: dict[int, int] = {}  # by total
        self.first: dict[int, int] = {}  # the same, where a bar that began at 0 was drawn next
        self.redraws: list[list[Bar]] = [[]]  # of each training bar
        self._latest, self._is_buffered = Bar(0, 0), False
        self._waiting: list[Clue] = []

    def see(self, bar: Bar) -> None:
        if bar is NESTED_BAR:  # starting an evaluation can empty the buffer
            for clue in takewhile(lambda clue: clue.bar_before, reversed(self._waiting)):
                clue.bar_before = None
            return
        if bar.done == 0 or self.first.get(bar.total) == 0:
            self.first[bar.total] = bar.done
        if bar.total == self.total:
            for clue in self._waiting:
                clue.bar_after = bar.done if bar.done >= (clue.bar_before or 0) else None
            self._waiting = []
        self.done[bar.total], self._latest = bar.done, bar

    def see_redraw(self, redraw: Redraw) -> None:
        last = self.redraws[-1][-1] if self.redraws[-1] else redraw.bar
        if last.total != redraw.bar.total or last.done > redraw.bar.done:
            self.redraws.append([])
        self.redraws[-1].append(redraw.bar)
        self._is_buffered = redraw.is_late
        if len(self._waiting) == 1 and redraw.bar.total == self.total and not redraw.is_late:
            self._waiting[0].bar_before = redraw.bar.done  # the bar before can be stale, but this one is not

    def note(self, clue: Clue) -> None:
        done, total = self._latest
        if clue.kind == LOSS and done < total and total in self.first:  # an evaluation's has ended by then
            self.total = total
        elif self.total is None:
            running = (total for total, done in self.done.items() if done < total or len(self.done) == 1)
            self.total = next(running, None)
        clue.bar_before = None if self._is_buffered else self.done.get(self.total or 0)
        self._waiting.append(clue)


class ConsoleParser(Parser):
    """Yields the printed entries, numbered in place of their steps."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        super().__init__()
        self._chunks = chunks
        self._jobs = [PrintedJob()]
        self._bars = _Bars()
        self._repeats = _Repeats()
        self._settings: dict[str, int] = {}  # printed since the last entry
        self._last_loss: Clue | None = None
        self._has_ended = False
        self.fields[JOBS] = self._jobs

    def __iter__(self) -> Iterator[Logged]:
        number = 0
        for found in findings(self._chunks):
            if isinstance(found, Bar):
                self._see_bar(found)
            elif isinstance(found, Redraw):
                self._bars.see_redraw(found)
            elif isinstance(found, Setting):
                self._settings[found.name] = found.value
            elif metrics := self._entry(found):
                number += 1
                yield Logged({**metrics, "step": number})
        self._share_out_bars()

    def _share_out_bars(self) -> None:
        """Buffered entries can follow a later job's bars, so bars and jobs are paired by their order."""
        jobs, bars = self._jobs, [each for each in self._bars.redraws if each]
        for job, redraws in zip(jobs, bars if len(bars) == len(jobs) else ()):
            job.redraws, job.total = [bar.done for bar in redraws], redraws[0].total
        if len(jobs) == 1 and self._bars.done.get(jobs[0].total or 0) == jobs[0].total:
            jobs[0].end = jobs[0].total

    def _see_bar(self, bar: Bar) -> None:
        if bar == (0, self._bars.total):
            self._repeats = _Repeats()  # a resumed job can print the very same entries
            self._bars.redraws += [[]] if self._last_loss else []
            self._has_ended |= self._last_loss is not None
        self._bars.see(bar)

    def _entry(self, printed: Printed) -> dict[str, Any] | None:
        metrics = printed.metrics
        if metrics is None:
            self.remarks[GARBLED] += 1
            return None
        kind, epoch = _kind(metrics), float_or_nan(metrics.get("epoch"))
        match = _STEP_OF_TOTAL.fullmatch(str(metrics.get(SWIFT_STEP)))
        job, stated = self._jobs[-1], Bar(int(match[1]), int(match[2])) if match else None
        has_another_style = (job.is_quoted and not printed.is_quoted) or (job.states_steps and not stated)
        is_scripts = has_another_style and kind != LOSS and epoch != 0
        if kind is None or not 0 <= epoch < math.inf or is_scripts:
            self.remarks[OTHER_DICTS] += 1
            return None
        if self._repeats.has_seen(printed, metrics, kind == LOSS):
            self.remarks[RANKS] += 1
            return None
        clue = Clue(kind, epoch, stated=stated)
        self._bars.note(clue)
        self._add(clue, printed)
        return {key: value for key, value in metrics.items() if key not in PROGRESS_KEYS} if stated else metrics

    def _add(self, clue: Clue, printed: Printed) -> None:
        if self._begins_job(clue):
            self._jobs.append(PrintedJob())
            self._last_loss, self._has_ended = None, False
        job = self._jobs[-1]
        job.clues.append(clue)
        job.is_quoted |= printed.is_quoted
        job.has_tensor |= printed.has_tensor
        job.settings = self._settings | job.settings
        self._settings = {}
        self._has_ended |= clue.kind == SUMMARY
        if clue.kind == LOSS:
            job.total, self._last_loss = self._bars.total, clue
            job.first_step_by = job.first_step_by or self._bars.first.get(job.total or 0)
        if "Total optimization steps" in job.settings:  # the Trainer's banner says so if it resumes
            job.first_step_by = job.settings.get("from global step", 0) + 1
        if clue.stated:
            job.total = clue.stated.total

    def _begins_job(self, clue: Clue) -> bool:
        job, last = self._jobs[-1], self._last_loss
        if job.clues and "Total optimization steps" in self._settings:
            return True
        if job.clues and (clue.stated or job.states_steps):
            now, before = clue.stated, job.clues[-1].stated
            if not now or not before or now.total != before.total or now.done < before.done:
                return True
            return clue.kind == LOSS and (self._has_ended or (last is not None and last.stated == now))
        if clue.kind != LOSS:
            return bool(job.clues) and clue.epoch < job.clues[-1].epoch and (clue.epoch == 0 or not self._has_ended)
        if self._has_ended or last is None:
            return self._has_ended
        return clue.epoch < last.epoch or (clue.bar_before or math.inf) < (last.bar_before or 0)


def _kind(metrics: dict[str, Any]) -> str | None:
    if "step" in metrics or "total_flos" in metrics:  # the Trainer prints neither
        return None
    if "learning_rate" in metrics and any(key.endswith("loss") and not key.startswith("eval_") for key in metrics):
        return LOSS
    if any(key.startswith("eval_") and key.endswith(("_loss", "_runtime")) for key in metrics):
        return next(key for key in metrics if key.startswith("eval_"))
    return SUMMARY if "train_runtime" in metrics else None


def float_or_nan(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _recognises(head: bytes) -> bool:
    text = head_text(head)
    if _table_in(text):
        return True
    if _JSON_START.match(text) or text.startswith("<"):
        return bool(_ENTRY.search(text)) and '"log_history"' not in text and '"cell_type"' not in text
    may_come_later = len(head) == HEAD_BYTES and "\0" not in text and '"log_history"' not in text
    return may_come_later or bool(_ENTRY.search(text) or BAR.search(text))


def _table_in(text: str) -> str | None:
    if _ENTRY.search(text) or '"log_history"' in text:
        return None
    if _MODEL_CARD.search(text):
        return "a model card"
    return "a notebook's table of losses" if _TABLE.search(text) else None


def _parse(chunks: Iterator[bytes]) -> ConsoleParser:
    head = next(chunks, b"")
    if table := _table_in(head_text(head)):
        raise Malformed(f"it is {table}, which holds too little of the history; give the run's trainer_state.json")
    return ConsoleParser(chain([head], chunks))


FORMAT = Format(
    file_names=(),  # so it is read only when named
    recognises=_recognises,
    parse=_parse,
    precision=Precision(relative=FOUR_DIGITS, epoch=TWO_DECIMALS),  # until each job gets its own
    is_appended=True,
    owns_side_files=False,
    is_secondary=True,
)
