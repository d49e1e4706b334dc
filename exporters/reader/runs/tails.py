"""Continues a history with what only its coarse files hold: the steps past its end, and its closing entries."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import reduce
from itertools import chain
from typing import Any

from exporters.model import Entry
from exporters.precision import Precision
from exporters.reader.fingerprint import closing_checksum
from exporters.reader.formats.normalize import Normalizer
from exporters.reader.formats.side_files import RESULTS
from exporters.reader.history import NO_TIME, Closing, History
from exporters.reader.runs.files import ParsedFile, RunFiles
from exporters.reader.runs.trails import Overlap, Trail, agree
from exporters.reader.runs.witnesses import oldest_first
from exporters.support.streams import Stream
from exporters.support.wording import count, short_list


class _Chain:
    """The last branch through a run's jobs: for each step past the saved ones, the file to take it from."""

    def __init__(self, saved_until: int) -> None:
        self._saved_until = saved_until
        self.sources: dict[int, ParsedFile] = {}
        self.sizes: dict[int, int] = {}  # entries at each step
        self.endings: dict[int, list[tuple[ParsedFile, Entry]]] = {}
        self.trained_again: dict[str, None] = {}  # the files that lost steps
        self._settled: set[int] = set()  # steps of a job that finished, or of a file that was named

    def add(self, file: ParsedFile) -> None:
        if not file.trail.losses:
            if ending := self.endings.get(file.trail.last_step):
                self._add_evaluation(file, ending)
            return
        ahead = {source for step, source in self.sources.items() if step >= file.trail.first_step}
        if any(Overlap.of(other.trail, file.trail).parts for other in ahead):
            self._go_back_to(file.trail.first_step)
        for step, size in Counter(entry.step for entry in file.history.entries).items():
            if step > self._saved_until:
                self._offer(file, step, size)
        for step in {closing.entry.step for closing in file.history.closings}:
            if step not in self.endings or _is_finer(file, self.endings[step][0][0]):
                self.endings[step] = [(file, each.entry) for each in file.history.closings if each.entry.step == step]

    def _offer(self, file: ParsedFile, step: int, size: int) -> None:
        held = self.sources.get(step)
        if held is None or size > self.sizes[step] or (size == self.sizes[step] and _is_finer(file, held)):
            self.sources[step], self.sizes[step] = file, size
        if file.is_named or file.trail.ended_at is not None:
            self._settled.add(step)

    @staticmethod
    def _add_evaluation(file: ParsedFile, ending: list[tuple[ParsedFile, Entry]]) -> None:
        if all(source.history.format is file.history.format for source, _ in ending):  # or it is there already
            ending += [(file, entry._replace(closing=True)) for entry in file.history.in_order()]

    def _go_back_to(self, first_step: int) -> None:
        for step in [step for step in self.sources if step >= first_step]:
            self.trained_again[self.sources.pop(step).found.location.name] = None
            self._settled.discard(step)
        self.endings = {step: ending for step, ending in self.endings.items() if step < first_step}

    def drop_unsettled(self) -> Counter[str]:
        """They may yet be trained again, which would fork the run. Returns how many entries each file loses."""
        last_settled = max(self._settled, default=self._saved_until)
        dropped: Counter[str] = Counter()
        for step in [step for step in self.sources if step > last_settled]:
            dropped[self.sources.pop(step).found.location.label] += self.sizes[step]
        return dropped

    @property
    def files(self) -> list[ParsedFile]:
        return list(dict.fromkeys(self.sources.values()))

    def entries(self) -> Iterator[Entry]:
        return heapq.merge(*map(self._entries_of, self.files), key=lambda entry: entry.step)

    def _entries_of(self, file: ParsedFile) -> Iterator[Entry]:
        return (_as_lent(file, entry) for entry in file.history.entries if self.sources.get(entry.step) is file)


def _is_finer(file: ParsedFile, other: ParsedFile) -> bool:
    return file.history.precision.relative < other.history.precision.relative


def _as_lent(file: ParsedFile, entry: Entry) -> Entry:
    """A job's elapsed time means nothing in another's history."""
    return entry if file.history.format.has_wall_clock else entry._replace(time_ms=NO_TIME)


def with_tails(saved: History, group: RunFiles) -> History:
    jobs = group.witnesses
    if saved.precision.is_coarse:  # the head is one job among the others, and may have been trained again too
        jobs = oldest_first([group.head, *jobs])
        saved = History(saved.location, saved.format, saved.precision, fields=saved.fields)
    legs = _chain_of(jobs, saved)
    unsettled = legs.drop_unsettled()
    history = replace(
        saved,
        entries=Stream(lambda: chain(saved.entries, legs.entries())),
        checksums=saved.checksums.copy(),
        closings=list(saved.closings),
    )
    normalize = Normalizer(Counter())
    for entry in legs.entries():
        step, metrics, _, _, packed = normalize({**entry.metrics, "step": entry.step})
        history.add(step, metrics, packed, is_coarse=True)
    lenders = legs.files
    results = group.side.contents.get(RESULTS, {}) if len(history) == len(saved) else {}
    for step, ending in sorted(legs.endings.items()):
        if _lacks_ending(saved, step) and not _is_in_results(ending, results):
            history.closings += _closings(history, ending, legs, normalize)
            lenders += [file for file, _ in ending]
    if lenders:
        _take_on(history, saved, list(dict.fromkeys(lenders)), normalize.origins)
    history.notices += tuple(_notices(history, saved, legs, unsettled))
    return history


def _chain_of(jobs: list[ParsedFile], saved: History) -> _Chain:
    legs = _Chain(saved.last_step)
    trail = Trail(saved.in_order(), saved.precision)
    for job in jobs:
        if Overlap.of(trail, job.trail).parts:
            if job.is_named:
                legs.trained_again[job.found.location.name] = None
        else:
            legs.add(job)
    return legs


def _lacks_ending(saved: History, step: int) -> bool:
    return step >= saved.last_step and all(closing.entry.step != step for closing in saved.closings)


def _is_in_results(ending: list[tuple[ParsedFile, Entry]], results: Mapping[str, Any]) -> bool:
    """Then all_results.json gives the ending, with every digit."""
    file, summary = ending[0]
    exact = results.get("train_loss")
    coarse = summary.metrics.get("train_loss", "")
    return isinstance(exact, float) and agree("train_loss", exact, coarse, file.history.precision)


def _closings(
    history: History, ending: list[tuple[ParsedFile, Entry]], legs: _Chain, normalize: Normalizer
) -> Iterator[Closing]:
    """Less the values that their step already has from a finer file."""
    step = ending[0][1].step
    position = sum(entry.step <= step for entry in history.entries)
    at_step = [entry for entry in history.entries if entry.step == step]
    checksum = 0
    for file, entry in ending:
        finer = at_step if step not in legs.sources or _is_finer(legs.sources[step], file) else []
        if new := _new_values(entry, finer, file.history.precision):
            _, _, keys, values, packed = normalize({**new, "step": step})
            checksum = closing_checksum(packed, 0 if entry.summary else checksum)
            yield Closing(position, checksum, _as_lent(file, entry)._replace(keys=keys, values=values))


def _new_values(entry: Entry, finer: list[Entry], precision: Precision) -> dict[str, Any]:
    held = [each.metrics for each in finer]
    return {
        key: value
        for key, value in entry.metrics.items()
        if not any(key in each and agree(key, each[key], value, precision) for each in held)
    }


def _take_on(history: History, saved: History, lenders: list[ParsedFile], keys: Iterable[str]) -> None:
    """What the history has to know of the files that its new entries came from."""
    lent = [file.history for file in lenders]
    origins = {key: origin for each in lent for key, origin in each.origins.items()}
    history.origins = {key: origins.get(key, key) for key in keys} | saved.origins
    history.only_closings = False
    history.remarks = sum((each.remarks for each in lent), saved.remarks)
    history.notices += tuple(notice for each in lent for notice in each.notices)
    if len(history) > len(saved):
        history.counts_tokens = saved.counts_tokens or any(each.counts_tokens for each in lent)
    first_step = min([saved.last_step + 1, *(each.entry.step for each in history.closings[len(saved.closings) :])])
    coarsest = reduce(Precision.coarsest, (each.precision for each in lent))
    history.precision = saved.precision.coarsest(replace(coarsest, from_step=first_step))


def _notices(history: History, saved: History, legs: _Chain, unsettled: Counter[str]) -> Iterator[str]:
    names = short_list([file.found.location.name for file in legs.files])
    if saved and legs.files:
        yield f"{count(len(history) - len(saved), 'entry', 'entries')} after step {saved.last_step} came from {names}"
    elif len(legs.files) > 1:
        yield f"its entries came from {names}"
    if legs.trained_again:
        yield f"left out the steps of {short_list(legs.trained_again)} that were trained again"
    for label, entries in unsettled.items():
        left_out = f"left out {count(entries, 'entry', 'entries')} after step {history.last_step}"
        yield f"{left_out}, which a resume may train again; to include them, name {label}"
