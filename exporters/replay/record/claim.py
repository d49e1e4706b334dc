"""What a record alone says about a source: that it is another run, what is new, or that the points must be read."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile

from exporters.backends.contract import StoredRun
from exporters.matching.values import agree
from exporters.model import Run, Value
from exporters.precision import FLOAT32, Precision
from exporters.replay.record.fields import RunRecord, closings_digest, omitted_digest
from exporters.support.checksums import CommonStart, common_start
from exporters.trainer import TOKENS

_EIGHT_DIGITS = Precision(relative=FLOAT32)  # of the values in a record


def common_losses(run: Run, record: RunRecord) -> CommonStart:
    return common_start(run.fingerprint.loss_checksums, record.loss_checksums)


class SampleCheck:
    """Holds a source against the few values that each of some records keeps, in one pass over its entries at most."""

    def __init__(self, run: Run, records: Iterable[RunRecord]) -> None:
        self._precision = run.precision.least_exact(_EIGHT_DIGITS)
        self._values: defaultdict[tuple[int, str], list[Value]] = defaultdict(list)
        steps = {step for record in records for step, _, _ in kept_values(record) if step <= run.stats.highest_step}
        last_step = max(steps, default=-1)
        for entry in takewhile(lambda each: each.step <= last_step, run.unfiltered or run.entries) if steps else ():
            if entry.step in steps and not entry.closing:
                for key, value in zip(entry.keys, entry.values):
                    self._values[entry.step, key].append(value)
        self._revisited = run.stats.revisited

    def agreements(self, record: RunRecord) -> list[tuple[int, bool]]:
        """For each value of the record whose slot the source has too: its step, and whether the two agree."""
        precision = self._precision if record.precision.is_exact else self._precision.least_exact(record.precision)
        return [
            (step, any(agree(key, value, each, precision) for each in ours))
            for step, key, value in kept_values(record)
            if (ours := self._values.get((step, key))) and step not in self._revisited
        ]

    def first_difference(self, record: RunRecord) -> int | None:
        return min((step for step, agrees in self.agreements(record) if not agrees), default=None)


def kept_values(record: RunRecord) -> list[tuple[int, str, float]]:
    return [*record.samples, *[(step, "loss", loss) for step, loss in record.end_losses]]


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


def was_extended_by_others(record: RunRecord, stored: StoredRun) -> bool:
    """As by a live logger that resumed into our run."""
    return stored.last_step is not None and stored.last_step > record.last_step


def reason_to_read(run: Run, record: RunRecord, stored: StoredRun) -> str | None:
    """Why only the tracker's points can tell what it lacks. If there is no reason, it lacks just the later steps."""
    claim = record.claim
    if not record.complete:
        return "an export to it was interrupted, or its record is damaged"
    if stored.damaged:
        return "the tracker has lost some of its points"
    if was_extended_by_others(record, stored):
        return "it has later steps than we sent"
    if record.live and not is_the_claim(run, record):
        return "its own logger may have added to it"
    if not shares_its_entries(run, record):
        return "the source is shorter than the one exported, or is another kind of file"
    if claim.omitted != omitted_digest(run) and (claim.omitted or run.renamed):
        return "it was exported with another filter, or under other names"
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
