"""Where each run of a watch stands, for the closing table and the exit status."""

import os
from collections.abc import Iterable

from exporters.model import Result


class Standing:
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
    searched = os.path.normpath(old.source).rstrip(os.sep + "*")
    is_found_there = old.run is None and searched in os.path.normpath(new.source)
    return new.backend == old.backend and (new.run == old.run or is_found_there)
