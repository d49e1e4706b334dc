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
    if not isinstance(first, dict) or "step" not in first or "log_history" in first:
        return False
    text = head_text(head)
    # Many other tools save a step too, but in a single object.
    return bool(_TRAINER_METRIC.search(text)) or text.count('"step"') > 1


FORMAT = Format(
    file_names=(),
    recognises=_recognises,
    parse=LinesParser,
    precision=EXACT,
    is_appended=False,
    owns_side_files=True,
)
