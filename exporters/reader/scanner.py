"""From sources to runs: discover, parse, group, name, assemble."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from exporters.errors import SourceError
from exporters.model import Run
from exporters.reader.assemble import assemble
from exporters.reader.clock import Anchor
from exporters.reader.discover import LOG_NAMES, STATE_NAME, Found, discover
from exporters.reader.group import Group, Member, group
from exporters.reader.history import History, load_history
from exporters.reader.naming import name_runs
from exporters.reader.places import Place, StandardInput, reading
from exporters.reader.side_files import SIDE_FILES, SideFiles, read_side_files
from exporters.spool import Spool
from exporters.wording import some


class Scanner:
    """Can scan again and again; a file that has not changed is not parsed again."""

    def __init__(self, sources: Sequence[str], name: str | None, anchor: Anchor, salvage: bool) -> None:
        self._sources = sources
        self._name = name
        self._anchor = anchor
        self._salvage = salvage
        self._parsed: dict[Place, tuple[object, tuple[History, float] | SourceError]] = {}
        self._last: tuple[object, tuple[list[Run], list[SourceError]]] | None = None

    def scan(self, progress: Callable[[int, int], None] | None = None) -> tuple[list[Run], list[SourceError]]:
        errors: list[SourceError] = []
        files: dict[Place, Found] = {}
        for source in self._sources:
            for item in discover(source):
                errors.append(item) if isinstance(item, SourceError) else files.setdefault(item.place, item)
        beside = {
            place: Found(place, None)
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
        self, place: Place, spool: Spool, earlier: tuple[object, tuple[History, float] | SourceError] | None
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
        self, files: Iterable[Found], beside: Iterable[Found], errors: list[SourceError]
    ) -> tuple[list[Run], list[SourceError]]:
        sides: dict[Place, SideFiles] = {}
        broken: list[tuple[Found, SourceError]] = []

        def members(founds: Iterable[Found]) -> list[Member]:
            good = []
            for found in founds:
                parsed, folder = self._parsed[found.place][1], found.place.parent
                if isinstance(parsed, SourceError):
                    broken.append((found, parsed))
                    continue
                if folder not in sides:
                    piped = isinstance(found.place, StandardInput)
                    sides[folder] = read_side_files(folder, frozenset() if piped else found.neighbours)
                good.append(Member(found, parsed[0], sides[folder], parsed[1]))
            return good

        side_logs = members(beside)
        broken.clear()  # these were only guesses
        groups = _without_idle(group(members(files), side_logs))
        groups.sort(key=lambda each: (each.head.found.output_folder.path, each.head.found.place.path))
        errors = errors + _share_out(groups, broken)
        runs = []
        for each, name in zip(groups, name_runs(groups, self._name)):
            try:
                with reading(each.head.found.place):
                    runs.append(assemble(each, name, self._anchor))
            except SourceError as error:
                errors.append(error)
        return runs, errors


def _side_versions(files: Iterable[Found]) -> dict[Place, object]:
    folders = {folder for found in files for folder in (found.place.parent, found.output_folder)}
    return {place: _version(place) for folder in folders for place in map(folder.child, SIDE_FILES)}


def _version(place: Place) -> object:
    """None if the file is not there."""
    with suppress(SourceError), reading(place):
        return place.version()
    return None


def _without_idle(groups: list[Group]) -> list[Group]:
    """A checkpoint saved before anything was logged is no run of its own, unless its folder has no other."""
    busy = {folder for each in groups if each.head.history for folder in each.folders}
    idle = {
        member.found.output_folder if member.found.root else member.found.place: Group([member], {})
        for each in groups
        if not each.head.history
        for member in each.members
        if member.found.root is None or member.found.output_folder not in busy
    }
    return [each for each in groups if each.head.history] + list(idle.values())


def _share_out(groups: list[Group], broken: list[tuple[Found, SourceError]]) -> list[SourceError]:
    """Gives each run what else its output folder holds. Returns the broken files that no run can stand in for."""
    living: defaultdict[Place, list[Group]] = defaultdict(list)
    for each in groups:
        for folder in each.folders:
            living[folder].append(each)
        if len(each.folders) > 1 and (others := each.folders - {each.head.found.output_folder}):
            each.notices.append(f"the same run is also in {some(sorted(folder.label for folder in others))}")
    for each in groups:
        found = each.head.found
        folder = found.output_folder
        inside = found.root is not None and len(folder.path) >= len(found.root.path)
        if inside and len(living[folder]) == 1 and all(m.found.place.parent != folder for m in each.members):
            each.folder_side = read_side_files(folder, None)
        for log in (member for member in each.members if member.history.is_log and member.side.contents):
            if len(living[log.found.output_folder]) > 1 or _version(log.found.place.parent.child(STATE_NAME)):
                each.notices.append(f"left out {some(log.side.contents)}, which may be of a state file's run")
                log.side = SideFiles()
    errors = []
    for found, error in broken:
        folder = found.output_folder
        stand_ins = [
            each
            for each in living[folder]
            if each.head.history
            and not each.head.history.is_log
            and (
                found.place.name in LOG_NAMES
                or any(place.parent != folder for place in (found.place, each.head.found.place))
            )
        ]
        if found.root is None or not stand_ins:
            errors.append(error)
        for each in stand_ins if found.root else ():
            each.notices.append(f"fell back to {each.head.found.place.label}, leaving out {error}")
    return errors
