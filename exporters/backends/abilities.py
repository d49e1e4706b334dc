"""What a backend can do besides its five methods. It opts in by inheriting: `class Mine(WithFiles, Backend)`.

To add an ability, write its class here and export it from this package, give it tests in `exporters.testing`, and let
the replay ask `isinstance(backend, WithIt)`.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import cast

from exporters.backends.contract import Backend, Details, LiveRun, Point, Record, StoredRun, Target
from exporters.model import Entry, Run, Table

FILE_LIST = "trainer-replay-files.json"  # the file in which the replay notes what it has stored


class WithFiles(ABC):
    """Stores files with a run, for `--attach`. A file's name is a relative path with forward slashes."""

    target: Target

    @abstractmethod
    def held_files(self, run: StoredRun, names: Collection[str]) -> Iterable[str]:
        """Those of these files that the run has, whoever stored them."""

    @abstractmethod
    def read_file(self, run: StoredRun, name: str) -> bytes:
        """The content of a small file that the run has."""

    @abstractmethod
    def write_file(self, run: StoredRun, name: str, path: Path) -> None:
        """Stores or replaces a file, after `commit`. `path` is a temporary copy, named as the last part of `name`."""

    def file_refusal(self, name: str) -> str | None:
        """Why the tracker cannot hold a file under this name, if it cannot."""
        return None


class WithTables:
    """Shows a table with a run, for `--completions`. The replay stores it as a file, whenever it has changed."""

    def table_file(self, name: str, table: Table) -> tuple[str, bytes]:
        """The name and content of the table's file, always the same for one table. By default, JSON."""
        return f"{name}.json", json.dumps({"columns": table.columns, "data": table.rows}, ensure_ascii=False).encode()

    def table_store(self) -> WithFiles:
        """What takes that file and `FILE_LIST`. A backend that is not itself `WithFiles` must override this."""
        return cast(WithFiles, self)

    def show_table(self, run: StoredRun, file_name: str) -> None:
        """After the file is stored: tells the tracker that it is a table, if it must be told."""
        return


class WithListing(ABC):
    """Lists all our runs, so that one is found even if it was exported from a file with fewer digits."""

    @abstractmethod
    def records(self) -> Iterable[tuple[str, Record]]:
        """The family and record of each of our runs. Asked once."""


class WithLiveRuns(ABC):
    """Lists the runs that others logged, so that they are not doubled and `--repair` can complete them."""

    @abstractmethod
    def live_runs(self) -> Iterable[LiveRun] | None:
        """The runs that we did not create, except deleted ones. None if they cannot be seen. Asked once at most."""


class WithBaselines(ABC):
    """Lets `--baseline-run` find one of our runs by its name. Live runs come from `WithLiveRuns`."""

    @abstractmethod
    def exported_runs(self) -> Iterable[StoredRun]:
        """What `find` would return for all families together. Deleted runs may be left out."""

    def read_series(self, run: StoredRun, names: Collection[str]) -> Iterable[Point]:
        """What `read` gives of these series. Override this if each series costs a request."""
        assert isinstance(self, Backend)
        return (point for point in self.read(run) if point.name in names)


class WithLookAhead(ABC):
    """Looks many runs up in one query."""

    @abstractmethod
    def look_ahead(self, families: Sequence[str], names: Sequence[str]) -> None:
        """Is told what `find` and `has_name` are likely to be asked, in order. Use each answer only once."""


class WithQuickVerify(ABC):
    """Checks one run without listing its family or holding its points in memory."""

    @abstractmethod
    def find_again(self, run: StoredRun, family: str) -> Iterable[StoredRun]:
        """What `find` would now return, with or without the family's other runs."""

    @abstractmethod
    def holds_exactly(self, run: StoredRun, entries: Iterable[Entry]) -> bool:
        """True only if, read back, the run has these points and no others in their series."""


class WithOfflineMode(ABC):
    """Has an offline mode, whose exports wait on this machine for an upload. Neither mode may repeat the other."""

    @abstractmethod
    def sync_offline_exports(self, source: Run) -> Iterable[str]:
        """Before an export: uploads those that may be of this source, unless the target is read-only. Gives notices."""

    @abstractmethod
    def note_for_offline_exports(self, run: StoredRun) -> None:
        """After an export to this run: tells later offline exports what it holds, unless the target is read-only."""


class WithRemoval(ABC):
    """Deletes our runs, for `remove` and `--replace`. The replay has first made sure that nothing is lost."""

    @abstractmethod
    def other_content(self, run: StoredRun) -> Iterable[str]:
        """Names all that the run has besides its details and what `read`, which comes first, gave: files, a model."""

    @abstractmethod
    def remove(self, run: StoredRun) -> None:
        """Deletes the run as the tracker itself would, and brings any runs that were filed under it back into view.

        If this is interrupted, `find` returns either the run with its record, or nothing that is not `deleted`.
        """

    def children(self, run: StoredRun) -> Iterable[str]:
        """The ids of the runs that are filed under this one, if others can file runs too."""
        return ()

    def lasting_details(self, run: StoredRun) -> Details:
        """What a replacement should have too: the details, less any that only repeat the run's name or points."""
        return run.details

    def takes_added_results(self) -> bool:
        """True if people put scores among a run's results. `remove` then keeps a run with one that is not ours."""
        return False

    def removal_refusal(self) -> str | None:
        """Why this destination cannot remove runs, if it cannot."""
        return None

    def restore_advice(self) -> str | None:
        """How a user gets a removed run back, if the tracker keeps it."""
        return None

    def rename(self, run: StoredRun, name: str) -> None:
        """Gives a new copy the name that the removed one had. Needed only where two runs cannot have one name."""
        return
