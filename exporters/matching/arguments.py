"""Checksums of the training arguments. A record keeps them, so they are part of the stored format."""

import zlib
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from exporters.model import Arguments
from exporters.support.redact import as_checksummed
from exporters.trainer import DECIDING_ARGUMENTS, OFF_IF_NULL

_UNKNOWN = ("", "none", "null")


def arguments_of(params: Mapping[str, Any], traits: Mapping[str, int] | None = None) -> Arguments:
    """A tracker may have the values as text. One that is null is unknown, and `out`, `out/` and `./out` are one."""
    spelled = {name: _spelled(params[name]) for name in DECIDING_ARGUMENTS if name in params}
    spelled |= {name: "0" for name in OFF_IF_NULL if spelled.get(name) in _UNKNOWN}
    deciding = {name: _crc(text) % 0xFFFF + 1 for name, text in spelled.items() if text not in _UNKNOWN}
    path = str(as_checksummed(params).get("output_dir") or "")
    return Arguments(traits or {}, deciding, path and f"{_crc(str(PurePosixPath(path))):08x}")


def _spelled(value: Any) -> str:
    try:
        return f"{float(value):.9g}"
    except (TypeError, ValueError, OverflowError):
        return str(value).rpartition(".")[2].lower()  # SchedulerType.LINEAR is "linear"


def _crc(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))
