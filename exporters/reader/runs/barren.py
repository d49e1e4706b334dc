"""Mentions the folders that look like a Trainer's output, but gave no run."""

from collections.abc import Iterable, Iterator

from exporters.reader.sources.discover import LOOKS_LIKE_OUTPUT
from exporters.reader.sources.locations import Location


def barren_notices(trainer_folders: Iterable[Location], accounted_for: Iterable[Location]) -> list[str]:
    """`accounted_for` are the output folders of the runs, and of the files that have an error of their own."""
    used = set(accounted_for)
    holding = {above for folder in used for above in _upwards(folder)}
    # A model or results that were saved in a run's subfolder are no training of their own.
    barren = {folder.label for folder in trainer_folders if folder not in holding and folder.parent not in used}
    return [f"{label} {LOOKS_LIKE_OUTPUT}" for label in sorted(barren)]


def _upwards(folder: Location) -> Iterator[Location]:
    yield folder
    while len(folder.parent.path) < len(folder.path):
        folder = folder.parent
        yield folder
