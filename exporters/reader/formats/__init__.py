"""The formats that a history comes in. To add one, write a module with a `Format` and list it here."""

import re
from collections.abc import Iterable

from exporters.reader.formats import (
    console,
    csv_table,
    event_file,
    history_lines,
    log_file,
    pandas_json,
    state_file,
    wandb_file,
)
from exporters.reader.formats.contract import Format
from exporters.reader.formats.text import head_text
from exporters.support.transaction_log import SIGNATURE

FORMATS = (
    event_file.FORMAT,
    wandb_file.FORMAT,
    log_file.FORMAT,
    pandas_json.COLUMNS,
    pandas_json.RECORDS,
    pandas_json.LINES,
    history_lines.FORMAT,
    state_file.FORMAT,
    csv_table.FORMAT,
    console.FORMAT,
)  # asked in this order
LOG_NAMES = tuple(name for each in FORMATS if each.is_appended for name in each.file_names)
_JOB_OUTPUT = re.compile(r"\.(out|err|log|[oe]\d+|\d+)$")  # as Slurm, PBS and LSF name it


def format_of(head: bytes, name: str) -> Format:
    """The format that recognises the head. Else the one that the name suggests, whose parser says what is wrong."""
    if wandb_file.SEARCH.has_name(name) and SIGNATURE.startswith(head.rstrip(b"\0")):  # W&B has not written to it yet
        return wandb_file.FORMAT
    if name.lower().endswith(csv_table.SUFFIXES) and not head_text(head).startswith(("{", "[")):
        return csv_table.FORMAT
    by_name = console.FORMAT if _JOB_OUTPUT.search(name) else state_file.FORMAT
    return next((each for each in FORMATS if each.recognises(head)), by_name)


def timed_format(name: str) -> Format | None:
    """The format of an event file or a .wandb file, by its name."""
    return next((each for each in FORMATS if each.search and each.search.has_name(name.removesuffix(".gz"))), None)


def timed_files_called(formats: Iterable[Format | None]) -> str:
    """What messages call the files of these formats, such as "event files and .wandb files"."""
    present = set(formats)
    return " and ".join(each.search.called for each in FORMATS if each.search and each in present)


def is_namesake(name: str, head: bytes) -> bool:
    """Whether this is another program's file, which only happens to be called like one of ours."""
    return any(name in each.file_names and each.is_unrelated(head) for each in FORMATS)
