"""Follows the SDK's debug logs: nothing else tells why it keeps retrying. They never decide success."""

from __future__ import annotations

import json
import math
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from exporters.backends.wandb.limits import LONGEST_RETRY_PAUSE_SECONDS

RETRYING, FATAL = "retrying", "fatal error"
_SECONDS_BETWEEN_LOOKS = 0.4


class Logs:
    """The service logs its queries in `folder`, and each upload logs in a folder of its own, just below."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._bytes_read: dict[Path, int] = {}
        self._complaints: dict[tuple[Path, str], str] = {}
        self._looked_at = self._throttled_at = -math.inf

    def complaint(self, kind: str, folder: Path) -> str:
        """The latest of its kind, if any."""
        self._catch_up()
        return self._complaints.get((folder, kind), "")

    def is_throttled(self) -> bool:
        """Whether a request that W&B answered with 429 may still be waiting for its next try."""
        self._catch_up()
        return time.monotonic() - self._throttled_at < LONGEST_RETRY_PAUSE_SECONDS

    def _catch_up(self) -> None:
        with self._lock:
            if time.monotonic() - self._looked_at < _SECONDS_BETWEEN_LOOKS:
                return
            self._looked_at = time.monotonic()
            with suppress(FileNotFoundError):  # an upload has just ended; the others are read next time
                for path in self.folder.glob("wandb/logs/core-debug*.log"):
                    self._follow(path, self.folder)
                for path in self.folder.glob("*/wandb/run-*/logs/debug-internal.log"):
                    self._follow(path, path.parents[3])

    def _follow(self, path: Path, folder: Path) -> None:
        for fields in self._new_lines(path):
            if fields.get("status") == 429:
                self._throttled_at = time.monotonic()
            words = " ".join(str(fields[key]) for key in ("msg", "status", "error", "body") if key in fields)
            for kind in (RETRYING, FATAL):
                if kind in words:
                    self._complaints[folder, kind] = words[:400]

    def _new_lines(self, path: Path) -> Iterator[dict[str, Any]]:
        start = self._bytes_read.get(path, 0)
        with suppress(OSError), path.open("rb") as file:
            file.seek(start)
            whole_lines, newline, _ = file.read().rpartition(b"\n")
            self._bytes_read[path] = start + len(whole_lines + newline)
            for line in whole_lines.splitlines():
                with suppress(ValueError):
                    yield json.loads(line)
