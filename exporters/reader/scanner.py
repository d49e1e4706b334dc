"""From sources to runs: discover, parse, group, name, assemble."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from exporters.errors import SourceError
from exporters.model import Run
from exporters.reader.formats.side_files import SIDE_FILES, SideFiles, read_side_files
from exporters.reader.history import History, load_history
from exporters.reader.runs.assemble import assemble
from exporters.reader.runs.clock import Anchor
from exporters.reader.runs.folders import attach_folder_files, version_of, without_idle
from exporters.reader.runs.group import ParsedFile, group
from exporters.reader.runs.naming import name_runs
from exporters.reader.sources.discover import LOG_NAMES, SourceFile, discover
from exporters.reader.sources.locations import Location, StandardInput, reading
from exporters.spool import Spool


class Scanner:
    """Can scan again and again; a file that has not changed is not parsed again."""

    def __init__(self, sources: Sequence[str], name: str | None, anchor: Anchor, salvage: bool) -> None:
        self._sources = sources
        self._name = name
        self._anchor = anchor
        self._salvage = salvage
        self._parsed: dict[Location, tuple[object, tuple[History, float] | SourceError]] = {}
        self._last: tuple[object, tuple[list[Run], list[SourceError]]] | None = None

    def scan(self, progress: Callable[[int, int], None] | None = None) -> tuple[list[Run], list[SourceError]]:
        errors: list[SourceError] = []
        files: dict[Location, SourceFile] = {}
        for source in self._sources:
            for item in discover(source):
                errors.append(item) if isinstance(item, SourceError) else files.setdefault(item.place, item)
        beside = {
            place: SourceFile(place, None)
            for found in files.values()
            if found.root is None and not isinstance(found.place, StandardInput)
            for place in map(found.place.parent.child, LOG_NAMES)
            if place not in files
        }
        earlier, self._parsed, spool = self._parsed, {}, Spool()
        for done, place in enumerate((*files, *beside)):
            if progress:
                progress(done, len(files) + len(beside))
            self._parsed[place] = self._parse(place, spool, earlier.get(place))
        seen = ([(found, self._parsed[place][0]) for place, found in (files | beside).items()], list(map(str, errors)))
        sides = self._last and _side_versions(files.values())  # a single scan need not pay for this
        if self._last is None or self._last[0] != (seen, sides):
            self._last = (seen, sides), self._runs(files.values(), beside.values(), errors)
        return self._last[1]

    def _parse(
        self, place: Location, spool: Spool, earlier: tuple[object, tuple[History, float] | SourceError] | None
    ) -> tuple[object, tuple[History, float] | SourceError]:
        version = None
        try:
            with reading(place):
                version = place.version()
                if earlier is not None and earlier[0] == version:
                    return earlier
                modified = place.modified()
            return version, (load_history(place, spool, self._salvage), modified)
        except SourceError as error:
            # Unlike bad content, a failure to read may pass.
            return (None if error.__cause__ else version), error

    def _runs(
        self, files: Iterable[SourceFile], beside: Iterable[SourceFile], errors: list[SourceError]
    ) -> tuple[list[Run], list[SourceError]]:
        sides: dict[Location, SideFiles] = {}
        broken: list[tuple[SourceFile, SourceError]] = []

        def members(founds: Iterable[SourceFile]) -> list[ParsedFile]:
            good = []
            for found in founds:
                parsed, folder = self._parsed[found.place][1], found.place.parent
                if isinstance(parsed, SourceError):
                    broken.append((found, parsed))
                    continue
                if folder not in sides:
                    piped = isinstance(found.place, StandardInput)
                    sides[folder] = read_side_files(folder, frozenset() if piped else found.neighbours)
                good.append(ParsedFile(found, parsed[0], sides[folder], parsed[1]))
            return good

        side_logs = members(beside)
        broken.clear()  # these were only guesses
        groups = without_idle(group(members(files), side_logs))
        groups.sort(key=lambda each: (each.head.found.output_folder.path, each.head.found.place.path))
        errors = errors + attach_folder_files(groups, broken)
        runs = []
        for each, name in zip(groups, name_runs(groups, self._name)):
            try:
                with reading(each.head.found.place):
                    runs.append(assemble(each, name, self._anchor))
            except SourceError as error:
                errors.append(error)
        return runs, errors


def _side_versions(files: Iterable[SourceFile]) -> dict[Location, object]:
    folders = {folder for found in files for folder in (found.place.parent, found.output_folder)}
    return {place: version_of(place) for folder in folders for place in map(folder.child, SIDE_FILES)}
