"""Plain data that passes between the reader, the replay and the backends."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableSequence, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from exporters.nulls import Nulls
from exporters.precision import EXACT, Precision
from exporters.support.checksums import Checksums
from exporters.support.wording import numbered

Value = float | int | str
Cell = Value | None
Dating = Literal["estimated", "given", "true"]  # given: estimated, then moved to the user's time
Status = Literal["created", "appended", "unchanged", "skipped", "verified", "differs", "failed", "replaced", "removed"]

TRUE_CLOCK = "from "  # how the result `clock` begins if the times were measured
GIVEN_CLOCK = ", and moved to the time that was given"  # how the result `clock` ends if the user gave a time
NO_CLOCK = "estimated at one second a step"  # how the result `clock` begins if the files show no duration


class Entry(NamedTuple):
    """What was logged at once. Entries with the same metrics share one `keys` tuple."""

    step: int
    time_ms: int  # mostly estimated, since the Unix epoch; rises from entry to entry
    keys: tuple[str, ...]
    values: tuple[Value, ...]
    summary: bool = False  # the Trainer's closing summary
    closing: bool = False  # that summary or an evaluation after it: gone if the run is trained further

    @property
    def metrics(self) -> dict[str, Value]:
        return dict(zip(self.keys, self.values))


# Takes all six fields as one tuple, in a third of the constructor's time: for the loops that every entry passes.
make_entry: Callable[[tuple[Any, ...]], Entry] = partial(tuple.__new__, Entry)


@dataclass(frozen=True)
class Arguments:
    """Checksums of those training arguments that tell one training from another, as far as they are known."""

    traits: Mapping[str, int] = field(default_factory=dict)  # by name; a run's id rests on these
    deciding: Mapping[str, int] = field(default_factory=dict)
    output_dir: str = ""  # of the furthest file that has one
    ends_in_output_dir: bool = True  # False if a file without one, such as console output, goes further

    def differing(self, other: "Arguments") -> list[str]:
        """The names of those that both know, and that differ."""
        pairs = (self.deciding, other.deciding), (self.traits, other.traits)
        names = (name for ours, theirs in pairs for name, value in ours.items() if theirs.get(name, value) != value)
        return list(dict.fromkeys(names))

    def filled_from(self, other: "Arguments") -> "Arguments":
        traits, deciding = {**other.traits, **self.traits}, {**other.deciding, **self.deciding}
        return replace(self, traits=traits, deciding=deciding, output_dir=self.output_dir or other.output_dir)

    def continued_by(self, later: "Arguments") -> "Arguments":
        """These, with the output_dir of a history that goes further."""
        ends_there = later.ends_in_output_dir and bool(later.output_dir)
        return replace(self, output_dir=later.output_dir or self.output_dir, ends_in_output_dir=ends_there)


@dataclass(frozen=True)
class Fingerprint:
    """What tells this run from others. docs/internals/stored-format.md defines each part."""

    family: str  # equal for all histories that start alike
    entry_checksums: Checksums  # of the entries that are not closing ones
    loss_checksums: Checksums  # of step, loss and learning rate, on which logs and state files agree
    closing_checksums: tuple[int, ...]  # one for each closing entry
    arguments: Arguments  # as the files give them
    timings_vary: bool = False  # its timings may be those of another rank than the first


@dataclass
class HistoryStats:
    """What one pass over a run's entries found. Backends see it through `exporters.backends.Oddities`."""

    entries: int = 0
    end_ms: int = 0
    last_step: int = 0  # of the last entry that is not a closing one
    highest_step: int = -1
    steps: MutableSequence[int] = field(default_factory=lambda: array("q"))  # of the entries that are not closing ones
    first_trained: Entry | None = None  # the first entry with a loss
    last_trained: Entry | None = None
    closing_steps: list[int] = field(default_factory=list)
    closing_news: list[Entry] = field(default_factory=list)  # closing entries, less what their step already had
    revisited: set[int] = field(default_factory=set)  # steps that the history comes back to
    keys: dict[str, None] = field(default_factory=dict)  # in order of appearance
    repeated: set[str] = field(default_factory=set)  # metrics with several values at one step
    last_text: dict[str, str] = field(default_factory=dict)
    infinite: set[str] = field(default_factory=set)
    beyond_float32: set[str] = field(default_factory=set)
    beyond_float64: set[str] = field(default_factory=set)  # integers that a double rounds
    needs_float64: bool = False
    last_values: dict[str, Value] = field(default_factory=dict)


@dataclass(frozen=True)
class Attachment(ABC):
    """A file of a run's output folder."""

    name: str  # its path from there, with forward slashes
    version: str  # changes when its content does, on this machine
    refusal: str | None  # why it must not even be read

    @abstractmethod
    def chunks(self) -> Iterator[bytes]:
        """Its content. Raises SourceError."""

    @abstractmethod
    def objection_to(self, copy: Path, alive: Callable[[], None]) -> str | None:
        """Why this copy of its content must not be published."""


class Table(NamedTuple):
    """Rows in the order of their steps, which are the first column. Every number is finite."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]


class Completions(ABC):
    """The text that TRL sampled during a run, not yet read."""

    @abstractmethod
    def table(self, run: "Run", notices: list[str], alive: Callable[[], None]) -> Table | None:
        """A sample of it, or None if the run has none. `run` has all its series. Raises SourceError."""


class Ending(Enum):
    """What a run's files show of how its training ended."""

    FINISHED = auto()  # at max_steps or by early stopping; without max_steps, with the Trainer's summary
    STOPPED = auto()  # its last state shows that it ended short of max_steps, and not by early stopping
    SHORT = auto()  # of max_steps, and nothing says why: it may have been killed, or may still be training
    UNKNOWN = auto()  # there is neither max_steps nor a summary


@dataclass(frozen=True)
class Run:
    """One training run. `entries` can be iterated any number of times, and streams from temporary storage."""

    name: str
    source: str
    entries: Iterable[Entry] = field(repr=False)
    metrics: Mapping[str, str]  # each series, with the key in the file that it came from ("" if we derived it)
    params: Mapping[str, Any]
    results: Mapping[str, Any]
    finished: bool
    start_ms: int
    notices: tuple[str, ...]
    # The fields below serve the replay and are not part of the public interface.
    fingerprint: Fingerprint = field(repr=False)
    stats: HistoryStats = field(repr=False)
    timed: bool = field(repr=False)  # whether the files held evidence for the clock
    nulls: tuple[Nulls, ...] = field(default=(), repr=False)  # of the files that gave its entries
    non_finite_since: Mapping[str, int] = field(default_factory=dict, repr=False)  # for losses and norms that end so
    unread: tuple[str, ...] = field(default=(), repr=False)  # the files that may hold more of it than could be read
    ending: Ending = field(default=Ending.UNKNOWN, repr=False)
    other_scalars: frozenset[str] = field(default=frozenset(), repr=False)  # series that no Trainer gave their names
    omitted: tuple[str, ...] = field(default=(), repr=False)  # series that a filter took out
    idle_filters: tuple[str, ...] = field(default=(), repr=False)  # patterns that match no series
    renamed: Mapping[str, str] = field(default_factory=dict, repr=False)  # new names; the old ones are omitted
    given_params: tuple[str, ...] = field(default=(), repr=False)  # the keys of those that the user added
    precision: Precision = field(default=EXACT, repr=False)
    unfiltered: Iterable[Entry] | None = field(default=None, repr=False)  # `entries` with those series, if any
    dating: Dating = field(default="estimated", repr=False)
    series_prefix: str = field(default="", repr=False)  # for every series' name, if the tracker's run is a new one
    is_name_given: bool = field(default=False, repr=False)  # by --name or --name-format
    tags: Mapping[str, str] = field(default_factory=dict, repr=False)  # those that --tag-format gave it
    group: str | None = field(default=None, repr=False)  # the same for --group-format
    default_name: str = field(default="", repr=False)  # without --name, --name-format or a suffix
    name_suffix: str = field(default="", repr=False)  # the end of `name` that tells it from other sources
    name_checksum: str = field(default="", repr=False)  # the suffix of last resort
    carried_notices: tuple[str, ...] = field(default=(), repr=False)  # those of `notices` that concern other folders
    has_completions: bool | None = field(default=False, repr=False)  # TRL's folder of them; None if nobody looked
    completions: Completions | None = field(default=None, repr=False, compare=False)
    folder: Any = field(default=None, repr=False, compare=False)  # the output folder's Location, inside the reader
    local_folder: str | None = field(default=None, repr=False, compare=False)  # its path, if it is on disk
    attachments: tuple[Attachment, ...] = field(default=(), repr=False)

    @property
    def wanted_name(self) -> str:
        return self.name.removesuffix(self.name_suffix)

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each entry: `step`, `time` in UTC, and a column for each series. Needs pandas."""
        try:
            import pandas
        except ImportError as error:
            raise ImportError("Run.to_pandas() needs pandas: pip install pandas") from error

        taken = {"step", "time", *self.metrics}
        renamed = {key: numbered(key, taken) for key in ("step", "time") if key in self.metrics}
        frame = pandas.DataFrame([entry.metrics for entry in self.entries], columns=list(self.metrics))
        frame = frame.rename(columns=renamed)
        frame.insert(0, "step", [entry.step for entry in self.entries])
        frame.insert(1, "time", pandas.to_datetime([entry.time_ms for entry in self.entries], unit="ms", utc=True))
        return frame

    @property
    def finite(self) -> bool:
        """True if the last losses, reward and gradient norm are finite, even those that a filter took out."""
        return not self.non_finite_since


@dataclass(frozen=True)
class RuleResult:
    """How a run did by one rule of `--require`."""

    rule: str
    passed: bool
    value: float | None = None
    bound: float | None = None
    baseline: float | None = None  # its value, if the rule has one


class MainMetric(NamedTuple):
    name: str
    last: Value
    trend: list[float]


@dataclass(frozen=True)
class Result:
    """What happened to one run in one tracker."""

    run: str | None
    source: str
    backend: str
    status: Status
    location: str | None = None
    run_id: str | None = None
    finished: bool | None = None
    points: int = 0
    notices: tuple[str, ...] = ()
    error: str | None = None
    view: str | None = None  # a command that opens the tracker, where `location` is not a URL
    live: bool = False  # the tracker's run was logged live
    finite: bool | None = None
    legs: tuple[str, ...] = ()  # the live runs that --repair marked as its attempts, or would
    checks: tuple[RuleResult, ...] = ()
    # Not part of the API: what a CI job's summary shows besides.
    _baseline_name: str | None = field(default=None, repr=False, compare=False)
    _main_metric: MainMetric | None = field(default=None, repr=False, compare=False)
    # Nor is this: `run` as the source gave it, if the tracker's run has another name.
    _source_name: str | None = field(default=None, repr=False, compare=False)

    @property
    def ok(self) -> bool:
        return self.status not in ("failed", "differs") and not self.error
