"""What a record alone says about a source: that it is another run, what is new, or that the points must be read."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping
from typing import NamedTuple

from exporters.model import TOKENS, Run
from exporters.replay.family import TrackerRun
from exporters.replay.record import RunRecord, closings_digest, digest
from exporters.support.checksums import Checksums
from exporters.telling import conflicting_traits


class CommonStart(NamedTuple):
    """Of two histories, in entries or in losses."""

    agreeing: int  # this many are known to be the same
    differs_by: int | None  # this many are known not to be


def common_start(ours: Checksums, recorded: Mapping[int, int]) -> CommonStart:
    if isinstance(recorded, Checksums):
        counts: range | list[int] = range(1, min(len(ours), len(recorded)) + 1)
        width = ours.width
        same = bisect_left(counts, True, key=lambda count: not ours.packed.startswith(recorded.packed[: count * width]))
    else:
        counts = [count for count in sorted(recorded) if count <= len(ours)]
        same = next((index for index, count in enumerate(counts) if ours[count] != recorded[count]), len(counts))
    return CommonStart(counts[same - 1] if same else 0, counts[same] if same < len(counts) else None)


def common_losses(run: Run, record: RunRecord) -> CommonStart:
    return common_start(run.fingerprint.loss_checksums, record.loss_checksums)


def other_traits(run: Run, record: RunRecord) -> list[str]:
    return conflicting_traits(run.fingerprint.traits, record.traits, common_losses(run, record).agreeing)


def is_another_run(run: Run, record: RunRecord) -> bool:
    return common_losses(run, record).differs_by is not None or bool(other_traits(run, record))


def shares_its_entries(run: Run, record: RunRecord) -> bool:
    """Whether the shorter of the source and the claim is known to be exactly how the longer begins."""
    ours, claim = run.fingerprint.entry_checksums, record.claim
    shared = min(len(ours), claim.entry_count)
    return shared in claim.entry_checksums and claim.entry_checksums[shared] == ours[shared]


def is_the_claim(run: Run, record: RunRecord) -> bool:
    """Whether the record describes this very source, filters aside."""
    same_length = len(run.fingerprint.entry_checksums) == record.claim.entry_count
    same_ending = closings_digest(run, run.stats.highest_step) == record.claim.closings
    return same_length and same_ending and shares_its_entries(run, record)


def reaches_the_end(run: Run, record: RunRecord) -> bool:
    """Whether the source goes at least as far as anything that was ever sent to the run."""
    has_every_loss = len(run.fingerprint.loss_checksums) >= record.loss_count
    return has_every_loss and run.stats.highest_step >= record.last_step


def reason_to_read(run: Run, candidate: TrackerRun) -> str | None:
    """Why only the tracker's points can tell what it lacks. If there is no reason, it lacks just the later steps."""
    record, claim = candidate.record, candidate.record.claim
    if not record.complete:
        return "an export to it was interrupted, or its record is damaged"
    if candidate.stored.damaged:
        return "the tracker has lost some of its points"
    if record.live and not is_the_claim(run, record):
        return "its own logger may have added to it"
    if not shares_its_entries(run, record):
        return "the source is shorter than the one exported, or is another kind of file"
    if claim.omitted not in ("", digest(run.omitted)):
        return "it was exported with another filter"
    if TOKENS in run.metrics and not claim.has_tokens:
        return "it was exported before any tokens were counted"
    if closings_digest(run, record.last_step) not in ("", claim.closings):
        return "the source has another ending at a step that is held"
    if _adds_at_a_held_step(run, record):
        return "the source has new entries at a step that is held"
    return None


def _adds_at_a_held_step(run: Run, record: RunRecord) -> bool:
    claimed = record.claim.entry_count
    if len(run.fingerprint.entry_checksums) <= claimed:
        return False
    if run.stats.revisited:
        return True
    if min(run.stats.steps[claimed:], default=-1) > record.last_step:  # the usual case costs no pass over the entries
        return False
    position = 0
    for entry in run.entries:
        position += not entry.closing
        if position > claimed and entry.values:
            return entry.step <= record.last_step
    return False
