"""What a tracker can do, and what a run has that some trackers cannot hold."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from exporters.model import Run


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    holds_text: bool = True
    """If not, `write` gets only numbers, and each text metric's last value is among the results."""
    keeps_rows: bool = False
    """Each entry is a row that needs its own axes, so identical repeats are written too."""
    axis_by_companion: bool = False
    """Charts can only be drawn by step, so `--x-axis` writes a second run whose steps are that axis."""
    shares_charts_by_name: bool = False
    """Runs draw a series of one name in one chart, so a new companion's names begin with `by-AXIS/`."""
    axis_remark: str | None = None
    """If `--x-axis` can change no chart, a notice that says what the user can do. `{key}` is the axis's metric."""
    hole_remark: str | None = None
    """If a point that arrives after later ones of its series is not drawn as usual, what the user should know."""
    orders_by_step: bool = False
    """Charts do not depend on the order of arrival, so `--repair` may fill a hole in a live run, not only its end."""
    most_params: int | None = None
    """How many a run can hold. `--repair` adds only as many as a live run has room for."""
    most_tags: int | None = None
    """The same for tags and results together."""
    scores_are_series: bool = False
    """Final values such as `best/eval_f1` are stored as series. So they share those names, and count as no tags."""
    most_series: int | None = None
    """How many series a run can hold, if scores are among them."""
    jobs: int = 1
    """How many runs to write at once, on threads, unless the user says."""
    shared_folder: Path | None = None
    """The folder that holds the runs, if machines may share it. Their exports take turns by a lock file in it."""
    append_refusal: str | None = None
    """Why a run cannot be changed or read back, if it cannot."""
    remark: str | None = None
    """A notice for every export to this target."""
    open_command: str | None = None
    """A command that shows the runs."""


@dataclass(frozen=True, kw_only=True)
class Oddities:
    """What a run has that some trackers cannot hold. Each tuple names metrics that the filters left in."""

    text: tuple[str, ...]
    infinite: tuple[str, ...]
    beyond_float32: tuple[str, ...]  # finite, but infinite as a float32
    beyond_float64: tuple[str, ...]  # integers that a float64 rounds
    repeated: tuple[str, ...]  # several values at one step
    needs_float64: bool  # a float32 rounds some value
    steps_go_back: bool
    highest_step: int

    @classmethod
    def of(cls, run: Run) -> Oddities:
        """The oddities of a run, taken from its statistics without a pass over the entries."""

        def exported(keys: Collection[str]) -> tuple[str, ...]:
            return tuple(key for key in run.metrics if key in keys)

        stats = run.stats
        return cls(
            text=exported(stats.last_text),
            infinite=exported(stats.infinite),
            beyond_float32=exported(stats.beyond_float32),
            beyond_float64=exported(stats.beyond_float64),
            repeated=exported(stats.repeated),
            needs_float64=stats.needs_float64,
            steps_go_back=bool(stats.revisited),
            highest_step=stats.highest_step,
        )
