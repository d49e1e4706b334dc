"""Finds the filters and renames that a tracker's run remembers."""

from collections.abc import Callable
from dataclasses import replace

from exporters.entries.selection import Selection
from exporters.errors import TrackerError
from exporters.model import Run
from exporters.replay.identify.exported import ExportedSearch
from exporters.replay.record.fields import omitted_digest
from exporters.support.wording import short_list


def remembered(run: Run, given: Selection, search: Callable[[Run], ExportedSearch]) -> Selection:
    """The given options, filled from those of the run that the source would be added to, or went on from."""
    plain = search(run)
    records = (each.record for runs in (plain.candidates, plain.possible_attempts) for each in runs())
    likely = next((record.selection for record in records if record.selection or record.claim.omitted), None)
    if likely is None:
        return given
    # With the run's own filters, its record usually decides without its points.
    filtered = search(given.filled_from(likely).of(run))
    found = filtered.best or next(iter(filtered.abandoned_attempts() or filtered.bases()), None)
    if found is None:
        return given
    name, earlier = found.target.stored.name, found.record.selection
    selection = given.filled_from(earlier)
    if given.has_filters:
        return selection
    if not (earlier or _is_explained_by_renames(found.record.claim.omitted, given.of(run))):
        raise TrackerError(
            f"run {name} was exported with a filter or rename that it does not remember;"
            " give that again, or --include '*' to send everything"
        )
    if given.rename and (exposed := _left_out(run, earlier) - _left_out(run, selection)):
        raise TrackerError(
            f"the filters of run {name} leave out {short_list(sorted(exposed))} only with its earlier --rename;"
            " give the filters again, or --include '*' to send everything"
        )
    return selection


def _is_explained_by_renames(digest: str, run: Run) -> bool:
    """True if the run's renames give this digest, leaving aside those of series that began after the last export."""
    renamed = list(run.renamed.items())  # in the order in which the series begin
    earlier = (dict(renamed[:count]) for count in range(len(renamed) + 1))
    return any(digest == omitted_digest(replace(run, omitted=tuple(each), renamed=each)) for each in earlier)


def _left_out(run: Run, selection: Selection) -> set[str]:
    """The series that are sent under no name."""
    selected = selection.of(run)
    return {key for key in run.metrics if selected.renamed.get(key, key) not in selected.metrics}
