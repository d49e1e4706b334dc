"""A parsed file, and the files of one run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import filterfalse
from typing import Any

from exporters.reader.fingerprint import loss_signature
from exporters.reader.formats.side_files import ARGUMENTS, SIDE_FILES, SideFiles, to_strict_json, traits
from exporters.reader.history import History
from exporters.reader.runs.trails import Trail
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
        if self.history.precision.is_coarse:  # it may lie anywhere, so the side files there say nothing of it
            return traits(self.arguments)
        return traits({**self.side.params, **self.trial_params})

    @property
    def is_named(self) -> bool:
        return self.found.root is None

    @property
    def arguments(self) -> dict[str, Any]:
        """The training arguments that the file itself holds."""
        arguments = self.history.fields.get("arguments")
        return arguments if isinstance(arguments, dict) else {}

    @property
    def output_dir(self) -> str:
        return str(self.arguments.get("output_dir") or "")

    @cached_property
    def trail(self) -> Trail:
        return Trail(self.history.in_order(), self.history.precision)

    @cached_property
    def began_ms(self) -> int:
        """0 unless the file has true times."""
        first = next(self.history.in_order(), None) if self.history.format.has_wall_clock else None
        return max(first.time_ms, 0) if first else 0

    @cached_property
    def loss_signatures(self) -> dict[int, bytes]:
        return dict(loss_signatures_of(self.history))

    @property
    def progress(self) -> tuple[int, int, int, float]:
        step = self.history.fields.get("global_step")
        return len(self.history), step if isinstance(step, int) else 0, len(self.history.closings), self.modified


@dataclass(eq=False)
class RunFiles:
    members: list[ParsedFile]  # furthest first
    traits: dict[str, int]
    logs: list[ParsedFile] = field(default_factory=list)  # appended files that go with the snapshots, furthest first
    witnesses: list[ParsedFile] = field(default_factory=list)  # coarse files of this training's jobs, oldest first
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
        for name in filterfalse(merged.makes_needless, SIDE_FILES):
            for side in sides:
                if name in side.problems:
                    merged.problems.setdefault(name, side.problems[name])
                if name in side.contents:
                    merged.contents[name], merged.withheld[name] = side.contents[name], side.withheld[name]
                    break
        return merged

    @property
    def lent_fields(self) -> dict[str, Any]:
        """Without a training_args.bin, those of the newest file that holds the training arguments itself."""
        if ARGUMENTS in self.side.contents:
            return {}
        return next((file.history.fields for file in reversed([self.head, *self.witnesses]) if _lends(file)), {})

    @property
    def params(self) -> dict[str, Any]:
        lent = self.lent_fields
        model = {key: value for key, value in lent.get("model_config", {}).items() if not key.startswith("_")}
        return {**model, **self.side.params, **lent.get("arguments", {})}

    @property
    def folders(self) -> set[Location]:
        return {member.found.output_folder for member in self.members}


def _lends(file: ParsedFile) -> bool:
    return file.history.precision.is_coarse and bool(file.arguments)


def loss_signatures_of(history: History) -> Iterator[tuple[int, bytes]]:
    trained = (entry for entry in history.entries if "loss" in entry.keys)
    return ((entry.step, loss_signature(entry.step, entry.metrics)) for entry in trained)
