"""Finds the run that a coarser or finer copy of a source gave. Other digits in the first loss make another family."""

from __future__ import annotations

import math
import threading
from contextlib import suppress
from functools import cached_property

from exporters.backends.abilities import WithListing
from exporters.backends.contract import Backend
from exporters.errors import TrackerError
from exporters.model import Run, Value
from exporters.replay import codec, evidence
from exporters.replay.compare import FLOAT32_STEP, Comparison
from exporters.replay.family import Families, TrackerRun
from exporters.replay.match import Match, best_match
from exporters.replay.projection import ProjectedRun
from exporters.replay.record import RunRecord, was_named_as
from exporters.support.wording import count
from exporters.telling import SEVERAL, telling

_MOST_GUESSES = 6  # families that are read although their records show nothing either way


class Kin:
    """Lists our records once. Safe for threads."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._lock = threading.Lock()

    def match(self, run: Run, families: Families, notices: list[str]) -> Match | None:
        likely, possible = self._families_for(run)
        unlike: list[TrackerRun] = []
        for family in dict.fromkeys([*likely, *possible[:_MOST_GUESSES]]):
            relatives = [each for each in families[family] if not each.unreadable]
            if match := best_match(run, relatives, self._backend):
                return match
            unlike += relatives
        if branch := next((each for each in unlike if self._shares_losses(run, each)), None):
            notices.append(
                f"it shares losses with run {branch.stored.name}, but parts from it;"
                " the jobs of a resumed training become one run only if their files are exported together"
            )
        if unread := len(possible[_MOST_GUESSES:]):
            notices.append(
                f"it may be a copy of one of {count(unread, 'run')} that went unread; export the two together"
            )
        return None

    def _shares_losses(self, run: Run, other: TrackerRun) -> bool:
        with other.busy:
            if other.is_gone or other.failed or other.stored.deleted or self._backend.capabilities.append_refusal:
                return False
            source = ProjectedRun(run, self._backend, other.record.names, other.record.series_prefix)
            comparison = Comparison(source, other.record, other.points(self._backend))
        return len(telling(loss for _, loss in comparison.agreeing(source.loss or ""))) >= SEVERAL

    def _families_for(self, run: Run) -> tuple[list[str], list[str]]:
        with self._lock:
            listed = self._records if run.precision.is_coarse_throughout else self._coarse_records
        others = [(family, record) for family, record in listed if family != run.fingerprint.family]
        others = [(family, record) for family, record in others if not evidence.is_another_run(run, record)]
        if not (others and run.stats.first_trained):
            return [], []
        others.sort(key=lambda pair: not was_named_as(pair[1], run))
        losses = _losses_at(run, {step for _, record in others for step, _ in record.landmarks})
        likely, possible = [], []
        for family, record in others:
            agreements = _agreements(run, losses, record)
            if agreements and all(agreements):
                likely.append(family)
            elif not agreements and _may_overlap(run, record):
                possible.append(family)
        return likely, list(dict.fromkeys(possible))

    @cached_property
    def _records(self) -> list[tuple[str, RunRecord]]:
        decoded = []
        for family, pages in self._backend.records() if isinstance(self._backend, WithListing) else ():
            with suppress(TrackerError):  # a newer release's record stops only the exports to its own run
                if record := codec.decode(pages, ""):
                    decoded.append((family, record))
        return decoded

    @cached_property
    def _coarse_records(self) -> list[tuple[str, RunRecord]]:
        return [(family, record) for family, record in self._records if record.precision.is_coarse_throughout]


def _losses_at(run: Run, steps: set[int]) -> dict[int, Value]:
    entries = (entry for entry in run.unfiltered or run.entries if entry.step in steps and "loss" in entry.keys)
    return {entry.step: entry.metrics["loss"] for entry in entries}


def _agreements(run: Run, losses: dict[int, Value], record: RunRecord) -> list[bool]:
    precision = run.precision.coarsest(record.precision)
    pairs = ((losses.get(step), theirs) for step, theirs in record.landmarks)
    relative = precision.relative + FLOAT32_STEP
    return [
        math.isclose(ours, theirs, rel_tol=relative, abs_tol=precision.absolute)
        for ours, theirs in pairs
        if isinstance(ours, int | float)
    ]


def _may_overlap(run: Run, record: RunRecord) -> bool:
    """A landmark within the source's steps, where the source has no loss, shows another training."""
    first_step = run.stats.first_trained.step if run.stats.first_trained else 0
    steps = [step for step, _ in record.landmarks]
    begins_in_time = min(steps, default=0) <= run.stats.last_step
    logs_elsewhere = any(first_step <= step <= run.stats.last_step for step in steps)
    return begins_in_time and record.last_step >= first_step and not logs_elsewhere
