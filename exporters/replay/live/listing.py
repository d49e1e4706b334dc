"""A tracker's live runs, listed once a command."""

from __future__ import annotations

import threading
from functools import cached_property

from exporters.backends.abilities import WithLiveRuns
from exporters.backends.contract import Backend, LiveRun, StoredRun
from exporters.replay.compare import Series
from exporters.replay.live.glances import Glances


class LiveRuns:
    """Safe for threads."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._lock = threading.Lock()
        self._glances: dict[str, Glances] = {}
        self._losses: dict[LiveRun, Series] = {}

    @cached_property
    def _listing(self) -> list[LiveRun] | None:
        offered = self.backend.live_runs() if isinstance(self.backend, WithLiveRuns) else None
        return None if offered is None else list(offered)

    def all(self) -> list[LiveRun] | None:
        """None if the backend cannot see them."""
        with self._lock:
            return self._listing

    def glances(self, loss_name: str) -> Glances:
        with self._lock:
            if loss_name not in self._glances:
                self._glances[loss_name] = Glances(self._listing or (), loss_name)
            return self._glances[loss_name]

    def behind(self, stored: StoredRun) -> LiveRun | None:
        return next((live for live in self.all() or () if live.stored.id == stored.id), None)

    def reserve(self, live: LiveRun) -> bool:
        """Whether it was still free: two branches can both begin with one live run."""
        with self._lock:
            was_free, live.adopted = not live.adopted, True
            return was_free

    def losses_of(self, live: LiveRun, name: str) -> Series:
        if live not in self._losses:
            series = Series(is_text=False)
            for _, step, loss in live.series(name):
                if not isinstance(loss, str):
                    series.add(step, loss)
            self._losses[live] = series
        return self._losses[live]
