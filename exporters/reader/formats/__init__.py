"""The formats that a history comes in. To add one, write a module with a `Format` and list it here."""

import re

from exporters.reader.formats import console, event_file, history_lines, log_file, state_file
from exporters.reader.formats.contract import Format

FORMATS = (
    event_file.FORMAT,
    log_file.FORMAT,
    history_lines.FORMAT,
    state_file.FORMAT,
    console.FORMAT,
)  # asked in this order
LOG_NAMES = tuple(name for each in FORMATS if each.is_appended for name in each.file_names)
_JOB_OUTPUT = re.compile(r"\.(out|err|log|[oe]\d+|\d+)$")  # as Slurm, PBS and LSF name it


def format_of(head: bytes, name: str) -> Format:
    """A file that no format recognises goes by its name to a parser, which says what is wrong with it."""
    by_name = console.FORMAT if _JOB_OUTPUT.search(name) else state_file.FORMAT
    return next((each for each in FORMATS if each.recognises(head)), by_name)


def is_namesake(name: str, head: bytes) -> bool:
    """Whether this is another program's file, which only happens to be called like one of ours."""
    return any(name in each.file_names and each.is_unrelated(head) for each in FORMATS)
