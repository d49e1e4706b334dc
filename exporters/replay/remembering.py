"""Finds the filters and renames that a tracker's run remembers."""

from collections.abc import Callable

from exporters.entries.selection import Selection
from exporters.errors import TrackerError
from exporters.model import Run
from exporters.replay.identify.exported import ExportedSearch
from exporters.replay.record.fields import omitted_digest


def remembered(run: Run, given: Selection, search: Callable[[Run], ExportedSearch]) -> Selection:
    """The given options, filled from those of the run that the source would be added to."""
    records = (each.record for each in search(run).candidates())
    likely = next((record.selection for record in records if record.selection or record.claim.omitted), None)
    # With the run's own filters, its record usually decides without its points.
    best = None if likely is None else search(given.filled_from(likely).of(run)).best
    if best is None:
        return given
    record = best.record
    if not (record.selection or given.has_filters or record.claim.omitted in ("", omitted_digest(given.of(run)))):
        raise TrackerError(
            f"run {best.target.stored.name} was exported with a filter or rename that it does not remember;"
            " give that again, or --include '*' to send everything"
        )
    return given.filled_from(record.selection)
