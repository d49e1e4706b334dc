"""The one function that says whether two histories are one training, and what its answer allows."""

import logging
from typing import NamedTuple

from exporters.matching.evidence import Checkpoint, Evidence, Folder
from exporters.matching.rules import RULES, Rule, Verdict
from exporters.matching.side import Side
from exporters.support.log import logger
from exporters.support.wording import short_list


class Judgement(NamedTuple):
    rule: Rule
    evidence: Evidence

    @property
    def verdict(self) -> Verdict:
        return self.rule.verdict

    @property
    def reason(self) -> str:
        """Part of a sentence, for a notice."""
        step = self.evidence.differs_at if "{step}" in self.rule.reason else None  # or it could read points in vain
        return self.rule.reason.format(step=step, arguments=short_list(self.evidence.other_arguments))

    @property
    def may_merge(self) -> bool:
        """True if one run can hold both. Steps that were trained again with the same values are no obstacle."""
        if self.verdict is Verdict.ATTEMPT:
            return self.evidence.only_timings_differ and self.evidence.folder is not Folder.DIFFERENT
        return self.verdict >= Verdict.UNCHECKED

    @property
    def is_abandoned_attempt(self) -> bool:
        """True if theirs went on past a checkpoint of ours, and ours trained those steps again with other values."""
        evidence = self.evidence
        is_attempt = self.verdict is Verdict.ATTEMPT and not self.may_merge
        is_ours_saved = is_attempt and not evidence.differs_past_checkpoint_of(evidence.ours)
        return is_ours_saved and evidence.differs_past_checkpoint_of(evidence.theirs)

    @property
    def doubt(self) -> str | None:
        """Why theirs must not be deleted in the name of ours. Part of a sentence, or None if it may be."""
        if not (self.verdict >= Verdict.ATTEMPT and self.may_merge):
            return self.reason
        is_elsewhere = self.evidence.folder is Folder.DIFFERENT and not self.evidence.agreement.shares_summary
        return "it was exported from another output_dir" if is_elsewhere else None


def match(
    ours: Side, theirs: Side, location: Folder = Folder.UNKNOWN, checkpoint: Checkpoint = Checkpoint.NONE
) -> Judgement:
    """`location` is what the places of two files show. It outweighs the text of `output_dir`, which many runs share."""
    evidence = Evidence(ours, theirs, location, checkpoint)
    judgement = Judgement(next(rule for rule in RULES if rule.applies(evidence)), evidence)
    if logger.isEnabledFor(logging.DEBUG):
        verdict, rule = judgement.verdict.name.lower(), judgement.rule.name
        logger.debug("%s against %s: %s, by the rule %s: %s", theirs.name, ours.name, verdict, rule, judgement.reason)
    return judgement
