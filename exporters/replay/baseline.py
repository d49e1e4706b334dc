"""Finds the run that `--baseline-run` names in a tracker, and reads it as a run that can be measured."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from exporters.backends.abilities import WithBaselines
from exporters.backends.contract import Backend, LiveRun, Point, StoredRun
from exporters.entries.renaming import with_renamed_series
from exporters.entries.series import non_finite_since, series
from exporters.entries.streams import history_stats
from exporters.errors import TrackerError
from exporters.model import Entry, Result, Run, Value
from exporters.reader.formats.callbacks import logged_key
from exporters.replay.identify.candidates import Families, RecordListing
from exporters.replay.identify.exported import ExportedSearch
from exporters.replay.identify.live import LiveListing, LiveSearch
from exporters.replay.projection import ProjectedRun
from exporters.replay.record import codec
from exporters.replay.record.fields import RunRecord, point_checksum
from exporters.support.globs import any_matches
from exporters.support.redact import scrub
from exporters.support.wording import short_list
from exporters.trainer import SUMMARY_KEYS, is_evaluated

_SIGNS_OF_NAN = ("loss", "grad_norm")  # together they show whether a loss of 0 stands for NaN


class BaselineQuery(NamedTuple):
    name: str  # an id, a name or a glob of names; it is matched here, and never sent to a tracker
    keys: tuple[str, ...]  # the series that the rules measure


@dataclass(frozen=True)
class BaselineResult(Result):
    baseline: Run | None = None


class _Candidate(NamedTuple):
    stored: StoredRun
    record: RunRecord | None  # None if we never exported to it, or if the record is damaged
    live: LiveRun | None = None

    @property
    def end_ms(self) -> int:
        return self.live.last_point_ms() if self.live else self.record.end_ms if self.record else 0

    @property
    def is_finished(self) -> bool:
        if not self.live:
            return bool(self.record and self.record.complete and self.record.progress.finished)
        step, planned = self.live.summary_step(), str(self.stored.details.params.get("max_steps"))
        return step is not None and (not planned.isdecimal() or int(planned) <= step)


class BaselineSearch:
    """Lists the project once, for any number of sources."""

    def __init__(
        self, backend: Backend, families: Families, listing: RecordListing, live_runs: LiveListing, query: BaselineQuery
    ) -> None:
        self._backend, self._families, self._listing = backend, families, listing
        self._live_runs, self._query = live_runs, query

    def baseline_for(self, source: Run, rename: tuple[str, ...]) -> Run:
        """The baseline, with its series under the names that the rules use. Raises TrackerError."""
        chosen = self._choose(source)
        stored = chosen.stored
        if stored.damaged or not (chosen.live or (chosen.record and chosen.record.complete)):
            raise TrackerError(f"run {stored.name} is damaged or only partly exported; export it again")
        is_finite = str(stored.details.results.get("finite")) != "False"
        points = self._points(chosen, source, rename, reads_all=bool(rename) or not is_finite)
        run = _as_run(chosen, list(_entries(points, is_live=chosen.live is not None)), source)
        if not (is_finite or non_finite_since(run)):  # a null is no point, so its series would seem to end well
            raise TrackerError(f"run {stored.name} ends with NaN or infinity in a series that the tracker lacks")
        return with_renamed_series(run, rename)

    @cached_property
    def _named(self) -> list[_Candidate]:
        backend, name = self._backend, self._query.name
        if not isinstance(backend, WithBaselines):
            raise TrackerError("this backend cannot look a run up by its name; give --baseline a file instead")

        def is_named(stored: StoredRun) -> bool:
            return not stored.deleted and (stored.id == name or any_matches([stored.name], [name]))

        exported = (
            _Candidate(stored, codec.decode(stored.record, stored.name))
            for stored in backend.exported_runs()
            if is_named(stored) and not self._is_companion(stored)
        )
        live = (_Candidate(each.stored, None, each) for each in self._live_runs.all() or () if not each.adopted)
        return [*exported, *(each for each in live if is_named(each.stored))]

    def _is_companion(self, stored: StoredRun) -> bool:
        return self._backend.capabilities.axis_by_companion and not (stored.details.results or stored.damaged)

    def _choose(self, source: Run) -> _Candidate:
        name = self._query.name
        if not self._named:
            raise TrackerError(f"no run in this project has the id or name {name}")
        own = self._own_ids(source)
        others = [each for each in self._named if each.stored.id not in own]
        if not others:
            raise TrackerError(f"{name} matches only the source's own run")
        if len(others) == 1 and name in (others[0].stored.id, others[0].stored.name):
            return others[0]
        if damaged := [each.stored.name for each in others if not (each.live or each.record)]:
            raise TrackerError(f"the export record in {short_list(damaged)} is damaged, so when it ended is unknown")
        latest_first = sorted(others, key=lambda each: (each.end_ms, each.stored.id), reverse=True)
        if finished := next((each for each in latest_first if each.is_finished), None):
            return finished
        raise TrackerError(f"no run that matches {name} is finished: {short_list(each.stored.name for each in others)}")

    def _own_ids(self, source: Run) -> set[str]:
        """The runs that hold the source's training, or an attempt of it."""
        search = ExportedSearch(source, self._backend, self._families, self._listing)
        own = {each.target.stored.id for each in (*search.copies(), *search.abandoned_attempts())}
        if any(each.live for each in self._named):
            own |= {each.live.stored.id for each in LiveSearch(source, self._live_runs).related}
        return own

    def _points(
        self, chosen: _Candidate, source: Run, rename: tuple[str, ...], reads_all: bool
    ) -> Iterator[tuple[Point, bool]]:
        """Its numbers under the source's keys, each with whether it was logged after the Trainer's summary."""
        backend, stored, record = self._backend, chosen.stored, chosen.record or RunRecord()
        assert isinstance(backend, WithBaselines)
        projection = ProjectedRun(source, backend, record.names, record.series_prefix, stored.series)
        keys = {projection.name_of(key): key for key in (*_SIGNS_OF_NAN, *self._query.keys)}
        keys |= {name: key for key, name in projection.names.items()}
        for rules in (record.selection.rename, rename):
            keys |= {projection.name_of(new): old for old, new in with_renamed_series(source, rules).renamed.items()}
        measured = {keys[projection.name_of(key)] for key in self._query.keys}
        needed = {name for name, key in keys.items() if key in (*_SIGNS_OF_NAN, *measured)}
        points = list(backend.read(stored) if reads_all else backend.read_series(stored, needed))
        if chosen.live:  # its summary may be in the listing alone
            unread = set(map(projection.name_of, SUMMARY_KEYS)) - {point.name for point in points}
            points += [point for point in chosen.live.samples if point.name in unread]
        unrounded, closing = self._unrounded(projection, measured), record.closing_points
        for name, step, value in points:
            if not isinstance(value, str):
                key = keys.get(name) or self._usual_key(name)
                is_closing = key not in SUMMARY_KEYS and point_checksum(name, step, value) in closing
                yield Point(key, step, unrounded.get((key, value), value)), is_closing

    def _usual_key(self, name: str) -> str:
        return logged_key(name) if self._backend.metric_name(logged_key(name), ()) == name else name

    def _unrounded(self, projection: ProjectedRun, keys: Collection[str]) -> dict[tuple[str, Value], Value]:
        """The source's values and the infinities, by what the tracker makes of them, so that a tie stays a tie."""
        values = [
            (key, value) for entry in series(projection.run) for key, value in entry.metrics.items() if key in keys
        ]
        values += [(key, infinity) for key in keys for infinity in (math.inf, -math.inf)]
        return {(key, self._backend.stored_value(projection.name_of(key), value)): value for key, value in values}


def _entries(points: Iterable[tuple[Point, bool]], is_live: bool) -> Iterator[Entry]:
    """Puts the points of each step together again. A second value of a series begins another entry."""
    by_step: defaultdict[int, defaultdict[str, list[tuple[Value, bool]]]] = defaultdict(lambda: defaultdict(list))
    for (key, step, value), is_closing in points:
        by_step[step][key].append((value, is_closing))
    last_step = max(by_step, default=0)
    for step in sorted(by_step):
        rows: defaultdict[tuple[bool, int], dict[str, Value]] = defaultdict(dict)
        for key, values in by_step[step].items():
            if is_live and step == last_step and is_evaluated(key):  # a repeat came after the summary
                values = [(value, place > 0) for place, (value, _) in enumerate(values)]
            elif is_live:  # a step that was trained again counts once, as in a state file
                values = values[-1:]
            for place, (value, is_closing) in enumerate(values):
                rows[is_closing, place][key] = value
        for (is_closing, _), row in sorted(rows.items()):
            yield Entry(step, 0, tuple(row), tuple(row.values()), closing=is_closing)


def _as_run(chosen: _Candidate, entries: list[Entry], source: Run) -> Run:
    """As much of a run as measures need. It is never exported, so the source's fingerprint only fills the field."""
    stored, stats = chosen.stored, history_stats(entries)
    final_step = chosen.record.progress.final_step if chosen.record else stats.highest_step
    loads_best = stored.details.params.get("load_best_model_at_end", "best_model_checkpoint" in stored.details.results)
    return Run(
        name=scrub(stored.name),
        source=scrub(stored.location or stored.id),
        entries=entries,
        metrics={key: key for key in stats.keys},
        params={"load_best_model_at_end": str(loads_best) == "True"},
        results={"final_step": final_step},
        finished=chosen.is_finished,
        start_ms=0,
        notices=(),
        fingerprint=source.fingerprint,
        stats=stats,
        timed=False,
    )
