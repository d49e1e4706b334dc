"""The Python API. The command is a thin layer over these functions."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from exporters.errors import SourceError, UsageError
from exporters.model import Result, Run
from exporters.options import ExportOptions, ReadOptions, Sources, VerifyOptions, check, listed, scanner, tailor
from exporters.runner.dispatch import Dispatcher

if TYPE_CHECKING:
    from typing_extensions import Unpack


def read(source: Sources, **options: Unpack[ReadOptions]) -> list[Run]:
    """The runs in a file, folder, glob or URL. Raises SourceError for the first file that cannot be read."""
    check(options, ReadOptions)
    runs, errors = scan(source, options)
    if errors:
        raise errors[0]
    return runs


def export(sources: Sources, to: str | Iterable[str] = "tensorboard", **options: Unpack[ExportOptions]) -> list[Result]:
    """Sends what each tracker lacks. A run that fails is a result with status "failed"; the others are still done."""
    check(options, ExportOptions)
    return Dispatcher(to, options, export=True).dispatch(partial(scan, sources, options))


def verify(sources: Sources, to: str | Iterable[str] = "tensorboard", **options: Unpack[VerifyOptions]) -> list[Result]:
    """Reads the points back from each tracker and compares them with the sources. Writes nothing."""
    check(options, VerifyOptions)
    return Dispatcher(to, options, export=False).dispatch(partial(scan, sources, options))


def watch(
    sources: Sources,
    to: str | Iterable[str] = "tensorboard",
    *,
    stop: threading.Event | None = None,
    interval: float = 2.0,
    **options: Unpack[ExportOptions],
) -> Iterator[list[Result]]:
    """Exports whenever the sources change, and yields those results, until `stop` is set."""
    from exporters.runner.watch import follow

    check(options, ExportOptions)
    if "-" in (paths := listed(sources)):
        raise UsageError("standard input cannot be watched")
    dispatcher = Dispatcher(to, options, export=True)
    return follow(scanner(paths, options), tailor(options), dispatcher, stop or threading.Event(), interval)


def scan(sources: Sources, options: Any) -> tuple[list[Run], list[SourceError]]:
    progress = options.get("progress")
    runs, errors = scanner(sources, options).scan(progress and partial(progress, "reading"))
    return list(map(tailor(options), runs)), errors
