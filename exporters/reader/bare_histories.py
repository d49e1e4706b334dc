"""Judges the files that a search found under a name such as `log_history.json`, which other programs use too."""

from exporters.errors import SourceError
from exporters.reader.history import History
from exporters.reader.limits import CutShort
from exporters.reader.sources.failures import ReadFailure
from exporters.trainer import EPOCH


def reason_to_pass_over(content: History | SourceError) -> str | None:
    """Why the file is not taken for a Trainer's history. One that is unreadable or cut short may be one."""
    if isinstance(content, SourceError):
        return None if isinstance(content, ReadFailure) or isinstance(content.__cause__, CutShort) else content.cause
    has_loss = any(key.endswith("loss") for key in content.origins)
    return None if has_loss and EPOCH in content.origins else "it lacks the Trainer's epoch or a loss"
