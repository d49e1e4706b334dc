"""Shows the progress and the results of export and verify."""

from __future__ import annotations

import logging
import os
import signal
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn

from exporters.cli.terminal import say, say_json, table
from exporters.log import logger
from exporters.model import Result
from exporters.wording import count, short_list


@dataclass(frozen=True)
class Report:
    as_json: bool
    quiet: bool
    dry_run: bool

    @contextmanager
    def progress(self) -> Iterator[Callable[[str, int, int], None] | None]:
        debugging = logger.isEnabledFor(logging.DEBUG)  # a bar would run into its lines
        if self.quiet or debugging or not sys.stderr.isatty():
            yield None
            return
        from tqdm import tqdm

        with tqdm(leave=False, unit="", unit_scale=True) as bar:

            def show(stage: str, done: int, total: int) -> None:
                if stage != bar.desc:
                    bar.set_description_str(stage, refresh=False)
                    bar.reset(total)
                bar.update(done - bar.n)

            yield show

    def close(self, results: Sequence[Result]) -> NoReturn:
        self._remark(results, set())
        self._finish(results)

    def follow(self, watch: Callable[..., Iterable[list[Result]]]) -> NoReturn:
        """Ctrl-C, or a scheduler's SIGTERM, is how a watch is meant to end. A second one interrupts it."""
        stop = threading.Event()

        def handle_with(handler: Callable[..., object]) -> None:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, handler)

        def wind_up(*_: object) -> None:
            handle_with(signal.default_int_handler)
            threading.Thread(target=stop.set).start()  # this thread may be holding the event's lock

        handle_with(wind_up)
        passes = watch(stop=stop)
        latest: dict[object, Result] = {}
        said: set[object] = set()
        if not self.quiet:
            say("Watching. Ctrl-C stops after one last look; a second one stops at once.", err=True)
        for results in passes:
            for result in results:
                if result.ok:  # it makes good an earlier failure of its run, or of the folder that was still empty
                    latest = {key: old for key, old in latest.items() if old.ok or not _mends(result, old)}
                latest[result.backend, result.location or result.run_id or result.run or result.source] = result
            self._remark(results, said)
            for line in table([_row(result) for result in results if result.ok]) if not self.quiet else ():
                say(line, err=True)
        self._finish(list(latest.values()))

    def _remark(self, results: Sequence[Result], said: set[object]) -> None:
        """A notice that many runs share is said once."""
        runs: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for result in () if self.quiet else results:
            for notice in result.notices:
                if (result.run, notice) not in said:
                    runs[notice][result.run or result.source] = None
            said.update((result.run, notice) for notice in result.notices)
        for notice, names in runs.items():
            say(f"notice: {short_list(names, 3)}: {notice}", err=True)
        errors = (r.error if r.run is None else f"{r.source} ({r.backend}): {r.error}" for r in results if r.error)
        for error in dict.fromkeys(errors):
            say(f"error: {error}", err=True)

    def _finish(self, results: Sequence[Result]) -> NoReturn:
        if self.as_json:
            say_json("results", results)
        elif not self.quiet and any(result.run for result in results):
            for line in table([("RUN", "TRACKER", "STATUS", "POINTS", "WHERE"), *map(_row, results)], right=[3]):
                say(line)
            if len(results) > 3:
                statuses = Counter(result.status for result in results)
                say(
                    f"{count(len(results), 'result')}: {', '.join(f'{n:,} {status}' for status, n in statuses.items())}"
                )
            for command in dict.fromkeys(result.view for result in results if result.view):
                say(f"To look at it: {command}")
            if self.dry_run:
                say("This was a dry run: nothing was written.")
        sys.exit(not all(result.ok for result in results))


def _mends(new: Result, old: Result) -> bool:
    searched = os.path.normpath(old.source).rstrip(os.sep + "*")
    is_found_there = old.run is None and searched in os.path.normpath(new.source)
    return new.backend == old.backend and (new.run == old.run or is_found_there)


def _row(result: Result) -> tuple[str, ...]:
    where = result.location or (f"run {result.run_id}" if result.run_id else "")
    marks = {"live": result.live, "not finished": result.finished is False, "not finite": result.finite is False}
    remark = ", ".join(mark for mark, applies in marks.items() if applies)
    status = f"{result.status} ({remark})" if remark else result.status
    return result.run or result.source, result.backend, status, f"{result.points:,}", where
