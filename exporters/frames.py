"""A run as a pandas DataFrame."""

from typing import Any

from exporters.backends.common import numbered
from exporters.model import Run

_OWN_COLUMNS = ("step", "time")


def to_frame(run: Run) -> Any:
    try:
        import pandas
    except ImportError as error:
        raise ImportError("Run.to_pandas() needs pandas: pip install pandas") from error

    taken = {*_OWN_COLUMNS, *run.metrics}
    renamed = {key: numbered(key, taken) for key in _OWN_COLUMNS if key in run.metrics}
    frame = pandas.DataFrame([entry.metrics for entry in run.entries], columns=list(run.metrics)).rename(
        columns=renamed
    )
    frame.insert(0, "step", [entry.step for entry in run.entries])
    frame.insert(1, "time", pandas.to_datetime([entry.time_ms for entry in run.entries], unit="ms", utc=True))
    return frame
