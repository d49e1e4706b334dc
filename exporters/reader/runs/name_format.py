"""Makes a run's name, group or tag of its fields, for `--name-format` and its like."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timezone
from string import Formatter
from typing import Any, NamedTuple

from exporters.errors import SourceError, UsageError
from exporters.model import Run
from exporters.reader.runs.naming import clean_name
from exporters.support.redact import scrub

_LONGEST_NAME = 250
_WIDE = re.compile(r"\d{3}")  # a width or precision of 100 or more


class _Field(NamedTuple):
    key: str
    style: str
    fallback: str | None  # the text for a run that lacks it


class FieldFormat:
    """Has the syntax of `str.format`, but a field is only ever a key to look up. `what` it makes is for messages."""

    def __init__(self, text: str, what: str) -> None:
        self._what = what
        try:
            parts = list(Formatter().parse(text))
        except ValueError:
            raise UsageError(
                f"the {what} format has an unmatched brace; write {{{{ or }}}} for a brace itself"
            ) from None
        self._parts = [(literal, None if key is None else self._field(key, *rest)) for literal, key, *rest in parts]

    def _field(self, key: str, style: str | None, conversion: str | None) -> _Field:
        """Parses a field, with its fallback before or after the style. A | that fills or is in a date stays."""
        (key, bar, fallback), style = key.partition("|"), style or ""
        if not bar and key != "date" and (after := re.fullmatch(r"((?:\|[<>^=])?[^|]*)\|(?![<>^=])(.*)", style)):
            style, bar, fallback = after[1], "|", after[2]
        if not key or "[" in key or "{" in style or conversion is not None:
            example = "{KEY}, {KEY:STYLE} or {KEY|TEXT}, such as {learning_rate:.0e}"
            raise UsageError(f"a field of the {self._what} format is {example}")
        if _WIDE.search(style):
            raise UsageError(f"a width or precision in the {self._what} format has at most two digits")
        return _Field(key, style, fallback if bar else None)

    def text_for(self, run: Run, may_be_empty: bool = False) -> str:
        """The format, filled in for this run. Raises SourceError."""
        fields = {**run.params, **_own_fields(run)}
        pieces = (literal + (self._spelled(run, fields, field) if field else "") for literal, field in self._parts)
        text = clean_name("".join(pieces))
        if not (text.strip() or may_be_empty) or len(text) > _LONGEST_NAME:
            what = self._what
            raise SourceError(run.source, f"the {what} format must give it a {what} of 1 to {_LONGEST_NAME} characters")
        return text

    def _spelled(self, run: Run, fields: Mapping[str, Any], field: _Field) -> str:
        key, style, fallback = field
        value = fields.get(f"{key}|{fallback}", _look_up(fields, key))  # a param's own name can have a bar
        if value is None and fallback is not None:
            return fallback
        if value is None:
            advice = f"write {{{key}|TEXT}} for such runs"
            raise SourceError(run.source, scrub(f"it has no {key}, which the {self._what} format asks for; {advice}"))
        if isinstance(value, datetime):
            style = style or "%Y-%m-%d"
        try:
            # Hidden first, since a secret that the style has cut short would not be recognised.
            return format(scrub(value) if isinstance(value, str) else value, style)
        except (ValueError, TypeError, OverflowError):
            raise SourceError(run.source, scrub(f"its {key} cannot be written as {{{key}:{style}}}")) from None


def _own_fields(run: Run) -> dict[str, Any]:
    fields = {"name": run.name, "step": run.results["final_step"]}
    if run.folder:
        fields |= {"folder": run.folder.name or None, "parent": run.folder.parent.name or None}
    with suppress(OverflowError, ValueError, OSError):  # a source's clock may be nonsense
        fields["date"] = datetime.fromtimestamp(run.start_ms / 1000, timezone.utc)
    return fields


def _look_up(fields: Mapping[str, Any], field: str) -> Any:
    """A field's value. A dot is part of a key, or leads into a nested hyper-parameter."""
    if field in fields:
        return fields[field]
    outer, _, inner = field.partition(".")
    nested = fields.get(outer)
    return _look_up(nested, inner) if isinstance(nested, dict) else None
