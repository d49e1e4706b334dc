"""One number from a series, such as `max(kl)`. The table, the sorting and `--require` all go by these."""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from exporters.backends.common import sectioned
from exporters.entries.scores import BEST_STEP
from exporters.entries.series import loads_best_model, series, series_names
from exporters.errors import UsageError
from exporters.measuring.cutoff import Cutoff
from exporters.model import Run
from exporters.support.redact import scrub

STEP = "step"  # a series in any measure
GRAMMAR = "a measure is NAME, first(NAME), min(NAME), max(NAME) or mean(NAME), the last three also as mean(NAME,N)"
_CALL = re.compile(r"(first|min|max|mean)\s*\((.*)", re.DOTALL)
_WINDOW = re.compile(r"(.*),\s*([+-]?[\d.]*)\s*", re.DOTALL)


class Measure(NamedTuple):
    text: str  # as the user gave it
    function: str
    name: str
    window: int | None = None  # how many of the last points count; None for all

    @classmethod
    def parse(cls, text: str) -> Measure:
        """Raises UsageError."""
        call = _CALL.fullmatch(text.strip())
        if not call and text.strip():
            return cls(text, "last", text.strip())
        if call and call[2].endswith(")"):
            window = _WINDOW.fullmatch(call[2][:-1])
            name, size = (window[1].strip(), window[2]) if window else (call[2][:-1].strip(), None)
            is_window = call[1] != "first" and re.fullmatch(r"[1-9]\d{0,15}", size or "")
            if name and (size is None or is_window):
                return cls(text, call[1], name, int(size) if size else None)
        raise UsageError(scrub(f"{text!r} cannot be understood: {GRAMMAR}, over the last N points"))

    @property
    def kind(self) -> str:
        """How its name as a final value begins: `mean_10` for `mean(reward,10)`."""
        return f"{self.function}_{self.window}" if self.window else self.function


class Measured(NamedTuple):
    value: float
    step: int | None  # of the value, or of the NaN that decided; None for a mean
    first_step: int  # of the first point that counted


# The series, the value, the step, and whether it is of the best model, which is evaluated after the summary.
Point = tuple[str, float, int, bool]  # a named tuple would take longer to make than to measure


class Scope(NamedTuple):
    """A run, and the part of it that the measures cover."""

    run: Run
    cutoff: Cutoff | None = None
    windows: Mapping[Measure, range] = {}  # the steps that stand in for the last N points

    def measure(self, measures: Iterable[Measure]) -> dict[Measure, Measured | None]:
        """Takes the measures in one pass, ignoring filters. None where a series or the cutoff is not in the run."""
        tallies = {each: _Tally(each, self.windows.get(each)) for each in measures}
        by_name = {each.name: [tally for of, tally in tallies.items() if of.name == each.name] for each in tallies}
        of_best_model = []
        for name, value, step, is_of_best_model in self.points(by_name):
            if is_of_best_model:
                of_best_model.append((name, value, step))
            for tally in by_name[name]:
                if not is_of_best_model or (tally.takes_best_model and not self.cutoff):
                    tally.add(value, step)
        for name, value, step in of_best_model:  # such as a test score, of a series that has no other value
            for tally in by_name[name]:
                if tally.is_empty:
                    tally.add(value, step)
        return {each: tally.result() for each, tally in tallies.items()}

    def points(self, names: Collection[str]) -> Iterator[Point]:
        """The numbers of these series, up to the cutoff."""
        run, cutoff = self.run, self.cutoff
        if not any(name in names for name in measurable(run)):
            return
        wanted = lru_cache(256)(lambda keys: [(keys.index(name), name) for name in names if name in keys])
        loads_best, counts_steps, last_step = loads_best_model(run), STEP in names, None
        for step, _, keys, values, summary, closing in cutoff.entries(run) if cutoff else series(run):
            for place, name in wanted(keys):
                if not isinstance(value := values[place], str):
                    is_of_best_model = closing and not summary and loads_best
                    yield name, value, run.results.get(BEST_STEP, step) if is_of_best_model else step, is_of_best_model
            if counts_steps and step != last_step:
                last_step = step
                yield STEP, step, step, False
        end = run.results["final_step"]  # a checkpoint may be saved after the last entry
        if cutoff:
            end = int(cutoff.value or 0) if cutoff.axis == STEP else 0
        if last_step is not None and end > last_step:
            yield STEP, end, end, False


def compared(runs: Sequence[Run], measures: Iterable[Measure], cutoff: Cutoff | None) -> list[Scope]:
    """A scope for each run, in which a window is as many steps long as in the run that logs least often."""
    windows: list[dict[Measure, range]] = [{} for _ in runs]
    windowed = [each for each in measures if each.window] if len(runs) > 1 else []
    paces = [_paces(Scope(run, cutoff), {each.name for each in windowed}) for run in runs]
    for each in windowed:
        logging = [(own, pace[each.name]) for own, pace in zip(windows, paces) if each.name in pace]
        slowest = max((pace for _, pace in logging), default=_Pace(0, 0))
        for own, pace in logging:
            if pace.interval < slowest.interval:
                end = slowest.last_step if cutoff and cutoff.axis == STEP else pace.last_step
                own[each] = range(end - slowest.interval * (each.window or 0) + 1, end + 1)
    return [Scope(run, cutoff, own) for run, own in zip(runs, windows)]


def measurable(run: Run) -> list[str]:
    """The names that a measure can have."""
    return [*series_names(run), STEP]


def no_such_series(name: str, known: Iterable[str]) -> str:
    """Says that no series has this name, and names the nearest if there is one."""
    from difflib import get_close_matches  # slow to import, and seldom needed

    inner = name.rstrip(")").rpartition("(")[2]  # of a function that we do not have
    known = list(known)
    in_charts = [each for each in known if sectioned(each) == name]
    near = in_charts or get_close_matches(name, known, n=1) or [each for each in known if each == inner]
    return f"no series is called {name}" + (f"; did you mean {near[0]}?" if near else "")


class _Pace(NamedTuple):
    interval: int  # the usual number of steps from one point to the next
    last_step: int


def _paces(scope: Scope, names: Collection[str]) -> dict[str, _Pace]:
    gaps: dict[str, Counter[int]] = {name: Counter() for name in names}
    last = dict.fromkeys(names, 0)
    for name, _, step, is_of_best_model in scope.points(names):
        if step > last[name] and not is_of_best_model:
            gaps[name][step - last[name]] += 1
            last[name] = step
    return {
        name: _Pace(max((times, gap) for gap, times in seen.items())[1], last[name])
        for name, seen in gaps.items()
        if seen
    }


class _Tally:
    """Holds the points of a window of N, and otherwise only a running result."""

    def __init__(self, measure: Measure, steps: range | None = None) -> None:
        self._measure, self._steps = measure, steps
        self._size = measure.window if steps is None else None
        self._window: deque[tuple[float, int]] = deque(maxlen=self._size)
        self._value: float = 0
        self._step = self._first_step = self._count = 0
        self.takes_best_model = not measure.window and measure.function != "mean"  # the others are about steps

    @property
    def is_empty(self) -> bool:
        return not (self._count or self._window)

    def add(self, value: float, step: int) -> None:
        if self._size:
            self._window.append((value, step))
            return
        if self._steps is not None and step not in self._steps:
            return
        function, held = self._measure.function, self._value
        self._count += 1
        if self._count == 1:
            self._value, self._step, self._first_step = value, step, step
        elif function == "last":
            self._value, self._step = value, step
        elif function == "first" or held != held:
            return
        elif value != value or (function == "min" and value < held) or (function == "max" and value > held):
            self._value, self._step = value, step
        elif function == "mean":
            self._value = float(held) + value

    def result(self) -> Measured | None:
        if self._size:
            whole = _Tally(self._measure._replace(window=None))
            for point in self._window:
                whole.add(*point)
            return whole.result()
        if not self._count:
            return None
        if self._measure.function == "mean" and self._value == self._value:
            return Measured(self._value / self._count, None, self._first_step)
        return Measured(self._value, self._step, self._first_step)
