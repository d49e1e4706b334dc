"""The whole history of some runs as one table."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timezone

from exporters.model import Run, Value
from exporters.support.wording import numbered

_OWN_COLUMNS = ("run", "step", "time")


def history_rows(runs: Sequence[Run]) -> Iterator[Sequence[Value]]:
    """The header, and then a row for each entry. A series that an entry lacks is an empty text."""
    keys = list(dict.fromkeys(key for run in runs for key in run.metrics))
    yield [*_OWN_COLUMNS, *(numbered(key, {*_OWN_COLUMNS, *keys}) if key in _OWN_COLUMNS else key for key in keys)]
    for run in runs:
        for entry in run.entries:
            time, metrics = datetime.fromtimestamp(entry.time_ms / 1000, timezone.utc), entry.metrics
            yield [
                run.name,
                entry.step,
                time.isoformat(timespec="milliseconds"),
                *(metrics.get(key, "") for key in keys),
            ]
