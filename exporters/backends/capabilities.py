"""What a tracker can do, as data."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    holds_text: bool = True
    """If not, `write` gets only numbers, and each text metric's last value is among the results."""
    holds_files: bool = False
    """The second release's way to say `WithFiles`."""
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
    jobs: int = 1
    """How many runs to write at once, on threads, unless the user says."""
    append_refusal: str | None = None
    """Why a run cannot be changed or read back, if it cannot."""
    remark: str | None = None
    """A notice for every export to this target."""
    open_command: str | None = None
    """A command that shows the runs."""
