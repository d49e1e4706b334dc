"""A run's artifacts, wherever its experiment keeps them."""

import json
import posixpath
import re
import tempfile
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

from exporters.backends import StoredRun, TrackerError, TrackerUnreachable, WithFiles, WithTables, backoff
from exporters.backends.mlflow.connection import Connection
from exporters.backends.mlflow.runs import Runs
from exporters.backends.mlflow.services import Service

TABLES = "mlflow.loggedArtifacts"  # the tag that lists the files which the UI shows as tables
_ALTERED_IN_A_URL = re.compile(r"[#?\\\x00-\x1f\ud800-\udfff]|%[0-9A-Fa-f]{2}")  # the client quotes nothing
_SLOWEST_BYTES_PER_SECOND = 10_000


class MlflowFiles(WithFiles, WithTables):
    _connection: Connection
    _service: Service
    _runs: Runs

    def show_table(self, run: StoredRun, file_name: str) -> None:
        tags = self._runs.stored(self._runs.experiment.run(run.id)).details.tags
        listed, table = json.loads(tags.get(TABLES, "[]")), {"path": file_name, "type": "table"}
        if table not in listed:
            self._runs.set_tags(run, {TABLES: json.dumps([*listed, table])})

    def file_refusal(self, name: str) -> str | None:
        reason = "MLflow's client would change a name with #, ?, %XX or a backslash"
        return reason if _ALTERED_IN_A_URL.search(name) else None

    def held_files(self, run: StoredRun, names: Collection[str]) -> list[str]:
        if not self._service.lists_files:
            address = self._address(run.id)
            return [name for name in names if self._fetch("HEAD", address, name) is not None]
        folders = set(map(posixpath.dirname, names))
        listed = {each.path for folder in folders for each in self._list(run.id, folder)}
        return [name for name in names if name in listed]

    def _list(self, run_id: str, folder: str) -> Any:
        return self._connection.call(lambda client: client.list_artifacts(run_id, folder or None))

    def every_file(self, run_id: str, folder: str = "") -> Iterator[str]:
        for each in self._list(run_id, folder):
            yield from self.every_file(run_id, each.path) if each.is_dir else [each.path]

    def _address(self, run_id: str) -> str:
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        uri = self._connection.call(lambda client: client.get_run(run_id)).info.artifact_uri
        return str(get_artifact_repository(uri).artifact_uri)

    def _fetch(self, method: str, address: str, name: str) -> bytes | None:
        """A file's content, or None if it is not there. The client's own download would begin with a listing."""
        from mlflow.utils.credentials import get_default_host_creds
        from mlflow.utils.request_utils import augmented_raise_for_status
        from mlflow.utils.rest_utils import http_request

        def fetch(_client: object) -> bytes | None:
            response = http_request(get_default_host_creds(address), "/" + quote(name), method)
            if method == "HEAD" and response.status_code == HTTPStatus.NOT_FOUND:
                return None
            augmented_raise_for_status(response)
            return bytes(response.content)

        return self._connection.call(fetch)

    def read_file(self, run: StoredRun, name: str) -> bytes:
        """Retries after any failure: the client hides why a download failed, and the file is known to be there."""
        if not self._service.lists_files:
            return self._fetch("GET", self._address(run.id), name) or b""
        for _ in backoff(self.target.timeout_seconds):
            try:
                return self._download(run.id, name)
            except TrackerUnreachable:
                raise
            except TrackerError as error:
                failure = error
        raise failure

    def _download(self, run_id: str, name: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            path = self._connection.call(lambda client: client.download_artifacts(run_id, name, folder))
            return Path(path).read_bytes()

    def write_file(self, run: StoredRun, name: str, path: Path) -> None:
        with self._staying_alive(path.stat().st_size / _SLOWEST_BYTES_PER_SECOND):
            self._connection.call(
                lambda client: client.log_artifact(run.id, str(path), posixpath.dirname(name) or None)
            )

    @contextmanager
    def _staying_alive(self, most_seconds: float) -> Iterator[None]:
        """Reports progress, as the client does not. Its socket's timeout, renewed by each block, notices a stall."""
        ended, deadline = threading.Event(), time.monotonic() + most_seconds

        def report() -> None:
            while not ended.wait(1) and time.monotonic() < deadline:
                self.target.alive()

        threading.Thread(target=report, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
