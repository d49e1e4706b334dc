"""The in-memory backend, with a crash at a chosen call."""

from dataclasses import dataclass
from typing import ClassVar

from exporters.backends import InMemoryBackend
from exporters.errors import TrackerError


class Killed(BaseException):
    """The end of the process, which no handler of errors sees."""


@dataclass
class Crash:
    call: int  # how many calls succeed first
    share: float  # how much of that call takes effect: 0 is nothing, 1 is all, and only a write has anything between
    kill: bool  # if not, the tracker is down for the rest of the export

    def error(self):
        return Killed() if self.kill else TrackerError("the tracker is down")


def _may_crash(method):
    def call(backend, *arguments):
        return backend.call(method, arguments)

    return call


class CrashingBackend(InMemoryBackend):
    """The contract's other calls, such as `commit`, are made of the ones below."""

    crash: ClassVar[Crash | None] = None
    calls = 0

    find = _may_crash(InMemoryBackend.find)
    has_name = _may_crash(InMemoryBackend.has_name)
    create = _may_crash(InMemoryBackend.create)
    save = _may_crash(InMemoryBackend.save)
    write = _may_crash(InMemoryBackend.write)
    other_content = _may_crash(InMemoryBackend.other_content)
    remove = _may_crash(InMemoryBackend.remove)
    read = _may_crash(InMemoryBackend.read)

    def live_runs(self):
        runs = self.call(InMemoryBackend.live_runs, ())
        for run in runs:
            run.adopt, run.mark_as_leg_of = self._crashing(run.adopt), self._crashing(run.mark_as_leg_of)
        return runs

    def _crashing(self, bound_method):
        return lambda argument: self.call(lambda _: bound_method(argument), ())

    @classmethod
    def plan(cls, crash):
        cls.crash, cls.calls = crash, 0

    @classmethod
    def has_crashed(cls):
        return cls.crash is not None and cls.calls > cls.crash.call

    def call(self, method, arguments):
        if self.has_crashed():
            raise self.crash.error()
        CrashingBackend.calls += 1
        if not self.has_crashed():
            return method(self, *arguments)
        if self.crash.share == 1:
            method(self, *arguments)
        elif self.crash.share and method is InMemoryBackend.write:
            self._write_part(*arguments)
        raise self.crash.error()

    def _write_part(self, run, entries, details, x_axis):
        """A row arrives whole or not at all. A batch of points can end inside an entry."""
        pieces = list(entries)
        if not self.capabilities.keeps_rows:
            pieces = [
                entry._replace(keys=(name,), values=(value,))
                for entry in pieces
                for name, value in entry.metrics.items()
            ]
        self.runs[run.id].entries += pieces[: round(len(pieces) * self.crash.share)]
