"""The smallest whole backend. It keeps runs in this process, for tests of code that exports."""

from collections.abc import Collection, Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from exporters.backends.abilities import WithFiles, WithListing, WithLiveRuns, WithRemoval
from exporters.backends.capabilities import Capabilities
from exporters.backends.contract import Backend, Details, LiveRun, NewRun, Point, Record, StoredRun, Target
from exporters.errors import TrackerError
from exporters.model import Entry


@dataclass
class MemoryRun:
    name: str
    family: str = ""  # with none, it is someone else's run
    record: Record = field(default_factory=dict)
    details: Details = field(default_factory=Details)
    x_axis: str = "step"
    entries: list[Entry] = field(default_factory=list)  # in the order of arrival
    created_by_us: bool = False
    is_closed: bool = True
    leg_of: str | None = None
    files: dict[str, bytes] = field(default_factory=dict)


class InMemoryBackend(WithFiles, WithListing, WithLiveRuns, WithRemoval, Backend):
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
            orders_by_step=not (self._is_on("rows") or self._is_on("companion")),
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

    def records(self) -> list[tuple[str, Record]]:
        return [(run.family, run.record) for run in list(self.runs.values()) if run.family]

    def live_runs(self) -> list[LiveRun]:
        return [
            _MemoryLiveRun(self._stored(run_id), run)
            for run_id, run in list(self.runs.items())
            if not run.created_by_us
        ]

    def create(self, new: NewRun) -> StoredRun:
        if new.id in self.runs:
            raise TrackerError(f"there is a run with the id {new.id} already")
        self.runs[new.id] = MemoryRun(new.name, new.family, dict(new.record), created_by_us=True)
        return self._stored(new.id)

    def save(self, run: StoredRun, record: Record) -> None:
        self.runs[run.id].record = dict(record)

    def write(self, run: StoredRun, entries: Iterable[Entry], details: Details, x_axis: str) -> None:
        held = self.runs[run.id]
        held.entries.extend(entries)
        held.details, held.x_axis = deepcopy(details), x_axis

    def read(self, run: StoredRun) -> list[Point]:
        return _points(self.runs[run.id])

    def held_files(self, run: StoredRun, names: Collection[str]) -> list[str]:
        return [name for name in names if name in self.runs[run.id].files]

    def read_file(self, run: StoredRun, name: str) -> bytes:
        return self.runs[run.id].files[name]

    def write_file(self, run: StoredRun, name: str, path: Path) -> None:
        self.runs[run.id].files[name] = path.read_bytes()

    def other_content(self, run: StoredRun) -> list[str]:
        return list(self.runs[run.id].files)

    def remove(self, run: StoredRun) -> None:
        for other in list(self.runs.values()):
            other.leg_of = None if other.leg_of == run.id else other.leg_of
        del self.runs[run.id]

    def _stored(self, run_id: str) -> StoredRun:
        """A copy, as a tracker would give: changing it changes nothing that is held."""
        held = self.runs[run_id]
        last_step = max((entry.step for entry in held.entries), default=None)
        return StoredRun(run_id, held.name, dict(held.record), deepcopy(held.details), last_step=last_step)


class _MemoryLiveRun(LiveRun):
    def __init__(self, stored: StoredRun, held: MemoryRun) -> None:
        super().__init__(
            stored=stored,
            start_ms=min((entry.time_ms for entry in held.entries), default=0),
            samples=list({point.name: point for point in _points(held)}.values()),
            adopted=bool(held.family),
            can_be_marked=held.leg_of is None,
        )
        self._held = held

    def series(self, name: str) -> list[Point]:
        return [point for point in _points(self._held) if point.name == name]

    def last_point_ms(self) -> int:
        return max((entry.time_ms for entry in self._held.entries), default=0)

    def is_closed(self) -> bool:
        return self._held.is_closed

    def adopt(self, new: NewRun) -> None:
        self._held.record, self._held.family = dict(new.record), new.family

    def mark_as_leg_of(self, whole: StoredRun) -> None:
        self._held.leg_of = whole.id


def _points(run: MemoryRun) -> list[Point]:
    return [Point(name, entry.step, value) for entry in run.entries for name, value in entry.metrics.items()]
