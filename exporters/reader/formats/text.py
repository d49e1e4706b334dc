"""Bytes to text, for the formats that are text."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from itertools import chain

from exporters.reader.limits import Malformed

_NOTEBOOK = re.compile(r'\{\s*"(cells|nbformat|metadata)"\s*:.*?"(cell_type|nbformat\w*)"\s*:', re.DOTALL)


def decoded(chunks: Iterator[bytes]) -> Iterator[str]:
    """The bytes as text, in which every line ends in a line feed, however it was saved."""
    head = next(chunks, b"")
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    # Half a character at the end is never decoded: the parser finds that the text is cut short.
    decoder = codecs.getincrementaldecoder(json.detect_encoding(head))()
    for chunk in chain([head], chunks):
        yield newlines.decode(decoder.decode(chunk))
    yield newlines.decode("", final=True)


def head_text(head: bytes) -> str:
    """The head as text, good enough to recognise a format by: it may end inside a character."""
    return head.decode(json.detect_encoding(head), errors="replace").replace("\r", "\n").lstrip()


def refuse_notebook(head: bytes) -> None:
    if _NOTEBOOK.match(head_text(head)):
        raise Malformed(
            "it is a notebook, which holds too little of the history; give the run's trainer_state.json, "
            "which trainer.save_state() writes"
        )


def refuse_lookalikes(head: bytes) -> None:
    """Names what people get in place of the file that they meant to download."""
    if head.startswith((b"PK\x03\x04", b"\x1f\x8b", b"\x80")):
        raise Malformed("it is compressed or binary, not JSON")
    start = head_text(head)
    if start.startswith("version https://git-lfs"):
        raise Malformed("it is a Git LFS pointer, not the file itself; run `git lfs pull`")
    if start.startswith("<"):
        raise Malformed("it is an HTML or XML page, not JSON; download the raw file")
