"""What TensorBoard makes of a value."""

import math
import re
import struct
import textwrap

from exporters.backends import AXIS_KEYS, TOKEN_COUNTERS
from exporters.backends.tensorboard.limits import FLOAT32_OVERFLOW

_FLOAT32 = struct.Struct("f")
_TOKEN_SUFFIXES = (*TOKEN_COUNTERS, AXIS_KEYS["tokens"], AXIS_KEYS["tokens"] + "_logged")
_PLAIN_TEXT = re.compile(r"[^\W\d_](?:[^\W_]|[ ,.;:?'\"/%=+-])*")


def is_token_count(tag: str) -> bool:
    return tag.endswith(_TOKEN_SUFFIXES)


def to_float32(value: float) -> float:
    return (
        math.copysign(math.inf, value) if abs(value) >= FLOAT32_OVERFLOW else _FLOAT32.unpack(_FLOAT32.pack(value))[0]
    )


def as_markdown(text: str) -> str:
    """The Text tab renders Markdown, so anything that could be markup goes into a code block."""
    return text if _PLAIN_TEXT.fullmatch(text) else textwrap.indent(text, "    ", lambda line: True)
