"""From sources to runs: find, parse, group, add the side files, assemble. No step changes an earlier one's result."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from exporters.entries.spool import Spool
from exporters.errors import SourceError
from exporters.model import Run
from exporters.reader.bare_histories import reason_to_pass_over
from exporters.reader.discover import (
    LOOKS_LIKE_OUTPUT,
    STATE_NAME,
    Found,
    SourceFile,
    Stateless,
    TrainerFolder,
    Unread,
    Unsearched,
    checkpoint_step,
    discover,
    output_folder_of,
    too_deep_notice,
)
from exporters.reader.formats import LOG_NAMES, console, timed_files_called, timed_format
from exporters.reader.formats.side_files import SIDE_FILES, SideFiles, read_side_files
from exporters.reader.histories import Histories
from exporters.reader.history import History
from exporters.reader.runs.assemble import assemble
from exporters.reader.runs.clock import Anchor
from exporters.reader.runs.dates import with_commit_times
from exporters.reader.runs.files import ParsedFile, RunFiles
from exporters.reader.runs.folders import Broken, version_of, with_folder_files, without_a_run
from exporters.reader.runs.group import group
from exporters.reader.runs.naming import name_runs
from exporters.reader.runs.ppo_steps import with_steps_of_ppo_logs
from exporters.reader.sources.cache import Parsed
from exporters.reader.sources.connections import Connections
from exporters.reader.sources.failures import Missing, Outdated, ReadFailure, Refused, reading
from exporters.reader.sources.locations import Location, StandardInput, upwards
from exporters.reader.sources.overlap import side_by_side
from exporters.reader.timed_search import TimedFiles, TimedSearch
from exporters.support.log import logger
from exporters.support.wording import short_list

Progress = Callable[[int, int], None]
Scan = tuple[list[Run], list[SourceError]]


@dataclass
class _Look:
    """What the sources held at one time."""

    files: dict[SourceFile, Parsed[History]] = field(default_factory=dict)
    logs_beside: dict[SourceFile, Parsed[History]] = field(default_factory=dict)  # of files that were named directly
    unread: list[Unread] = field(default_factory=list)
    timed_files: TimedFiles = field(default_factory=lambda: TimedFiles({}, [], []))  # those that a search found
    attempts: dict[SourceFile, list[History]] = field(default_factory=dict)  # of console output, with their steps
    unplaced: list[SourceError] = field(default_factory=list)  # console output whose steps cannot be known
    trainer_folders: set[Location] = field(default_factory=set)
    unsearched: list[Unsearched] = field(default_factory=list)
    passed_over: dict[Location, str] = field(default_factory=dict)  # bare histories that are no Trainer's, and why

    @property
    def broken(self) -> Broken:
        return [(file, each.content) for file, each in self.files.items() if isinstance(each.content, SourceError)]

    @property
    def versions(self) -> object:
        files = [(file, parsed.version) for file, parsed in (self.files | self.logs_beside).items()]
        errors = [str(each.error) for each in self.unread]
        return files, errors, self.trainer_folders, self.timed_files[1:], too_deep_notice(self.unsearched)

    @property
    def saved_checkpoints(self) -> set[Location]:
        """The numbered checkpoints on servers whose state is whole. A Trainer is done with those."""
        states = (file for file, parsed in self.files.items() if isinstance(parsed.content, History))
        found = (file.location for file in states if file.root and not file.location.is_local)
        folders = (location.parent for location in found if location.plain_name == STATE_NAME)
        return {folder for folder in folders if checkpoint_step(folder) is not None}

    @property
    def histories(self) -> dict[SourceFile, History]:
        parsed = (self.files | self.logs_beside).items()
        return {file: each.content for file, each in parsed if isinstance(each.content, History)}

    def parts_of(self, file: SourceFile, history: History) -> Sequence[History]:
        return self.attempts.get(file, history.attempts or [history])

    def add(self, file: SourceFile, parsed: Parsed[History], is_guess: bool) -> None:
        if is_guess and isinstance(parsed.content, Missing | Refused):
            return
        if file.is_found_bare_history and (reason := reason_to_pass_over(parsed.content)):
            logger.debug("passed over %s: %s", file.location.label, reason)
            self.passed_over[file.location] = reason
        elif isinstance(parsed.content, ReadFailure):
            self.unread.append(Unread(parsed.content, file.location))
        elif is_guess:
            self.logs_beside[file] = parsed
        else:
            self.files[file] = parsed

    def add_error_of(self, source: Stateless) -> None:
        reasons = ((file.location.label, self.passed_over.get(file.location)) for file in source.files)
        first = next((f"; passed over {label}: {reason}" for label, reason in reasons if reason), "")
        self.unread.append(Unread(SourceError(source.error.source, source.error.cause + first)))


class Scanner:
    """Finds the runs in the sources, any number of times. A file that has not changed is not parsed again."""

    def __init__(
        self,
        sources: Sequence[str | Location],
        name: str | None,
        anchor: Anchor,
        salvage: bool,
        params: Mapping[str, object] | None = None,
        ignore: Sequence[str] = (),
    ) -> None:
        self._ignore = ignore
        self._params = params or {}
        self._sources = sources
        self._name = name
        self._anchor = anchor
        self._salvage = salvage
        self._histories = Histories(salvage)
        self._timed_search = TimedSearch()
        self._last_scan: Scan | None = None
        self._last_versions: object = None
        self._connections = Connections()
        self._settled: set[Location] = set()
        self._awaits_states = False

    def scan(self, progress: Progress | None = None, quick: bool = False, is_last: bool = True) -> Scan:
        """The runs and the errors. While nothing changes, a `quick` scan asks no server about known checkpoints.

        Unless it `is_last`, a training that has so far written only timed files is left until it saves or ends.
        """
        self._awaits_states = not is_last
        if quick and self._last_scan and self._is_unchanged_around(self._settled):
            return self._last_scan
        look = self._look(progress)
        if any(isinstance(each.error, Missing | Outdated) for each in look.unread):
            logger.debug("looking again, since what was found has been renamed, deleted or replaced")
            look = self._look(progress)
        # A single scan need not pay for the side files' versions.
        versions = look.versions, self._last_scan and _side_versions(look.files)
        self._settled = look.saved_checkpoints if versions == self._last_versions else set()
        if self._last_scan is None or versions != self._last_versions:
            self._last_scan = _, errors = self._runs(look)
            may_pass = any(isinstance(error, ReadFailure) for error in errors)
            self._last_versions = None if may_pass else versions
        if any(isinstance(error, ReadFailure) for error in self._last_scan[1]):
            self._connections.start_afresh()
        return self._last_scan

    def _is_unchanged_around(self, settled: set[Location]) -> bool:
        if not settled:
            return False
        look = self._look(None, settled)
        return (look.versions, _side_versions(look.files)) == self._last_versions

    def _discover(self) -> Iterator[Found]:
        def found_in(source: str | Location) -> Sequence[Found]:
            if not isinstance(source, str):
                return [SourceFile(source, None)]
            return discover(source, self._connections, self._ignore)

        for found in side_by_side(found_in, self._sources, lambda source: isinstance(source, str) and "://" in source):
            yield from found

    def _look(self, progress: Progress | None, settled: Collection[Location] = ()) -> _Look:
        self._connections.forget_answers(except_in=settled)
        look = _Look()
        items = list(self._discover())
        look.unread = [item for item in items if isinstance(item, Unread)]
        look.trainer_folders = {item.location for item in items if isinstance(item, TrainerFolder)}
        look.unsearched = [item for item in items if isinstance(item, Unsearched)]
        stateless = [item for item in items if isinstance(item, Stateless)]
        found = _each_once(item for item in items if isinstance(item, SourceFile))
        timed_files = [file for file in found.values() if file.is_found_timed_file]
        found = {file.location: file for file in found.values() if not file.is_found_timed_file}
        guesses = _guess_logs(found)
        files = (found | guesses).values()
        loaded = {}
        if progress and files:
            progress(0, len(files))
        for file, parsed in self._histories.load(files, guesses):
            loaded[file] = parsed
            if progress and len(loaded) < len(files):
                progress(len(loaded), len(files))
        for file in files:
            look.add(file, loaded[file], is_guess=file.location in guesses)
        look = self._with_secondary_sources(look, timed_files)
        self._fall_back_on_timed_files(look, stateless, timed_files)
        return look

    def _fall_back_on_timed_files(self, look: _Look, sources: list[Stateless], timed_files: list[SourceFile]) -> None:
        """A source that has no history gives the runs of its timed files, unless some are of another source's runs."""
        of_use = {file.location for file in look.files} | {each.location for each in look.unread}
        sources = [each for each in sources if of_use.isdisjoint(file.location for file in each.files)]
        if look.timed_files.read:
            sources = [each for each in sources if not any(file.is_found_timed_file for file in each.files)]
        in_sources = {file.location for each in sources for file in each.files}
        files = [file for file in timed_files if file.location in in_sources]
        read = self._timed_search.read_all(files, Spool(), self._salvage)
        if self._awaits_states and any(_may_yet_save(each.content) for each in read.values()):
            read = {}
        taken = {file.location for file, each in read.items() if isinstance(each.content, SourceError) or each.content}
        for file, parsed in read.items():
            if file.location in taken:
                look.add(file, parsed, is_guess=False)
        others = [file for file in look.timed_files.trainers if file.location not in taken]
        look.timed_files = look.timed_files._replace(trainers=others)
        real_paths = {location.real() for location in taken}
        for source in sources:
            if real_paths.isdisjoint(file.location.real() for file in source.files):
                look.add_error_of(source)

    def _with_secondary_sources(self, look: _Look, timed_files: list[SourceFile]) -> _Look:
        """Gives console output its steps from the checkpoints, and then searches for the timed files of both."""
        if any(history.format is console.FORMAT for history in look.histories.values()):
            from exporters.reader.console_placing import place_printed  # other sources need not wait for it

            attempts, unplaced = place_printed(look.histories, self._params)
            look = replace(look, attempts=attempts, unplaced=unplaced)
        known = [part for file, history in look.histories.items() for part in look.parts_of(file, history)]
        if not known:
            return look
        found = self._timed_search.read(timed_files, known, Spool())
        return replace(look, files=look.files | found.read, timed_files=found)

    def _runs(self, look: _Look) -> Scan:
        sides = read_side_files(_listings_beside(look.histories))
        files = with_steps_of_ppo_logs(_with_side_files(look, look.files, sides))
        groups = group(files, _with_side_files(look, look.logs_beside, sides))
        groups.sort(key=lambda each: each.head.label)  # for equal paths in several archives
        groups.sort(key=lambda each: (each.head.found.output_folder.path, each.head.found.location.path))
        groups, broken = with_folder_files(groups, look.broken)
        errors = [*(_with_consequence(each, groups) for each in look.unread), *look.unplaced, *broken]
        all_sides = [*sides.values(), *(each.folder_side for each in groups if each.folder_side)]
        errors += [failure for side in all_sides for failure in side.failures]
        runs = []
        for each, name in zip(with_commit_times(groups), name_runs(groups, self._name)):
            if any(_may_go_further(unread, each) for unread in look.unread):
                logger.debug("held back the run in %s", each.head.found.location.label)
                continue
            try:
                with reading(each.head.found.location):
                    runs.append(assemble(each, name, self._anchor))
            except SourceError as error:
                errors.append(error)
        if runs:  # a notice needs a run to carry it
            carried = (*_notices_of_trainings_without_a_run(look, groups), *look.timed_files.notices)
            carried += tuple(filter(None, [too_deep_notice(look.unsearched)]))
            runs[0] = replace(runs[0], notices=(*runs[0].notices, *carried), carried_notices=carried)
        return runs, errors


def _each_once(files: Iterable[SourceFile]) -> dict[Location, SourceFile]:
    found: dict[Location, SourceFile] = {}
    routes: dict[object, Location] = {}
    for file in files:
        if timed_format(file.location.name):
            location = routes.setdefault(file.location.real(), file.location)  # as by W&B's link `latest-run`
            if file.root is None or location not in found:  # naming one asks for all of it
                found[location] = file
        elif file.location not in found or found[file.location].is_found_bare_history:
            found[file.location] = file
    return found


def _may_yet_save(content: History | SourceError) -> bool:
    return isinstance(content, History) and "arguments" in content.fields and not content.is_finished


def _notices_of_trainings_without_a_run(look: _Look, groups: list[RunFiles]) -> Iterator[str]:
    used = {file.found for each in groups for file in each.files}
    accounted_for = [file.output_folder for file in (*used, *(file for file, _ in look.broken))]
    folders = without_a_run(
        look.trainer_folders, accounted_for + [each.location for each in look.unread if each.location]
    )
    yield from (f"{label} {LOOKS_LIKE_OUTPUT}" for label in sorted(folder.label for folder in folders))
    unused = [file.location for file in look.timed_files.trainers if file not in used]
    if unused := [each for each in unused if folders.isdisjoint(upwards(each))]:
        called = timed_files_called(timed_format(each.name) for each in unused)
        labels = sorted({each.parent.label for each in unused})
        yield f"{called} that are of none of these runs lie in {short_list(labels)}; name them to export them"


def _guess_logs(found: dict[Location, SourceFile]) -> dict[Location, SourceFile]:
    """Where a log would be, beside each file that was named directly."""
    named = [
        file.location for file in found.values() if file.root is None and not isinstance(file.location, StandardInput)
    ]
    logs = [location.parent.child(name) for location in named for name in LOG_NAMES]
    return {log: SourceFile(log, None) for log in logs if log not in found}


def _listings_beside(files: Collection[SourceFile]) -> dict[Location, frozenset[str] | None]:
    listings: dict[Location, frozenset[str] | None] = {}
    for file in files:
        names = frozenset() if isinstance(file.location, StandardInput) else file.neighbours
        listings.setdefault(file.location.parent, names)
    return listings


def _with_side_files(
    look: _Look, files: dict[SourceFile, Parsed[History]], sides: dict[Location, SideFiles]
) -> list[ParsedFile]:
    """The files whose content is good, each with its side files."""
    return [
        ParsedFile(file, part, sides[file.location.parent], parsed.modified)
        for file, parsed in files.items()
        if isinstance(parsed.content, History)
        for part in look.parts_of(file, parsed.content)
    ]


def _may_go_further(unread: Unread, run: RunFiles) -> bool:
    """Whether what could not be read may hold more of the run, which then must not pass for the whole."""
    if unread.location is None:
        return False
    is_file = unread.location.plain_name in (STATE_NAME, *LOG_NAMES)
    folder = unread.location.parent if is_file else unread.location
    if output_folder_of(folder) not in run.folders:
        return False
    step = checkpoint_step(folder)
    return step is None or step > run.head.history.last_step


def _with_consequence(unread: Unread, groups: list[RunFiles]) -> SourceError:
    if not any(_may_go_further(unread, each) for each in groups):
        return unread.error
    return ReadFailure(unread.error.source, f"{unread.error.cause}; its run was left out, as this may hold more of it")


def _side_versions(files: Collection[SourceFile]) -> dict[Location, object]:
    listings = {file.output_folder: file.output_names for file in files}
    listings |= {file.location.parent: file.neighbours for file in files}
    sides = (
        folder.child(name)
        for folder, names in listings.items()
        for name in SIDE_FILES
        if names is None or name in names
    )
    return dict(side_by_side(lambda side: (side, version_of(side)), sides))
