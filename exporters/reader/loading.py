"""Reads one file into a history."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, pairwise
from typing import NamedTuple

from exporters.entries.spool import Spool, SpooledEntries
from exporters.errors import SourceError
from exporters.reader.formats import format_of, is_namesake
from exporters.reader.formats.compression import decompressed
from exporters.reader.formats.contract import BEGAN_MS, EARLIER_FIELDS, HEAD_BYTES, Format, Logged
from exporters.reader.formats.normalize import with_numbers
from exporters.reader.formats.state_bytes import Differs, HistoryBytes, StateBytes
from exporters.reader.formats.text import refuse_lookalikes, refuse_notebook
from exporters.reader.history import History, Scan, UnrelatedFile, part_of, promote_closings
from exporters.reader.limits import CutShort, Malformed
from exporters.reader.restarts import Restart, find_restarts, last_branch
from exporters.reader.sources.failures import open_consistently, reading
from exporters.reader.sources.locations import Location
from exporters.support.log import logger
from exporters.support.wording import count


class _Resumable(NamedTuple):
    scan: Scan
    entries: SpooledEntries
    history_bytes: HistoryBytes


def load_history(location: Location, spool: Spool, salvage: bool, earlier: History | None = None) -> History:
    """Parses a file. If it begins with the history of an `earlier` checkpoint, only the rest is parsed."""
    with reading(location):
        history = _parse_the_rest(location, spool, earlier) or _parse(location, spool, salvage, None)
        if restarts := find_restarts(history.in_order()) if history.format.is_appended else []:
            history = (_with_attempts if history.format.is_secondary else _on_last_branch)(history, restarts, spool)
    if history.cut_short and not history and not history.closings:
        raise SourceError(location.label, "it is cut short before its first whole entry")
    if not history.origins:  # entries without a value make no run
        return History(location, history.format, history.precision, fields=history.fields, remarks=history.remarks)
    if not history:
        promote_closings(history)
    return history


def _parse_the_rest(location: Location, spool: Spool, earlier: History | None) -> History | None:
    if earlier is None or earlier.resumable is None or location.is_stream():
        return None
    with suppress(Differs, Malformed, UnicodeError):  # only a whole parse can say where a fault is
        return _parse(location, spool, False, earlier.resumable)
    logger.debug("%s does not begin with the history of %s", location.label, earlier.location.label)
    return None


def _parse(location: Location, spool: Spool, salvage: bool, known: _Resumable | None) -> History:
    with open_consistently(location) as stored, decompressed(stored) as file:
        head = file.read(HEAD_BYTES)
        format = _format(location, head)
        data = StateBytes(head, file, known.history_bytes if known else None)
        parser = format.parse(iter(data))
        scan = known.scan.continued_in(location) if known else Scan(History(location, format, format.precision))
        history = scan.history
        new_entries = scan.entries(_salvaged(parser, history) if salvage else parser)
        entries = history.entries = known.entries.followed_by(new_entries) if known else spool.store(new_entries)
    history.fields = with_numbers(parser.fields)
    history.remarks += parser.remarks
    history.precision = parser.precision or history.precision
    if data.history and history and not (history.cut_short or format.is_appended):
        return replace(history, resumable=_Resumable(scan, entries, data.history))  # a copy, or it would be a cycle
    return history


def _format(location: Location, head: bytes) -> Format:
    refuse_notebook(head)
    format = format_of(head, location.plain_name)
    is_recognised = format.recognises(head)
    if not is_recognised:
        refuse_lookalikes(head)
    is_log = is_recognised and format.is_appended  # another program's lines with a step may pass for a bare history
    if not is_log and is_namesake(location.plain_name, head):
        raise UnrelatedFile(location.label, "it holds nothing of a training" if head.strip() else "it is empty")
    return format


def _salvaged(logged: Iterable[Logged], history: History) -> Iterator[Logged]:
    try:
        yield from logged
    except CutShort:
        history.cut_short = True


def _on_last_branch(whole: History, restarts: list[Restart], spool: Spool) -> History:
    branch = part_of(whole, last_branch(whole.in_order(), restarts), spool, cut_short=whole.cut_short)
    lost = len(whole) + len(whole.closings) - len(branch) - len(branch.closings)
    notice = f"left out {count(lost, 'line')} of {whole.location.name} whose steps were trained again"
    return replace(branch, remarks=whole.remarks, notices=(notice,))


def _with_attempts(whole: History, restarts: list[Restart], spool: Spool) -> History:
    """Splits a history into attempts, each with the arguments stated last before it: a search's trials differ."""
    entries, attempts = whole.in_order(), []
    for start, end in pairwise([0, *(each.position for each in restarts), len(whole) + len(whole.closings)]):
        first = next(entries)
        stated = [each for each in whole.fields.get(EARLIER_FIELDS, ()) if each[BEGAN_MS] <= first.time_ms]
        own = chain([first], islice(entries, end - start - 1))
        attempts.append(part_of(whole, own, spool, fields=stated[-1] if stated else whole.fields))
    last = replace(attempts.pop(), cut_short=whole.cut_short, remarks=whole.remarks)
    return replace(whole, attempts=(*attempts, last))
