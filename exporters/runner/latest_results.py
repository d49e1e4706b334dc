"""The latest result of each run of a watch, for the closing table, the exit status and a CI job's outputs."""

import os
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import PurePath

from exporters.model import Result


class LatestResults:
    def __init__(self) -> None:
        self._latest: dict[tuple[str, str], Result] = {}

    @property
    def results(self) -> list[Result]:
        return list(self._latest.values())

    def update(self, results: Iterable[Result]) -> None:
        for result in results:
            if result.ok:
                self._latest = {key: old for key, old in self._latest.items() if old.ok or not _mends(result, old)}
            self._latest[result.backend, result.location or result.run_id or result.run or result.source] = result


def _mends(new: Result, old: Result) -> bool:
    """A success makes good an earlier failure of its run, or of the folder that was still empty."""
    is_found_there = old.run is None and _lies_in(new.source, old.source)
    return new.backend == old.backend and (new.run == old.run or is_found_there)


def _lies_in(found: str, searched: str) -> bool:
    """`searched` is a file, a folder or a glob."""
    file, place = (PurePath(os.path.abspath(os.path.expanduser(each))) for each in (found, searched))
    return any(each == place or fnmatch(str(each), str(place)) for each in (file, *file.parents))
