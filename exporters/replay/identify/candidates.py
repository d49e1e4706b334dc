"""Which of our runs in a tracker a source may be, by their records alone."""

from __future__ import annotations

import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from exporters.backends.abilities import WithListing, WithQuickVerify
from exporters.backends.contract import Backend, Point, StoredRun
from exporters.errors import TrackerError
from exporters.matching.index import SampleIndex
from exporters.matching.points import Sample
from exporters.matching.values import is_informative
from exporters.model import Entry, Run
from exporters.replay.record import claim, codec
from exporters.replay.record.fields import ID_PREFIX_DIGITS, RunRecord, sampled, was_named_as
from exporters.support.checksums import Checksums
from exporters.support.log import logger

_MOST_GUESSES = 6  # other families that are read although their records show nothing either way
_MOST_LOGGED = 10  # of the runs that are not compared with one source


@dataclass(eq=False)
class TrackerRun:
    """A run in the tracker, or one that a thread is about to create."""

    family: str
    stored: StoredRun
    record: RunRecord
    unreadable: bool = False  # its record is damaged, so `record` is a blank one
    failed: bool = False  # an export to it has just failed, so what it holds is unknown
    is_gone: bool = False  # the tracker has just said that it was deleted
    busy: threading.Lock = field(default_factory=threading.Lock)
    rehearsed: list[Iterable[Entry]] = field(default_factory=list)  # what a dry run would have written by now
    seen_losses: Checksums | None = None  # all of the claim's, if this command had that source; a record keeps a few

    @property
    def loss_checksums(self) -> Mapping[int, int]:
        return self.seen_losses or self.record.loss_checksums

    def claim(self, record: RunRecord, source: Run) -> None:
        losses = source.fingerprint.loss_checksums
        if sampled(losses) == record.loss_checksums:
            self.seen_losses = losses
        self.record = record

    def points(self, backend: Backend) -> Iterator[Point]:
        if self.stored.id:
            yield from backend.read(self.stored)
        for entries in self.rehearsed:
            for entry in entries:
                for name, value in zip(entry.keys, entry.values):
                    yield Point(name, entry.step, backend.stored_value(name, value))

    def look_again(self, backend: Backend) -> None:
        for each in find_family(backend, self.family):
            if each.stored.id == self.stored.id:
                self.stored, self.record, self.unreadable = each.stored, each.record, each.unreadable
                self.seen_losses = None


class _Node:
    """The histories that have the same checksums up to a count of losses."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.runs: dict[TrackerRun, None] = {}
        self.ending: dict[TrackerRun, None] = {}  # those of them that have no more losses
        self.branches: dict[int, dict[int, _Node]] = {}  # by the next count, and the checksum there


class _LossTree:
    """Runs by the loss checksums of their records. A look-up costs nothing for those that diverge from the source."""

    def __init__(self) -> None:
        self._root: _Node = _Node(0)
        self._paths: dict[TrackerRun, list[_Node]] = {}

    def add(self, run: TrackerRun, losses: Mapping[int, int]) -> None:
        path = [self._root]
        for count, checksum in sampled(losses).items():
            branches = path[-1].branches.setdefault(count, {})
            path.append(branches.get(checksum) or branches.setdefault(checksum, _Node(count)))
        for node in path:
            node.runs[run] = None
        path[-1].ending[run] = None
        self._paths[run] = path

    def remove(self, run: TrackerRun) -> None:
        for node in self._paths.pop(run, ()):
            del node.runs[run]
            node.ending.pop(run, None)

    def agreeing(self, losses: Checksums) -> list[TrackerRun]:
        """Those with no checksum that differs. First come the ones that end where `losses` do."""
        nodes, length = self._agreeing_nodes(losses), len(losses)
        no_longer = [run for node in nodes for run in node.ending]
        beyond = (branches for node in nodes for count, branches in node.branches.items() if count > length)
        return no_longer + [run for branches in beyond for node in branches.values() for run in node.runs]

    def nearest_first(self, losses: Checksums) -> Iterator[TrackerRun]:
        """By how many losses are known to be shared. A run may come again."""
        return (run for node in self._agreeing_nodes(losses) for run in node.runs)

    def _agreeing_nodes(self, losses: Checksums) -> list[_Node]:
        """The deepest first."""
        found, waiting, length = [], [self._root], len(losses)
        while waiting:
            found.append(node := waiting.pop())
            for count, branches in node.branches.items():
                if count <= length and (branch := branches.get(losses[count])):
                    waiting.append(branch)
        return sorted(found, key=lambda node: node.count, reverse=True)


class Family:
    """Our runs whose first entries have one checksum. Indexed, since a sweep has thousands. Safe for threads."""

    def __init__(self, runs: Iterable[TrackerRun] = ()) -> None:
        self._lock = threading.RLock()
        self._tree = _LossTree()
        self._unsaved = _LossTree()  # of those runs alone that go past their last checkpoint
        self._filed: dict[TrackerRun, tuple[str, str | None]] = {}  # its id's prefix, and its name unless deleted
        self._id_prefixes: Counter[str] = Counter()
        self._living_names: Counter[str | None] = Counter()
        for run in runs:
            self.file(run)

    def __iter__(self) -> Iterator[TrackerRun]:
        with self._lock:
            return iter(list(self._filed))

    def file(self, run: TrackerRun) -> None:
        """Adds a run to the indexes. Call it again whenever its record or its name has changed."""
        id_prefix = run.record.id_prefix or run.stored.id[:ID_PREFIX_DIGITS]
        name = None if run.stored.deleted else run.stored.name
        with self._lock:
            if run in self._filed:
                self.remove(run)
            self._filed[run] = id_prefix, name
            self._id_prefixes[id_prefix] += 1
            self._living_names[name] += 1
            self._tree.add(run, run.record.loss_checksums)
            if run.record.has_unsaved_steps and not run.stored.deleted:
                self._unsaved.add(run, run.record.loss_checksums)

    def remove(self, run: TrackerRun) -> None:
        with self._lock:
            id_prefix, name = self._filed.pop(run)
            self._id_prefixes[id_prefix] -= 1
            self._living_names[name] -= 1
            self._tree.remove(run)
            self._unsaved.remove(run)

    def has_id(self, run_id: str) -> bool:
        with self._lock:
            return self._id_prefixes[run_id[:ID_PREFIX_DIGITS]] > 0

    def has_name(self, name: str) -> bool:
        with self._lock:
            return self._living_names[name] > 0

    def candidates(self, source: Run) -> list[TrackerRun]:
        """Those whose loss checksums and samples do not tell them from the source, the likeliest first."""
        ours = source.fingerprint.loss_checksums
        with self._lock:
            agreeing = self._tree.agreeing(ours)
        runs = [each for each in agreeing if not _have_diverged(ours, each.seen_losses)]
        unsure = {each: each.record for each in runs if not claim.shares_its_entries(source, each.record)}
        samples = claim.SampleCheck(source, unsure.values())
        found = [each for each in runs if each not in unsure or samples.first_difference(unsure[each]) is None]
        if logger.isEnabledFor(logging.DEBUG):
            self._log_passed_over(source, found, runs)
        return found

    def _log_passed_over(self, source: Run, found: list[TrackerRun], with_its_losses: list[TrackerRun]) -> None:
        with self._lock:
            others = list(islice((each for each in self._filed if each not in found), _MOST_LOGGED))
        for each in others:
            reason = "a value that its record keeps differs" if each in with_its_losses else "a loss checksum differs"
            logger.debug("run %s is not compared with %s: %s", each.stored.name, source.name, reason)
        if not (others or found):
            logger.debug(
                "no exported run is compared with %s as a copy of its kind: none has its first entry", source.name
            )

    def with_unsaved_steps(self, source: Run) -> list[TrackerRun]:
        """The few nearest runs that go past their last checkpoint, and are not known to differ before it."""
        with self._lock:
            nearest = dict.fromkeys(
                islice(self._unsaved.nearest_first(source.fingerprint.loss_checksums), _MOST_GUESSES)
            )
        samples = claim.SampleCheck(source, (each.record for each in nearest))
        differing = {each: samples.first_difference(each.record) for each in nearest}
        return [each for each, step in differing.items() if step is None or step >= each.record.precision.from_step]

    def closest(self, source: Run) -> TrackerRun | None:
        """The living run that is known to share the most losses."""
        with self._lock:
            runs = self._tree.nearest_first(source.fingerprint.loss_checksums)
            return next((each for each in runs if not each.stored.deleted and not each.unreadable), None)


def _have_diverged(ours: Checksums, theirs: Checksums | None) -> bool:
    return theirs is not None and not (ours.begins(theirs) or theirs.begins(ours))


class Families:
    """Looks each family up once. Safe for threads."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._runs: dict[str, Family] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def __getitem__(self, family: str) -> Family:
        with self._locks[family]:
            if family not in self._runs:
                self._runs[family] = Family(find_family(self._backend, family))
            return self._runs[family]

    def already_seen(self, family: str) -> Iterable[TrackerRun]:
        return self._runs.get(family, ())


def find_family(backend: Backend, family: str) -> list[TrackerRun]:
    return [_decoded(family, stored) for stored in backend.find(family)]


def find_again(backend: Backend, run: TrackerRun) -> list[TrackerRun]:
    """The run as the tracker has it now, unless it is gone."""
    found = (
        backend.find_again(run.stored, run.family) if isinstance(backend, WithQuickVerify) else backend.find(run.family)
    )
    return [_decoded(run.family, stored) for stored in found if stored.id == run.stored.id]


def _decoded(family: str, stored: StoredRun) -> TrackerRun:
    record = codec.decode(stored.record, stored.name)
    return TrackerRun(family, stored, record or RunRecord(), unreadable=record is None)


class RecordListing:
    """Finds runs that were exported from the same training at another precision, and so are of another family.

    Lists our records once. Safe for threads.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._lock = threading.Lock()

    def other_families(self, run: Run) -> tuple[list[str], int]:
        """Those that are worth reading, the likeliest first, and how many more lay past the limit."""
        with self._lock:
            listed = self._records if run.precision.has_few_digits_throughout else self._rounded_records
        others = [(family, record) for family, record in listed if family != run.fingerprint.family]
        others = [(family, record) for family, record in others if not claim.common_losses(run, record).differs_by]
        others.sort(key=lambda pair: not was_named_as(pair[1], run))
        samples = claim.SampleCheck(run, (record for _, record in others))
        likely: dict[str, None] = {}
        possible: dict[str, None] = {}
        for family, record in others:
            agreements = samples.agreements(record)
            if agreements and all(agrees for _, agrees in agreements):
                likely[family] = None
            elif not agreements and _may_overlap(run, record):
                possible[family] = None
        guesses = [family for family in possible if family not in likely]
        return [*likely, *guesses[:_MOST_GUESSES]], len(guesses[_MOST_GUESSES:])

    def printed_families(self, run: Run) -> list[str]:
        """Those with a run from console output whose record keeps only values that the source has, at any step."""
        with self._lock:
            index, records = self._printed_values, self._rounded_records
        hits = index.hits(run.unfiltered or run.entries, run.precision)
        numbers = [number for number, count in hits.items() if count >= len(_telling_values(records[number][1]))]
        return list(dict.fromkeys(records[number][0] for number in numbers))

    @cached_property
    def _printed_values(self) -> SampleIndex[int]:
        index: SampleIndex[int] = SampleIndex()
        for number, (_, record) in enumerate(self._rounded_records):
            if record.precision.epoch:
                index.add(number, _telling_values(record), record.precision)
        return index

    @cached_property
    def _records(self) -> list[tuple[str, RunRecord]]:
        decoded = []
        for family, pages in self._backend.records() if isinstance(self._backend, WithListing) else ():
            with suppress(TrackerError):  # a newer release's record stops only the exports to its own run
                if record := codec.decode(pages, ""):
                    decoded.append((family, record))
        return decoded

    @cached_property
    def _rounded_records(self) -> list[tuple[str, RunRecord]]:
        return [(family, record) for family, record in self._records if record.precision.has_few_digits_throughout]


def _telling_values(record: RunRecord) -> set[Sample]:
    return {Sample(None, key, value) for _, key, value in claim.kept_values(record) if is_informative(value)}


def _may_overlap(run: Run, record: RunRecord) -> bool:
    """True if a run is worth reading, though its record keeps no value at a step that the source has."""
    stats = run.stats
    if not stats.steps or run.fingerprint.arguments.differing(record.arguments):
        return False
    first_step = stats.first_trained.step if stats.first_trained else stats.steps[0]
    steps = [step for step, _, _ in claim.kept_values(record)]
    begins_in_time = min(steps, default=0) <= stats.last_step
    logs_elsewhere = any(first_step <= step <= stats.last_step for step in steps)
    return begins_in_time and record.last_step >= first_step and not logs_elsewhere
