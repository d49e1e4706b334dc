"""Shows the progress and the results of export, verify and remove."""

import logging
import signal
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NoReturn

import click

from exporters.cli.grouping import MANY, error_lines, notice_lines
from exporters.cli.layout import Column, width_of
from exporters.cli.terminal import say, say_json, say_table, say_wrapped, terminal_width
from exporters.model import Result
from exporters.replay.removal import REPLACEMENT_LOSES
from exporters.runner.watch import LatestResults
from exporters.support.log import logger
from exporters.support.wording import count


@dataclass(frozen=True)
class Report:
    as_json: bool
    quiet: bool
    dry_run: bool
    repair: bool = False

    @contextmanager
    def _progress(self) -> Iterator[Callable[[str, int, int], None] | None]:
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

    def run(self, command: Callable[..., list[Result]]) -> NoReturn:
        """Calls the command with a progress bar, prints its results and exits."""
        with self._progress() as progress:
            results = command(progress=progress)
        said = {(each.run, REPLACEMENT_LOSES) for each in results if not self.dry_run}  # before it began
        self._finish(results, {*said}, is_watch=False)

    def warn_of_replacement(self) -> None:
        if not self.quiet:
            say_wrapped(f"notice: {REPLACEMENT_LOSES}", err=True)

    def confirm_removal(self, planned: Sequence[Result]) -> None:
        """Returns if the user agrees, or if there is nothing to remove."""
        if doomed := [result for result in planned if result.status == "removed"]:
            replace(self, dry_run=True)._list(doomed, in_passing=True)
            _say_notices(doomed, set())
            click.confirm(f"Remove {count(len(doomed), 'run')}?", abort=True, err=True)

    def follow(self, watch: Callable[..., Iterable[list[Result]]]) -> NoReturn:
        """Reports on a watch until it ends, or Ctrl-C or SIGTERM ends it. A second signal interrupts it."""
        stop = threading.Event()

        def handle_with(handler: Callable[..., object]) -> None:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, handler)

        def wind_up(*_: object) -> None:
            handle_with(signal.default_int_handler)
            threading.Thread(target=stop.set).start()  # this thread may be holding the event's lock

        handle_with(wind_up)
        passes = watch(stop=stop)
        latest = LatestResults()
        said: set[object] = set()
        if not self.quiet:
            say_wrapped("Watching. Ctrl-C stops after one last look; a second one stops at once.", err=True)
        for results in passes:
            latest.update(results)
            if not self.quiet:
                self._list([result for result in results if result.ok], in_passing=True)
                _say_notices(results, said)
            _say_errors(results)
        self._finish(latest.results, said, is_watch=True)

    def _finish(self, results: Sequence[Result], said: set[object], is_watch: bool) -> NoReturn:
        """Prints the results and exits. What matters most comes last, since that stays on the screen."""
        is_for_people = not (self.as_json or self.quiet) and any(result.run for result in results)
        if self.as_json:
            say_json("results", results)
        if is_for_people:
            self._list(results)
        if not self.quiet:
            _say_notices(results, said)
        if is_for_people:
            self._sum_up(results)
        if is_for_people or not is_watch:  # a watch has said them, and repeats them only below its table
            _say_errors(results)
        sys.exit(not all(result.ok for result in results))

    def _list(self, results: Sequence[Result], in_passing: bool = False) -> None:
        are_many = len({(result.source, result.run) for result in results}) > MANY
        listed = [result for result in results if not (are_many and _is_as_it_was(result))]
        rows = [row for result in listed for row in self._rows(result)]
        if not rows:
            return
        runs, trackers, statuses, points, places = zip(*rows)
        columns = [
            Column("RUN", runs),
            Column("TRACKER", trackers, spare=len({result.backend for result in results}) == 1),
            Column("STATUS", statuses),
            Column("POINTS", points, right=True),
            Column("WHERE", places, whole=True),
        ]
        say_table([replace(column, title="") for column in columns] if in_passing else columns, err=in_passing)

    def _rows(self, result: Result) -> Iterator[tuple[str, ...]]:
        """The cells of the result's row, and of a row for each of its attempts."""
        where = result.location or (f"run {result.run_id}" if result.run_id else "")
        marks = {"live": result.live, "not finished": result.finished is False, "not finite": result.finite is False}
        remark = ", ".join(mark for mark, applies in marks.items() if applies)
        status = f"{self._status(result)} ({remark})" if remark else self._status(result)
        yield result.run or result.source, result.backend, status, f"{result.points:,}", where
        for leg in result.legs:
            yield leg, result.backend, "attempt of the above", "", ""

    def _status(self, result: Result) -> str:
        """The status to show. A dry run of a removal or a repair says what would happen."""
        if self.dry_run and result.status in ("removed", "replaced"):
            return f"to be {result.status}"
        if not (self.dry_run and self.repair):
            return result.status
        if result.status == "appended":
            return "complete" if result.live and not result.points else "to be filled"
        return {"created": "new", "unchanged": "complete"}.get(result.status, result.status)

    def _sum_up(self, results: Sequence[Result]) -> None:
        for command in dict.fromkeys(result.view for result in results if result.view):
            _say_command("To look at it:", command)
        if self.dry_run:
            say_wrapped("This was a dry run: nothing was written.")
        statuses = ", ".join(f"{n:,} {status}" for status, n in Counter(map(self._status, results)).items())
        legs = sum(len(result.legs) for result in results)
        marked = f"; {count(legs, 'attempt')} {'to be marked' if self.dry_run else 'marked'}" if legs else ""
        say_wrapped(f"{count(len(results), 'result')}: {statuses}{marked}")


def _is_as_it_was(result: Result) -> bool:
    return result.status in ("unchanged", "verified") and result.ok and not result.legs


def _say_command(introduction: str, command: str) -> None:
    """Prints a command after its introduction, unbroken, so that it can be copied."""
    line, width = f"{introduction} {command}", terminal_width()
    for part in (introduction, command) if width and width_of(line) > width else (line,):
        say(part)


def _say_notices(results: Sequence[Result], said: set[object]) -> None:
    remarks = [(result.run or result.source, notice) for result in results for notice in result.notices]
    for line in notice_lines(remark for remark in remarks if remark not in said):
        say_wrapped(f"notice: {line}", err=True)
    said.update(remarks)


def _say_errors(results: Sequence[Result]) -> None:
    for line in error_lines((r.run and r.source, f" ({r.backend})", r.error) for r in results if r.error):
        say_wrapped(line, err=True)
