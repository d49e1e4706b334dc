"""The id and the name of a new run."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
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
    free = (name for name in _readable_names(run, copy) if not (relatives.has_name(name) or backend.has_name(name)))
    name = next(free, f"{run.name}-{run_id[:6]}")
    return TrackerRun(run.fingerprint.family, StoredRun("", name, {}), first_record(run, run_id, copy))


def _readable_names(run: Run, copy: int) -> Iterator[str]:
    yield run.name
    last_step = f"-step-{run.results['final_step']}"
    if copy:
        yield f"{run.name}-copy-{copy + 1}"
    elif last_step not in run.name:
        yield run.name + last_step


def rename_notices(run: Run, created_as: str) -> Iterator[str]:
    wanted = run.wanted_name
    if run.name_suffix and created_as == run.name:  # the same words for all, so that a report says them once
        yield f"several runs are called {wanted}, so each is named with a suffix"
    elif created_as.startswith(f"{wanted}-"):
        yield f"named {created_as}, since another run is called {wanted}"
    elif created_as != wanted:
        yield f"named {created_as}, since the tracker cannot take the name {wanted}"


def first_record(run: Run, run_id: str, copy: int) -> RunRecord:
    return RunRecord(name_digest(run.wanted_name), run_id[:ID_PREFIX_DIGITS], copy, series_prefix=run.series_prefix)
