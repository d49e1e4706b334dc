"""An MlflowClient that fails in time and retries what is worth it, and the wait for a service whose reads lag."""

from __future__ import annotations

import logging
import math
import os
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlparse
from urllib.request import url2pathname

from exporters.backends import Target, TrackerError, TrackerUnreachable, backoff
from exporters.backends.mlflow import stores
from exporters.backends.mlflow.services import Service

if TYPE_CHECKING:
    from mlflow import MlflowClient

T = TypeVar("T")


class Connection:
    """The client for one store. Changes the environment, which is safe: this backend has a process of its own."""

    def __init__(self, target: Target) -> None:
        self._target = target
        os.environ.update(
            # The client's own retries take four minutes, and repeat writes that may have landed.
            MLFLOW_HTTP_REQUEST_MAX_RETRIES="0",
            MLFLOW_HTTP_REQUEST_TIMEOUT=str(math.ceil(target.timeout_seconds)),
            MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT="true",
            MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR="false",
            MLFLOW_DISABLE_TELEMETRY="true",
        )
        for name in ("MLFLOW_ACTIVE_MODEL_ID", "_MLFLOW_ACTIVE_MODEL_ID"):  # the caller's model is not this run's
            os.environ.pop(name, None)
        import mlflow

        if not logging.getLogger("exporters").isEnabledFor(logging.DEBUG):
            logging.disable(logging.ERROR)
        self.uri = stores.tracking_uri(target.where or mlflow.get_tracking_uri())
        # Plugins read this, whatever the client was given: SageMaker's signs and routes each request by it.
        os.environ["MLFLOW_TRACKING_URI"] = self.uri
        self._scheme = scheme = stores.scheme_of(self.uri)
        self.is_file_store = scheme in stores.FILE_SCHEMES
        self.is_server = not self.is_file_store and scheme not in stores.SQL_SCHEMES
        self.site = re.sub(r"//[^/]*@", "//", self.uri).rstrip("/") if scheme in ("http", "https") else None
        self.path: Path | None = None
        if self.is_file_store:
            self.path = Path(url2pathname(urlparse(self.uri).path) if scheme else self.uri)
        elif scheme == "sqlite":
            self.path = stores.sqlite_file(self.uri)
        self._client: MlflowClient | None = None
        self._lock = threading.Lock()
        self._gave_up = ""  # so that threads which waited their turn do not each wait out the timeout again
        target.alive()

    @property
    def exists(self) -> bool:
        """False if a local store is not there yet. It must not be asked then, since making a client creates it."""
        if self.path is None:
            return True
        if self.is_file_store:
            return any(self.path.glob("*/meta.yaml"))
        if _is_blank(self.path):
            return False
        import sqlite3  # some builds of Python lack it, and a server needs none

        with closing(sqlite3.connect(self.path, timeout=self._target.timeout_seconds)) as database:
            return bool(database.execute("SELECT 1 FROM sqlite_master WHERE name = 'experiments'").fetchone())

    @property
    def client(self) -> MlflowClient:
        with self._lock:
            if self._client is None:
                if self.path and not self.is_file_store and _is_blank(self.path):
                    self._create_database(self.path)
                self._client = stores.open_client(self.uri)
            return self._client

    def _create_database(self, path: Path) -> None:
        """Builds it elsewhere and moves it in: a kill during MLflow's migrations leaves one that cannot be opened."""
        from mlflow import MlflowClient

        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.partial")
        partial.touch()
        try:
            built = Path(tempfile.mkdtemp(), "new.db")
            MlflowClient(f"sqlite:///{built}").get_experiment("0")
            shutil.copyfile(built, partial)
            os.replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)
        self._target.alive()

    def call(self, request: Callable[[MlflowClient], T], again: Callable[[MlflowClient], T] | None = None) -> T:
        """Makes a request, with retries. If a failed one may have landed, `again` is used, which looks first."""
        from mlflow.exceptions import MlflowException

        from exporters.backends.mlflow.transport import Failure, single_attempt

        reason = ""
        for _ in backoff(self._target.timeout_seconds):
            if self._gave_up:
                raise TrackerUnreachable(self._gave_up)
            try:
                with single_attempt(self._target.timeout_seconds) as attempt:
                    answer = request(self.client)
            except TrackerError:
                raise
            except Exception as error:
                # MLflow 2 meets some refusals with a TypeError of its own.
                if not (isinstance(error, MlflowException) or attempt.failure):
                    raise
                failure = Failure(error, attempt.failure)
                if not failure.may_pass:
                    raise failure.refusal(self.uri, self._scheme) from error
                reason = failure.reason
                if again and failure.may_have_landed:
                    request = again
            else:
                self._target.alive()
                return answer
        self._gave_up = f"MLflow at {self.uri} made no progress for {self._target.timeout_seconds:g} s: {reason}"
        raise TrackerUnreachable(self._gave_up)


def _is_blank(path: Path) -> bool:
    return not path.exists() or (path.is_file() and not path.stat().st_size)


class Lag:
    """Waits for a service whose reads lag behind its writes. For any other, nothing here takes time or a request.

    A write that was acknowledged is awaited until it can be read. One whose fate is unknown, because its reply was lost
    or its export was killed, can only be given the service's stated time.
    """

    def __init__(self, service: Service, target: Target) -> None:
        self._service, self._target = service, target
        self._lock = threading.Lock()
        self._has_waited = target.read_only

    def wait_out(self) -> None:
        deadline = time.monotonic() + self._service.lag_seconds
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 0.25))
            self._target.alive()

    def wait_out_earlier_exports(self) -> None:
        with self._lock:
            if not self._has_waited:
                self.wait_out()
                self._has_waited = True

    def wait_until(self, is_readable: Callable[[], object], what: str) -> None:
        if not self._service.lag_seconds:
            return
        seconds = max(self._target.timeout_seconds, self._service.lag_seconds)
        if not any(is_readable() for _ in backoff(seconds)):
            raise TrackerUnreachable(
                f"{self._service.title} took {what}, but does not show it after {seconds:g} s; "
                "let it catch up before you export again, and raise --timeout"
            )
