"""A W&B run that someone else logged, as a listing of the project shows it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from exporters.backends import SUMMARY_KEYS, LiveRun, NewRun, Point, StoredRun, TrackerError, sectioned
from exporters.backends.wandb.limits import TAG_LENGTH
from exporters.backends.wandb.mapping import ADOPTED, CLOSING, FAMILY, PUT_ASIDE, SECTIONS, to_points, utc_ms
from exporters.backends.wandb.project import CLOSED_STATES, Project

_LEG_OF = "leg-of="


def is_someone_elses(remote: Any) -> bool:
    return FAMILY not in remote.config or ADOPTED in remote.config


def files_it_under(tag: str, whole: StoredRun) -> bool:
    return tag.startswith(_LEG_OF) and tag.endswith(_short_id(whole))


def _short_id(run: StoredRun) -> str:
    return f" ({run.id[:8]})"


class WandbLiveRun(LiveRun):
    def __init__(self, stored: StoredRun, remote: Any, project: Project, adopt: Callable[[NewRun], None]) -> None:
        super().__init__(
            stored=stored,
            start_ms=utc_ms(remote.created_at),
            samples=_samples(remote.summary_metrics),
            adopted=FAMILY in remote.config,
            can_be_marked=not any(tag.startswith(_LEG_OF) for tag in remote.tags),
            read_only=bool(remote.read_only),
        )
        self._remote, self._project, self._adopt = remote, project, adopt

    def series(self, name: str) -> Iterator[Point]:
        rows = self._project.readable_rows(self._remote)
        return (point for row in rows for point in to_points(row) if point.name == name)

    def last_point_ms(self) -> int:
        """Counts a heartbeat too while the run is open: its writer is alive, however long ago it logged."""
        seconds = self._remote.summary_metrics.get("_timestamp")
        logged_ms = round(seconds * 1000) if isinstance(seconds, int | float) else self.start_ms
        heartbeat = self._remote.heartbeat_at
        was_opened_by_us = self._remote.config.get(PUT_ASIDE)
        if self.is_closed() or was_opened_by_us or not heartbeat:
            return logged_ms
        return max(logged_ms, utc_ms(heartbeat))

    def is_closed(self) -> bool:
        return self._remote.state in CLOSED_STATES

    def adopt(self, new: NewRun) -> None:
        now = self._project.fetch(self.stored.id)
        was_reopened = self.is_closed() and now.state not in CLOSED_STATES
        if was_reopened or now.historyLineCount != self._remote.historyLineCount:
            raise TrackerError(f"run {self.stored.name} is being written to again; export again once that has stopped")
        self._adopt(new)

    def mark_as_leg_of(self, whole: StoredRun) -> None:
        tag = f"{_LEG_OF}{whole.name}"[: TAG_LENGTH - len(_short_id(whole))] + _short_id(whole)
        now = self._project.fetch(self.stored.id)
        self._project.replace_tags(now, list(dict.fromkeys([*now.tags, tag])))


def _samples(summary: Mapping[str, Any]) -> list[Point]:
    """The last value of each series, all at the run's last step: the summary has no other."""
    row = {name: _logged_value(value) for name, value in summary.items() if name.startswith(SECTIONS)}
    if "train_loss" in summary:  # until then, a train_runtime is only the time so far
        row |= {CLOSING[sectioned(key)]: summary.get(key) for key in SUMMARY_KEYS}
    return list(to_points(row))


def _logged_value(value: Any) -> Any:
    """The number in a summary value, which is a dict after `define_metric(summary=...)`."""
    if not isinstance(value, dict):
        return value
    return next((value[kind] for kind in ("last", "min", "max") if kind in value), None)
