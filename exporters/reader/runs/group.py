"""Decides which files are one run: those whose histories begin one another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from exporters.model import conflicting_traits
from exporters.reader.formats.side_files import SIDE_FILES, SideFiles, to_strict_json, traits
from exporters.reader.history import History, essence
from exporters.reader.sources.discover import SourceFile
from exporters.reader.sources.locations import Location


@dataclass(eq=False)
class ParsedFile:
    found: SourceFile
    history: History
    side: SideFiles
    modified: float

    @cached_property
    def trial_params(self) -> Mapping[str, object]:
        params = self.history.fields.get("trial_params")
        return to_strict_json(params) if isinstance(params, dict) else {}

    @cached_property
    def traits(self) -> dict[str, int]:
        return traits({**self.side.params, **self.trial_params})

    @property
    def progress(self) -> tuple[int, int, int, float]:
        step = self.history.fields.get("global_step")
        return len(self.history), step if isinstance(step, int) else 0, len(self.history.closings), self.modified


@dataclass(eq=False)
class RunFiles:
    members: list[ParsedFile]  # furthest first
    traits: dict[str, int]
    log: ParsedFile | None = None  # a log of the same run, beside state files
    folder_side: SideFiles | None = None  # from an output folder that has no state file of its own
    notices: list[str] = field(default_factory=list)

    @property
    def head(self) -> ParsedFile:
        return self.members[0]

    @cached_property
    def side(self) -> SideFiles:
        """Each side file from the furthest checkpoint that has a readable one."""
        merged = SideFiles()
        sides = [member.side for member in self.members] + ([self.folder_side] if self.folder_side else [])
        for name in SIDE_FILES:
            for side in sides:
                if name in side.problems:
                    merged.problems.setdefault(name, side.problems[name])
                if name in side.contents:
                    merged.contents[name], merged.withheld[name] = side.contents[name], side.withheld[name]
                    break
        return merged

    @property
    def folders(self) -> set[Location]:
        return {member.found.output_folder for member in self.members}


def group(members: Iterable[ParsedFile], side_logs: Iterable[ParsedFile]) -> list[RunFiles]:
    """`side_logs` lie beside a file that the user named: they may join its run, but make none of their own."""
    members = sorted(members, key=lambda member: member.progress, reverse=True)
    groups = _by_history([member for member in members if not member.history.is_log])
    nearby: defaultdict[object, list[RunFiles]] = defaultdict(list)
    for each in groups:
        for key in (*each.folders, each.head.history.family):
            nearby[key].append(each)

    def joins(log: ParsedFile) -> bool:
        candidates = (*nearby[log.found.output_folder], *nearby[log.history.family])
        match = next((each for each in candidates if _agree(each, log)), None)
        if match is not None and match.log is None:
            match.log = log
        return match is not None and match.log is log

    for log in side_logs:
        joins(log)
    logs = _by_history([member for member in members if member.history.is_log])
    return groups + [each for each in logs if not joins(each.head)]


def _by_history(members: list[ParsedFile]) -> list[RunFiles]:
    """Looks each history up by its last mark, so that a sweep whose runs all start alike is not compared in pairs."""
    lengths: defaultdict[str, set[int]] = defaultdict(set)
    for member in members:
        lengths[member.history.family].add(len(member.history.marks))
    passing: defaultdict[tuple[str, int, bytes], list[RunFiles]] = defaultdict(list)
    groups = []
    for member in members:
        family, marks = member.history.family, member.history.marks
        matches = [
            each
            for each in passing[family, len(marks), bytes(marks[-4:])]
            if each.head.history.marks.startswith(marks) and not conflicting_traits(each.traits, member.traits)
        ]
        if matches:
            home = next((each for each in matches if member.found.output_folder in each.folders), matches[0])
            home.members.append(member)
            home.traits = member.traits | home.traits
            continue
        groups.append(RunFiles([member], member.traits))
        for length in lengths[family]:
            if length <= len(marks):
                passing[family, length, bytes(marks[length - 4 : length])].append(groups[-1])
    return groups


def _agree(each: RunFiles, log: ParsedFile) -> bool:
    state = each.head.history
    if conflicting_traits(each.traits, log.traits) and log.found.output_folder not in each.folders:
        return False
    shorter, longer = sorted((state.losses, log.history.losses), key=len)
    if state.family == log.history.family and shorter and longer.startswith(shorter):
        return True
    if log.found.output_folder not in each.folders:
        return False
    # After a resume a log may start late, or still hold steps that were trained again: its last line for a step counts.
    logged = {entry.step: essence(entry.step, entry.metrics) for entry in log.history.entries if "loss" in entry.keys}
    shared = [
        logged[entry.step] == essence(entry.step, entry.metrics)
        for entry in state.entries
        if entry.step in logged and "loss" in entry.keys
    ]
    return bool(shared) and all(shared)
