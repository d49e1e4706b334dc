"""Writes a record as format 2, and reads every format. docs/internals/stored-format.md specifies them."""

import json
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from typing import Any

from exporters.backends.contract import Record
from exporters.entries.selection import Selection
from exporters.errors import TrackerError
from exporters.model import Arguments
from exporters.precision import EXACT, Precision
from exporters.replay.record import format_1
from exporters.replay.record.fields import Claim, ClockSpan, Note, RunRecord, TrainingProgress, sampled_counts
from exporters.support.checksums import ENTRY_CHECKSUM_BYTES, LOSS_CHECKSUM_BYTES, Checksums
from exporters.support.redact import scrub
from exporters.trainer import DECIDING_ARGUMENTS

VERSION = 2
HEAD = "record"
_SELECTION = "selection"
PAGE_CHARACTERS = 1000
_ROOM_FOR_LENGTHS = 40  # of the fields "notes" and "checksums"
_POINT_CHECKSUM_BYTES = 3
_ARGUMENT_CHECKSUM_BYTES = 2
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, OSError, EOFError, zlib.error)


def decode(pages: Record, run_name: str) -> RunRecord | None:
    """None if the record is damaged."""
    try:
        head = json.loads(pages[HEAD])
        if head["version"] > VERSION:
            raise TrackerError(f"run {run_name} was exported by a newer trainer-replay; upgrade to go on with it")
        return format_1.decode(head, pages) if head["version"] == 1 else _decode(head, pages)
    except _DAMAGE:
        return None


def encode(record: RunRecord) -> Record:
    """The head comes last, so that it is saved after the pages that it counts on."""
    head = _encode_head(record)
    notes = ",".join(_compact(_encode_note(note)) for note in record.notes)
    whole = _compact(head | {"notes": json.loads(f"[{notes}]")})
    pages = _selection_page(record.selection)
    if len(whole) <= PAGE_CHARACTERS:
        return pages | {HEAD: whole}
    return pages | _split("notes", notes) | {HEAD: _compact(head | {"notes": len(notes)})}


def _selection_page(selection: Selection) -> dict[str, str]:
    """One page, which is whole by itself, since an export may overwrite it."""
    if not selection:
        return {}
    text = _compact({name: value for name, value in asdict(selection).items() if value})
    return {_SELECTION: text if len(text) <= PAGE_CHARACTERS and scrub(text) == text else "{}"}


def _decode_selection(pages: Record) -> Selection:
    stored = json.loads(pages.get(_SELECTION, "{}"))
    lists = {each.name: tuple(stored.get(each.name, ())) for each in fields(Selection) if each.default == ()}
    return Selection(**lists, completions=bool(stored.get("completions")))


def with_every_checksum(pages: Record, entries: Checksums, losses: Checksums) -> Record:
    """For a tracker that cannot be read back, where nothing else can tell an earlier checkpoint from a fork."""
    text = f"{_base64(entries.packed)} {_base64(losses.packed)}"
    head = json.loads(pages[HEAD]) | {"checksums": len(text)}
    return _split("checksums", text) | {**pages, HEAD: _compact(head)}


def _encode_head(record: RunRecord) -> dict[str, Any]:
    claim, precision, deciding = record.claim, record.precision, record.arguments.deciding
    losses = [record.loss_checksums[count] for count in sampled_counts(record.loss_count)]
    head = {
        "version": VERSION,
        "name": record.name,
        "id": record.id_prefix,
        "copy": record.copy,
        "complete": record.complete,
        "writer": record.writer,
        "traits": {name: each for name, each in record.arguments.traits.items() if name not in deciding},
        "entries": [claim.entry_count, claim.entry_checksums.get(claim.entry_count, 0)],
        "closings": claim.closings,
        "omitted": claim.omitted,
        "tokens": claim.has_tokens,
        "losses": [record.loss_count, _pack(losses, LOSS_CHECKSUM_BYTES)],
        "landmarks": record.end_losses,
        "last_step": record.last_step,
        "pieced": record.pieced,
        "progress": [int(part) for part in record.progress],
        "clock": [[span.from_step, span.origin_ms, span.scale, int(span.by_step)] for span in record.clock],
        "end_ms": record.end_ms,
        "x_axis": record.x_axis,
    }
    if deciding:
        head["arguments"] = _pack((deciding.get(name, 0) for name in DECIDING_ARGUMENTS), _ARGUMENT_CHECKSUM_BYTES)
    if record.arguments.output_dir:
        head["output_dir"] = [record.arguments.output_dir, int(record.arguments.ends_in_output_dir)]
    if record.timings_vary:
        head["timings_vary"] = True
    if record.series_prefix:
        head["prefix"] = record.series_prefix
    if record.live:
        head["live"] = True
    if record.first_revisited is not None:
        head["revisited"] = record.first_revisited
    if not precision.is_exact:
        head["rough"] = [precision.from_step, precision.absolute, precision.relative, precision.epoch]
    if record.samples and len(_compact(head | {"samples": record.samples})) <= PAGE_CHARACTERS - _ROOM_FOR_LENGTHS:
        head["samples"] = record.samples  # they only spare reads, so they never make the head too long
    return head


def _decode(head: dict[str, Any], pages: Record) -> RunRecord:
    entries, losses = _decode_checksums(head, pages)
    notes = head["notes"]
    if isinstance(notes, int):
        notes = json.loads(f"[{_join('notes', notes, pages)}]")
    final_step, finished, has_summary = head["progress"]
    return RunRecord(
        name=head["name"],
        id_prefix=head["id"],
        copy=int(head["copy"]),
        complete=bool(head["complete"]),
        writer=head["writer"],
        arguments=_decode_arguments(head),
        timings_vary=bool(head.get("timings_vary")),
        claim=Claim(entries, head["closings"], head["omitted"], bool(head["tokens"])),
        loss_checksums=losses,
        samples=tuple((int(step), str(key), float(value)) for step, key, value in head.get("samples", ())),
        end_losses=tuple((int(step), float(loss)) for step, loss in head.get("landmarks", ())),
        last_step=int(head["last_step"]),
        first_revisited=head.get("revisited"),
        precision=Precision(*head["rough"]) if "rough" in head else EXACT,
        live=bool(head.get("live")),
        pieced=bool(head["pieced"]),
        progress=TrainingProgress(int(final_step), bool(finished), bool(has_summary)),
        clock=tuple(ClockSpan(step, origin, scale, bool(by_step)) for step, origin, scale, by_step in head["clock"]),
        end_ms=int(head["end_ms"]),
        x_axis=head["x_axis"],
        selection=_decode_selection(pages),
        series_prefix=str(head.get("prefix", "")),
        notes=tuple(map(_decode_note, notes)),
    )


def _decode_arguments(head: dict[str, Any]) -> Arguments:
    deciding = zip(DECIDING_ARGUMENTS, _unpack(head.get("arguments", ""), _ARGUMENT_CHECKSUM_BYTES))
    known = {name: checksum for name, checksum in deciding if checksum}
    output_dir, ends_there = head.get("output_dir", ("", 0))
    return Arguments(dict(head["traits"]), known, str(output_dir), bool(ends_there))


def _decode_checksums(head: dict[str, Any], pages: Record) -> tuple[Mapping[int, int], Mapping[int, int]]:
    if "checksums" in head:
        entries, losses = map(b64decode, _join("checksums", head["checksums"], pages).split(" "))
        return Checksums(entries, ENTRY_CHECKSUM_BYTES), Checksums(losses, LOSS_CHECKSUM_BYTES)
    entry_count, last_checksum = head["entries"]
    loss_count, packed = head["losses"]
    samples = zip(sampled_counts(loss_count), _unpack(packed, LOSS_CHECKSUM_BYTES), strict=True)
    return {int(entry_count): last_checksum} if entry_count else {}, dict(samples)


def _encode_note(note: Note) -> dict[str, Any]:
    parts = {
        "names": dict(note.names),
        "points": _pack(note.closing_points, _POINT_CHECKSUM_BYTES),
        "steps": note.closing_steps,
    }
    return {key: part for key, part in parts.items() if part}


def _decode_note(note: dict[str, Any]) -> Note:
    points = _unpack(note.get("points", ""), _POINT_CHECKSUM_BYTES)
    return Note(dict(note.get("names", {})), points, tuple(note.get("steps", ())))


def _split(stream: str, text: str) -> dict[str, str]:
    starts = range(0, len(text), PAGE_CHARACTERS)
    return {f"{stream}_v2_{number}": text[start : start + PAGE_CHARACTERS] for number, start in enumerate(starts)}


def _join(stream: str, length: int, pages: Record) -> str:
    numbers = range(len(range(0, length, PAGE_CHARACTERS)))
    text = "".join(pages[f"{stream}_v2_{number}"] for number in numbers)[:length]
    if len(text) != length:
        raise ValueError(f"{stream} is cut short")
    return text


def _pack(checksums: Iterable[int], width: int) -> str:
    return _base64(b"".join(checksum.to_bytes(width, "big") for checksum in checksums))


def _unpack(text: str, width: int) -> tuple[int, ...]:
    return tuple(Checksums(b64decode(text), width).values())


def _base64(data: bytes) -> str:
    return b64encode(data).decode()


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
