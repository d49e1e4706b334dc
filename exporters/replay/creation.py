"""The id and the name of a new run."""

from __future__ import annotations

import hashlib
from itertools import count

from exporters.backends.contract import Backend, StoredRun
from exporters.model import Run
from exporters.replay.family import ID_PREFIX_DIGITS, Family, TrackerRun
from exporters.replay.record import RunRecord, name_digest


def new_run_id(run: Run, copy: int, relatives: Family) -> str:
    """A digest of the whole history, so it is the same offline and after a kill, and differs within a sweep."""
    fingerprint = run.fingerprint
    rest = f"{fingerprint.family} {sorted(fingerprint.traits.items())} {copy}"
    # A run that this very source began can have been continued by another branch.
    ids = (hashlib.sha256(fingerprint.entry_checksums.packed + rest.encode() + b"+" * turn) for turn in count())
    return next(each.hexdigest()[:20] for each in ids if not relatives.has_id(each.hexdigest()))


def run_to_create(run: Run, run_id: str, copy: int, relatives: Family, backend: Backend) -> TrackerRun:
    clashes = relatives.has_name(run.name) or backend.has_name(run.name)
    name = f"{run.name}-{run_id[:6]}" if clashes else run.name
    return TrackerRun(run.fingerprint.family, StoredRun("", name, {}), first_record(run, run_id, copy))


def first_record(run: Run, run_id: str, copy: int) -> RunRecord:
    return RunRecord(name_digest(run.name), run_id[:ID_PREFIX_DIGITS], copy)
