"""The histories of the files that were found, each parsed once for as long as its file stays the same."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import partial

from exporters.entries.spool import Spool
from exporters.errors import SourceError
from exporters.reader.discover import SourceFile, checkpoint_step
from exporters.reader.history import History
from exporters.reader.limits import NOT_A_FILE
from exporters.reader.loading import load_history
from exporters.reader.sources.cache import ParseCache, Parsed
from exporters.reader.sources.locations import Location
from exporters.reader.sources.overlap import side_by_side

Loaded = tuple[SourceFile, Parsed[History]]


class Histories:
    def __init__(self, salvage: bool) -> None:
        self._salvage = salvage
        self._cache: ParseCache[History] = ParseCache()
        self._spool = Spool()  # shared, so that a long watch holds few descriptors
        self._latest: dict[Location, Parsed[History]] = {}

    def load(self, files: Collection[SourceFile], guesses: Collection[Location]) -> Iterator[Loaded]:
        loaded = {}

        def load_folder(folder: list[SourceFile]) -> Iterable[Loaded]:
            loading = self._load_folder(folder, guesses)
            return list(loading) if _may_overlap(folder) else loading  # or progress is shown file by file

        for folder in side_by_side(load_folder, _by_output_folder(files), _may_overlap):
            for file, parsed in folder:
                loaded[file.location] = parsed
                yield file, parsed
        self._cache.keep_only(loaded)
        if any(_is_dropped(parsed, loaded.get(location)) for location, parsed in self._latest.items()):
            self._spool = Spool()  # the old one is freed with the last history in it
        self._latest = loaded

    def _load_folder(self, files: Iterable[SourceFile], guesses: Collection[Location]) -> Iterator[Loaded]:
        earlier: History | None = None
        for file in sorted(files, key=_age):
            location = file.location
            was_named = file.root is None and location not in guesses
            if location.is_stream() and not was_named:  # nobody may ever write to it
                yield file, Parsed(SourceError(location.label, NOT_A_FILE))
                continue
            load = partial(load_history, spool=self._spool, salvage=self._salvage, earlier=earlier)
            parsed = self._cache.get(location, load)
            if isinstance(parsed.content, History) and parsed.content.resumable:
                if earlier is not None:
                    parsed.content.checksums.share_memory_with(earlier.checksums)
                earlier = parsed.content
            yield file, parsed


def _by_output_folder(files: Iterable[SourceFile]) -> Iterable[list[SourceFile]]:
    folders = defaultdict(list)
    for file in files:
        folders[file.output_folder].append(file)
    return folders.values()


def _may_overlap(folder: list[SourceFile]) -> bool:
    return folder[0].location.may_overlap


def _age(file: SourceFile) -> float:
    step = checkpoint_step(file.location.parent)
    return math.inf if step is None else step


def _is_dropped(old: Parsed[History], new: Parsed[History] | None) -> bool:
    return isinstance(old.content, History) and new is not old
