"""Joins the files of one run into one history."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

from exporters.model import Entry
from exporters.reader.formats.normalize import Normalizer
from exporters.reader.history import History
from exporters.reader.runs.group import RunFiles
from exporters.streams import Stream
from exporters.wording import count, short_list


def merged_history(group: RunFiles, notices: list[str]) -> History:
    """The longest history, with the closing entries of the earlier legs and the log's steps past its end."""
    head = group.head.history
    closings = {
        mark: (position, mark, entry) for m in group.members[::-1] for position, mark, entry in m.history.closings
    }
    closing_keys = {key for _, _, entry in closings.values() for key in entry.keys}
    origins = {key: origin for m in group.members for key, origin in m.history.origins.items() if key in closing_keys}
    history = replace(head, closings=list(closings.values()), origins=origins | head.origins)
    history.closings.sort(key=lambda closing: closing[0])
    return history if group.log is None else _with_log(history, group.log.history, notices)


def _with_log(state: History, log: History, notices: list[str]) -> History:
    # Only lines after the log last stood at or before the state's end: earlier ones were trained again.
    start = max((index + 1 for index, entry in enumerate(log.entries) if entry.step <= state.last_step), default=0)
    tail = Stream(lambda: (entry for index, entry in enumerate(log.entries) if index >= start))
    history = replace(
        state,
        entries=Stream(lambda: chain(state.entries, tail)),
        marks=state.marks.copy(),
        losses=state.losses.copy(),
        origins=log.origins | state.origins,
        counts_tokens=state.counts_tokens or (log.counts_tokens and start < len(log)),
        remarks=state.remarks + log.remarks,
    )
    normalize = Normalizer(Counter())
    for entry in tail:
        step, metrics, _, _, packed = normalize({**entry.metrics, "step": entry.step})
        history.add(step, metrics, packed)
    closed = {entry.step for _, _, entry in state.closings}
    history.closings = state.closings + [
        (len(history), mark, entry)
        for position, mark, entry in log.closings
        if position == len(log) and entry.step >= history.last_step and entry.step not in closed
    ]
    if start < len(log):
        added = count(len(log) - start, "entry", "entries")
        notices.append(f"{added} after step {state.last_step} came from {log.place.name}")
    if unused := [key for key in log.origins if key not in state.origins]:
        notices.append(f"up to step {state.last_step} the state file is used, without the log's {short_list(unused)}")
    losses = Counter(entry.step for entry in islice(log.entries, start) if "loss" in entry.keys)
    if again := losses.total() - sum(step <= state.last_step for step in losses):
        notices.append(f"left out {count(again, 'line')} of {log.place.name} whose steps were trained again")
    return history


def in_order(history: History) -> Iterator[Entry]:
    closings: defaultdict[int, list[Entry]] = defaultdict(list)
    for position, _, entry in history.closings:
        closings[position].append(entry)
    yield from closings.get(0, ())
    for position, entry in enumerate(history.entries, 1):
        yield entry
        if position in closings:
            yield from closings[position]
