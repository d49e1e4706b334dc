"""Waits for a service whose reads lag behind its writes. For any other, nothing here takes time or a request.

A write that was acknowledged is awaited until it can be read, however long the lag. One whose fate is unknown, because
its reply was lost or its export was killed, can only be given the service's stated time.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from exporters.backends import Target, TrackerUnreachable, backoff
from exporters.backends.mlflow.services import Service


class Lag:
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
