"""Writes the summary and the outputs of a GitHub Actions step."""

import html
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from exporters.ci.environment import is_github
from exporters.inspection import Inspection
from exporters.model import MainMetric, Result, RuleResult, Value
from exporters.support.wording import cause, count, printable, sparkline, without_workflow_commands

_WORST_FIRST = ("failed", "differs", "replaced", "created", "appended", "verified", "unchanged", "skipped")
# GitHub drops a summary of over 1 MiB.
_MOST_ROWS = 100
_LONGEST_CELL = 600


_Reported = TypeVar("_Reported", Result, Inspection)


def tell_job(results: list[Result], dry_run: bool) -> list[Result]:
    """Writes a GitHub step's outputs and summary. Returns the results, with a notice if that fails."""
    title = "trainer-replay" + (" (dry run: nothing was exported)" if dry_run else "")
    rows = list(map(_result_row, _failures_first(results)))
    runs = _table(("Run", "Tracker", "Status", "Points sent", "Main metric", "Remarks"), rows, "result")
    summary = ["", f"### {title}", "", *runs, *_rules(results)]
    return _tell(results, {"GITHUB_OUTPUT": _outputs(results), "GITHUB_STEP_SUMMARY": summary})


def tell_job_of_inspections(inspections: list[Inspection]) -> list[Inspection]:
    """Writes the summary alone."""
    rows = list(map(_inspection_row, _failures_first(inspections)))
    runs = _table(("Run", "Main metric", "Remarks"), rows, "run")
    return _tell(inspections, {"GITHUB_STEP_SUMMARY": ["", "### trainer-replay", "", *runs, *_rules(inspections)]})


def _tell(reported: list[_Reported], files: Mapping[str, list[str]]) -> list[_Reported]:
    notices: list[str] = []
    for variable, lines in files.items() if is_github() else ():
        try:
            _append(os.environ.get(variable), lines)
        except OSError as error:
            notices.append(f"{variable} cannot be written: {cause(error)}")
    return [_with_notices(each, notices) for each in reported]


def _with_notices(reported: _Reported, notices: Sequence[str]) -> _Reported:
    return replace(reported, notices=(*reported.notices, *notices))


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


def _failures_first(reported: Sequence[_Reported]) -> list[_Reported]:
    return sorted(reported, key=lambda each: not each.error)


def _table(titles: Sequence[str], rows: Sequence[Sequence[str]], noun: str) -> list[str]:
    """An HTML table without a blank line, so that nothing in it is read as Markdown."""
    left_out = len(rows) - _MOST_ROWS
    return [
        "<table>",
        "<tr>" + "".join(f"<th>{title}</th>" for title in titles) + "</tr>",
        *("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows[:_MOST_ROWS]),
        "</table>",
        "",
        *([f"This leaves out {count(left_out, noun)}; <code>--json</code> has all.", ""] if left_out > 0 else []),
    ]


def _result_row(result: Result) -> list[str]:
    name = _text(result.run or result.source)
    if page := _page(result):
        name = f'<a href="{html.escape(page)}">{name}</a>'
    status = result.status if result.ok else f"<b>{result.status}</b>"
    return [name, _text(result.backend), status, f"{result.points:,}", _metric(result._main_metric), _remarks(result)]


def _inspection_row(inspection: Inspection) -> list[str]:
    name, metrics = inspection.main_metric, inspection.metrics
    main = MainMetric(name, metrics[name].last, metrics[name].trend) if name else None
    return [_text(inspection.run or inspection.source), _metric(main), _remarks(inspection)]


def _metric(main: MainMetric | None) -> str:
    return f"{_text(main.name)} {_number(main.last)} {sparkline(main.trend)}".strip() if main else ""


def _remarks(reported: Result | Inspection) -> str:
    remarks = reported.error or "; ".join(reported.notices)
    return remarks and _text(remarks)


def _rules(reported: Sequence[_Reported]) -> list[str]:
    """A row for each run and rule, however many trackers the run went to."""
    runs = {(each.source, getattr(each, "_source_name", None) or each.run): each for each in reported}
    checks = sorted(((run, check) for run in runs.values() for check in run.checks), key=lambda pair: pair[1].passed)
    rows = [_rule_row(run.run or run.source, check, run._baseline_name) for run, check in checks]
    return _table(("Run", "Rule", "Value", "Baseline", "Difference", "Result"), rows, "rule") if rows else []


def _rule_row(run: str, check: RuleResult, baseline_name: str | None) -> list[str]:
    baseline = difference = ""
    if check.baseline is not None:
        baseline = f"{_text(baseline_name or '')} {_number(check.baseline)}"
        difference = "" if check.value is None else f"{check.value - check.baseline:+.6g}"
    verdict = "pass" if check.passed else "<b>fail</b>"
    return [_text(run), _text(check.rule), _number(check.value), baseline, difference, verdict]


def _number(value: Value | None) -> str:
    if value is None or isinstance(value, str):
        return _text(value) if value else ""
    return f"{value:,}" if isinstance(value, int) else f"{value:.6g}"


def _text(text: str) -> str:
    """The text, cut and escaped, in a code element: there GitHub makes no mention, emoji or link of it."""
    shown = text if len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + "..."
    return f"<code>{html.escape(shown)}</code>"
