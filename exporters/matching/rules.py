"""The table that says whether two histories are one training. The first rule that applies decides.

An attempt is one call of `train()`. It starts at step 0 or at a checkpoint, and a training is a chain of attempts.
"""

from collections.abc import Callable
from enum import IntEnum, auto
from typing import NamedTuple

from exporters.matching.compare import Timing
from exporters.matching.evidence import Checkpoint, Evidence, Folder
from exporters.trainer import SeriesKind


class Verdict(IntEnum):
    """Of several candidates, the one with the highest wins."""

    OTHER = auto()  # another training
    DOUBTFUL = auto()  # nothing shows which, so the two stay apart
    UNCHECKED = auto()  # nothing differs, but the run lacks the very values that would show another branch
    COMPATIBLE = auto()  # enough to merge the user's sources; not to delete, or to touch a run or file of others
    ATTEMPT = auto()  # another attempt of this training; where the two differ, one of them was abandoned
    SAME = auto()


class Rule(NamedTuple):
    name: str
    verdict: Verdict
    applies: Callable[[Evidence], bool]
    reason: str  # may name {step}, where the two first differ, and {arguments}


def _has_other_arguments(e: Evidence) -> bool:
    """True if a deciding argument differs. Sides have them from different files, so one process outweighs that."""
    return bool(e.other_arguments) and (e.folder is Folder.DIFFERENT or not e.is_same_process)


def _finished_in_another_folder(e: Evidence) -> bool:
    if e.last_folder is not Folder.DIFFERENT:
        return False
    if e.ours.is_finished and e.theirs.is_finished and e.ours.last_step == e.theirs.last_step:
        return e.agreement.summaries_differ or not e.is_same_process
    return e.one_finished_sooner


def _has_the_same_values_again(e: Evidence) -> bool:
    """True if one process logged the start of both, and from some step on only their timings differ."""
    is_one_unfinished = not (e.ours.is_finished and e.theirs.is_finished)
    return e.differs and e.only_timings_differ and e.is_same_process and is_one_unfinished and e.folder is Folder.SAME


def _finished_on_other_values(e: Evidence) -> bool:
    """True if theirs finished and differs. What a finished attempt logged was not trained again."""
    ours, theirs = e.outlines
    has_finished = theirs.finished_at is not None or e.theirs.is_finished
    return has_finished and (e.differs_from_saved or (e.differs and ours.finished_at is not None))


def _may_resume(e: Evidence) -> bool:
    return not (e.shares_informative_values or e.agreement.schedule_differs) and e.folder is not Folder.DIFFERENT


def _was_trained_again(e: Evidence) -> bool:
    step = e.differs_at
    is_taken_over = step is not None and any(e.outlines[1].first_step < each <= step for each in e.ours.resumed_steps())
    return is_taken_over and e.agreement.informative_steps > 0 and e.folder is not Folder.DIFFERENT


def _resumed_and_differs(e: Evidence) -> bool:
    shares_enough = e.agreement.is_beyond_chance or e.agreement.informative_steps > 1
    return e.differs and e.theirs_was_resumed and shares_enough and e.folder is not Folder.DIFFERENT


def _diverges_in_our_folder(e: Evidence) -> bool:
    """True if they agree at first, in one folder. A repeat with the same seed would differ in its timings first."""
    is_no_repeat = e.agreement.timing is not Timing.DIFFERENT
    return e.differs_from_saved and is_no_repeat and e.agreement.is_beyond_chance and e.folder is Folder.SAME


def _has_other_entries(e: Evidence) -> bool:
    """True if the entry checksums differ. Values outweigh them, since files and releases spell an entry differently."""
    are_exact = e.ours.precision.is_exact and e.theirs.precision.is_exact
    return are_exact and e.entries.differs_by is not None and not e.shares_informative_values


def _finished_twice(e: Evidence) -> bool:
    """True if only their summaries differ, unless they are states: a resume at the last step rewrites it."""
    if not e.agreement.summaries_differ or e.folder is Folder.SAME or e.is_same_process:
        return False
    return e.has_few_digits or not e.ours.has_informative_value(SeriesKind.MEASURED)


def _one_finished_sooner(e: Evidence) -> bool:
    return e.one_finished_sooner and e.last_folder is not Folder.SAME


def _one_attempt_finished_sooner(e: Evidence) -> bool:
    """True if console output or a timed file is among them. Only states show what was trained further."""
    known = e.shorter.arguments
    may_be_elsewhere = bool(known.output_dir) and known.ends_in_output_dir and e.folder is not Folder.SAME
    return _one_finished_sooner(e) and e.has_few_digits and (e.shorter.has_summary or may_be_elsewhere)


def _shares_only_zeros(e: Evidence) -> bool:
    return not (e.shares_informative_values or e.starts_alike or e.is_identical or e.folder is Folder.SAME)


def _agrees_in_our_folder(e: Evidence) -> bool:
    """True if they agree past the first step, which the runs of a sweep share."""
    return e.folder is Folder.SAME and e.agreement.informative_steps > 0 and (e.agreement.last_step or 0) > 1


RULES = (
    Rule("other-arguments", Verdict.OTHER, _has_other_arguments, "it has another {arguments}"),
    Rule("finished-elsewhere", Verdict.OTHER, _finished_in_another_folder, "one finished in another output_dir"),
    Rule(
        "superseded",
        Verdict.OTHER,
        lambda e: e.agreement.is_superseded,
        "it trained these steps again, with other values",
    ),
    Rule(
        "unsaved-steps-trained-again",
        Verdict.ATTEMPT,
        lambda e: e.differs_past_checkpoint_of(e.ours) or e.differs_past_checkpoint_of(e.theirs),
        "one went on past its last checkpoint, and from step {step} it was trained again",
    ),
    Rule(
        "same-values-again",
        Verdict.ATTEMPT,
        _has_the_same_values_again,
        "from step {step} it was trained again, with the same values",
    ),
    Rule("finished-on-other-values", Verdict.OTHER, _finished_on_other_values, "they diverge at step {step}"),
    # Nothing informative is shared.
    Rule(
        "resumed-at-checkpoint",
        Verdict.ATTEMPT,
        lambda e: e.checkpoint is Checkpoint.KNOWN and _may_resume(e),
        "it begins at a checkpoint of that training",
    ),
    Rule(
        "may-have-resumed",
        Verdict.DOUBTFUL,
        lambda e: e.checkpoint is Checkpoint.POSSIBLE and _may_resume(e),
        "it begins at a step that the other reached, but they share no value",
    ),
    Rule("nothing-shared", Verdict.OTHER, lambda e: e.shares_nothing, "they share no measured value"),
    # They agree, and then they differ.
    Rule(
        "same-process-then-abandoned",
        Verdict.ATTEMPT,
        lambda e: e.differs and e.is_same_process and e.agreement.informative_steps > 0,
        "they share timings, and from step {step} it was trained again",
    ),
    Rule("trained-again", Verdict.ATTEMPT, _was_trained_again, "they agree until a later attempt begins"),
    Rule("resumed-and-agrees", Verdict.ATTEMPT, _resumed_and_differs, "it was resumed, and agrees before step {step}"),
    Rule(
        "abandoned-in-folder", Verdict.ATTEMPT, _diverges_in_our_folder, "in one folder, they agree before step {step}"
    ),
    Rule("diverges", Verdict.OTHER, lambda e: e.differs, "they diverge at step {step}"),
    Rule("other-entries", Verdict.OTHER, _has_other_entries, "they logged other values"),
    # No entry differs.
    Rule("finished-twice", Verdict.DOUBTFUL, _finished_twice, "they finished with another train_runtime"),
    Rule(
        "last-loss-unchecked",
        Verdict.UNCHECKED,
        lambda e: e.agreement.is_last_loss_unchecked,
        "is without its losses at these steps, so this may be an earlier checkpoint of it or another branch",
    ),
    Rule(
        "finished-again",
        Verdict.COMPATIBLE,
        lambda e: e.agreement.summaries_differ and not e.timings_vary,
        "their values agree, but they finished with another train_runtime",
    ),
    Rule("same-process", Verdict.SAME, lambda e: e.is_same_process, "their values and timings agree"),
    Rule(
        "attempt-finished-sooner",
        Verdict.DOUBTFUL,
        _one_attempt_finished_sooner,
        "their values agree, but one finished at a step that the other went past",
    ),
    Rule("only-zeros", Verdict.DOUBTFUL, _shares_only_zeros, "they share only values that any training may have"),
    Rule(
        "other-folder",
        Verdict.COMPATIBLE,
        lambda e: e.folder is Folder.DIFFERENT,
        "their values agree, but they have another output_dir and no timing in common",
    ),
    Rule(
        "trained-further",
        Verdict.COMPATIBLE,
        _one_finished_sooner,
        "their values agree, but one finished at a step that the other went past",
    ),
    Rule("same-entries", Verdict.SAME, lambda e: e.is_identical, "the checksums of their entries agree"),
    Rule("same-values", Verdict.SAME, lambda e: e.agreement.is_beyond_chance, "too many values agree for chance"),
    Rule("same-folder", Verdict.SAME, _agrees_in_our_folder, "they have one output folder, and their values agree"),
    Rule("too-few-values", Verdict.COMPATIBLE, lambda e: True, "nothing differs, but too few values agree"),
)
