"""A trainer-replay backend: one long-format CSV file for each run, with a JSON file beside it."""

import csv
import json
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from exporters.backends import Backend, Details, Entry, NewRun, Point, Record, StoredRun, Target

# A spreadsheet runs a cell that starts like this. Apostrophes before it count, so that quoting can be undone.
_FORMULA = re.compile(r"'*[-+=@\t\r\n]")
_LONGEST_CELL = 2**31 - 1


class CsvBackend(Backend):
    """Long-format CSV files in a folder (default ./csv)."""

    options = ("delimiter",)

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._folder = Path(target.where or "csv", target.project or "")

    @property
    def address(self) -> str:
        return str(self._folder.resolve())

    def find(self, family: str) -> Iterator[StoredRun]:
        for path in self._folder.iterdir() if self._folder.exists() else ():
            if path.match(f"{family}-*.json"):
                yield self._stored(path.stem)

    def create(self, new: NewRun) -> StoredRun:
        self._folder.mkdir(parents=True, exist_ok=True)
        # Files are named by id, because a run's name may not be a safe file name.
        run_id = f"{new.family}-{new.id}"
        delimiter = self.target.options.get("delimiter", ",")
        csv.reader([], delimiter=delimiter)  # refuses a bad delimiter before it is stored
        self._save_note(run_id, {"name": new.name, "delimiter": delimiter, "details": {}, "record": new.record})
        return self._stored(run_id)

    def save(self, run: StoredRun, record: Record) -> None:
        self._save_note(run.id, self._note(run.id) | {"record": record})

    def write(self, run: StoredRun, entries: Iterable[Entry], details: Details, x_axis: str) -> None:
        note, table = self._note(run.id), self._folder / f"{run.id}.csv"
        # Rows are added to a copy, so that a kill never leaves half a line.
        partial = table.with_suffix(".partial")
        if table.exists():
            shutil.copyfile(table, partial)
        with partial.open("a" if table.exists() else "w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, delimiter=note["delimiter"])
            if not table.exists():
                writer.writerow(["run", "step", "time_ms", "metric", "value", "text"])
            for entry in entries:
                for metric, value in entry.metrics.items():
                    cells = ("", _quoted(value)) if isinstance(value, str) else (value, "")
                    writer.writerow([_quoted(run.name), entry.step, entry.time_ms, _quoted(metric), *cells])
        partial.replace(table)
        self._save_note(run.id, note | {"details": vars(details)})

    def read(self, run: StoredRun) -> Iterator[Point]:
        csv.field_size_limit(_LONGEST_CELL)  # by default the module refuses text that it wrote itself
        if (table := self._folder / f"{run.id}.csv").exists():
            with table.open(newline="", encoding="utf-8") as file:
                for row in csv.DictReader(file, delimiter=self._note(run.id)["delimiter"]):
                    value = float(row["value"]) if row["value"] else _unquoted(row["text"])
                    yield Point(_unquoted(row["metric"]), int(row["step"]), value)

    def _stored(self, run_id: str) -> StoredRun:
        note, table = self._note(run_id), self._folder / f"{run_id}.csv"
        details = Details(**note["details"])
        return StoredRun(run_id, note["name"], note["record"], details, str(table), damaged=not table.exists())

    def _note(self, run_id: str) -> dict[str, Any]:
        return dict(json.loads((self._folder / f"{run_id}.json").read_text()))

    def _save_note(self, run_id: str, note: dict[str, Any]) -> None:
        partial = self._folder / f"{run_id}.partial"
        partial.write_text(json.dumps(note))
        partial.replace(partial.with_suffix(".json"))


def _quoted(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def _unquoted(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
