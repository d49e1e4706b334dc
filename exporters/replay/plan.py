"""Decides what to send, and what the record will then say."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from exporters.backends.contract import Details, StoredRun
from exporters.model import TOKENS, Entry, Run
from exporters.replay.identity import continues, state_marks
from exporters.replay.record import Ledger
from exporters.replay.view import View
from exporters.streams import Stream
from exporters.wording import short_list


@dataclass(frozen=True)
class Plan:
    entries: Iterable[Entry]  # to send
    sends: bool
    pending: Ledger  # saved before anything is sent
    final: Ledger  # saved last


def make_plan(view: View, stored: StoredRun | None, x_axis: str) -> Plan:
    run, held = view.run, view.ledger
    ours = run.fingerprint
    closings = dict(zip(ours.closing_checksums, run.stats.closing_steps))
    new_closings = {mark for mark in closings if mark not in held.closings or mark in held.unsure}
    grows = continues(ours, held) and len(ours.entry_checksums.packed) > 4 * held.entries

    # The record alone says what is missing, unless that could overlap what the tracker has. Then the points decide.
    if stored is not None and (
        stored.damaged
        or not held.complete
        or view.mixed
        or (TOKENS in run.metrics and TOKENS not in held.names)
        or (new_closings and (held.unsure or view.foreign_steps or held.mixed or not continues(ours, held)))
        or (grows and view.foreign_steps and run.stats.revisited)
    ):
        found, _ = view.compare(stored)
        lacking = Stream(lambda: view.missing(found))
    elif grows or new_closings:
        lacking = Stream(lambda: _after(view, held.entries, new_closings))
    else:
        lacking = Stream(lambda: iter(()))
    sends = any(entry.values for entry in lacking)

    pending = _claim(view, closings) if sends or stored is None or not held.complete or view.mixed else held
    traits = {**ours.traits, **held.traits}
    pending = replace(pending, x_axis=x_axis, reach=max(held.reach, reach(run)), traits=traits)
    if sends and (held.complete or (pending.tip, pending.notes) != (held.tip, held.notes)):
        # Otherwise this resumes the very same export, and so gives each point the time it would have had.
        end_ms, squeeze = _timing(view, lacking)
        pending = replace(pending, end_ms=end_ms, squeeze=squeeze)
    covers = len(state_marks(view.run)) >= len(held.marks) and len(ours.loss_checksums.packed) >= len(held.losses)
    final = replace(
        pending,
        complete=covers or (held.complete and not (stored and stored.damaged)),
        unsure=[mark for mark in held.unsure if mark not in closings],
    )
    pending = replace(pending, complete=False, unsure=sorted({*held.unsure, *new_closings}))
    return Plan(Stream(lambda: _retimed(lacking, run, pending)), sends, pending, final)


def reach(run: Run) -> list[int]:
    return [run.results["final_step"], int(run.finished), int("train_runtime" in run.results)]


def merge_details(held: Details, wanted: Details, is_newest: bool, notices: list[str]) -> Details:
    """Params never change; tags are the user's latest word; results are those of the furthest source."""
    if changed := [key for key, value in wanted.params.items() if held.params.get(key, value) != value]:
        notices.append(f"params cannot change, so the tracker keeps its earlier {short_list(changed)}")
    if changed := [key for key, value in wanted.tags.items() if held.tags.get(key, value) != value]:
        notices.append(f"changed the tag {short_list(changed)}")
    results = {**held.results, **wanted.results} if is_newest else {**wanted.results, **held.results}
    return Details({**wanted.params, **held.params}, {**held.tags, **wanted.tags}, results)


def _after(view: View, held_entries: int, new_closings: set[int]) -> Iterator[Entry]:
    closing_marks = iter(view.run.fingerprint.closing_checksums)
    position = 0
    for entry in view.entries():
        position += not entry.closing
        is_new = next(closing_marks) in new_closings if entry.closing else position > held_entries
        yield entry if is_new else Entry(entry.step, entry.time_ms, (), ())


def _claim(view: View, closings: dict[int, int]) -> Ledger:
    run, held = view.run, view.ledger
    ours, found = run.fingerprint, run.stats
    claimed = replace(
        held,
        mixed=held.mixed or view.mixed,
        marks=max(held.marks, state_marks(view.run), key=len),
        losses=max(held.losses, ours.loss_checksums.packed, key=len),
        notes=held.notes_with(view.names, set(run.omitted), closings),
        last_step=max(held.last_step, found.last_step),
        state_step=max(held.state_step, min(found.last_step, run.precision.from_step - 1)),
        back_to=min(found.revisited | ({held.back_to} if held.back_to is not None else set()), default=None),
    )
    if continues(ours, held) or (
        claimed.marks == state_marks(view.run) and claimed.losses == ours.loss_checksums.packed
    ):
        return replace(
            claimed, entries=len(ours.entry_checksums.packed) // 4, tip=ours.entry_checksums.packed[-4:].hex()
        )
    # No one source is what the tracker now holds, so none can plainly continue it.
    return replace(claimed, tip="mixed") if (claimed.marks, claimed.losses) != (held.marks, held.losses) else claimed


def _timing(view: View, lacking: Iterable[Entry]) -> tuple[int, float]:
    """Where the source's clock ends in the tracker, and how much it is squeezed, so that times go on rising."""
    run, floor = view.run, view.ledger.end_ms
    end_ms, before_ms = run.stats.end_ms, run.start_ms
    for index, entry in enumerate(lacking):
        if entry.values and not (view.mixed and entry.step < view.ledger.last_step):
            if entry.time_ms > floor:
                break
            room = end_ms - floor - (run.stats.entries - index)
            if room > 0 and not run.timed:  # the file's time is better evidence than one second a step
                return end_ms, room / (end_ms - entry.time_ms)
            return end_ms + floor - before_ms, 1.0
        before_ms = entry.time_ms
    return max(end_ms, floor), 1.0


def _retimed(entries: Iterable[Entry], run: Run, ledger: Ledger) -> Iterator[Entry]:
    source_end, last = run.stats.end_ms, run.stats.entries - 1
    for index, entry in enumerate(entries):
        if not entry.values:
            continue
        if ledger.squeeze != 1:
            time_ms = ledger.end_ms - int((source_end - entry.time_ms) * ledger.squeeze) - (last - index)
            entry = entry._replace(time_ms=time_ms)
        elif ledger.end_ms != source_end:
            entry = entry._replace(time_ms=entry.time_ms + ledger.end_ms - source_end)
        yield entry
