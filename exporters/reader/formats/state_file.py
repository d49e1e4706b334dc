"""Streams a trainer_state.json."""

from collections.abc import Iterator
from typing import Any

import ijson

from exporters.reader.formats.json_filter import JsonFilter, unmark
from exporters.reader.limits import MAX_DEPTH, TOO_DEEP, CutShort, Malformed

Events = Iterator[tuple[str, Any]]


def parse_state(text: Iterator[str], fields: dict[str, Any], barred: bool = False) -> Iterator[Any]:
    """Yields the items of `log_history`, and puts the other top-level fields into `fields`."""
    stream = JsonFilter(text, barred)
    events: Events = ijson.basic_parse(stream, use_float=True)
    has_history = closed = False
    try:
        if next(events)[0] != "start_map":
            raise Malformed("it holds no JSON object with a log_history, so it is not a Trainer state")
        last_key = None
        for event, key in events:
            last_key = key
            if event == "end_map":
                closed = True
                continue  # reading on finds anything that follows the document
            event, value = next(events)
            if key != "log_history":
                fields[key] = _build(event, value, events, 1)
                continue
            if event != "start_array" or has_history:
                raise Malformed("it has log_history twice" if has_history else "its log_history is not a list")
            has_history = True
            for event, value in events:
                if event == "end_array":
                    break
                yield _build(event, value, events, 1)
                stream.unclaimed = 0
    except ijson.JSONError as error:
        if closed:
            raise Malformed("more text follows the end of its JSON document") from None
        reason = _first_line(error)
        tail = stream.last_piece
        if tail is not None and ("premature EOF" in reason or not tail.rstrip().endswith(b"}")):
            fields.pop(last_key or "", None)  # a number that was cut arrives before the error does
            raise CutShort from None
        raise Malformed(f"it is not valid JSON ({reason})") from None
    except UnicodeDecodeError as error:
        if error.reason in ("unexpected end of data", "truncated data"):
            raise CutShort from None
        raise
    if not has_history:
        raise Malformed("it has no log_history, so it is not a Trainer state")


def _build(event: str, value: Any, events: Events, depth: int) -> Any:
    if event == "string":
        return unmark(value)
    if event not in ("start_map", "start_array"):
        return value
    if depth > MAX_DEPTH:
        raise Malformed(TOO_DEEP)
    if event == "start_array":
        items = []
        for event, value in events:
            if event == "end_array":
                break
            items.append(_build(event, value, events, depth + 1))
        return items
    members = {}
    key = ""
    for event, value in events:  # the hot loop: nearly every event of a file is a key or a number
        if event == "map_key":
            key = value
        elif event == "number":
            members[key] = value
        elif event == "end_map":
            break
        else:
            members[key] = _build(event, value, events, depth + 1)
    return members


def _first_line(error: Exception) -> str:
    message = error.args[0] if error.args else ""
    text = message.decode(errors="replace") if isinstance(message, bytes) else str(message)
    return text.partition("\n")[0].rstrip(".")
