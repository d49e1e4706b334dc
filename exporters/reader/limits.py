"""Limits on input, far above real use. docs/reference/inputs.md lists them."""

MAX_DEPTH = 32
MAX_ENTRY_BYTES = 4 << 20
MAX_SERIES = 20_000
MAX_NAME_LENGTH = 1_000
MAX_PRINTED_LINE = 256_000
MAX_COLUMNS_BYTES = 16 << 20
MAX_SIDE_FILE_BYTES = 16 << 20
MAX_SIDE_FILE_VALUES = 500_000

# The head of an event file or a .wandb file that a search found, by which it is judged.
TIMED_HEAD_RECORDS = 2_000
TIMED_HEAD_RECORD_BYTES = 1 << 14  # an event file's larger records are skipped
TIMED_HEAD_BYTES = 16 << 20  # unless it is a plain local event file

TOO_DEEP = f"it nests deeper than the limit of {MAX_DEPTH} levels"
TOO_LARGE = f"one of its entries or fields is larger than the limit of {MAX_ENTRY_BYTES >> 20} MB"
TOO_MANY_SERIES = f"it has more than the limit of {MAX_SERIES:,} series"
NOT_A_FILE = "it is not a regular file"


class Malformed(ValueError):
    """What is wrong with a file's content. The caller knows which file it is."""


class CutShort(Malformed):
    def __init__(self, cause: str = "it is cut short; --salvage exports the entries that are whole") -> None:
        super().__init__(cause)
