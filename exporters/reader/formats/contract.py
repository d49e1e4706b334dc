"""What a format declares, and what its parser gives."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from exporters.precision import Precision

HEAD_BYTES = 1 << 16  # how much of a file a format sees before it is chosen
BEGAN_MS = "began_ms"  # the field for when `train()` was called, since the Unix epoch
RUN_NAME = "display_name"  # the field for what a tracker called the run
OTHER_SCALARS = "other_scalars"  # the field for the series whose tags are not the callback's, and so are their keys
EARLIER_FIELDS = "earlier_fields"  # the fields as they were each time that an attempt stated them, each with BEGAN_MS


class Logged(NamedTuple):
    item: Any  # as in a state's `log_history`: the metrics and "step"
    elapsed_seconds: float | None = None  # since this attempt began
    summary: bool = False  # known to be the closing summary, though its metrics may not show it


class Parser(ABC):
    """Reads one file, once. It raises `Malformed` for bad content, and `CutShort` where --salvage would help."""

    def __init__(self) -> None:
        self.fields: dict[str, Any] = {}  # what the file says of the whole run, under a state's names: `max_steps` ...
        self.remarks: Counter[str] = Counter()  # each becomes a notice, with its count
        self.precision: Precision | None = None  # if the file turns out to have fewer digits than its format

    @abstractmethod
    def __iter__(self) -> Iterator[Logged]: ...


class Search(NamedTuple):
    """How a search finds the timed files of a format, and reads enough of each to judge it."""

    called: str  # in messages, in the plural
    has_name: Callable[[str], bool]  # of a file, without .gz
    head_records: Callable[[IO[bytes]], Iterator[Any]]  # up to any damage
    parse: Callable[[Iterable[Any]], Parser]  # some of those records
    skips_records: bool = False  # it seeks past large ones


@dataclass(frozen=True)
class Format:
    file_names: tuple[str, ...]  # what its writers call it
    recognises: Callable[[bytes], bool]  # by the head of a file
    parse: Callable[[Iterator[bytes]], Parser]
    precision: Precision
    # It grows as training goes, where a snapshot is saved whole. So it can continue a snapshot's history, it keeps
    # the steps that a resume abandoned, and no result of its own run is ahead of it.
    is_appended: bool
    # The Trainer saves it together with the side files, so those in its folder are of its run.
    owns_side_files: bool
    # It holds single attempts, with values that may be rounded, and lies anywhere. It joins a run by its values.
    is_secondary: bool = False
    # Its `elapsed_seconds` count from the Unix epoch, so they are true times.
    has_wall_clock: bool = False
    # Its files are timed files: a search takes them as evidence for the runs that other files give.
    search: Search | None = None
    # By its head, a file with one of `file_names` has nothing to do with training. A search passes it over.
    is_unrelated: Callable[[bytes], bool] = lambda head: False
