"""Makes a run's name of its fields, for `--name-format`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timezone
from string import Formatter
from typing import Any

from exporters.errors import SourceError, UsageError
from exporters.model import Run
from exporters.reader.runs.naming import clean_name
from exporters.support.redact import scrub

_LONGEST_NAME = 250
_WIDE = re.compile(r"\d{3}")  # a width or precision of 100 or more


class NameFormat:
    """Has the syntax of `str.format`, but a field is only ever a key to look up."""

    def __init__(self, text: str) -> None:
        try:
            self._parts = list(Formatter().parse(text))
        except ValueError:
            raise UsageError("the name format has an unmatched brace; write {{ or }} for a brace itself") from None
        for _, field, style, conversion in self._parts:
            if field is not None:
                _check(field, style or "", conversion)

    def name_of(self, run: Run) -> str:
        """Raises SourceError."""
        fields = {**run.params, **_own_fields(run)}
        pieces = (
            literal + (_spelled(run, fields, field, style or "") if field else "")
            for literal, field, style, _ in self._parts
        )
        name = clean_name("".join(pieces))
        if not name.strip() or len(name) > _LONGEST_NAME:
            raise SourceError(run.source, f"the name format must give it a name of 1 to {_LONGEST_NAME} characters")
        return name


def _check(field: str, style: str, conversion: str | None) -> None:
    is_code = "[" in field or "{" in style or conversion is not None
    if not field or is_code:
        raise UsageError("a field of the name format is {KEY} or {KEY:STYLE}, such as {learning_rate:.0e}")
    if _WIDE.search(style):
        raise UsageError("a width or precision in the name format has at most two digits")


def _own_fields(run: Run) -> dict[str, Any]:
    fields = {"name": run.name, "step": run.results["final_step"]}
    if run.folder:
        fields |= {"folder": run.folder.name or None, "parent": run.folder.parent.name or None}
    with suppress(OverflowError, ValueError, OSError):  # a source's clock may be nonsense
        fields["date"] = datetime.fromtimestamp(run.start_ms / 1000, timezone.utc)
    return fields


def _spelled(run: Run, fields: Mapping[str, Any], field: str, style: str) -> str:
    value = _look_up(fields, field)
    if value is None:
        raise SourceError(run.source, scrub(f"it has no {field}, which the name format asks for"))
    if isinstance(value, datetime):
        style = style or "%Y-%m-%d"
    try:
        # Hidden first, since a secret that the style has cut short would not be recognised.
        return format(scrub(value) if isinstance(value, str) else value, style)
    except (ValueError, TypeError, OverflowError):
        raise SourceError(run.source, scrub(f"its {field} cannot be written as {{{field}:{style}}}")) from None


def _look_up(fields: Mapping[str, Any], field: str) -> Any:
    """A dot is part of a key, or leads into a nested hyper-parameter."""
    if field in fields:
        return fields[field]
    outer, _, inner = field.partition(".")
    nested = fields.get(outer)
    return _look_up(nested, inner) if isinstance(nested, dict) else None
