"""A run's files. They go as the SDK's `Run.upload_file` sends them, which leaves the run's state alone.

That call cannot be used itself: it tells nothing of its progress, so a large file would look like a dead server.
"""

import csv
import io
import re
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from exporters.backends import (
    StoredRun,
    Table,
    Target,
    TrackerError,
    TrackerUnreachable,
    WithFiles,
    WithTables,
    backoff,
    without_formula,
)
from exporters.backends.wandb.project import Project
from exporters.backends.wandb.retry_policy import RetryPolicy

_CREATE = """mutation CreateRunFiles($entity: String!, $project: String!, $name: String!, $files: [String!]!) {
    createRunFiles(input: {entityName: $entity, projectName: $project, runName: $name, files: $files}) {
        uploadHeaders files { uploadUrl }
    }
}"""
_MARK = """mutation MarkRunFilesUploaded($entity: String!, $project: String!, $name: String!, $files: [String!]!) {
    markRunFilesUploaded(input: {entityName: $entity, projectName: $project, runName: $name, files: $files}) { success }
}"""
_OF_THE_SDK = re.compile(r"config\.yaml|output\.log|requirements\.txt|diff\.patch|wandb-[\w-]+\.jsonl?")
_MANIFEST = re.compile(r"artifact/\d+/wandb_manifest\.json")
_UNSAFE = re.compile(r"[\\\x00-\x1f\ud800-\udfff]")
_NAMES_PER_QUERY = 50
_BLOCK_BYTES = 1 << 16
_PASSING_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class WandbFiles(WithFiles, WithTables):
    _project: Project
    _retry_policy: RetryPolicy
    _base_url: str

    def table_file(self, name: str, table: Table) -> tuple[str, bytes]:
        text = io.StringIO()
        rows = (map(_csv_cell, row) for row in (table.columns, *table.rows))
        csv.writer(text).writerows(rows)
        return f"{name}.csv", text.getvalue().encode()

    def file_refusal(self, name: str) -> str | None:
        if _OF_THE_SDK.fullmatch(name):
            return "W&B keeps a file of its own under that name; rename it, or put it in a subfolder"
        return "W&B takes no name with a backslash or a control character" if _UNSAFE.search(name) else None

    def held_files(self, run: StoredRun, names: Collection[str]) -> list[str]:
        return list(self._held(self._project.fetch(run.id), list(names)))

    def every_file(self, run: StoredRun) -> list[str]:
        """The run's files, except those that W&B writes itself, such as the manifests of artifacts that it archives."""
        names = [each.name for each in self._list(self._project.fetch(run.id), [])]
        return [name for name in names if not (_OF_THE_SDK.fullmatch(name) or _MANIFEST.fullmatch(name))]

    def _list(self, remote: Any, names: list[str]) -> list[Any]:
        return self._retry_policy.call(lambda: list(remote.files(names, per_page=_NAMES_PER_QUERY)))

    def _held(self, remote: Any, names: list[str]) -> dict[str, Any]:
        """The files that the run has, by name. W&B answers for any name: one that it lacks has no size or checksum."""
        listed = []
        for start in range(0, len(names), _NAMES_PER_QUERY):
            listed += self._list(remote, names[start : start + _NAMES_PER_QUERY])
        return {file.name: file for file in listed if file.size or file.md5 not in (None, "", "0")}

    def read_file(self, run: StoredRun, name: str) -> bytes:
        file = self._held(self._project.fetch(run.id), [name])[name]
        with tempfile.TemporaryDirectory() as folder:
            self._retry_policy.call(lambda: file.download(folder)).close()
            return Path(folder, name).read_bytes()

    def write_file(self, run: StoredRun, name: str, path: Path) -> None:
        remote, size = self._project.fetch(run.id), path.stat().st_size
        slot = self._project.execute(remote, _CREATE, files=[name])["createRunFiles"]
        fields = (header.partition(":") for header in slot["uploadHeaders"])
        headers = {key: value.strip() for key, _, value in fields}
        self._put(urljoin(self._base_url, slot["files"][0]["uploadUrl"]), headers, name, path)
        if self._retry_policy.call(partial(_needs_upload_marked, remote)):
            self._project.execute(remote, _MARK, files=[name])
        self._retry_policy.until(lambda: [each.size for each in self._held(remote, [name]).values()] == [size], name)

    def _put(self, url: str, headers: dict[str, str], name: str, path: Path) -> None:
        """Uploads a file. The URL is signed, so no message has it. The timeout is for each block, not the file."""
        import requests

        seconds, reason = self.target.timeout_seconds, ""
        for _ in backoff(seconds):
            self.target.alive()
            try:
                body = _Body(path, self.target) or b""  # requests would send an empty stream in chunks
                response = requests.put(url, data=body, headers=headers, timeout=seconds)
            except requests.RequestException as error:
                reason = type(error).__name__
                continue
            if response.ok:
                return
            status = response.status_code
            reason = f"HTTP {status} {response.reason}"
            if status < HTTPStatus.INTERNAL_SERVER_ERROR and status not in _PASSING_STATUSES:
                raise TrackerError(f"W&B's storage refused {name}: {reason}")
        raise TrackerUnreachable(f"W&B's storage made no progress with {name} for {seconds:g} s: {reason}")


def _csv_cell(cell: object) -> object:
    """Python 3.10 cannot write NUL to a CSV file."""
    return without_formula(cell.replace("\0", "\ufffd") if isinstance(cell, str) else cell)


@dataclass(frozen=True)
class _Body:
    """A file of known length, each block of which counts as progress."""

    path: Path
    target: Target

    def __len__(self) -> int:
        return self.path.stat().st_size

    def __iter__(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                self.target.alive()
                yield block


def _needs_upload_marked(remote: Any) -> bool:
    """True if the server must be told of an upload, as a self-hosted one must. Older SDKs lack the feature."""
    from wandb.proto import wandb_internal_pb2

    feature = getattr(wandb_internal_pb2, "MARK_RUN_FILES_UPLOADED", None)
    return feature is not None and bool(remote._service_api.feature_enabled(feature))
