"""Prints so that users' text stays text, and JSON stays strict."""

import dataclasses
import json
import math
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

import click

from exporters.pipes import reader_has_gone
from exporters.wording import printable


def say(line: str, err: bool = False) -> None:
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    _echo(printable(line).encode(encoding, "backslashreplace").decode(encoding), err)


def say_json(key: str, items: Iterable[Any]) -> None:
    _echo(json.dumps({key: [_strict(dataclasses.asdict(item)) for item in items]}, indent=2, allow_nan=False))


def _echo(text: str, err: bool = False) -> None:
    """The work goes on when nobody listens any more, as after `| head`, and its outcome is still the exit status."""
    try:
        click.echo(text, err=err)
    except OSError as error:
        _discard(sys.stderr if err else sys.stdout)
        if not err and not reader_has_gone(error):
            raise click.ClickException(f"the output cannot be written: {error.strerror}") from None


def _discard(stream: TextIO) -> None:
    """Also what it still holds, which Python would try to flush at exit."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def reopen_closed_streams() -> None:
    """After `>&-` Python has None for a stream, and the next file to be opened would get its descriptor."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode, closefd=False))


def table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> list[str]:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 60) for column in zip(*rows)]
    return [
        "  ".join(cell.rjust(widths[i]) if i in right else cell.ljust(widths[i]) for i, cell in enumerate(row)).rstrip()
        for row in rows
    ]


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
