"""Streams a `log_history` that was saved as JSON Lines, one entry to a line."""

import json
import re

from exporters.precision import EXACT
from exporters.reader.formats.contract import Format
from exporters.reader.formats.json_lines import LinesParser, first_line
from exporters.reader.formats.text import head_text

_TRAINER_METRIC = re.compile(r'"(loss|train_loss|learning_rate|eval_[^"]+)"\s*:')


def _recognises(head: bytes) -> bool:
    try:
        first = json.loads(first_line(head))
    except (ValueError, RecursionError):
        return False
    is_entry = isinstance(first, dict) and "step" in first and "log_history" not in first
    return is_entry and bool(_TRAINER_METRIC.search(head_text(head)))  # many other tools write a step too


FORMAT = Format(
    file_names=(),
    recognises=_recognises,
    parse=LinesParser,
    precision=EXACT,
    is_appended=False,
    owns_side_files=True,
)
