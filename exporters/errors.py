"""Every error that the package raises on purpose, and what it says of those that it does not."""

import errno
import sys
import traceback

from exporters.support.log import logger
from exporters.support.redact import scrub_message
from exporters.support.wording import cause, typed_cause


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


def explain(error: Exception, culprit: str) -> str:
    """The sentence for any exception, whose traceback is logged. `culprit` is blamed unless the bug is ours."""
    if is_our_bug(error):
        return report_bug(error)
    logger.debug("%s failed", culprit, exc_info=error)
    if isinstance(error, ReplayError):
        return scrub_message(str(error))
    return scrub_message(f"{culprit} failed: {cause(error) if isinstance(error, OSError) else typed_cause(error)}")


def report_bug(error: BaseException) -> str:
    """Logs the traceback of an exception that our code should not have raised. Returns the sentence for the user."""
    logger.error("a bug in trainer-replay", exc_info=error)
    return scrub_message(f"a bug in trainer-replay ({typed_cause(error)}); run again with --debug for the traceback")


def is_our_bug(error: BaseException) -> bool:
    """Whether our own code tripped, rather than the machine, a library or a plugin."""
    if isinstance(error, OSError | MemoryError | ImportError):
        return False
    if type(error).__module__ != "builtins":
        return False  # raised on purpose, by us or by a library, which leaves no frame if it is compiled
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    packages = [module.partition(".")[0] for module in modules]
    # The standard library raises on behalf of whoever called it.
    callers = [package for package in packages if package not in sys.stdlib_module_names]
    return callers[-1:] == ["exporters"]


def reader_has_gone(error: OSError) -> bool:
    """Whether a write failed because the program at the other end of the pipe has ended."""
    return isinstance(error, BrokenPipeError) or (sys.platform == "win32" and error.errno == errno.EINVAL)
