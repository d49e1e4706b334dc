"""The contract between the replay and a tracker."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from exporters.backends.capabilities import Capabilities
from exporters.model import Entry, Run, Value

Record = Mapping[str, str]
"""Our note of what was exported: pages of ASCII text, which a backend stores and returns unread."""


class Point(NamedTuple):
    name: str
    step: int
    value: Value


@dataclass(frozen=True)
class Target:
    """Where to write, as the user asked."""

    where: str | None = None
    project: str | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    timeout_seconds: float = 60.0
    read_only: bool = False  # verify and --dry-run: create nothing, not even an empty store
    alive: Callable[[], None] = field(default=lambda: None, repr=False)  # an isolated backend reports progress here
    is_following: bool = False  # a watch or the callback will export these runs again


@dataclass(frozen=True)
class Details:
    """What describes a run besides its points. All values are strict JSON."""

    params: Mapping[str, Any] = field(default_factory=dict)
    tags: Mapping[str, str] = field(default_factory=dict)
    results: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class NewRun:
    id: str  # hex; the same whenever the same run is created
    name: str
    family: str  # hex; `find` must return this run for it
    start_ms: int
    record: Record
    details: Details = field(default_factory=Details)  # what `write` will get; `create` need not store them


@dataclass
class StoredRun:
    """A run, as the tracker has it."""

    id: str
    name: str
    record: Record  # empty if the backend cannot decode what it stored
    details: Details = field(default_factory=Details)
    location: str | None = None
    deleted: bool = False
    damaged: bool = False  # the tracker can tell that points have gone since the record was saved
    last_step: int | None = None  # of its points, if that is cheap to know: a live logger may have resumed into it
    series: frozenset[str] = frozenset()  # their names, if `metric_name` would no longer give some, or a score may
    has_old_status: bool = False  # `commit` would change its status, so it is called even if nothing else is new


@dataclass(kw_only=True, eq=False)
class LiveRun(ABC):
    """A run that someone else created, such as the Trainer's own callback. `Backend.read` takes its `stored`."""

    stored: StoredRun  # the params among its details go by the Trainer's names, and may be text
    start_ms: int
    samples: Sequence[Point]  # came with the listing: a point of each series, and the summary if `read` lacks it
    adopted: bool = False  # `find` returns it too
    can_be_marked: bool = False  # the tracker can file a run under another, and this one is not filed yet
    read_only: bool = False  # the user may not change it, as with a teammate's

    @abstractmethod
    def series(self, name: str) -> Iterable[Point]:
        """One series, as cheaply as the tracker allows."""

    @abstractmethod
    def last_point_ms(self) -> int:
        """When its own writer last logged."""

    @abstractmethod
    def is_closed(self) -> bool:
        """Whether its writer is known to have stopped. Otherwise the replay judges by `last_point_ms`."""

    @abstractmethod
    def adopt(self, new: NewRun) -> None:
        """Like `Backend.create`, but the run keeps its id, name and start, and all else that it has."""

    def summary_step(self) -> int | None:
        """The step of the Trainer's summary, if the run ends in one. Override this if `samples` are not the last."""
        steps = [each.step for each in self.samples if each.name in ("train_loss", "train/train_loss")]
        is_last = steps and steps[-1] == max(each.step for each in self.samples)
        return steps[-1] if is_last else None

    def mark_as_leg_of(self, whole: StoredRun) -> None:
        """Files this run under `whole`, as one attempt of its training. Is called only if `can_be_marked`."""
        raise NotImplementedError


class Backend(ABC):
    """Five methods make a backend. Append, resume and verify are built on them, once, by the replay.

    For each run that needs writing it calls `create` or `save`, then `write`, then `commit`. Between the last two it
    may call `reread_record`, `save` and `read`, and it may give up without `commit`. A method that cannot do its job
    raises; it never logs and goes on. What else a backend can opt into is in abilities.py.
    """

    options: ClassVar[Collection[str]] = ()
    """The keys that `-o BACKEND.KEY=VALUE` takes."""
    requires: ClassVar[Mapping[str, str]] = {}
    """Modules that must be installed, each with what to install to get it."""
    isolated: ClassVar[bool] = False
    """Run in a process of its own, free to change the environment, and stopped if `target.alive` goes uncalled."""
    group_tag: ClassVar[str] = "group"
    """The key under which `--group` is among the tags of `Details`."""
    capabilities: Capabilities = Capabilities()
    """What the tracker can do. Assign it in the class, or in the constructor if it depends on the target."""

    def __init__(self, target: Target) -> None:
        """Keeps the target. A constructor writes nothing."""
        self.target = target

    @classmethod
    def open(cls, target: Target) -> Backend:
        """Makes the backend. Override this to choose a class by the target."""
        return cls(target)

    @property
    def address(self) -> str:
        """The destination, as a text that is equal for all its spellings. Exports to one address take turns."""
        return f"{self.target.where} {self.target.project}"

    @abstractmethod
    def find(self, family: str) -> Iterable[StoredRun]:
        """All runs created with this family. A look-up that fails must raise."""

    @abstractmethod
    def create(self, new: NewRun) -> StoredRun:
        """Creates an empty run. If this is interrupted, `find` returns either nothing or the run with its record."""

    @abstractmethod
    def save(self, run: StoredRun, record: Record) -> None:
        """Replaces the record, either at once or page by page in the order given. Other pages may stay."""

    @abstractmethod
    def write(self, run: StoredRun, entries: Iterable[Entry], details: Details, x_axis: str) -> None:
        """Adds the entries and stores `details`, which include the old ones. Returns only when they are stored.

        Keys have been through `metric_name`; values are the source's. `x_axis` is "step" or a key of `AXIS_KEYS`.
        """

    @abstractmethod
    def read(self, run: StoredRun) -> Iterable[Point]:
        """The points that the tracker really has, doubles included. Series that others wrote may be among them."""

    def commit(self, run: StoredRun, record: Record, end_ms: int) -> None:
        """Saves the record that says "complete". Override this to close the run as well."""
        self.save(run, record)

    def reread_record(self, run: StoredRun, family: str) -> Record:
        """The record as the tracker has it now, never a remembered one: another machine may have replaced it."""
        return next((each.record for each in self.find(family) if each.id == run.id), run.record)

    def shut_down(self) -> None:
        """The last call, whatever has failed: stops the processes and removes the files that the backend needed."""
        return

    def has_name(self, name: str) -> bool:
        """Whether a run of any family has this name already."""
        return False

    def metric_name(self, key: str, taken: Collection[str]) -> str:
        """The tracker's name for a metric. If it is in `taken`, the replay adds a number."""
        return key

    def scalar_name(self, tag: str, taken: Collection[str]) -> str:
        """The same for an event file's scalar that is not the Trainer's, which keeps its tag where it can."""
        return self.metric_name(tag, taken)

    def stored_value(self, name: str, value: Value) -> Value:
        """What `read` returns for a value that was written."""
        return value

    def origin_details(self, origin: Mapping[str, str]) -> Details:
        """Where `--ci` puts the commit, branch, repository, actor and job. The job's key must be `ci_job`."""
        return Details(tags={f"ci_{fact}": text for fact, text in origin.items()})

    def stored_details(self, details: Details, run: Run, notices: list[str]) -> Details:
        """What `find` returns for details that were written. `write` gets them in this form."""
        return details

    @classmethod
    def loss_notices(cls, run: Run) -> Iterable[str]:
        """A notice for each thing in the run that the tracker cannot hold as it is. Contacts nothing."""
        return ()

    @classmethod
    def routine_losses(cls, run: Run) -> Iterable[str]:
        """Like `loss_notices`, for what nearly every run has and calls for nothing. Only `inspect --json` has these."""
        return ()
