"""Writing to a program that may have ended."""

import errno
import sys


def reader_has_gone(error: OSError) -> bool:
    return isinstance(error, BrokenPipeError) or (sys.platform == "win32" and error.errno == errno.EINVAL)
