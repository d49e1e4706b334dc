"""The fields of a run's record, and how they are derived from a source. `codec` stores them."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from exporters.entries.selection import Selection
from exporters.entries.streams import comparable
from exporters.matching.points import samples_of
from exporters.model import Arguments, Ending, Run, Value
from exporters.precision import EXACT, Precision
from exporters.support.checksums import highest_count
from exporters.trainer import SeriesKind, kind_of, training_keys

_NAME_CHARACTERS = 300  # all that format 1 kept
_HEAD_ENTRIES = 8
ID_PREFIX_DIGITS = 8


class TrainingProgress(NamedTuple):
    """Orders the sources of a run, so that an older one keeps off newer results."""

    final_step: int = -1
    finished: bool = False
    has_summary: bool = False

    @classmethod
    def of(cls, run: Run) -> TrainingProgress:
        return cls(run.results["final_step"], run.finished, "train_runtime" in run.results)

    def corrected_by(self, run: Run) -> TrainingProgress:
        """Not finished, if the run's state shows a stop at this step. A summary alone can be taken for the end."""
        is_refuted = run.ending is Ending.STOPPED and run.results["final_step"] == self.final_step
        return self._replace(finished=False) if is_refuted else self


class ClockSpan(NamedTuple):
    """How one export dated the entries from a step on: `origin_ms` plus `scale` times their elapsed time."""

    from_step: int
    origin_ms: int
    scale: float = 1.0
    by_step: bool = False  # the source had no clock, so a step took a second, whatever later files say


@dataclass(frozen=True)
class Claim:
    """The source that a run holds, or will hold once its record is complete."""

    entry_checksums: Mapping[int, int] = field(default_factory=dict)  # by count; usually only the last
    closings: str = ""  # a digest of its closing entries
    omitted: str = ""  # a digest of the series that a filter kept out
    has_tokens: bool = False

    @property
    def entry_count(self) -> int:
        return highest_count(self.entry_checksums)


@dataclass(frozen=True)
class RunRecord:
    """Other sources can have added to a run, so it may hold more than its claim, though nothing past `last_step`."""

    name: str = ""  # a digest of the name that was asked for
    id_prefix: str = ""  # of the id that it was created with
    copy: int = 0  # counts --new-run
    # Each is that of the first source that had it, but the output_dir is that of the furthest.
    arguments: Arguments = field(default_factory=Arguments)
    timings_vary: bool = False  # a source may have had another rank's timings, or those of another attempt
    complete: bool = False
    writer: str = ""  # a random token of the export that wrote last
    claim: Claim = Claim()
    loss_checksums: Mapping[int, int] = field(default_factory=dict)  # by count; usually at 1, 2, 4 ... and the end
    end_losses: tuple[tuple[int, float], ...] = ()  # the step and value of the claim's first and last loss
    samples: tuple[tuple[int, str, float], ...] = ()  # the step, key and value of a few other numbers of the claim
    last_step: int = -1
    first_revisited: int | None = None  # the lowest step that the history comes back to
    precision: Precision = EXACT  # of the least exact source
    live: bool = False  # someone else created the run, and may add to it
    pieced: bool = False  # from several sources or filters, so it is not point for point what one export would write
    progress: TrainingProgress = field(default_factory=TrainingProgress)
    clock: tuple[ClockSpan, ...] = ()
    end_ms: int = 0
    x_axis: str = "step"
    selection: Selection = field(default_factory=Selection)  # empty too if it was too long, or from before 0.2.0
    series_prefix: str = ""  # before the name of every series; fixed at creation
    # These only ever grow, and keep their order, so an old head with newer pages is still a true record.
    notes: tuple[Note, ...] = ()

    @property
    def loss_count(self) -> int:
        return highest_count(self.loss_checksums)

    @property
    def has_unsaved_steps(self) -> bool:
        """True if the run goes past its last checkpoint, so that a resume would train its last steps again."""
        return not self.progress.finished and 0 < self.precision.from_step <= self.last_step

    @property
    def names(self) -> dict[str, str]:
        """The series that have an unusual name in the tracker."""
        return {key: name for note in self.notes for key, name in note.names.items()}

    @property
    def closing_points(self) -> set[int]:
        return {point for note in self.notes for point in note.closing_points}

    @property
    def closing_steps(self) -> set[int]:
        return {step for note in self.notes for step in note.closing_steps}

    def noting(self, names: Mapping[str, str], closing_points: Iterable[int]) -> tuple[Note, ...]:
        """The notes, and one more if any of this is new."""
        known = self.names
        note = Note(
            names={key: name for key, name in names.items() if key not in known},
            closing_points=tuple(sorted(set(closing_points) - self.closing_points)),
        )
        return self.notes if note == Note() else (*self.notes, note)


@dataclass(frozen=True)
class Note:
    """What one export added."""

    names: Mapping[str, str] = field(default_factory=dict)
    closing_points: tuple[int, ...] = ()  # see `point_checksum`
    closing_steps: tuple[int, ...] = ()  # format 1 knew closing entries only by their steps


def digest(items: Iterable[object]) -> str:
    """A checksum that does not depend on order; empty for no items."""
    text = "\0".join(sorted(set(map(str, items))))
    return f"{zlib.crc32(text.encode(errors='replace')):08x}" if text else ""


def name_digest(name: str) -> str:
    return digest([name[:_NAME_CHARACTERS]])


def was_named_as(record: RunRecord, run: Run) -> bool:
    """Whether it was created under the name that is asked for now, which the first release kept with its suffix."""
    return record.name in map(name_digest, (run.name, run.wanted_name, f"{run.wanted_name}-{run.name_checksum}"))


def omitted_digest(run: Run) -> str:
    """Of the series that are kept out, and of the names that they are sent under instead."""
    return digest([*run.omitted, *(f"{old}={new}" for old, new in run.renamed.items())])


def closings_digest(run: Run, through_step: int) -> str:
    closings = zip(run.fingerprint.closing_checksums, run.stats.closing_steps)
    return digest(checksum for checksum, step in closings if step <= through_step)


def end_losses_of(run: Run) -> tuple[tuple[int, float], ...]:
    ends = (run.stats.first_trained, run.stats.last_trained) if "loss" in run.metrics else ()
    losses = [(entry.step, entry.metrics["loss"]) for entry in ends if entry]
    return tuple(
        (step, float(f"{loss:.8g}")) for step, loss in losses if isinstance(loss, float) and math.isfinite(loss)
    )


def samples_of_run(run: Run) -> tuple[tuple[int, str, float], ...]:
    """A value each from the first two training entries and the last, to tell apart runs whose losses are alike."""
    head = [entry for entry in islice(run.entries, _HEAD_ENTRIES) if not entry.closing]
    first = [entry for entry in head if training_keys(entry.keys)][:2] or head[:2]
    samples: dict[int, tuple[int, str, float]] = {}
    for entry in filter(None, [*first, run.stats.last_trained]):
        for _, key, value in samples_of(entry):
            if key != "loss" and key in run.metrics and kind_of(key) is SeriesKind.MEASURED:
                samples.setdefault(entry.step, (entry.step, key, float(f"{value:.8g}")))
    return tuple(samples.values())


def point_checksum(name: str, step: int, stored_value: Value) -> int:
    """Three bytes. It only ever excuses a value that the tracker holds, so a collision loses nothing."""
    value = stored_value if isinstance(stored_value, str) else comparable(float(stored_value) + 0.0)
    return zlib.crc32(f"{name}\0{step}\0{value}".encode(errors="replace")) & 0xFFFFFF


def sampled_counts(total: int) -> list[int]:
    """1, 2, 4, 8 ... and the total."""
    return [2**power for power in range((total - 1).bit_length())] + [total] if total else []


def sampled(checksums: Mapping[int, int]) -> dict[int, int]:
    return {count: checksums[count] for count in sampled_counts(highest_count(checksums))}
