"""The logger `exporters`: silent until someone gives it a handler, and always redacted.

Log on this very logger. A child of it would bypass the redaction.
"""

import logging

from exporters.redact import scrub_message


def _redact(record: logging.LogRecord) -> bool:
    """The traceback becomes part of the text, since a handler would print the exception as it is."""
    record.msg = scrub_message(logging.Formatter().format(record))
    record.args = record.exc_info = record.exc_text = record.stack_info = None
    return True


logger = logging.getLogger("exporters")
logger.addHandler(logging.NullHandler())
logger.addFilter(_redact)
