"""--debug: shows the logger `exporters` on standard error."""

import logging
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from exporters.cli.terminal import say
from exporters.support.log import logger


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        for line in record.getMessage().split("\n"):
            say(f"debug {record.relativeCreated / 1000:6.2f}s: {line}", err=True)


@contextmanager
def showing_the_log() -> Iterator[None]:
    handler, level = _StandardError(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    logger.debug(
        "trainer-replay %s, Python %s on %s", version("trainer-replay"), platform.python_version(), platform.system()
    )
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
