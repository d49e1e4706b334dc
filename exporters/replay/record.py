"""Our record of a run in a tracker. docs/stored-format.md is its specification."""

from __future__ import annotations

import base64
import gzip
import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from exporters.errors import TrackerError

VERSION = 1
_HEAD = "record"
_STREAMS = ("marks", "losses", "notes")
_PAGE_BYTES = 3750  # 5,000 characters of base64: the longest tag value that every MLflow takes


@dataclass(frozen=True)
class Ledger:
    """What a run in a tracker holds, or will hold once it is complete."""

    name: str  # as asked for; the tracker's may have a suffix
    copy: int = 0  # counts --new-run
    traits: Mapping[str, int] = field(default_factory=dict)
    complete: bool = False
    unsure: list[int] = field(default_factory=list)  # closing entries whose export was interrupted
    entries: int = 0  # with `tip`, their last mark: the history that a plain append continues
    tip: str = ""
    mixed: bool = False  # a log and a state file have both given points for the same steps
    last_step: int = -1
    state_step: int = -1
    back_to: int | None = None  # the lowest step that the history comes back to
    reach: list[int] = field(default_factory=list)  # orders the sources, so that an older one keeps off newer results
    end_ms: int = 0
    squeeze: float = 1.0
    x_axis: str = "step"
    # These three only ever grow, so an old head with newer pages is still a true record.
    marks: bytes = b""
    losses: bytes = b""
    notes: bytes = b""

    @cached_property
    def _noted(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in gzip.decompress(self.notes).splitlines()]

    @cached_property
    def names(self) -> dict[str, str]:
        """Each exported series, with its name in the tracker."""
        return {key: name for note in self._noted for key, name in note["names"].items()}

    @cached_property
    def omitted(self) -> set[str]:
        """Series that a filter has kept out of some entries."""
        return {key for note in self._noted for key in note["omitted"]}

    @cached_property
    def closings(self) -> dict[int, int]:
        """The step of each closing entry, by its checksum."""
        return {mark: step for note in self._noted for mark, step in note["closings"]}

    def notes_with(self, names: Mapping[str, str], omitted: set[str], closings: Mapping[int, int]) -> bytes:
        note = {
            "names": {key: name for key, name in names.items() if key not in self.names},
            "omitted": sorted(omitted - self.omitted),
            "closings": [pair for pair in closings.items() if pair[0] not in self.closings],
        }
        line = json.dumps(note, separators=(",", ":")).encode() + b"\n"
        return self.notes + (gzip.compress(line, 6, mtime=0) if any(note.values()) else b"")

    def to_pages(self) -> dict[str, str]:
        pages = {}
        head = {"version": VERSION} | {each.name: getattr(self, each.name) for each in fields(self)}
        for stream in _STREAMS:
            data = getattr(self, stream)
            head[stream] = len(data)
            for number, start in enumerate(range(0, len(data), _PAGE_BYTES)):
                pages[f"{stream}_{number}"] = base64.b64encode(data[start : start + _PAGE_BYTES]).decode()
        return pages | {_HEAD: json.dumps(head, separators=(",", ":"))}

    @classmethod
    def from_pages(cls, pages: Mapping[str, str], run_name: str) -> Ledger:
        try:
            head = json.loads(pages[_HEAD])
            if head.pop("version") > VERSION:
                raise TrackerError(f"run {run_name} was exported by a newer trainer-replay; upgrade to go on with it")
            for stream in _STREAMS:
                size = head[stream]
                numbers = range(-(-size // _PAGE_BYTES))
                head[stream] = b"".join(base64.b64decode(pages[f"{stream}_{number}"]) for number in numbers)[:size]
                if len(head[stream]) != size:
                    raise ValueError(stream)
            ledger = cls(**head)
            _ = ledger.names
        except (ValueError, LookupError, TypeError, AttributeError, OSError, EOFError, zlib.error) as error:
            raise TrackerError(f"our record in run {run_name} is damaged, so what it holds is unknown") from error
        return ledger
