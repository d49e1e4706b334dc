"""Joins the files of one run into one history: its state, then its log, then the attempts that went further.

A state file is the chain of attempts that survived. After it, a later attempt overrides the earlier ones from its
first step.
"""

import heapq
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import reduce
from itertools import chain, groupby, pairwise
from operator import attrgetter
from typing import Any

from exporters.entries.streams import Stream, keeping, only
from exporters.matching.compare import compare
from exporters.matching.points import Outline, Points
from exporters.matching.values import agree
from exporters.model import Entry
from exporters.precision import Precision
from exporters.reader.fingerprint import RunningChecksums
from exporters.reader.formats.side_files import RESULTS
from exporters.reader.history import NO_TIME, History
from exporters.reader.runs.files import Attempt, ParsedFile, RunFiles
from exporters.support.wording import count, short_list

_Ending = list[tuple[ParsedFile, Entry]]  # a summary and the evaluations after it, each with its file


def merged_history(run: RunFiles) -> History:
    if run.head.history.format.is_secondary and len(run.attempts) <= 1:
        return run.head.history
    steps = Chain(run)
    for attempt in run.attempts:
        steps.add(attempt)
    return steps.history(run.side.contents.get(RESULTS, {})) if run.attempts else steps.saved


def oldest_first(attempts: Iterable[Attempt]) -> tuple[Attempt, ...]:
    """Console output has no clock, so where it is among them, the first step goes before the file's time."""

    def age(attempt: Attempt) -> tuple[object, ...]:
        file, outline = attempt.file, attempt.file.outline
        if have_clocks:
            return (file.first_time_ms,)
        last_of_its_step = attempt.is_last_evaluation, outline.finished_at is not None, not file.first_time_ms
        return outline.first_step, last_of_its_step, file.first_time_ms or file.modified, file.label

    attempts = list(attempts)
    have_clocks = all(each.file.first_time_ms for each in attempts)
    return tuple(sorted(attempts, key=age))


def _saved_history(run: RunFiles) -> History:
    """The furthest state, with the closing entries of the earlier ones and the furthest log's steps past its end."""
    head = run.head.history
    if head.format.is_secondary:  # the head is one attempt among the others, and may have been trained again too
        return History(head.location, head.format, head.precision, fields=head.fields)
    histories = [member.history for member in run.members]
    by_checksum = {closing.checksum: closing for history in reversed(histories) for closing in history.closings}
    closings = sorted(by_checksum.values(), key=attrgetter("position"))
    closing_keys = {key for closing in closings for key in closing.entry.keys}
    origins = {key: origin for history in histories for key, origin in history.origins.items() if key in closing_keys}
    state = replace(head, closings=closings, origins=origins | head.origins)
    state = reduce(_with_series_of, histories[1:], state)
    return _with_log(state, run.logs[0].history) if run.logs else state


def _with_series_of(history: History, other: History) -> History:
    """Adds the series that only another file of the run has, to the first entry of their step."""
    if not (lacking := other.origins.keys() - history.origins.keys()):
        return history

    def entries() -> Iterator[Entry]:
        lent = (entry for entry in only(other.entries, lacking) if entry.values)
        for _, at_step in groupby(heapq.merge(history.entries, lent, key=attrgetter("step")), attrgetter("step")):
            first, *others = at_step
            added = [entry for entry in others if lacking.issuperset(entry.keys)]
            metrics = {key: value for entry in (first, *added) for key, value in entry.metrics.items()}
            yield first._replace(keys=tuple(metrics), values=tuple(metrics.values()))
            yield from (entry for entry in others if entry not in added)

    empty = replace(history, entries=(), checksums=RunningChecksums(), loss_area=0.0, last_loss_step=0)
    joined = empty.followed_by(Stream(entries), [other])
    joined.checksums.family = history.checksums.family
    steps = [entry.step for entry in joined.entries] if len(joined) > len(history) else []
    closings = [each._replace(position=bisect_right(steps, each.entry.step)) for each in history.closings if steps]
    return replace(joined, closings=closings or history.closings, origins=other.origins | history.origins)


def _with_log(state: History, log: History) -> History:
    history = state.followed_by(Stream(lambda: (each for each in log.entries if each.step > state.last_step)), [log])
    closed = {closing.entry.step for closing in state.closings}
    last = (closing for closing in log.closings if closing.position == len(log))
    is_new = (each for each in last if each.entry.step >= history.last_step and each.entry.step not in closed)
    ending = [closing._replace(position=len(history)) for closing in is_new]
    notices = []
    if added := len(history) - len(state):
        notices.append(f"{count(added, 'entry', 'entries')} after step {state.last_step} came from {log.location.name}")
    if unused := [key for key in log.origins if key not in state.origins]:
        notices.append(f"up to step {state.last_step} the state file is used, without the log's {short_list(unused)}")
    first_step = min([state.last_step + 1, *(closing.entry.step for closing in ending)])
    return replace(
        history,
        fields=_fields_after(history, log) if added else state.fields,
        closings=state.closings + ending,
        origins=log.origins | state.origins,
        precision=replace(log.precision, from_step=first_step) if added or ending else state.precision,
        notices=(*state.notices, *notices, *log.notices),
    )


def _fields_after(history: History, last: History) -> dict[str, Any]:
    """With the `max_steps` of the file that gave the last steps, since a resume may have changed it."""
    if planned := last.fields.get("max_steps"):
        return history.fields | {"max_steps": planned}
    earlier = history.fields.get("max_steps")
    is_outdated = isinstance(earlier, int) and earlier < history.last_step
    return history.fields | ({"max_steps": None} if is_outdated else {})


class Chain:
    """For each step past the saved ones, the file to take it from. Add the attempts oldest first."""

    def __init__(self, run: RunFiles) -> None:
        self.saved = _saved_history(run)
        self._sources: dict[int, ParsedFile] = {}
        self._sizes: dict[int, int] = {}  # entries at each step
        self._files: dict[ParsedFile, None] = {}
        self._endings: dict[int, _Ending] = {}
        self._final_steps: set[int] = set()  # those of an attempt that finished, or that the user named
        self._trained_again: dict[str, None] = {}  # the names of the files that lost steps

    def add(self, attempt: Attempt) -> None:
        file = attempt.file
        if attempt.abandoned_at is not None:
            self._trained_again |= {file.found.location.name: None} if file.is_named else {}
        elif attempt.is_last_evaluation:
            ending = self._endings.get(file.outline.last_step, [])
            if ending and all(source.history.format is file.history.format for source, _ in ending):
                ending += [(file, entry._replace(closing=True)) for entry in file.history.in_order()]
        else:
            self._take(file)

    def _take(self, file: ParsedFile) -> None:
        if self._sources and compare(self.points, file.history.points).differs_at is not None:
            self._go_back_to(file.outline.first_step)
        self._files[file] = None
        first_step = self.saved.last_step + 1
        later = (entry for entry in file.history.since(first_step) if entry.step >= first_step and not entry.closing)
        for step, size in Counter(entry.step for entry in later).items():
            held = self._sources.get(step)
            if held is None or size > self._sizes[step] or (size == self._sizes[step] and _is_finer(file, held)):
                self._sources[step], self._sizes[step] = file, size
            if file.is_named or file.outline.finished_at is not None:
                self._final_steps.add(step)
        for step in {closing.entry.step for closing in file.history.closings}:
            if step not in self._endings or _is_finer(file, self._endings[step][0][0]):
                self._endings[step] = [(file, each.entry) for each in file.history.closings if each.entry.step == step]

    def _go_back_to(self, first_step: int) -> None:
        for step in [step for step in self._sources if step >= first_step]:
            self._trained_again[self._sources.pop(step).found.location.name] = None
            self._final_steps.discard(step)
        self._endings = {step: ending for step, ending in self._endings.items() if step < first_step}

    @property
    def outline(self) -> Outline:
        start = self.saved.points.outline if self.saved or not self._files else next(iter(self._files)).outline
        last_step = max([self.saved.points.outline.last_step, *self._sources, *self._endings])
        is_finished = last_step in self._endings or last_step == self.saved.points.outline.finished_at
        return replace(start, last_step=last_step, finished_at=last_step if is_finished else None)

    @property
    def points(self) -> Points:
        def since(step: int) -> Iterator[Entry]:
            endings = (entry for _, ending in sorted(self._endings.items()) for _, entry in ending)
            return heapq.merge(chain(self.saved.since(step), self._entries(step)), endings, key=attrgetter("step"))

        if not (self._sources or self._endings):
            return self.saved.points
        precision = self.saved.precision.least_exact(_least_exact(self._files, self.saved.last_step + 1))
        return Points(since, precision, self.outline)

    def _entries(self, since: int = 0) -> Iterator[Entry]:
        def of(file: ParsedFile) -> Iterator[Entry]:
            entries = (each for each in file.history.since(max(since, self.saved.last_step)) if not each.closing)
            return (_as_lent(file, entry) for entry in entries if self._sources.get(entry.step) is file)

        reaching = (file for file in self._files if file.outline.last_step >= since)
        return heapq.merge(*map(of, reaching), key=attrgetter("step"))

    def history(self, results: Mapping[str, Any]) -> History:
        """`results` are those of all_results.json."""
        saved, left_out = self.saved, self._drop_steps_that_may_be_trained_again()
        files = list(dict.fromkeys(file for _, file in sorted(self._sources.items())))
        endings = [
            ending
            for step, ending in sorted(self._endings.items())
            if step >= saved.last_step and all(closing.entry.step != step for closing in saved.closings)
            if files or not _is_in_results(ending, results)
        ]
        history = saved
        if used := list(dict.fromkeys([*files, *(file for ending in endings for file, _ in ending)])):
            history = saved.followed_by(Stream(self._entries), [file.history for file in used])
            for ending in endings:
                history = self._with_ending(history, ending)
            first_step = min(
                [saved.last_step + 1, *(each.entry.step for each in history.closings[len(saved.closings) :])]
            )
            origins = {key: origin for file in used for key, origin in file.history.origins.items()}
            history = replace(
                history,
                fields=_fields_after(history, files[-1].history) if files else history.fields,
                origins={key: origins.get(key, key) for key in history.origins} | saved.origins,
                precision=saved.precision.least_exact(_least_exact(used, first_step)),
            )
        notices = [notice for file in used for notice in file.history.notices]
        return replace(history, notices=(*saved.notices, *notices, *self._notices(history, files, left_out)))

    def _drop_steps_that_may_be_trained_again(self) -> Counter[str]:
        """A resume would then fork the run. Returns how many entries each file loses."""
        last_final = max(self._final_steps, default=self.saved.last_step)
        dropped: Counter[str] = Counter()
        for step in [step for step in self._sources if step > last_final]:
            dropped[self._sources.pop(step).label] += self._sizes[step]
        return dropped

    def _with_ending(self, history: History, ending: _Ending) -> History:
        """Less the values that its step already has from a more exact file."""
        step = ending[0][1].step
        position, at_step = 0, []
        for entry in history.entries:
            position += entry.step <= step
            at_step += [entry.metrics] if entry.step == step else []
        for number, (file, entry) in enumerate(ending):
            finer = at_step if step not in self._sources or _is_finer(self._sources[step], file) else []
            is_new = [
                not any(key in held and agree(key, held[key], value, file.history.precision) for held in finer)
                for key, value in zip(entry.keys, entry.values)
            ]
            if any(is_new):
                history = history.with_closing(keeping(_as_lent(file, entry), is_new), position, follows=number > 0)
        return history

    def _notices(self, history: History, files: list[ParsedFile], left_out: Counter[str]) -> Iterator[str]:
        saved, names = self.saved, short_list(dict.fromkeys(file.found.location.name for file in files))
        if saved and files:
            added = count(len(history) - len(saved), "entry", "entries")
            yield f"{added} after step {saved.last_step} came from {names}"
        elif len(files) > 1:
            yield f"its entries came from {names}"
        for earlier, later in pairwise(sorted([saved.last_step, *self._sources])):
            interval = self._sources[later].outline.interval
            if earlier >= 0 and interval and later == self._sources[later].outline.first_step > earlier + interval:
                yield f"no file has its entries between steps {earlier} and {later}"
        if self._trained_again:
            yield f"left out the steps of {short_list(self._trained_again)} that were trained again"
        for label, entries in left_out.items():
            what = f"left out {count(entries, 'entry', 'entries')} after step {history.last_step}"
            yield f"{what}, which a resume may train again; to include them, name {label}"


def _least_exact(files: Iterable[ParsedFile], from_step: int) -> Precision:
    return replace(reduce(Precision.least_exact, (file.history.precision for file in files)), from_step=from_step)


def _is_finer(file: ParsedFile, other: ParsedFile) -> bool:
    return file.history.precision.relative < other.history.precision.relative


def _as_lent(file: ParsedFile, entry: Entry) -> Entry:
    """An attempt's elapsed time means nothing in another's history."""
    return entry if file.history.format.has_wall_clock else entry._replace(time_ms=NO_TIME)


def _is_in_results(ending: _Ending, results: Mapping[str, Any]) -> bool:
    """Then all_results.json gives the ending, with every digit."""
    file, summary = ending[0]
    shared = [key for key in ("train_loss", "train_runtime") if key in results and key in summary.keys]
    return bool(shared) and agree("", results[shared[0]], summary.metrics[shared[0]], file.history.precision)
