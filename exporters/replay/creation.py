"""The id and the name of a new run."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from itertools import count

from exporters.backends.contract import Backend, StoredRun
from exporters.model import Run
from exporters.replay.family import TrackerRun
from exporters.replay.record import RunRecord, name_digest

_PREFIX_DIGITS = 8


def new_run_id(run: Run, copy: int, relatives: Sequence[TrackerRun]) -> str:
    """A digest of the whole history, so it is the same offline and after a kill, and differs within a sweep."""
    fingerprint = run.fingerprint
    rest = f"{fingerprint.family} {sorted(fingerprint.traits.items())} {copy}"
    # A run that this very source began can have been continued by another branch.
    taken = {each.record.id_prefix or each.stored.id[:_PREFIX_DIGITS] for each in relatives}
    ids = (hashlib.sha256(fingerprint.entry_checksums.packed + rest.encode() + b"+" * turn) for turn in count())
    return next(each.hexdigest()[:20] for each in ids if each.hexdigest()[:_PREFIX_DIGITS] not in taken)


def run_to_create(run: Run, run_id: str, copy: int, relatives: Sequence[TrackerRun], backend: Backend) -> TrackerRun:
    names = {each.stored.name for each in relatives if not each.stored.deleted}
    clashes = run.name in names or backend.has_name(run.name)
    name = f"{run.name}-{run_id[:6]}" if clashes else run.name
    return TrackerRun(run.fingerprint.family, StoredRun("", name, {}), first_record(run, run_id, copy))


def first_record(run: Run, run_id: str, copy: int) -> RunRecord:
    return RunRecord(name_digest(run.name), run_id[:_PREFIX_DIGITS], copy)
