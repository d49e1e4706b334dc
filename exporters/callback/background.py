"""Works off the training's thread."""

from __future__ import annotations

import threading
from collections.abc import Callable


class Background:
    """Does one task at a time. Of those that wait, only the newest is done. Tasks must not raise."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: Callable[[], None] | None = None
        self._is_busy = False

    def submit(self, task: Callable[[], None]) -> None:
        with self._changed:
            self._waiting = task
            if not self._is_busy:
                threading.Thread(target=self._work, name="trainer-replay", daemon=True).start()
                self._is_busy = True

    def finish(self, seconds: float) -> bool:
        """Whether all was done in time. A task that has not begun by then is dropped."""
        with self._changed:
            is_done = self._changed.wait_for(lambda: not self._is_busy, seconds)
            self._waiting = None
            return is_done

    def _work(self) -> None:
        while task := self._take():
            task()

    def _take(self) -> Callable[[], None] | None:
        with self._changed:
            task, self._waiting = self._waiting, None
            self._is_busy = task is not None
            self._changed.notify_all()
            return task
