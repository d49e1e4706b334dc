"""Matches names against the globs that a user gave."""

from collections.abc import Sequence
from fnmatch import fnmatchcase


def any_matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    # Equality too, since a name such as `run[0]` does not match itself as a glob.
    return any(name == pattern or fnmatchcase(name, pattern) for name in names for pattern in patterns)
