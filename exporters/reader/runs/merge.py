"""Joins the files of one run into one history."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from exporters.model import Entry
from exporters.reader.formats.normalize import Normalizer
from exporters.reader.history import Closing, History
from exporters.reader.runs.files import RunFiles
from exporters.reader.runs.tails import with_tails
from exporters.support.streams import Stream
from exporters.support.wording import count, short_list


def merged_history(group: RunFiles) -> History:
    """The longest history, with the closing entries of the earlier legs and the furthest log's steps past its end."""
    histories = [member.history for member in group.members]
    head = histories[0]
    by_checksum = {closing.checksum: closing for history in reversed(histories) for closing in history.closings}
    closings = sorted(by_checksum.values(), key=lambda closing: closing.position)
    closing_keys = {key for closing in closings for key in closing.entry.keys}
    origins = {key: origin for history in histories for key, origin in history.origins.items() if key in closing_keys}
    merged = replace(head, closings=closings, origins=origins | head.origins)
    if group.logs:
        merged = _with_log(merged, group.logs[0].history)
    return with_tails(merged, group) if group.witnesses else merged


def _with_log(state: History, log: History) -> History:
    tail = Stream(lambda: (entry for entry in log.entries if entry.step > state.last_step))
    history = replace(
        state,
        entries=Stream(lambda: chain(state.entries, tail)),
        checksums=state.checksums.copy(),
        origins=log.origins | state.origins,
        only_closings=False,
        remarks=state.remarks + log.remarks,
    )
    normalize = Normalizer(Counter())
    for entry in tail:
        step, metrics, _, _, packed = normalize({**entry.metrics, "step": entry.step})
        history.add(step, metrics, packed, log.precision.is_coarse)
    added = len(history) - len(state)
    ending = _ending_of(log, history)
    history.closings = state.closings + ending
    history.counts_tokens = state.counts_tokens or (log.counts_tokens and added > 0)
    if added or ending:
        first_step = min([state.last_step + 1, *(closing.entry.step for closing in ending)])
        history.precision = replace(log.precision, from_step=first_step)
    history.notices = (*state.notices, *_notices(state, log, added), *log.notices)
    return history


def _ending_of(log: History, history: History) -> list[Closing]:
    """The log's last closing entries, unless the history has its own at their step or has gone further."""
    closed = {closing.entry.step for closing in history.closings}

    def is_new(entry: Entry) -> bool:
        return entry.step >= history.last_step and entry.step not in closed

    last = (closing for closing in log.closings if closing.position == len(log))
    return [closing._replace(position=len(history)) for closing in last if is_new(closing.entry)]


def _notices(state: History, log: History, added: int) -> Iterator[str]:
    if added:
        yield f"{count(added, 'entry', 'entries')} after step {state.last_step} came from {log.location.name}"
    if unused := [key for key in log.origins if key not in state.origins]:
        yield f"up to step {state.last_step} the state file is used, without the log's {short_list(unused)}"
