"""The logger `exporters`, which is silent until someone gives it a handler and is always redacted, and `warn`.

Log on this very logger. A child of it would bypass the redaction.
"""

import logging
from collections.abc import Iterable, Mapping

from exporters.support.redact import HIDDEN, is_secret, scrub_message
from exporters.support.wording import without_workflow_commands

_addresses: set[str] = set()
_secrets: set[str] = set()


def keep_out_of_log(addresses: Iterable[str], options: Mapping[str, str]) -> None:
    """Learns the credentials among the user's arguments. When a client echoes one, nothing in its shape tells."""
    _addresses.update(address for address in addresses if "@" in address)
    _secrets.update(secret_values(options))


def secret_values(options: Mapping[str, str]) -> list[str]:
    """The secrets among these values, but for very short ones: hiding each `1` or `no` would garble a message."""
    return [value for key, value in options.items() if len(value) > 3 and is_secret(key, value)]


def hide(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return text


def warn(text: str) -> None:
    """Logs a warning that shows without any set-up, and is not redacted. Python's `warnings` can be set to raise."""
    logging.getLogger("trainer_replay").warning("trainer-replay: %s", without_workflow_commands(text))


def _redact(record: logging.LogRecord) -> bool:
    """Hides the secrets in a record. Its traceback becomes text, since a handler would print the exception as it is."""
    record.msg = scrub_message(hide(logging.Formatter().format(record), _secrets), tuple(_addresses))
    record.msg = without_workflow_commands(record.msg)
    record.args = record.exc_info = record.exc_text = record.stack_info = None
    return True


logger = logging.getLogger("exporters")
logger.addHandler(logging.NullHandler())
logger.addFilter(_redact)
