"""Whether a run of ours may be removed: only if its source can give again all that it holds."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from exporters.backends.abilities import WithRemoval
from exporters.errors import TrackerError
from exporters.matching.values import agree
from exporters.model import TRUE_CLOCK, Value
from exporters.precision import Precision
from exporters.replay.attaching import MANIFEST, attached_files
from exporters.replay.candidates import TrackerRun
from exporters.replay.earlier_readings import with_texts_restored
from exporters.replay.history import Series, SourceHistory, collect
from exporters.replay.identify import Match
from exporters.support.redact import HIDDEN
from exporters.support.wording import short_list
from exporters.trainer import EPOCH, TOKENS

_Slots = Mapping[int, list[Value]]


class Removable(NamedTuple):
    """A run that has passed every check."""

    target: TrackerRun
    attached: list[str]  # the files that we stored with it


def checked(match: Match, remover: WithRemoval) -> Removable:
    """Reads the whole run. Raises TrackerError if it holds anything that the source could not give again."""
    target, backend = match.target, match.source.backend
    with target.busy:
        files = set(remover.other_content(target.stored))
        attached = attached_files(target.stored, backend) if MANIFEST in files else []
        reasons = [*_beyond_the_source(match), *_details_beyond_the_source(match)]
    if foreign := sorted(files - {MANIFEST, *attached}):
        reasons.append(f"{short_list(foreign)}, which someone else added")
    if reasons:
        raise TrackerError(
            f"run {target.stored.name} is kept, since it has {' and '.join(reasons)}; "
            "give the source that has all of it, or delete the run in the tracker"
        )
    return Removable(target, attached)


def _beyond_the_source(match: Match) -> Iterator[str]:
    """A series counts as the source's under any name, since an earlier export may have renamed it."""
    source, precision = match.source, match.record.precision
    held = collect(with_texts_restored(source, match.target.points(source.backend)))
    last_step = max((max(series.steps) for series in held.values()), default=-1)
    if last_step > source.run.stats.highest_step:
        yield f"steps up to {last_step:,}, where this source ends at {source.run.stats.highest_step:,}"
        return
    given = SourceHistory(source).series
    # The token axis is derived, and a file with fewer counts gives another.
    derived = source.names.get(TOKENS) if source.run.metrics.get(TOKENS) == "" else None
    unexplained = []
    for (name, is_text), series in held.items():
        own = given.get((name, is_text))
        key = EPOCH if name == source.names.get(EPOCH) else ""
        candidates = (each.by_step() for each in ([own] if own else given.values()))
        if name != derived and not any(_has_every_point(slots, series, key, precision) for slots in candidates):
            unexplained.append(name)
    if unexplained:
        yield f"values of {short_list(unexplained)} that this source lacks"


def _details_beyond_the_source(match: Match) -> Iterator[str]:
    """What came from files beside the state, which may have been deleted since."""
    run, clock = match.source.run, match.target.stored.details.results.get("clock")
    if lacking := sorted(match.record.traits.keys() - run.fingerprint.traits.keys()):
        yield f"training arguments that this source lacks, such as {lacking[0]}"
    if str(clock).startswith(TRUE_CLOCK) and run.dating == "estimated":
        yield f"true times {clock}, which this source lacks (--start-time or --end-time accepts an estimate)"


def _has_every_point(slots: _Slots, held: Series, key: str, precision: Precision) -> bool:
    """At the precision of what the run holds, so a rounded source cannot stand in for exact values."""

    def is_given(value: Value, step: int) -> bool:
        candidates = slots.get(step, ())
        is_withheld = isinstance(value, str) and any(HIDDEN in f"{value}{each}" for each in candidates)
        return is_withheld or any(agree(key, value, each, precision.at(step)) for each in candidates)

    return all(is_given(value, step) for step, value in held)
