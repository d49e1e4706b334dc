"""A parsed file, and the files of one run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import filterfalse
from typing import Any, NamedTuple

from exporters.matching.arguments import arguments_of
from exporters.matching.points import Outline
from exporters.matching.side import Side, runtimes_of
from exporters.model import Arguments
from exporters.reader.discover import SourceFile
from exporters.reader.formats.side_files import ARGUMENTS, SIDE_FILES, SideFiles, to_strict_json, traits
from exporters.reader.history import History
from exporters.reader.sources.locations import Location


@dataclass(frozen=True, eq=False)
class ParsedFile:
    """A history with its file and side files. A file that holds several attempts gives one for each."""

    found: SourceFile
    history: History
    side: SideFiles
    modified: float

    @property
    def label(self) -> str:
        return self.found.location.label

    @property
    def is_named(self) -> bool:
        return self.found.root is None

    @property
    def outline(self) -> Outline:
        return self.history.points.outline

    @cached_property
    def trial_params(self) -> Mapping[str, object]:
        params = self.history.fields.get("trial_params")
        return to_strict_json(params) if isinstance(params, dict) else {}

    @cached_property
    def params(self) -> dict[str, Any]:
        if self.history.format.is_secondary:  # it may lie anywhere, so the side files there say nothing of it
            return dict(self.history.fields.get("arguments", {}))
        return {**self.side.params, **self.trial_params}

    @cached_property
    def arguments(self) -> Arguments:
        return arguments_of(self.params, traits(self.params))

    @cached_property
    def first_time_ms(self) -> int:
        """When the first entry was logged. 0 unless the file has true times."""
        first = next(self.history.in_order(), None) if self.history.format.has_wall_clock else None
        return max(first.time_ms, 0) if first else 0

    @property
    def progress(self) -> tuple[float, ...]:
        """Orders the files of a run. Of two that go equally far, an exact one is ahead, then the first rank's."""
        history, step = self.history, self.history.fields.get("global_step")
        reach = len(history), step if isinstance(step, int) else 0, len(history.closings)
        return *reach, history.precision.is_exact, not history.timings_vary, self.modified


class Attempt(NamedTuple):
    """What a timed file or console output holds of one call of `train()`."""

    file: ParsedFile
    abandoned_at: int | None = None  # the first step at which it differs from the run's state or log
    is_last_evaluation: bool = False  # no training, only what was evaluated after an attempt had finished


@dataclass(frozen=True, eq=False)
class RunFiles:
    members: tuple[ParsedFile, ...]  # its states, furthest first; without any, its logs, or else its first attempt
    logs: tuple[ParsedFile, ...] = ()  # that go with the states, furthest first
    attempts: tuple[Attempt, ...] = ()  # oldest first
    folder_side: SideFiles | None = None  # from an output folder that has no state file of its own
    notices: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()  # the damaged files that may hold more of it
    commit_times: Mapping[Location, int] = field(default_factory=dict)  # of files that git has unchanged, in seconds

    @property
    def head(self) -> ParsedFile:
        return self.members[0]

    @property
    def files(self) -> list[ParsedFile]:
        return [*self.members, *self.logs, *(attempt.file for attempt in self.attempts)]

    @property
    def folders(self) -> set[Location]:
        return {member.found.output_folder for member in self.members}

    def with_last_output_dir(self, arguments: Arguments) -> Arguments:
        """The arguments, with the output_dir of the furthest attempt if that goes past the state or log."""
        head = self.head.history
        saved_step = -1 if head.format.is_secondary else head.final_step
        later = [
            each.file
            for each in self.attempts
            if each.abandoned_at is None and each.file.history.final_step > saved_step
        ]
        for file in sorted(
            later, key=lambda file: (file.history.final_step, bool(file.arguments.output_dir), file.history.is_finished)
        ):
            arguments = arguments.continued_by(file.arguments)
        return arguments

    @cached_property
    def side(self) -> SideFiles:
        """Each side file from the furthest checkpoint that has a readable one."""
        merged = SideFiles()
        sides = [member.side for member in self.members] + ([self.folder_side] if self.folder_side else [])
        for name in filterfalse(merged.makes_needless, SIDE_FILES):
            for side in sides:
                if name in side.problems:
                    merged.problems.setdefault(name, side.problems[name])
                if name in side.contents:
                    merged.contents[name], merged.withheld[name] = side.contents[name], side.withheld[name]
                    break
        return merged

    @property
    def logged_settings(self) -> dict[str, Any]:
        """Without a training_args.bin, the fields of the newest attempt that holds the training arguments itself."""
        if ARGUMENTS in self.side.contents:
            return {}
        return next((each.file.history.fields for each in reversed(self.attempts) if each.file.params), {})

    @property
    def params(self) -> dict[str, Any]:
        logged = self.logged_settings
        model = {key: value for key, value in logged.get("model_config", {}).items() if not key.startswith("_")}
        return {**model, **self.side.params, **logged.get("arguments", {})}


def arguments_of_all(files: Sequence[ParsedFile]) -> Arguments:
    """Each from the first file that has it."""
    first = files[0].arguments
    return reduce(Arguments.filled_from, (file.arguments for file in files if file.arguments != first), first)


def side_of(files: Sequence[ParsedFile], with_points: bool = True) -> Side:
    """The files of one run, furthest first, as `match` takes them."""
    history = files[0].history
    return Side(
        name=files[0].label,
        arguments=arguments_of_all(files),
        last_step=history.final_step,
        is_finished=history.is_finished,
        has_summary=bool(history.last_summary),
        precision=history.precision,
        timings_vary=history.timings_vary,
        family=history.checksums.family,
        entry_checksums=history.checksums.of_entries,
        loss_checksums=history.checksums.of_losses,
        points=(lambda: history.points) if with_points else None,
        runtimes=runtimes_of(closing.entry for closing in history.closings),
        entries=history.entries,
        keys=history.origins,
    )
