"""Streams what the Trainer printed. It prints no steps: this gathers the clues, and `console_placing.py` uses them."""

import math
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import chain, islice
from typing import Any

from exporters.precision import EIGHT_DECIMALS, FLOAT32, FOUR_DIGITS, TWO_DECIMALS, Precision
from exporters.reader.formats.console.lines import BAR, Bar, Printed, Setting, findings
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
_LOOK_AHEAD = 200  # bars and entries, in which the training bar is expected to be drawn again
_STEP_OF_TOTAL = re.compile(r"(\d{1,15})/(\d{1,15})")


class Kind(Enum):
    LOSS = auto()
    EVALUATION = auto()
    SUMMARY = auto()


@dataclass(slots=True)
class Clue:
    """What is known of one entry's step."""

    kind: Kind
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
        self._recent: dict[int, int] = {}  # by total, since the last loss, in the order in which they appeared
        self._done: int | None = None
        self._waiting: list[Clue] = []
        self._redraws = False

    def see(self, bar: Bar) -> None:
        if bar.done < self._recent.get(bar.total, 0):  # another bar of the same length
            del self._recent[bar.total]
        self._recent[bar.total] = bar.done
        if bar.total != self.total:
            return
        for clue in self._waiting:
            if clue.bar_before is not None and bar.done >= clue.bar_before:
                clue.bar_after = bar.done
        if self._redraws and self._waiting[-1].bar_after is not None:
            self._waiting[-1].bar_before = bar.done  # the bar before can be stale, but this one is not
        self._done, self._waiting, self._redraws = bar.done, [], False

    def note(self, clue: Clue, wiped: bool, ahead: Iterable[object]) -> None:
        if clue.kind is Kind.LOSS:
            self._choose_total(ahead)
            self._recent.clear()
        clue.bar_before = self._done
        if self.total is None and self._recent:
            clue.bar_before = self._recent[max(self._recent)]
        if self.total is not None:
            self._waiting.append(clue)
            self._redraws = wiped

    def _choose_total(self, ahead: Iterable[object]) -> None:
        """Picks the training bar's total. That bar is there before an evaluation's, and goes on after it."""
        running = [total for total, done in self._recent.items() if done < total or total == self.total]
        candidates = running or ([] if self.total else list(self._recent))
        if candidates in ([], [self.total]):
            return
        stood = ({self.total: self._done or 0} if self.total else {}) | self._recent
        next_drawn = {bar.total: bar.done for bar in reversed([each for each in ahead if isinstance(each, Bar)])}
        going_on = [total for total, done in stood.items() if next_drawn.get(total, -1) >= done]
        if going_on or len(candidates) == 1:
            self.total = (going_on or candidates)[0]
            self._done = stood[self.total]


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
        self._ahead: deque[Bar | Setting | Printed] = deque()
        self.fields[JOBS] = self._jobs

    def __iter__(self) -> Iterator[Logged]:
        number = 0
        for found in self._findings():
            if isinstance(found, Bar):
                self._see_bar(found)
            elif isinstance(found, Setting):
                self._see_setting(found)
            elif metrics := self._entry(found):
                number += 1
                yield Logged({**metrics, "step": number})

    def _findings(self) -> Iterator[Bar | Setting | Printed]:
        later = findings(self._chunks)
        self._ahead.extend(islice(later, _LOOK_AHEAD))
        while self._ahead:
            self._ahead.extend(islice(later, 1))
            yield self._ahead.popleft()

    def _see_bar(self, bar: Bar) -> None:
        if bar == (0, self._bars.total):
            self._repeats = _Repeats()  # a resumed job can print the very same entries
        self._bars.see(bar)

    def _see_setting(self, setting: Setting) -> None:
        self._settings[setting.name] = setting.value
        if setting.name == "Total train batch size":  # evaluations print their "Num examples" too
            self._settings["examples"] = self._settings.get("Num examples", 0)

    def _entry(self, printed: Printed) -> dict[str, Any] | None:
        metrics = printed.metrics
        if metrics is None:
            self.remarks[GARBLED] += 1
            return None
        kind, epoch = _kind(metrics), float_or_nan(metrics.get("epoch"))
        match = _STEP_OF_TOTAL.fullmatch(str(metrics.get(SWIFT_STEP)))
        job, stated = self._jobs[-1], Bar(int(match[1]), int(match[2])) if match else None
        has_another_style = (job.is_quoted and not printed.is_quoted) or (job.states_steps and not stated)
        is_scripts = has_another_style and kind is not Kind.LOSS and epoch != 0
        if kind is None or not 0 <= epoch < math.inf or is_scripts:
            self.remarks[OTHER_DICTS] += 1
            return None
        if self._repeats.has_seen(printed, metrics, kind is Kind.LOSS):
            self.remarks[RANKS] += 1
            return None
        clue = Clue(kind, epoch, stated=stated)
        self._bars.note(clue, printed.wiped_bar, self._ahead)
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
        self._has_ended |= clue.kind is Kind.SUMMARY
        if clue.kind is Kind.LOSS:
            job.total, self._last_loss = self._bars.total, clue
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
            return clue.kind is Kind.LOSS and (self._has_ended or (last is not None and last.stated == now))
        if clue.kind is not Kind.LOSS:
            return bool(job.clues) and clue.epoch < job.clues[-1].epoch and (clue.epoch == 0 or not self._has_ended)
        if self._has_ended or last is None:
            return self._has_ended
        if clue.bar_before is None or last.bar_before is None:
            return clue.epoch < last.epoch
        goes_back = clue.bar_before < last.bar_before or (
            clue.bar_before == last.bar_before and clue.epoch < last.epoch
        )
        return goes_back or self._bars.total != job.total


def _kind(metrics: dict[str, Any]) -> Kind | None:
    if "step" in metrics or "total_flos" in metrics:  # the Trainer prints neither
        return None
    if "learning_rate" in metrics and any(key.endswith("loss") and not key.startswith("eval_") for key in metrics):
        return Kind.LOSS
    if any(key.startswith("eval_") and key.endswith(("_loss", "_runtime")) for key in metrics):
        return Kind.EVALUATION
    return Kind.SUMMARY if "train_runtime" in metrics else None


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
