"""A table as text by step. It has an event file of its own, so that a later table can take its place."""

import html
import json
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from pathlib import Path

from exporters.backends import FILE_LIST, StoredRun, Target, WithFiles
from exporters.backends.tensorboard import files


class TableStore(WithFiles):
    """Holds the replay's list of files as it is, and a table, which comes as JSON, as events."""

    def __init__(self, target: Target) -> None:
        self.target = target

    def held_files(self, run: StoredRun, names: Collection[str]) -> list[str]:
        folder = files.folder_of(run)
        has_table = any(file.stat().st_size for file in files.table_files(folder))
        return [name for name in names if ((folder / name).exists() if name == FILE_LIST else has_table)]

    def read_file(self, run: StoredRun, name: str) -> bytes:
        return (files.folder_of(run) / name).read_bytes()

    def write_file(self, run: StoredRun, name: str, path: Path) -> None:
        from exporters.backends.tensorboard import events

        folder = files.folder_of(run)
        if name == FILE_LIST:
            files.publish(folder / name, [path.read_bytes()])
            return
        table, start_ms = json.loads(path.read_bytes()), files.manifest_to_change(folder).start_ms
        records = [events.file_start(start_ms)]
        for step, rows in groupby(table["data"], key=lambda row: row[0]):
            text = _as_html(table["columns"][1:], (row[1:] for row in rows))
            records.append(events.event([events.text_value(name, text)], start_ms, step))
        # Emptied and not deleted: the Python loader stalls for good when the file that it follows is gone.
        for earlier in (file for file in files.table_files(folder) if file.stat().st_size):
            files.publish(earlier, [])
        files.publish(files.next_points_file(folder).with_suffix(files.TABLE_SUFFIX), records)


def _as_html(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """One line of HTML, inside which the Text tab looks for no Markdown. Unlike a code block, it wraps long lines."""
    head = "".join(f"<th>{_escaped(name)}</th>" for name in columns)
    body = "".join("<tr>" + "".join(f"<td>{_escaped(cell)}</td>" for cell in row) + "</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _escaped(cell: object) -> str:
    text = "" if cell is None else f"{cell:.7g}" if isinstance(cell, float) else str(cell)
    return "<br>".join(html.escape(text).expandtabs(4).replace("  ", "&nbsp; ").splitlines())
