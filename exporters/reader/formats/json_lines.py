"""Streams the objects of a JSON Lines file."""

import json
from collections.abc import Iterator
from typing import Any

from exporters.reader.formats.contract import Logged, Parser
from exporters.reader.formats.text import decoded, head_text
from exporters.reader.limits import MAX_ENTRY_BYTES, TOO_DEEP, TOO_LARGE, Malformed

_PADDING = " \t|\0"

HALF_LINE = "last lines of the log were cut short and left out"


def first_line(head: bytes) -> str:
    return head_text(head).partition("\n")[0].strip(_PADDING)


class LinesParser(Parser):
    """Yields each line's object as it is."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        super().__init__()
        self._text = decoded(chunks)

    def __iter__(self) -> Iterator[Logged]:
        return map(Logged, self._objects())

    def _objects(self) -> Iterator[dict[str, Any]]:
        for number, (line, ended) in enumerate(_lines(self._text), 1):
            if not (line := line.strip(_PADDING)):
                continue
            try:
                parsed = json.loads(line)
            except RecursionError:
                raise Malformed(TOO_DEEP) from None
            except ValueError as error:
                if ended:
                    reason = error.msg if isinstance(error, json.JSONDecodeError) else error
                    raise Malformed(f"line {number} is not valid JSON ({reason})") from None
                self.remarks[HALF_LINE] += 1  # the usual end of a run that died, or is still writing
                return
            if not isinstance(parsed, dict):
                raise Malformed(f"line {number} is not a JSON object")
            yield parsed


def _lines(text: Iterator[str]) -> Iterator[tuple[str, bool]]:
    rest, skipping = "", False
    for chunk in text:
        *lines, rest = (rest + chunk).split("\n")
        for line in lines:
            yield ('{"log_history": null}' if skipping else line), True
            skipping = False
        if len(rest) > MAX_ENTRY_BYTES:
            # ms-swift's last line repeats the whole history, and is no entry.
            skipping = skipping or '"log_history"' in rest
            if not skipping:
                raise Malformed(TOO_LARGE)
            rest = ""
    yield ("" if skipping else rest), False
