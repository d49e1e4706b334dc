"""Finds a source among the runs that someone else logged, reading few of them. `match` gives each verdict."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from exporters.backends.abilities import WithLiveRuns
from exporters.backends.contract import Backend, LiveRun, Point, StoredRun
from exporters.matching.arguments import arguments_of
from exporters.matching.evidence import Folder
from exporters.matching.index import SampleIndex
from exporters.matching.match import Judgement, match
from exporters.matching.points import Sample
from exporters.matching.rules import Verdict
from exporters.matching.side import Side
from exporters.matching.values import has_many_digits, is_informative
from exporters.model import Arguments, Run
from exporters.replay.difference import LOGGED_LIVE, Differences
from exporters.replay.history import Series, SourceHistory, TrackerHistory
from exporters.replay.identify.candidates import TrackerRun
from exporters.replay.identify.examining import source_side
from exporters.replay.projection import ProjectedRun
from exporters.replay.record.fields import RunRecord
from exporters.support.log import logger
from exporters.support.wording import count, short_list
from exporters.trainer import SUMMARY_KEYS, SeriesKind, is_timing, kind_of, training_keys

STILL_WRITTEN = "may still be being written"
_READ_ONLY = "is read-only for you"
_MOST_READ_IN_VAIN = 6  # for each source
_MOST_SAMPLES = 8  # of each live run in the index
_LEAST_QUIET_MS = 10 * 60_000
_MOST_QUIET_MS = 6 * 3_600_000
_QUIET_INTERVALS = 3


def is_being_written(live: LiveRun, entry_count: int) -> bool:
    """A killed run is never closed, so one that has missed several of its usual logs counts as dead."""
    if live.is_closed():
        return False
    last_ms = live.last_point_ms()
    interval_ms = (last_ms - live.start_ms) / max(entry_count, 1)
    quiet_ms = min(max(_QUIET_INTERVALS * interval_ms, _LEAST_QUIET_MS), _MOST_QUIET_MS)
    return time.time() * 1000 - last_ms < quiet_ms


def _informative_samples(live: LiveRun) -> list[Point]:
    """The samples that other trainings are unlikely to share. Losses first, since even the briefest log has those."""
    found = [each for each in live.samples if kind_of(each.name) is SeriesKind.MEASURED and is_informative(each.value)]
    return sorted(found, key=lambda each: (not each.name.endswith("loss"), not has_many_digits(each.value)))


class LiveListing:
    """A tracker's live runs, indexed by what their listing shows so that a source is held against few of them.

    Listed once a command, when `all` is first called. Safe for threads.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.arguments: dict[LiveRun, Arguments] = {}
        self.last_steps: dict[LiveRun, int] = {}
        self.by_name: defaultdict[str, list[LiveRun]] = defaultdict(list)
        self.by_folder: defaultdict[str, list[LiveRun]] = defaultdict(list)
        self.by_sample: SampleIndex[LiveRun] = SampleIndex()
        self.respelled: set[str] = set()  # names of their series that the backend would spell otherwise
        self._lock = threading.Lock()
        self._series: dict[tuple[LiveRun, str], Series] = {}

    def all(self) -> list[LiveRun] | None:
        """None if the backend cannot see them."""
        with self._lock:
            return self._runs

    @cached_property
    def _runs(self) -> list[LiveRun] | None:
        offered = self.backend.live_runs() if isinstance(self.backend, WithLiveRuns) else None
        runs = None if offered is None else list(offered)
        for live in runs or ():
            self.arguments[live] = arguments_of(live.stored.details.params)
            self.last_steps[live] = max((point.step for point in live.samples), default=-1)
            self.by_name[live.stored.name].append(live)
            self.respelled.update(name for name in live.stored.series if self.backend.metric_name(name, ()) != name)
            self.by_folder[self.arguments[live].output_dir].append(live)
            # At any step, since not every tracker tells the step of a series' last value.
            samples = [Sample(None, each.name, float(each.value)) for each in _informative_samples(live)]
            self.by_sample.add(live, samples[:_MOST_SAMPLES], LOGGED_LIVE)
        return runs

    def behind(self, stored: StoredRun) -> LiveRun | None:
        return next((live for live in self.all() or () if live.stored.id == stored.id), None)

    def reserve(self, live: LiveRun) -> bool:
        """Whether it was still free: two branches can both begin with one live run."""
        with self._lock:
            was_free, live.adopted = not live.adopted, True
            return was_free

    def series(self, live: LiveRun, name: str) -> Iterator[Point]:
        """Asked of the tracker once, since a sweep's sources all begin like the same live runs."""
        if (live, name) not in self._series:
            numbers = ((each.step, each.value) for each in live.series(name) if not isinstance(each.value, str))
            self._series[live, name] = Series(points=numbers)
        return (Point(name, step, value) for step, value in self._series[live, name])


@dataclass(frozen=True)
class LiveMatch:
    """A live run whose points were read, and that is not known to be another training."""

    live: LiveRun
    judgement: Judgement
    wanted: SourceHistory
    held: TrackerHistory

    def __str__(self) -> str:
        stored = self.live.stored
        known_as = stored.name if stored.id == stored.name else f"{stored.name} ({stored.id[:8]})"
        return f"{known_as}, steps {min(self._shared_steps)} to {self.last_shared_step}"

    @cached_property
    def _shared_steps(self) -> list[int]:
        agreement = self.judgement.evidence.agreement
        first, last = agreement.first_step or 0, agreement.last_step or 0
        last = last if agreement.differs_at is None else min(last, agreement.differs_at - 1)
        steps = {step for series in self.held.numbers.values() for step in series.steps}
        return [step for step in steps if first <= step <= last] or [first]

    @property
    def last_shared_step(self) -> int:
        return max(self._shared_steps)

    @cached_property
    def differences(self) -> Differences:
        return Differences(self.wanted, self.held, RunRecord(live=True))

    @cached_property
    def is_whole(self) -> bool:
        """Whether it has all that callbacks log: each entry's top-level numbers, the summary's aside."""
        source, ours, theirs = self.wanted.source, self.wanted.numbers, self.held.numbers
        keys = [key for key, origin in source.run.metrics.items() if origin == key and key not in SUMMARY_KEYS]
        if self.judgement.verdict is not Verdict.SAME:
            return False
        for key in ours.keys() & keys:  # spares each of many short parts a pass over the whole source
            if (
                not theirs.get(key)
                or theirs[key].steps[0] > ours[key].steps[0]
                or theirs[key].steps[-1] < ours[key].steps[-1]
            ):
                return False
        return not any(self.differences.lacks_history_of(source.names[key]) for key in keys)

    @property
    def is_being_written(self) -> bool:
        return is_being_written(self.live, len(self._shared_steps))

    def as_it_is(self) -> TrackerRun:
        return TrackerRun(self.wanted.source.run.fingerprint.family, self.live.stored, RunRecord(live=True))

    def obstacle_to_repair(self) -> str | None:
        if self.live.read_only:
            return f"it {_READ_ONLY}"
        if self.is_being_written:
            return f"it {STILL_WRITTEN}"
        if (step := self.differences.first_conflict()) is not None:
            return f"it has another value at step {step}"
        if self.differences.fills_holes and not self.wanted.source.backend.capabilities.orders_by_step:
            return "it lacks points before its last ones, and this tracker draws them in the order of arrival"
        return None

    def what_it_lacks(self) -> str | None:
        wanted, by_series = self.wanted.source.wanted, self.differences.by_series
        missing = {name: sum(each.missing) for (name, _), each in by_series.items() if name in wanted}
        names = [name for name, values in missing.items() if values]
        return f"{count(sum(missing.values()), 'value')} of {short_list(names, 3)}" if names else None


class _Signs(NamedTuple):
    """What the listing alone shows of a live run, the strongest first."""

    share_of_samples: float  # that are among the source's values
    has_our_folder: bool
    has_our_name: bool
    goes_further: bool


class LiveSearch:
    """For one source. It asks the tracker nothing until it is asked itself, and reads no run twice."""

    def __init__(self, run: Run, listing: LiveListing) -> None:
        self._run, self.listing = run, listing
        self._examined: dict[LiveRun, LiveMatch | None] = {}

    @cached_property
    def best(self) -> LiveMatch | None:
        """Of those that are certainly this training: a whole one, or else the part that goes furthest."""
        same = [each for each in self.related if each.judgement.verdict is Verdict.SAME]
        return max(same, key=lambda each: (each.is_whole, each.last_shared_step), default=None)

    @property
    def related(self) -> list[LiveMatch]:
        """Those that are certainly this training, or an abandoned attempt of it."""
        return [each for each in self._found[0] if each.judgement.verdict >= Verdict.ATTEMPT]

    @property
    def probable(self) -> list[LiveMatch]:
        return [each for each in self._found[0] if each.judgement.verdict < Verdict.ATTEMPT]

    @property
    def unread(self) -> int:
        """How many that may hold the source lay past the limit."""
        return self._found[1]

    def mark_attempts(self, whole: StoredRun, dry_run: bool, notices: list[str]) -> tuple[str, ...]:
        """Files the partial and abandoned live runs under the whole run, as its attempts. Returns their names."""
        marked = []
        unmarked = [live for live in self._candidates if live.can_be_marked and live.stored.id != whole.id]
        for each in self._read(unmarked)[0]:
            verdict, goes_further = each.judgement.verdict, each.held.last_step > self._run.stats.highest_step
            if not (verdict is Verdict.ATTEMPT or (verdict is Verdict.SAME and not (goes_further or each.is_whole))):
                continue
            if each.live.read_only or each.is_being_written:
                obstacle = _READ_ONLY if each.live.read_only else STILL_WRITTEN
                notices.append(f"live run {each}, {obstacle}, so it is not marked as an attempt")
                continue
            each.live.can_be_marked = False
            if not dry_run:
                each.live.mark_as_leg_of(whole)
            notices.append(f"live run {each}, {'would be' if dry_run else 'is now'} marked as an attempt of it")
            marked.append(each.live.stored.name)
        return tuple(marked)

    @cached_property
    def _found(self) -> tuple[list[LiveMatch], int]:
        return self._read(list(self._candidates))

    def _read(self, ranked: list[LiveRun]) -> tuple[list[LiveMatch], int]:
        found: list[LiveMatch] = []
        ranked, in_vain = [live for live in ranked if not live.adopted], 0
        for position, live in enumerate(ranked):
            if in_vain == _MOST_READ_IN_VAIN:
                signs = map(self._candidates.__getitem__, ranked[position:])
                return found, sum(bool(each.share_of_samples) or each.goes_further for each in signs)
            if live not in self._examined:
                self._examined[live] = self._examine(live)
            if examined := self._examined[live]:
                found.append(examined)
            in_vain += not examined or examined.judgement.verdict < Verdict.ATTEMPT
        return found, 0

    @cached_property
    def _source(self) -> ProjectedRun:
        self.listing.all()
        return ProjectedRun(self._run, self.listing.backend, {}, held=self.listing.respelled)

    @cached_property
    def _history(self) -> SourceHistory:
        return SourceHistory(self._source)

    @cached_property
    def _measured_keys(self) -> dict[str, str]:
        """By the tracker's names."""
        names = self._source.names.items()
        return {name: key for key, name in names if kind_of(key) is SeriesKind.MEASURED and key not in SUMMARY_KEYS}

    @cached_property
    def _candidates(self) -> dict[LiveRun, _Signs]:
        """Those that are worth a request, the likeliest first."""
        if not (listed := self.listing.all()):
            return {}
        run, listing, folder = self._run, self.listing, self._run.fingerprint.arguments.output_dir
        hits = listing.by_sample.hits(self._source.unfiltered_entries(), run.precision)
        near = [*hits, *listing.by_name.get(run.name, ()), *(listing.by_folder.get(folder, ()) if folder else ())]
        if not run.finished:  # one that goes further may have none of its last values in the source
            unplaced = listing.by_folder.get("", []) if folder else listed
            near += [live for live in unplaced if listing.last_steps[live] > run.stats.last_step]
        found = [(live, signs) for live in dict.fromkeys(near) if (signs := self._signs(live, hits[live]))]
        return dict(sorted(found, key=lambda pair: (pair[1], -abs(pair[0].start_ms - run.start_ms)), reverse=True))

    def _signs(self, live: LiveRun, hits: int) -> _Signs | None:
        run, arguments = self._run, self.listing.arguments[live]
        folder = Folder.UNKNOWN.or_else(run.fingerprint.arguments, arguments)
        steps = [point.step for point in live.samples if point.name in self._measured_keys]
        has_our_name = folder is Folder.UNKNOWN and live.stored.name == run.name
        goes_further = folder is not Folder.DIFFERENT and max(steps, default=-1) > run.stats.last_step
        may_share_timings = hits and folder is not Folder.DIFFERENT and any(map(is_timing, run.stats.keys))
        has_summary = any(point.name == self._source.name_of("train_loss") for point in live.samples)
        if not (steps and (hits or folder is Folder.SAME or has_our_name or (goes_further and not run.finished))):
            reason = "its listing shows none of the source's values"
        elif (differing := run.fingerprint.arguments.differing(arguments)) and not may_share_timings:
            reason = f"it has another {short_list(differing)}"
        elif has_summary and not (hits or goes_further):
            reason = "it finished on other values, and an abandoned attempt never finishes"
        else:
            return _Signs(
                min(hits / min(len(steps), _MOST_SAMPLES), 1), folder is Folder.SAME, has_our_name, goes_further
            )
        logger.debug("live run %s is not compared with %s: %s", live.stored.id, run.name, reason)
        return None

    def _examine(self, live: LiveRun) -> LiveMatch | None:
        """Reads one series first, which is enough to rule out most."""
        source, keys = self._source, self._measured_keys
        listed = [point.name for point in (*_informative_samples(live), *live.samples) if point.name in keys]
        name = max(listed, key=lambda name: bool(training_keys((keys[name],))))
        held = TrackerHistory(source, self.listing.series(live, name))
        judgement = self._match(live, held)
        if (judgement.evidence.agreement.last_step or 0) > 1 or not judgement.evidence.differs:
            held = TrackerHistory(source, source.backend.read(live.stored), live.samples)
            judgement = self._match(live, held)
        return None if judgement.verdict is Verdict.OTHER else LiveMatch(live, judgement, self._history, held)

    def _match(self, live: LiveRun, held: TrackerHistory) -> Judgement:
        run = self._run
        ours = replace(self._history.points, has_every_entry=run.precision.is_exact and not run.stats.revisited)
        theirs = replace(held.points(LOGGED_LIVE), latest=held.latest_points(LOGGED_LIVE))
        name, outline = f"live run {live.stored.id}", theirs.outline
        has_summary = outline.finished_at is not None
        side = Side(name, self.listing.arguments[live], outline.last_step, has_summary, has_summary)
        return match(replace(source_side(run), points=lambda: ours), replace(side, points=lambda: theirs))
