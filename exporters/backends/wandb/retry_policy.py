"""Waits for W&B: for --timeout, and longer while it throttles us. Also turns the SDK's errors into ours."""

import json
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from exporters.backends import RunDeleted, Target, TrackerError, TrackerUnreachable, cause
from exporters.backends.wandb import limits

T = TypeVar("T")
_DELETED = "previously created and deleted"
RETRYING, FATAL = "retrying", "fatal error"
_SECONDS_BETWEEN_READS = 0.4


class SyncFailed(Exception):
    """With the SDK's own words."""


class Logs:
    """Follows the SDK's debug logs, since nothing else tells why it keeps retrying. They never decide success.

    The service logs its queries in `folder`, and each upload logs in a folder of its own, just below.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._bytes_read: dict[Path, int] = {}
        self._complaints: dict[tuple[Path, str], str] = {}
        self._read_at = self._throttled_at = -math.inf

    def complaint(self, kind: str, folder: Path) -> str:
        """The SDK's latest complaint of this kind, if any."""
        self._catch_up()
        return self._complaints.get((folder, kind), "")

    def is_throttled(self) -> bool:
        """Whether a request that W&B answered with 429 may still be waiting for its next try."""
        self._catch_up()
        return time.monotonic() - self._throttled_at < limits.LONGEST_RETRY_PAUSE_SECONDS

    def _catch_up(self) -> None:
        with self._lock:
            if time.monotonic() - self._read_at < _SECONDS_BETWEEN_READS:
                return
            self._read_at = time.monotonic()
            with suppress(FileNotFoundError):  # an upload has just ended; the others are read next time
                for path in self.folder.glob("wandb/logs/core-debug*.log"):
                    self._follow(path, self.folder)
                for path in self.folder.glob("*/wandb/logs/debug-sync*.log"):
                    self._follow(path, path.parents[2])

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


class RetryPolicy:
    """Decides when to stop waiting. The SDK retries by itself, ever more slowly, and is told never to give up."""

    def __init__(self, target: Target, base_url: str, logs: Logs) -> None:
        self._target, self._base_url, self.logs = target, base_url, logs
        self.alive = target.alive

    def call(
        self, function: Callable[[], T], folder: Path | None = None, progressed: Callable[[], bool] | None = None
    ) -> T:
        """Calls into the SDK. `folder` is that of the upload which the call is for. Progress renews the timeout."""
        answer: Future[T] = Future()
        threading.Thread(target=settle, args=(answer, function), daemon=True).start()
        while not answer.done():
            asked_at = time.monotonic()
            for _ in self._tries(f"W&B at {self._base_url} made no progress for", folder):
                if wait([answer], timeout=0.5).done:
                    break
                if progressed and time.monotonic() - asked_at > self._target.timeout_seconds / 4:
                    asked_at = time.monotonic()
                    if progressed():
                        break
        if folder and isinstance(answer.exception(), SyncFailed):  # only the log has the server's answer
            time.sleep(_SECONDS_BETWEEN_READS)
            self._raise_refusal(folder)
        with self.explained():
            return answer.result()

    def until(self, arrived: Callable[[], bool], what: str, folder: Path | None = None) -> None:
        pause = 0.2
        for _ in self._tries(f"W&B did not store {what} within", folder):
            if arrived():
                return
            time.sleep(pause)
            pause = min(pause * 1.6, 4, self._target.timeout_seconds / 4)

    def _tries(self, failure: str, folder: Path | None) -> Iterator[None]:
        """Yields for as long as it is worth trying, and then raises."""
        seconds, folder = self._target.timeout_seconds, folder or self.logs.folder
        began = unthrottled_since = time.monotonic()
        while True:
            self._target.alive()
            tried_at = time.monotonic()
            yield
            self._raise_refusal(folder)
            if self.logs.is_throttled():
                unthrottled_since = time.monotonic()
                if tried_at - began > max(limits.THROTTLED_SECONDS, seconds):
                    raise TrackerUnreachable(
                        f"W&B at {self._base_url} has answered 429 (rate limit exceeded) for {tried_at - began:.0f} s; "
                        "export again later, or with fewer --jobs"
                    )
            elif tried_at - unthrottled_since > seconds:
                reason = self.logs.complaint(RETRYING, folder) or "the server gave no reason"
                raise TrackerUnreachable(f"{failure} {seconds:g} s: {reason}")

    def _raise_refusal(self, folder: Path) -> None:
        if _DELETED in (complaint := self.logs.complaint(RETRYING, folder)):  # the SDK would retry even that
            raise RunDeleted(complaint)
        if refusal := self.logs.complaint(FATAL, folder):
            raise TrackerError(f"W&B refused the upload: {refusal}")

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turns the SDK's errors, which have no common base, into ours. Any other may be a bug of ours, and stays."""
        try:
            yield
        except Exception as error:
            if type(error).__module__.partition(".")[0] != "wandb" and not isinstance(error, SyncFailed):
                raise
            if _DELETED in str(error):
                raise RunDeleted(cause(error)) from error
            if type(error).__name__ == "AuthenticationError":
                remedy = "run `wandb login`, or set WANDB_API_KEY"
                raise TrackerUnreachable(f"W&B refused the API key: {cause(error)}; {remedy}") from error
            raise TrackerError(f"W&B at {self._base_url}: {cause(error)}") from error


def settle(answer: Future[T], function: Callable[[], T]) -> None:
    """Hands the outcome, whatever it is, to the threads that wait for it."""
    try:
        answer.set_result(function())
    except Exception as error:
        answer.set_exception(error)
