"""Carries out a plan: claim, write, commit.

No tracker has compare-and-set, so two machines can append at once. Each puts a random token in its claim and looks
for it again before it commits. Whoever finds another's compares the points, and fails if any is doubled.
"""

import math
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

from exporters.backends.contract import LiveRun, NewRun, Record
from exporters.errors import TrackerError
from exporters.model import Entry
from exporters.replay.difference import Differences, Fault, describe
from exporters.replay.identify.examining import Pair
from exporters.replay.plan import Plan
from exporters.replay.record import codec
from exporters.replay.record.fields import RunRecord
from exporters.support.log import logger

_PROGRESS_ENTRIES = 64


class RecordChanged(Exception):
    """Another machine has written to the run since the plan was made. Nothing was sent."""


class Delivery:
    """One plan on its way to one run."""

    def __init__(self, match: Pair, plan: Plan, advance: Callable[[int], None]) -> None:
        self._source, self._target, self._plan, self._advance = match.source, match.target, plan, advance
        self._backend, self._family = match.source.backend, match.target.family
        self._record = replace(plan.record, writer=secrets.token_hex(4))
        self._has_sent = False
        self.points = 0  # of the source's own, not counting the axis that we derive

    def rehearse(self) -> None:
        for _ in self._counted(self._plan.entries):
            pass
        self._target.rehearsed.append(self._plan.entries)
        self._target.stored.details, self._target.stored.damaged = self._plan.details, False

    def create(self, run_id: str, within: LiveRun | None) -> None:
        claim = self._claim()
        name, start_ms = self._target.stored.name, self._source.run.start_ms
        new = NewRun(run_id, name, self._family, start_ms, claim, self._plan.details)
        if within:
            within.adopt(new)
        else:
            self._target.stored = self._backend.create(new)
        self._target.stored.record = claim
        self._write_and_commit()

    def append(self) -> None:
        stored = self._target.stored
        if self._backend.reread_record(stored, self._family).get(codec.HEAD) != stored.record.get(codec.HEAD):
            raise RecordChanged
        self._save_claim()
        self._write_and_commit()

    def _claim(self) -> Record:
        return codec.encode(replace(self._record, complete=False))

    def _save_claim(self) -> None:
        claim = self._claim()
        self._backend.save(self._target.stored, claim)
        self._target.stored.record = claim

    def _write_and_commit(self) -> None:
        backend, stored, plan = self._backend, self._target.stored, self._plan
        backend.write(stored, self._counted(plan.entries), plan.details, self._record.x_axis)
        logger.debug("%s: wrote %d points to run %s", self._source.run.name, self.points, stored.name)
        if backend.capabilities.append_refusal:
            ours = self._source.run.fingerprint
            pages = codec.with_every_checksum(codec.encode(self._record), ours.entry_checksums, ours.loss_checksums)
        else:
            self._look_for_another_writer()
            pages = codec.encode(self._record)
        backend.commit(stored, pages, self._record.end_ms)
        stored.record, stored.details, stored.damaged = pages, plan.details, False
        self._target.record = codec.decode(pages, stored.name) or self._record

    def _look_for_another_writer(self) -> None:
        stored = self._target.stored
        current = codec.decode(self._backend.reread_record(stored, self._family), stored.name)
        if current and current.writer != self._record.writer:
            self._record = _with_other_writer(self._record, current)
            self._save_claim()  # so that the other looks too, if it is still writing
            self._refuse_doubles()
        elif self._plan.takes_over:
            self._refuse_doubles()

    def _refuse_doubles(self) -> None:
        if not self._has_sent:
            return
        differences = Differences.of(self._source, self._record, self._target.points(self._backend))
        if faults := describe(_left_by_another_writer(differences, self._plan.entries)):
            raise TrackerError(
                f"another export wrote to run {self._target.stored.name} at the same time, leaving {faults}. "
                "Export from one machine at a time; --new-run makes a clean copy"
            )

    def _counted(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        own_values = lru_cache(256)(lambda keys: sum(key not in self._source.derived for key in keys))
        known_keys = None
        for number, entry in enumerate(entries, 1):
            self._has_sent = True
            if entry.keys is not known_keys:
                known_keys, points = entry.keys, own_values(entry.keys)
            self.points += points
            if number % _PROGRESS_ENTRIES == 0:
                self._advance(_PROGRESS_ENTRIES)
            yield entry


def _left_by_another_writer(differences: Differences, sent: Iterable[Entry]) -> Iterator[Fault]:
    """Points that we sent are there twice, or another branch's values are among them."""
    doubled = Counter(differences.doubled_slots())
    first_step = math.inf
    for entry in sent:
        first_step = min(first_step, entry.step)
        yield from (Fault.doubled(name, entry.step) for name in entry.keys if doubled.pop((name, entry.step), 0))
    source = differences.source
    for step, value in differences.main_series.extra if differences.main_series else ():
        if first_step <= step <= source.run.stats.highest_step:
            yield Fault.extra(str(source.main_series), step, value)


def _with_other_writer(ours: RunRecord, theirs: RunRecord) -> RunRecord:
    """A record that covers both exports. It is incomplete, since the other may fail, so the next reads the points."""
    return replace(
        ours,
        complete=False,
        pieced=True,
        last_step=max(ours.last_step, theirs.last_step),
        precision=ours.precision.least_exact(theirs.precision),
        notes=theirs.noting(ours.names, ours.closing_points),
    )
