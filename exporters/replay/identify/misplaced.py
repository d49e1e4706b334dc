"""Finds a run that was exported from console output with the source's very values, but at other steps."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from exporters.backends.contract import Backend
from exporters.matching.values import agree, has_many_digits
from exporters.model import Run, Value
from exporters.precision import Precision
from exporters.replay.history import Series, SourceHistory, collect
from exporters.replay.identify.candidates import TrackerRun
from exporters.replay.identify.examining import Match, by_record, projected
from exporters.replay.identify.exported import ExportedSearch
from exporters.replay.projection import ProjectedRun
from exporters.replay.record import claim
from exporters.trainer import AXIS_KEYS

Held = Mapping[tuple[str, bool], Series]
_ENOUGH_VALUES = 3  # with many digits, that two trainings do not share by chance


@dataclass(frozen=True, kw_only=True)
class Misplaced(Match):
    """Its judgement is that of the steps that it has."""


def misplaced_copies(run: Run, search: ExportedSearch, backend: Backend) -> list[Misplaced]:
    found = []
    for candidate in search.printed_with_its_values():
        if _may_be_misplaced(run, candidate):
            source = projected(run, candidate, backend)
            with candidate.busy:
                held = {} if candidate.is_gone else collect(candidate.points(backend))
            if at_the_sources_steps(source, held, candidate.record.precision) is not None:
                judgement = by_record(source, candidate).judgement
                found.append(Misplaced(candidate, candidate.record, source, judgement=judgement))
    return found


def _may_be_misplaced(run: Run, candidate: TrackerRun) -> bool:
    record = candidate.record
    is_ours = record.complete and not (record.live or candidate.stored.deleted or candidate.failed)
    is_placed = claim.shares_its_entries(run, record) or run.fingerprint.arguments.differing(record.arguments)
    return is_ours and not is_placed


def at_the_sources_steps(source: ProjectedRun, held: Held, precision: Precision) -> Held | None:
    """A run's series, with those that are the source's at its steps and without the axes.

    None unless each of those has exactly the values that the source's begins with, and some are at other steps.
    """
    given, axes = SourceHistory(source).series, {source.names.get(key) for key in AXIS_KEYS.values()}
    moved = {key: series for key, series in held.items() if key[0] not in axes}
    telling, has_moved = 0, False
    for key in moved.keys() & given.keys():
        theirs, ours = moved[key], Series(key[1], list(given[key])[: len(moved[key])])
        pairs = zip(_in_order(ours.values), _in_order(theirs.values))
        if len(ours) != len(theirs) or not all(agree("", one, other, precision) for one, other in pairs):
            return None
        telling += sum(map(has_many_digits, set(ours.values)))
        has_moved |= sorted(ours.steps) != sorted(theirs.steps)
        moved[key] = ours
    return moved if has_moved and telling >= _ENOUGH_VALUES else None


def _in_order(values: Iterable[Value]) -> list[Value]:
    """By size, since a tracker returns the values of one step in any order. NaN comes last."""
    return sorted(values, key=lambda value: (value != value, value if value == value else 0))
