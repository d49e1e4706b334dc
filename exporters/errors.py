"""Every error that the package raises on purpose."""


class ReplayError(Exception):
    """The base of all our errors. Its text is one sentence, fit to show to a user."""


class UsageError(ReplayError):
    """An argument makes no sense; nothing was done."""


class SourceError(ReplayError):
    """A source cannot be read."""

    def __init__(self, source: str, cause: str) -> None:
        super().__init__(source, cause)
        self.source = source
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}"


class TrackerError(ReplayError):
    """A tracker refused or lost something."""


class TrackerUnreachable(TrackerError):
    """A tracker made no progress in time. The remaining runs fail at once instead of each waiting again."""


class RunDeleted(TrackerError):
    """The tracker refuses to create a run because the user deleted this very run."""
