"""Reads the first release's record, which held a checksum for every entry."""

import gzip
import json
from base64 import b64decode
from collections.abc import Mapping
from typing import Any

from exporters.backends.contract import Record
from exporters.model import Arguments
from exporters.precision import EIGHT_DECIMALS, EXACT, TWO_DECIMALS, Precision
from exporters.replay.projection import unusual_names
from exporters.replay.record.fields import Claim, Note, RunRecord, TrainingProgress, digest, name_digest
from exporters.support.checksums import ENTRY_CHECKSUM_BYTES, LOSS_CHECKSUM_BYTES, Checksums
from exporters.trainer import TOKENS

_PAGE_BYTES = 3750


def decode(head: dict[str, Any], pages: Record) -> RunRecord:
    notes = [json.loads(line) for line in gzip.decompress(_stream("notes", head, pages)).splitlines()]
    names = {key: name for note in notes for key, name in note["names"].items()}
    closings = {checksum: step for note in notes for checksum, step in note["closings"]}
    claim = Claim(
        entry_checksums=_entry_checksums(head, pages),
        closings=digest(checksum for checksum in closings if checksum not in head["unsure"]),
        omitted=digest(key for note in notes for key in note["omitted"]),
        has_tokens=TOKENS in names,
    )
    losses = Checksums(_stream("losses", head, pages), LOSS_CHECKSUM_BYTES)
    precision = _precision(head)
    # That release kept the lines of a log that were trained again, and counted them in its checksums.
    kept_abandoned_lines = head["back_to"] is not None and not precision.is_exact
    final_step, finished, has_summary = head["reach"]
    return RunRecord(
        name=name_digest(head["name"]),
        copy=int(head["copy"]),
        arguments=Arguments(dict(head["traits"])),
        complete=bool(head["complete"]),
        claim=claim,
        loss_checksums={} if kept_abandoned_lines else losses,
        last_step=max([head["last_step"], *closings.values()]),
        first_revisited=head["back_to"],
        precision=precision,
        pieced=bool(head["mixed"]),
        progress=TrainingProgress(final_step, bool(finished), bool(has_summary)),
        end_ms=int(head["end_ms"]),
        x_axis=head["x_axis"],
        notes=(Note(unusual_names(names), closing_steps=tuple(sorted(set(closings.values())))),),
    )


def _entry_checksums(head: dict[str, Any], pages: Record) -> Mapping[int, int]:
    from_states = Checksums(_stream("marks", head, pages), ENTRY_CHECKSUM_BYTES)
    if head["tip"] in ("", "mixed"):  # no one source is what the tracker holds
        return {}
    count, last_checksum = head["entries"], int(head["tip"], 16)
    if len(from_states) == count and from_states[count] == last_checksum:
        return from_states
    return {count: last_checksum}


def _precision(head: dict[str, Any]) -> Precision:
    if not head["mixed"] and head["state_step"] >= head["last_step"]:
        return EXACT
    return Precision(0 if head["mixed"] else head["state_step"] + 1, absolute=EIGHT_DECIMALS, epoch=TWO_DECIMALS)


def _stream(name: str, head: dict[str, Any], pages: Record) -> bytes:
    size: int = head[name]
    numbers = range(len(range(0, size, _PAGE_BYTES)))
    data = b"".join(b64decode(pages[f"{name}_{number}"]) for number in numbers)[:size]
    if len(data) != size:
        raise ValueError(f"{name} is cut short")
    return data
