"""What TensorBoard and the file systems under it can take, and how a value is made to fit."""

import math
import re
import struct
import textwrap

FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the first value that a scalar holds as infinity
HPARAM_INTEGER = 2**53  # the largest that a number cell holds exactly
HPARAMS_STEP = 2**31  # a step from here up empties the HParams tab
FOLDER_NAME_BYTES = 200  # of 255: room for a suffix
FOLDER_DEPTH = 8
FILE_IN_USE_SECONDS = 10  # how long to wait on Windows for another program to close a file

# Someone else's event files can be gigabytes of images.
FOREIGN_RECORD_BYTES = 2**20  # a larger record is skipped
HEAD_RECORDS = 1000  # how far into a file a listing looks for samples
HEAD_STEPS = 2  # that a listing takes samples of; the runs of a sweep share their first
HEAD_RECORD_BYTES = 2**16  # a listing skips a larger record
_FLOAT32 = struct.Struct("f")
# Part of the stored format: a counter that stored runs have in 32 bits, as Axolotl's tokens/total, cannot be added.
_TOKEN_SUFFIXES = ("num_tokens", "total_tokens", "tokens_seen", "tokens_seen_logged")
_PLAIN_TEXT = re.compile(r"[^\W\d_](?:[^\W_]|[ ,.;:?'\"/%=+-])*")


def is_token_count(tag: str) -> bool:
    return tag.endswith(_TOKEN_SUFFIXES)


def to_float32(value: float) -> float:
    return (
        math.copysign(math.inf, value) if abs(value) >= FLOAT32_OVERFLOW else _FLOAT32.unpack(_FLOAT32.pack(value))[0]
    )


def as_markdown(text: str) -> str:
    """The text, in a code block if it could be taken for markup: the Text tab renders Markdown."""
    return text if _PLAIN_TEXT.fullmatch(text) else textwrap.indent(text, "    ", lambda line: True)
