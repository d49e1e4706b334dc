"""Estimates when each entry was logged. State files have no clock."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from exporters.model import Entry, make_entry
from exporters.reader.history import NO_TIME, History
from exporters.trainer import training_keys

_LONGEST_SECONDS = 10 * 365 * 86400  # evidence beyond this is not a duration


@dataclass(frozen=True)
class Anchor:
    """The times that the user gave, in milliseconds since the Unix epoch."""

    start_ms: int | None = None
    end_ms: int | None = None

    def __bool__(self) -> bool:
        return self.start_ms is not None or self.end_ms is not None

    def place(self, duration_ms: int, file_ms: int) -> tuple[int, float]:
        """The run's start, and the factor by which its clock is stretched."""
        if self.start_ms is None:
            return max((file_ms if self.end_ms is None else self.end_ms) - duration_ms, 1), 1.0
        return self.start_ms, 1.0 if self.end_ms is None else (self.end_ms - self.start_ms) / max(duration_ms, 1)


@dataclass(frozen=True)
class Clock:
    evidence: str | None = None
    reading: Callable[[Entry], float | None] = lambda entry: None  # seconds since this attempt began
    pace: Callable[[Entry], float | None] = lambda entry: 1.0  # seconds a step
    is_measured: bool = False  # stretch by stretch, and not by one pace for the whole run

    def elapsed(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Sets each entry's time to the milliseconds since the run began."""
        seconds = carried = 0.0
        pace = 1.0
        step = read_step = time_ms = 0
        last_reading: float | None = None
        trained = False
        read, pace_of = self.reading, self.pace
        for entry in entries:
            reading = read(entry)
            if reading is None:
                pace = pace_of(entry) or pace
                if entry.step > step:
                    seconds += pace * (entry.step - step)
                seconds = min(seconds, _LONGEST_SECONDS)
            elif not (entry.closing and reading < (last_reading or 0)):
                if trained if last_reading is None else reading < last_reading:  # a resume restarts the stopwatch
                    carried, read_step, last_reading = seconds, step, 0.0
                if entry.step > read_step:
                    pace = (reading - (last_reading or 0)) / (entry.step - read_step)
                seconds, last_reading, read_step = carried + reading, reading, entry.step
            step, _, keys, values, summary, closing = entry
            trained = trained or bool(training_keys(keys))
            time_ms = max(round(seconds * 1000), time_ms + 1)
            yield make_entry((step, time_ms, keys, values, summary, closing))


def choose_clock(
    history: History, lent: Mapping[int, int], summary: Mapping[str, Any], resumed: Callable[[], bool]
) -> Clock:
    """The best clock that the history has evidence for. `lent` is a log's elapsed milliseconds by step."""
    if lent:
        return Clock("elapsed_time", lambda entry: _elapsed(entry, lent), lambda entry: None, is_measured=True)
    if "train_runtime" in history.origins and any(
        _duration(e, "train_runtime") for e in history.entries if not e.summary
    ):
        return Clock(
            "train_runtime", lambda entry: _duration(entry, "train_runtime"), lambda entry: None, is_measured=True
        )
    if "step_time" in history.origins:
        return Clock("step_time", pace=lambda entry: _duration(entry, "step_time"), is_measured=True)
    runtime, steps = summary.get("train_runtime"), summary.get("step")
    if steps and _is_duration(runtime) and _covers_whole_run(history, summary) and not resumed():
        return Clock("the closing train_runtime", pace=lambda entry: runtime / steps)
    return Clock()


def _covers_whole_run(history: History, summary: Mapping[str, Any]) -> bool:
    """False if the summary's rate or loss shows that it describes only the last attempt, as after a resume."""
    steps, planned = summary["step"], history.fields.get("max_steps")
    if isinstance(planned, int) and 0 < planned < steps:
        return False
    rate, train_loss = summary.get("train_steps_per_second"), summary.get("train_loss")
    if isinstance(rate, int | float) and (rate + 0.001) * summary["train_runtime"] < 0.9 * steps:
        return False
    # Older Trainers divide the last attempt's loss by all the steps.
    return not (isinstance(train_loss, int | float) and abs(train_loss) < 0.75 * abs(history.loss_area) / steps - 1e-4)


def is_date(time_ms: int) -> bool:
    """Whether the time in a file's entry counts from the Unix epoch, as an event file's does."""
    return time_ms > _LONGEST_SECONDS * 1000


def _elapsed(entry: Entry, lent: Mapping[int, int]) -> float | None:
    time_ms = lent.get(entry.step) if entry.time_ms == NO_TIME or is_date(entry.time_ms) else entry.time_ms
    return None if time_ms is None else time_ms / 1000


def _duration(entry: Entry, key: str) -> float | None:
    value: Any = entry.values[entry.keys.index(key)] if key in entry.keys else None
    return value if _is_duration(value) else None


def _is_duration(value: object) -> bool:
    return isinstance(value, int | float) and 0 < value < _LONGEST_SECONDS


class Timetable:
    """The elapsed time of each entry, kept from one pass so that the later ones need no clock."""

    def __init__(self, elapsed_ms: Iterable[float] = ()) -> None:
        self.elapsed_ms = array("d", elapsed_ms)

    def noting(self, timed: Iterable[Entry]) -> Iterator[Entry]:
        for entry in timed:
            self.elapsed_ms.append(entry.time_ms)
            yield entry

    def dates(self, start_ms: int, scale: float) -> Iterator[int]:
        """The date of each entry, each later than the one before."""
        time_ms = start_ms
        for elapsed_ms in self.elapsed_ms:
            due_ms = start_ms + round(elapsed_ms * scale)
            time_ms = due_ms if due_ms > time_ms else time_ms + 1
            yield time_ms

    def anchored(self, entries: Iterable[Entry], start_ms: int, scale: float) -> Iterator[Entry]:
        for (step, _, keys, values, summary, closing), time_ms in zip(
            entries, self.dates(start_ms, scale), strict=True
        ):
            yield make_entry((step, time_ms, keys, values, summary, closing))
