"""Small pieces of the sentences that notices and errors are made of."""

import os
import re
import shlex
import sys
from collections.abc import Collection, Iterable, Sequence

_BARS = "▁▂▃▄▅▆▇█"


def short_list(items: Iterable[str], most: int = 5) -> str:
    shown = [item if len(item) <= 160 else item[:157] + "..." for item in items]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def printable(text: str) -> str:
    """The text on one line, with control characters spelled out."""
    return text if text.isprintable() else "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def without_workflow_commands(text: str) -> str:
    """In GitHub Actions, escapes what it would obey: `::` at a line's start, and `##[`. JSON stays valid."""
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return text
    lines = text.replace("##[", r"##\u005b").splitlines(keepends=True)
    return "".join(line.replace(":", r"\u003a", 1) if line.lstrip().startswith("::") else line for line in lines)


def shell_quote(word: str) -> str:
    """Quotes one argument of a command that the user is to type."""
    if sys.platform != "win32":
        return shlex.quote(word)
    if re.fullmatch(r"[\w:./\\-]+", word):
        return word
    # cmd.exe takes only double quotes. Backslashes before one are doubled, or they would escape it.
    escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""')
    return f'"{escaped}"'


def cause(error: BaseException) -> str:
    """Someone else's exception as part of a sentence."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror} ({error.filename})" if error.filename else error.strerror
    return " ".join(str(error).split())[:600] or type(error).__name__


def typed_cause(error: BaseException) -> str:
    """The cause with the exception's type, without which a KeyError would be a bare `'loss'`."""
    name, text = type(error).__name__, cause(error)
    return text if text == name else f"{name}: {text}"


def numbered(name: str, taken: Collection[str]) -> str:
    """The first of `name`, `name_2`, `name_3` ... that is not taken."""
    free, number = name, 1
    while free in taken:
        number += 1
        free = f"{name}_{number}"
    return free


def sparkline(trend: Sequence[float]) -> str:
    """A bar for each value. Empty for fewer than two."""
    if len(trend) < 2:
        return ""
    low, span = min(trend) / 2, max(trend) / 2 - min(trend) / 2  # halved, so that the span cannot overflow
    return "".join(_BARS[round((value / 2 - low) / span * 7) if span > abs(low) * 1e-12 else 0] for value in trend)
