"""The smallest whole backend. It keeps runs in this process, for tests of code that exports."""

from __future__ import annotations

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import ClassVar

from exporters.backends.capabilities import Capabilities
from exporters.backends.contract import Backend, Details, NewRun, Point, Record, StoredRun, Target
from exporters.errors import TrackerError
from exporters.model import Entry


@dataclass
class MemoryRun:
    name: str
    family: str
    record: Record
    details: Details = field(default_factory=Details)
    x_axis: str = "step"
    entries: list[Entry] = field(default_factory=list)  # in the order of arrival


class InMemoryBackend(Backend):
    """This process's memory, for tests: nothing is kept when it ends.

    After `export(source, to="memory=WHERE")`, `InMemoryBackend(Target("WHERE")).runs` has the runs by id. With the
    option `rows=true` it keeps rows, as W&B does; with `companion=true` it draws only by step, as TensorBoard does.
    """

    options = ("rows", "companion")
    _runs_by_address: ClassVar[dict[str, dict[str, MemoryRun]]] = {}

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.runs = self._runs_by_address.setdefault(self.address, {})
        self.capabilities = Capabilities(
            keeps_rows=self._is_on("rows"),
            axis_by_companion=self._is_on("companion"),
            remark="the memory backend is for tests: nothing is kept when this process ends",
        )

    def _is_on(self, option: str) -> bool:
        value = self.target.options.get(option, "false")
        if value.lower() not in ("true", "false"):
            raise TrackerError(f"memory.{option} must be true or false, not {value!r}")
        return value.lower() == "true"

    def find(self, family: str) -> list[StoredRun]:
        return [self._stored(run_id) for run_id, run in list(self.runs.items()) if run.family == family]

    def has_name(self, name: str) -> bool:
        return any(run.name == name for run in list(self.runs.values()))

    def create(self, new: NewRun) -> StoredRun:
        if new.id in self.runs:
            raise TrackerError(f"there is a run with the id {new.id} already")
        self.runs[new.id] = MemoryRun(new.name, new.family, dict(new.record))
        return self._stored(new.id)

    def save(self, run: StoredRun, record: Record) -> None:
        self.runs[run.id].record = dict(record)

    def write(self, run: StoredRun, entries: Iterable[Entry], details: Details, x_axis: str) -> None:
        held = self.runs[run.id]
        held.entries.extend(entries)
        held.details, held.x_axis = deepcopy(details), x_axis

    def read(self, run: StoredRun) -> list[Point]:
        entries = self.runs[run.id].entries
        return [Point(name, entry.step, value) for entry in entries for name, value in entry.metrics.items()]

    def _stored(self, run_id: str) -> StoredRun:
        """A copy, as a tracker would give: changing it changes nothing that is held."""
        held = self.runs[run_id]
        return StoredRun(run_id, held.name, dict(held.record), deepcopy(held.details))
