"""A run is its history: how a source stands to a record."""

from __future__ import annotations

import hashlib
from bisect import bisect_left
from collections.abc import Iterable
from itertools import islice

from exporters.model import Fingerprint, Run, conflicting_traits
from exporters.replay.record import Ledger
from exporters.wording import short_list


def run_id(fingerprint: Fingerprint, copy: int) -> str:
    """A digest of the whole history, so it is the same offline and after a kill, and differs within a sweep."""
    rest = f"{fingerprint.family} {sorted(fingerprint.traits.items())} {copy}"
    return hashlib.sha256(fingerprint.entry_checksums.packed + rest.encode()).hexdigest()[:20]


def exact_steps(run: Run) -> list[int]:
    return [e.step for e in run.entries if not e.closing and not run.precision.is_rough_at(e.step)]


def state_marks(run: Run) -> bytes:
    packed = run.fingerprint.entry_checksums.packed
    return packed if run.precision.is_exact else packed[: 4 * len(exact_steps(run))]


def is_same_run(run: Run, ledger: Ledger) -> bool:
    fingerprint = run.fingerprint
    if not _one_begins_the_other(state_marks(run), ledger.marks):
        return False
    return _one_begins_the_other(fingerprint.loss_checksums.packed, ledger.losses) and not conflicting_traits(
        fingerprint.traits, ledger.traits
    )


def continues(fingerprint: Fingerprint, ledger: Ledger) -> bool:
    """Whether the source begins with exactly the entries that the tracker holds."""
    return fingerprint.entry_checksums.packed[max(4 * ledger.entries - 4, 0) : 4 * ledger.entries].hex() == ledger.tip


def is_within(fingerprint: Fingerprint, ledger: Ledger) -> bool:
    """Whether the tracker holds every entry of the source, exactly."""
    return ledger.marks.startswith(fingerprint.entry_checksums.packed)


def shared_start(run: Run, ledger: Ledger) -> tuple[int, int]:
    """How many losses, and how many entries, the two have in common."""
    fingerprint = run.fingerprint
    return _agreeing(fingerprint.loss_checksums.packed, ledger.losses, 2), _agreeing(state_marks(run), ledger.marks, 4)


def parting(run: Run, ledger: Ledger, name: str) -> str:
    """Says why a run that starts like this one is another."""
    ours = run.fingerprint
    losses, entries = shared_start(run, ledger)
    history = (entry for entry in run.entries if not entry.closing)
    steps: Iterable[int]
    if not _one_begins_the_other(state_marks(run), ledger.marks):
        steps, index = (entry.step for entry in history), entries
    elif not _one_begins_the_other(ours.loss_checksums.packed, ledger.losses):
        steps, index = (e.step for e in history if isinstance(e.metrics.get("loss"), int | float)), losses
    else:
        return (
            f"it starts like run {name}, but has another {short_list(conflicting_traits(ours.traits, ledger.traits))}"
        )
    return f"it parts from run {name} at step {next(islice(steps, index, None), run.stats.last_step)}"


def _one_begins_the_other(ours: bytes, theirs: bytes) -> bool:
    return ours.startswith(theirs) or theirs.startswith(ours)


def _agreeing(ours: bytes, theirs: bytes, width: int) -> int:
    counts = range(1, min(len(ours), len(theirs)) // width + 1)
    return bisect_left(counts, True, key=lambda count: not ours.startswith(theirs[: count * width]))
