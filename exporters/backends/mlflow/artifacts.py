"""A run's artifacts, wherever its experiment keeps them."""

from __future__ import annotations

import posixpath
import re
import tempfile
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from exporters.backends import Target, TrackerError, TrackerUnreachable, backoff
from exporters.backends.mlflow.connection import Connection

_ALTERED_IN_A_URL = re.compile(r"[#?\\\x00-\x1f\ud800-\udfff]|%[0-9A-Fa-f]{2}")  # the client quotes nothing
_SLOWEST_BYTES_PER_SECOND = 10_000


def name_refusal(name: str) -> str | None:
    return (
        "MLflow's client would change a name with #, ?, %XX or a backslash" if _ALTERED_IN_A_URL.search(name) else None
    )


@dataclass(frozen=True)
class Artifacts:
    connection: Connection
    target: Target

    def held(self, run_id: str, names: Collection[str]) -> list[str]:
        folders = set(map(posixpath.dirname, names))
        listed = {path for folder in folders for path in self._listing(run_id, folder)}
        return [name for name in names if name in listed]

    def _listing(self, run_id: str, folder: str) -> list[str]:
        return [
            each.path for each in self.connection.call(lambda client: client.list_artifacts(run_id, folder or None))
        ]

    def read(self, run_id: str, name: str) -> bytes:
        """The client hides why a download failed. The file is known to be there, so any failure may pass."""
        for _ in backoff(self.target.timeout_seconds):
            try:
                return self._download(run_id, name)
            except TrackerUnreachable:
                raise
            except TrackerError as error:
                failure = error
        raise failure

    def _download(self, run_id: str, name: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            path = self.connection.call(lambda client: client.download_artifacts(run_id, name, folder))
            return Path(path).read_bytes()

    def write(self, run_id: str, name: str, path: Path) -> None:
        with self._staying_alive(path.stat().st_size / _SLOWEST_BYTES_PER_SECOND):
            self.connection.call(lambda client: client.log_artifact(run_id, str(path), posixpath.dirname(name) or None))

    @contextmanager
    def _staying_alive(self, most_seconds: float) -> Iterator[None]:
        """The client reports no progress. Its socket's timeout, which each block starts anew, notices a stall."""
        ended, deadline = threading.Event(), time.monotonic() + most_seconds

        def report() -> None:
            while not ended.wait(1) and time.monotonic() < deadline:
                self.target.alive()

        threading.Thread(target=report, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
