"""Streams a trainer_state.json, or its `log_history` saved alone as a list."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, repeat, takewhile
from typing import Any

import ijson

from exporters.precision import EXACT
from exporters.reader.formats.contract import Format, Logged, Parser
from exporters.reader.formats.json_filter import STRETCH, JsonFilter, unmark
from exporters.reader.formats.text import decoded, head_text
from exporters.reader.limits import MAX_DEPTH, TOO_DEEP, CutShort, Malformed
from exporters.support.redact import scrub

Events = Iterator[tuple[str, Any]]

_EXCERPT_INDENT = 10  # in the second line of ijson's message
_make_logged = partial(tuple.__new__, Logged)  # like `make_entry`


class StateParser(Parser):
    """Yields the items of `log_history`. The other top-level fields are its `fields`."""

    def __init__(self, text: Iterator[str]) -> None:
        super().__init__()
        start, whole = _start_of(text)
        if not start:
            raise Malformed("it is empty")
        if start[0] not in '{["|':
            first_words = scrub(start.splitlines()[0])[:20]
            advice = "if it is a training's console output, give it a name that ends in .log"
            raise Malformed(f"it starts with {first_words!r}, so it is not JSON; {advice}")
        self._stream = JsonFilter(whole, barred=start.startswith("|"))
        self._last_key = ""
        self._closer = b"]" if start.startswith("[") else b"}"
        self._closed = False

    def __iter__(self) -> Iterator[Logged]:
        try:
            yield from self._document(ijson.basic_parse(self._stream, use_float=True))
        except ijson.JSONError as error:
            problem = self._explain(error)
            if isinstance(problem, CutShort):
                self.fields.pop(self._last_key, None)  # a number that was cut arrives before the error does
            raise problem from None

    def _document(self, events: Events) -> Iterator[Logged]:
        opening = next(events)[0]
        if opening == "start_map":
            return self._state(events)
        if opening == "start_array" and (first := next(events))[0] in ("start_map", "end_array"):
            return self._history_alone(chain([first], events))
        raise Malformed("it holds no JSON object with a log_history, so it is not a Trainer state")

    def _history_alone(self, events: Events) -> Iterator[Logged]:
        yield from self._entries(events)
        self._closed = True
        next(events, None)  # finds anything that follows the document

    def _state(self, events: Events) -> Iterator[Logged]:
        has_history = False
        for event, key in events:
            if event == "end_map":
                self._closed = True
                continue  # reading on finds anything that follows the document
            self._last_key = key
            if key != "log_history":
                self.fields[key] = self._build(*next(events), events, 1)
                continue
            if has_history:
                raise Malformed("it has log_history twice")
            has_history = True
            if next(events)[0] != "start_array":
                raise Malformed("its log_history is not a list")
            yield from self._entries(events)
        if not has_history:
            raise Malformed("it has no log_history, so it is not a Trainer state")

    def _entries(self, events: Events) -> Iterator[Logged]:
        for event, value in events:
            if event == "end_array":
                break
            yield from map(_make_logged, zip(self._items(event, value, events, 1), repeat(None), repeat(False)))
            self._stream.unclaimed = 0

    def _items(self, event: str, value: Any, events: Events, depth: int) -> list[Any]:
        """The items of a list that begin with this event."""
        return self._stream.stretches.popleft() if value == STRETCH else [self._build(event, value, events, depth)]

    def _build(self, event: str, value: Any, events: Events, depth: int) -> Any:
        if event == "string":
            return unmark(value)
        if event not in ("start_map", "start_array"):
            return value
        if depth > MAX_DEPTH:
            raise Malformed(TOO_DEEP)
        inner = takewhile(lambda each: each[0] not in ("end_map", "end_array"), events)
        if event == "start_array":
            return [item for each in inner for item in self._items(*each, events, depth + 1)]
        return {key: self._build(*next(events), events, depth + 1) for _, key in inner}

    def _explain(self, error: Exception) -> Malformed:
        reason, excerpt = _reason_and_excerpt(error)
        line = self._stream.line_of(excerpt)
        if self._closed:
            return Malformed("more text follows the end of its JSON document" + (f", on line {line}" if line else ""))
        tail = self._stream.last_piece
        if tail is not None and ("premature EOF" in reason or not tail.rstrip().endswith(self._closer)):
            return CutShort()
        return Malformed(f"{f'line {line}' if line else 'it'} is not valid JSON ({reason})")


def _start_of(text: Iterator[str]) -> tuple[str, Iterator[str]]:
    """The first chunk that is not blank, and the text with all of its lines."""
    blank_lines = 0
    for chunk in text:
        if start := chunk.lstrip():
            return start, chain(["\n" * blank_lines + chunk], text)
        blank_lines += chunk.count("\n")
    return "", text


def _reason_and_excerpt(error: Exception) -> tuple[str, bytes]:
    message = error.args[0] if error.args else ""
    reason, _, rest = (message if isinstance(message, bytes) else str(message).encode()).partition(b"\n")
    return reason.decode(errors="replace").rstrip("."), rest.partition(b"\n")[0][_EXCERPT_INDENT:]


FORMAT = Format(
    file_names=("trainer_state.json",),
    recognises=lambda head: '"log_history"' in head_text(head),
    parse=lambda chunks: StateParser(decoded(chunks)),
    precision=EXACT,
    is_appended=False,
    owns_side_files=True,
)
