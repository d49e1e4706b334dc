"""Prints so that users' text stays text, and JSON stays strict."""

import dataclasses
import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

import click

from exporters.cli.layout import Column, table, wrapped
from exporters.errors import reader_has_gone
from exporters.support.log import logger
from exporters.support.wording import printable, without_workflow_commands


def say(line: str, err: bool = False) -> None:
    _echo(_as_shown(line, err), err)


def say_wrapped(sentence: str, err: bool = False) -> None:
    for line in wrapped(_as_shown(sentence, err), terminal_width(err)):
        _echo(line, err)


def say_table(columns: Sequence[Column], err: bool = False, indent: str = "") -> None:
    shown = [
        dataclasses.replace(each, title=_as_shown(each.title, err), cells=[_as_shown(cell, err) for cell in each.cells])
        for each in columns
    ]
    width = terminal_width(err)
    for line in table(shown, width and width - len(indent)):
        _echo(indent + line, err)


def terminal_width(err: bool = False) -> int | None:
    """The width in columns. None for a pipe or a file, and for a terminal that does not know its size."""
    try:
        return os.get_terminal_size((sys.stderr if err else sys.stdout).fileno()).columns or None
    except (OSError, ValueError):
        return None


def _as_shown(text: str, err: bool) -> str:
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def say_json(key: str, items: Iterable[Any]) -> None:
    public = [{name: value for name, value in dataclasses.asdict(item).items() if name[0] != "_"} for item in items]
    strict = json.loads(json.dumps(public), parse_constant=str)  # NaN and the infinities become text
    _echo(json.dumps({key: strict}, indent=2))


def _echo(text: str, err: bool = False) -> None:
    """Prints a line. If nobody reads any more, as after `| head`, the work goes on and gives its exit status."""
    try:
        click.echo(without_workflow_commands(text), err=err)
    except OSError as error:
        _discard(sys.stderr if err else sys.stdout)
        if not err and not reader_has_gone(error):
            raise click.ClickException(f"the output cannot be written: {error.strerror}") from None


def _discard(stream: TextIO) -> None:
    """Points the stream at the null device, so that Python's flush at exit cannot fail."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def reopen_closed_streams() -> None:
    """Opens the null device for each stream closed with `>&-`, or the next file would get its descriptor."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode, closefd=False))


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        for line in record.getMessage().split("\n"):
            say(f"debug {record.relativeCreated / 1000:6.2f}s: {line}", err=True)


@contextmanager
def showing_the_log() -> Iterator[None]:
    """For --debug: shows the logger `exporters` on standard error."""
    import platform
    from importlib.metadata import version

    handler, level = _StandardError(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    logger.debug(
        "trainer-replay %s, Python %s on %s", version("trainer-replay"), platform.python_version(), platform.system()
    )
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
