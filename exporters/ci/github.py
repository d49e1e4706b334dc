"""Writes the summary and the outputs of a GitHub Actions step."""

import html
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

from exporters.ci.environment import is_github
from exporters.model import Result
from exporters.support.wording import cause, count, printable, without_workflow_commands

_WORST_FIRST = ("failed", "differs", "replaced", "created", "appended", "verified", "unchanged", "skipped")
# GitHub drops a summary of over 1 MiB.
_MOST_ROWS = 100
_LONGEST_CELL = 600


def tell_job(results: list[Result], dry_run: bool) -> list[Result]:
    """Writes a GitHub step's outputs and summary. Returns the results, with a notice if that fails."""
    if not is_github():
        return results
    files = {"GITHUB_OUTPUT": _outputs(results), "GITHUB_STEP_SUMMARY": _summary(results, dry_run)}
    for variable, lines in files.items():
        try:
            _append(os.environ.get(variable), lines)
        except OSError as error:
            notice = f"{variable} cannot be written: {cause(error)}"
            results = [replace(result, notices=(*result.notices, notice)) for result in results]
    return results


def _append(path: str | None, lines: Iterable[str]) -> None:
    if path:
        with open(path, "a", encoding="utf-8") as file:
            file.writelines(f"{without_workflow_commands(printable(line))}\n" for line in lines)


def _outputs(results: Sequence[Result]) -> list[str]:
    stored = [result for result in results if result.run_id]
    first = next(filter(_page, stored), stored[0] if stored else None)
    status = min((result.status for result in results), key=_WORST_FIRST.index, default="skipped")
    return [f"run_id={first.run_id if first else ''}", f"url={_page(first) if first else ''}", f"status={status}"]


def _page(result: Result) -> str:
    location = result.location or ""
    return location if location.startswith(("http://", "https://")) else ""


def _summary(results: Sequence[Result], dry_run: bool) -> list[str]:
    """An HTML table without a blank line, so that nothing in it is read as Markdown."""
    shown = sorted(results, key=lambda result: result.ok)[:_MOST_ROWS]
    left_out = len(results) - len(shown)
    return [
        "",
        "### trainer-replay" + (" (dry run: nothing was exported)" if dry_run else ""),
        "",
        "<table>",
        "<tr><th>Run</th><th>Tracker</th><th>Status</th><th>Points sent</th><th>Remarks</th></tr>",
        *map(_row, shown),
        "</table>",
        "",
        *([f"The step's log has {count(left_out, 'more result')}."] if left_out else []),
    ]


def _row(result: Result) -> str:
    name = _text(result.run or result.source)
    if page := _page(result):
        name = f'<a href="{html.escape(page)}">{name}</a>'
    status = result.status if result.ok else f"<b>{result.status}</b>"
    remarks = result.error or "; ".join(result.notices)
    cells = (name, _text(result.backend), status, f"{result.points:,}", remarks and _text(remarks))
    return "<tr>" + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>"


def _text(text: str) -> str:
    """The text, cut and escaped, in a code element: there GitHub makes no mention, emoji or link of it."""
    shown = text if len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + "..."
    return f"<code>{html.escape(shown)}</code>"
