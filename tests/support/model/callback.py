"""The Trainer's own callback, logging live into the in-memory tracker. It uses none of the product's logic."""

import time
from itertools import count

from exporters.backends import Entry
from exporters.backends.memory import MemoryRun

LONG_AGO_MS = 1_600_000_000_000
TIMINGS = ("eval_runtime", "train_runtime")


class Callback:
    def __init__(self, runs):
        self.runs = runs
        self.run = None  # the latest job's
        self.is_alive = False
        self._ticks = count(LONG_AGO_MS)

    @property
    def busy_run(self):
        """The one that is plainly still being written."""
        run = self.run
        return run if run and not run.is_closed and any(map(_is_recent, run.entries)) else None

    def start_job(self, logs_to):
        """To a "new run", to the "same run" as TensorBoard's folder does, or nowhere. The job before was killed."""
        self.fall_silent()
        self.is_alive = logs_to is not None
        if logs_to == "new run" or (logs_to and not self.run):
            self.run = self._new_run("live")

    def log(self, logged):
        """Every entry has its epoch, so an evaluation repeats it."""
        if self.is_alive:
            self.run.entries.append(_entry(logged.step, round(time.time() * 1000), logged.metrics))
            self.run.is_closed = logged.closing

    def fall_silent(self):
        """Hours pass."""
        if self.run:
            entries = self.run.entries
            entries[:] = [each._replace(time_ms=next(self._ticks)) if _is_recent(each) else each for each in entries]

    def die(self):
        self.fall_silent()
        self.is_alive = False

    def log_repeat(self, history):
        """The same seed gives the same losses, at another pace."""
        self._log_other("repeat", history, lambda name, step: name in TIMINGS)

    def log_sibling(self, history, parts_at):
        self._log_other("sibling", history, lambda name, step: name in TIMINGS or ("loss" in name and step >= parts_at))

    def _log_other(self, kind, history, differs):
        run = self._new_run(kind)
        for logged in history:
            shift = len(self.runs)
            metrics = {name: value + shift * differs(name, logged.step) for name, value in logged.metrics.items()}
            run.entries.append(_entry(logged.step, next(self._ticks), metrics))

    def _new_run(self, kind):
        name = f"{kind}-{len(self.runs)}"
        self.runs[name] = MemoryRun(name)
        return self.runs[name]


def _entry(step, time_ms, metrics):
    return Entry(step, time_ms, tuple(metrics), tuple(metrics.values()))


def _is_recent(entry):
    return entry.time_ms > (time.time() - 3600) * 1000
