"""Streams a `log_history` that was saved as JSON Lines, one entry to a line."""

import json
import re
from collections.abc import Iterator

from exporters.precision import EXACT
from exporters.reader.formats.contract import Format, Logged, Parser
from exporters.reader.formats.json_lines import first_line, objects
from exporters.reader.formats.text import decoded, head_text

_TRAINER_METRIC = re.compile(r'"(loss|train_loss|learning_rate|eval_[^"]+)"\s*:')


def _recognises(head: bytes) -> bool:
    try:
        first = json.loads(first_line(head))
    except (ValueError, RecursionError):
        return False
    is_entry = isinstance(first, dict) and "step" in first and "log_history" not in first
    return is_entry and bool(_TRAINER_METRIC.search(head_text(head)))  # many other tools write a step too


class HistoryLinesParser(Parser):
    def __init__(self, text: Iterator[str]) -> None:
        super().__init__()
        self._text = text

    def __iter__(self) -> Iterator[Logged]:
        return map(Logged, objects(self._text, self.remarks))


FORMAT = Format(
    file_names=(),
    recognises=_recognises,
    parse=lambda chunks: HistoryLinesParser(decoded(chunks)),
    precision=EXACT,
    is_appended=False,
    owns_side_files=True,
)
