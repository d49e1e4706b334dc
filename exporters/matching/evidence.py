"""What two sides show of each other. Each fact is worked out when a rule first asks for it."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from exporters.matching.compare import Agreement, Timing, compare
from exporters.matching.points import Outline
from exporters.matching.side import Side
from exporters.model import Arguments
from exporters.support.checksums import CommonStart, common_start, highest_count
from exporters.trainer import MODEL_NAMES, SeriesKind, is_timing


class Folder(Enum):
    """Whether two histories have one output folder."""

    UNKNOWN = auto()
    SAME = auto()
    DIFFERENT = auto()

    def or_else(self, one: Arguments, other: Arguments) -> "Folder":
        """If this is unknown, what their `output_dir` shows."""
        if self is not Folder.UNKNOWN or not (one.output_dir and other.output_dir):
            return self
        return Folder.SAME if one.output_dir == other.output_dir else Folder.DIFFERENT


class Checkpoint(Enum):
    """Whether our training had a checkpoint just before their first step."""

    NONE = auto()
    POSSIBLE = auto()
    KNOWN = auto()


@dataclass(frozen=True)
class Evidence:
    """`ours` is the training as far as it is known, and `theirs` the file or tracker's run in question."""

    ours: Side
    theirs: Side
    location: Folder
    checkpoint: Checkpoint

    @cached_property
    def folder(self) -> Folder:
        return self.location.or_else(self.ours.arguments, self.theirs.arguments)

    @property
    def last_folder(self) -> Folder:
        """Whether their last steps were trained in one folder."""
        is_known = self.ours.arguments.ends_in_output_dir and self.theirs.arguments.ends_in_output_dir
        return self.folder if is_known else self.location

    @cached_property
    def losses(self) -> CommonStart:
        return common_start(self.ours.loss_checksums, self.theirs.loss_checksums)

    @cached_property
    def entries(self) -> CommonStart:
        return common_start(self.ours.entry_checksums, self.theirs.entry_checksums)

    @property
    def is_identical(self) -> bool:
        """True if the checksums show that the shorter history is exactly how the longer begins."""
        return (
            0 < self.entries.agreeing == min(highest_count(side.entry_checksums) for side in (self.ours, self.theirs))
        )

    @property
    def has_few_digits(self) -> bool:
        return self.ours.precision.has_few_digits or self.theirs.precision.has_few_digits

    @property
    def starts_alike(self) -> bool:
        return self.ours.family == self.theirs.family != ""

    @cached_property
    def other_arguments(self) -> list[str]:
        """The deciding arguments that both sides know, and that differ.

        One model has many names, such as its Hub id and a path. Two models do not log the same values twice, so the
        name counts only until two losses or entries are shared.
        """
        ignored = MODEL_NAMES if max(self.losses.agreeing, self.entries.agreeing) >= 2 else ()
        return [name for name in self.ours.arguments.differing(self.theirs.arguments) if name not in ignored]

    @cached_property
    def agreement(self) -> Agreement:
        if self.ours.points and self.theirs.points:
            return compare(self.ours.points(), self.theirs.points())
        ours, theirs = self.ours.runtimes, self.theirs.runtimes
        endings = [not set(ours[step]).isdisjoint(theirs[step]) for step in ours.keys() & theirs.keys()]
        found = Agreement(summaries_differ=not all(endings), shares_summary=any(endings))
        if differs_by := self.losses.differs_by:
            found.diverges_at = self.ours.step_of_entry(differs_by, with_loss=True)
        return found

    @property
    def outlines(self) -> tuple[Outline, Outline]:
        ours, theirs = self.ours.points, self.theirs.points
        return (ours().outline, theirs().outline) if ours and theirs else (Outline(), Outline())

    @cached_property
    def is_same_process(self) -> bool:
        """True if a timing agrees before any differs."""
        if not any(map(is_timing, self.ours.keys)):  # so no points need be read
            return False
        if self.agreement.timing is not Timing.UNKNOWN or self.agreement.shares_summary:
            return self.agreement.timing is not Timing.DIFFERENT
        return self.is_identical and self.ours.has_informative_value(SeriesKind.TIMING, self.theirs.last_step)

    @property
    def timings_vary(self) -> bool:
        """True if one side may be another rank's copy in the same folder, which has timings of its own."""
        return self.folder is Folder.SAME and (self.ours.timings_vary or self.theirs.timings_vary)

    @property
    def differs_at(self) -> int | None:
        return self.agreement.diverges_at if self.timings_vary else self.agreement.differs_at

    @property
    def differs(self) -> bool:
        return self.differs_at is not None

    @property
    def only_timings_differ(self) -> bool:
        return self.agreement.diverges_at is None and self.agreement.timing_differs_at is not None

    @property
    def has_other_timings(self) -> bool:
        return self.only_timings_differ or (self.timings_vary and self.agreement.summaries_differ)

    @property
    def differs_from_saved(self) -> bool:
        return self.differs_at is not None and self.differs_at <= self.ours.saved_step

    @property
    def shares_informative_values(self) -> bool:
        return self.agreement.informative_steps > 0 or self.is_same_process

    @property
    def shares_nothing(self) -> bool:
        shares_checksums = self.is_identical or self.losses.agreeing > 0
        return self.agreement.last_step is None and not (shares_checksums or self.is_same_process)

    @property
    def theirs_was_resumed(self) -> bool:
        ours, theirs = self.outlines
        return theirs.begins_late or theirs.first_step > ours.first_step

    @property
    def shorter(self) -> Side:
        return min(self.ours, self.theirs, key=lambda side: side.last_step)

    @property
    def one_finished_sooner(self) -> bool:
        """True if one finished at a step that the other passed, as in a sweep over epochs."""
        return self.shorter.is_finished and self.ours.last_step != self.theirs.last_step

    def differs_past_checkpoint_of(self, side: Side) -> bool:
        """True if, in one folder, they agree up to that side's last checkpoint and differ after it."""
        step = self.differs_at
        is_unsaved = step is not None and side.is_unsaved_at(step)
        return is_unsaved and self.folder is Folder.SAME and self.shares_informative_values
