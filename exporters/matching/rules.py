"""The table that says whether two histories are one training. The first rule that applies decides.

An attempt is one call of `train()`. It starts at step 0 or at a checkpoint, and a training is a chain of attempts.
A wrong match is worse than none, so what is not certain is only "probably the same", and the user is told.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from exporters.matching.arguments import Folder
from exporters.matching.compare import Agreement, Timing
from exporters.matching.points import Outline
from exporters.support.log import logger
from exporters.support.wording import short_list


class Verdict(IntEnum):
    """Of several candidates, the one with the highest wins."""

    OTHER = auto()  # another training
    PROBABLY_SAME = auto()  # nothing shows another training, but too little shows this one
    ATTEMPT = auto()  # another attempt of this training; where the two differ, one of them was abandoned
    SAME = auto()


class Checkpoint(Enum):
    """Whether our training had a checkpoint just before their first step."""

    NONE = auto()
    POSSIBLE = auto()
    KNOWN = auto()


@dataclass(frozen=True)
class Evidence:
    """`ours` is the training as far as it is known, and `theirs` the file or tracker's run in question."""

    agreement: Agreement
    ours: Outline
    theirs: Outline
    other_arguments: Sequence[str] = ()
    folder: Folder = Folder.UNKNOWN
    saved_step: float = float("inf")  # up to here, ours is the chain that survived
    checkpoint: Checkpoint = Checkpoint.NONE
    resumed_steps: Sequence[int] = ()  # the first steps of our attempts, where they are known
    is_superseded: bool = False  # theirs has our values, but trained some of those steps again with other ones

    @property
    def differs(self) -> bool:
        return self.agreement.differs_at is not None

    @property
    def differs_from_saved(self) -> bool:
        return self.agreement.differs_at is not None and self.agreement.differs_at <= self.saved_step

    @property
    def shares_nothing(self) -> bool:
        return self.agreement.last_step is None and self.agreement.timing is not Timing.SAME

    @property
    def theirs_was_resumed(self) -> bool:
        return self.theirs.begins_late or self.theirs.first_step > self.ours.first_step


class Rule(NamedTuple):
    name: str
    verdict: Verdict
    applies: Callable[[Evidence], bool]
    reason: str  # may name {step}, where the two first differ, and {arguments}


def _finished_on_other_values(e: Evidence) -> bool:
    """What a finished attempt logged was not trained again, so it cannot be an abandoned one."""
    return e.theirs.finished_at is not None and (e.differs_from_saved or (e.differs and e.ours.finished_at is not None))


def _may_resume(e: Evidence) -> bool:
    shares_no_informative_value = not e.agreement.informative_steps and e.agreement.timing is not Timing.SAME
    return shares_no_informative_value and not e.agreement.schedule_differs and e.folder is not Folder.DIFFERENT


def _was_trained_again(e: Evidence) -> bool:
    step = e.agreement.differs_at
    is_taken_over = step is not None and any(e.theirs.first_step < each <= step for each in e.resumed_steps)
    return is_taken_over and e.agreement.informative_steps > 0 and e.folder is not Folder.DIFFERENT


def _resumed_and_differs(e: Evidence) -> bool:
    shares_enough = e.agreement.is_beyond_chance or e.agreement.informative_steps > 1
    return e.differs and e.theirs_was_resumed and shares_enough and e.folder is not Folder.DIFFERENT


def _diverges_in_our_folder(e: Evidence) -> bool:
    """A repeat with the same seed differs in its timings first."""
    is_no_repeat = e.agreement.timing is not Timing.DIFFERENT
    return e.differs_from_saved and is_no_repeat and e.agreement.is_beyond_chance and e.folder is Folder.SAME


def _one_finished_sooner(e: Evidence) -> bool:
    """As in a sweep over the number of epochs."""
    shorter, longer = sorted((e.ours, e.theirs), key=lambda outline: outline.last_step)
    return shorter.finished_at is not None and shorter.last_step < longer.last_step and e.folder is not Folder.SAME


def _agrees_in_our_folder(e: Evidence) -> bool:
    """The runs of a sweep share their first step."""
    return e.folder is Folder.SAME and e.agreement.informative_steps > 0 and (e.agreement.last_step or 0) > 1


RULES = (
    Rule("other-arguments", Verdict.OTHER, lambda e: bool(e.other_arguments), "it has another {arguments}"),
    Rule("superseded", Verdict.OTHER, lambda e: e.is_superseded, "it trained these steps again, with other values"),
    Rule("finished-on-other-values", Verdict.OTHER, _finished_on_other_values, "they diverge at step {step}"),
    Rule(
        "finished-in-two-folders",
        Verdict.OTHER,
        lambda e: e.agreement.summaries_differ and e.folder is Folder.DIFFERENT,
        "each finished in an output_dir of its own, with another train_runtime",
    ),
    # Nothing informative is shared.
    Rule(
        "resumed-at-checkpoint",
        Verdict.ATTEMPT,
        lambda e: e.checkpoint is Checkpoint.KNOWN and _may_resume(e),
        "it begins at a checkpoint of that training",
    ),
    Rule(
        "may-have-resumed",
        Verdict.PROBABLY_SAME,
        lambda e: e.checkpoint is Checkpoint.POSSIBLE and _may_resume(e),
        "it begins at a step that the other reached, but they share no value",
    ),
    Rule("nothing-shared", Verdict.OTHER, lambda e: e.shares_nothing, "they share no measured value"),
    # They agree, and then they differ.
    Rule(
        "same-process-then-abandoned",
        Verdict.ATTEMPT,
        lambda e: e.differs and e.agreement.timing is Timing.SAME and e.agreement.informative_steps > 0,
        "they share timings, and from step {step} it was trained again",
    ),
    Rule("trained-again", Verdict.ATTEMPT, _was_trained_again, "they agree until a later attempt begins"),
    Rule("resumed-and-agrees", Verdict.ATTEMPT, _resumed_and_differs, "it was resumed, and agrees before step {step}"),
    Rule(
        "abandoned-in-folder", Verdict.ATTEMPT, _diverges_in_our_folder, "in one folder, they agree before step {step}"
    ),
    Rule("diverges", Verdict.OTHER, lambda e: e.differs, "they diverge at step {step}"),
    # No entry differs.
    Rule(
        "finished-twice",
        Verdict.PROBABLY_SAME,
        lambda e: e.agreement.summaries_differ,
        "their values agree, but they finished with another train_runtime",
    ),
    Rule("same-process", Verdict.SAME, lambda e: e.agreement.timing is Timing.SAME, "their values and timings agree"),
    Rule(
        "other-folder",
        Verdict.PROBABLY_SAME,
        lambda e: e.folder is Folder.DIFFERENT,
        "their values agree, but they have another output_dir and no timing in common",
    ),
    Rule(
        "one-finished-sooner",
        Verdict.PROBABLY_SAME,
        _one_finished_sooner,
        "their values agree, but one finished at a step that the other went past",
    ),
    Rule("same-values", Verdict.SAME, lambda e: e.agreement.is_beyond_chance, "too many values agree for chance"),
    Rule("same-folder", Verdict.SAME, _agrees_in_our_folder, "they have one output folder, and their values agree"),
    Rule("too-few-values", Verdict.PROBABLY_SAME, lambda e: True, "nothing differs, but too few values agree"),
)


class Judgement(NamedTuple):
    rule: Rule
    evidence: Evidence

    @property
    def verdict(self) -> Verdict:
        return self.rule.verdict

    @property
    def reason(self) -> str:
        """Part of a sentence, for a notice."""
        step, arguments = self.evidence.agreement.differs_at, short_list(self.evidence.other_arguments)
        return self.rule.reason.format(step=step, arguments=arguments)


def judge(evidence: Evidence, ours: str, theirs: str) -> Judgement:
    """`ours` and `theirs` name the two for --debug."""
    judgement = Judgement(next(rule for rule in RULES if rule.applies(evidence)), evidence)
    verdict = judgement.verdict.name.lower().replace("_", " ")
    logger.debug("%s against %s: %s, by the rule %s: %s", theirs, ours, verdict, judgement.rule.name, judgement.reason)
    return judgement
