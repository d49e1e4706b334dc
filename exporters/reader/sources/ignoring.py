"""Which paths `--ignore` keeps from being read."""

import glob
import os
import posixpath
from collections.abc import Sequence

from exporters.reader.sources.locations import Location
from exporters.support.globs import any_matches


class Ignored:
    """The patterns of --ignore. Each matches a name, a path from the searched folder, or a path as it is shown."""

    def __init__(self, patterns: Sequence[str], source: str) -> None:
        self._patterns = [_with_slashes(pattern) for pattern in patterns]
        self._source_parts = _with_slashes(os.path.expanduser(source)).split("/")
        wildcards = (place for place, part in enumerate(self._source_parts) if glob.escape(part) != part)
        self._first_wildcard = next(wildcards, None)

    def in_folder(self, location: Location, root: Location) -> bool:
        if not self._patterns:
            return False
        below = location.path[len(root.path) :].replace(os.sep, "/").lstrip("/")
        spellings = (location.name, below, _with_slashes(location.label))
        return any_matches(spellings, self._patterns) or self.in_glob(location)

    def in_glob(self, location: Location) -> bool:
        """True if a glob's match is ignored, from the first wildcard on. What the source names outright is read."""
        start, parts = self._first_wildcard, _with_slashes(location.label).split("/")
        if start is None or parts == self._source_parts:
            return False
        paths = (parts[: end + 1] for end in range(start, len(parts)))
        return any(any_matches((path[-1], "/".join(path[start:]), "/".join(path)), self._patterns) for path in paths)


def _with_slashes(path: str) -> str:
    return posixpath.normpath(path.replace(os.sep, "/"))
