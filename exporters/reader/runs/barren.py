"""Mentions the folders that look like a Trainer's output, but gave no run."""

from collections.abc import Iterable, Iterator

from exporters.reader.sources.discover import LOOKS_LIKE_OUTPUT, output_folder_of
from exporters.reader.sources.locations import Location


def barren_notices(trainer_folders: Iterable[Location], accounted_for: Iterable[Location]) -> list[str]:
    """`accounted_for` are the output folders of the runs, and of the files that have an error of their own."""
    used = set(accounted_for)
    holding = {above for folder in used for above in _upwards(folder)}
    # A model or results that were saved in a run's subfolder are no training of their own.
    apart = (folder for folder in trainer_folders if output_folder_of(folder.parent) not in used)
    barren = {folder.label for folder in apart if folder not in holding}
    return [f"{label} {LOOKS_LIKE_OUTPUT}" for label in sorted(barren)]


def _upwards(folder: Location) -> Iterator[Location]:
    yield folder
    while len(folder.parent.path) < len(folder.path):
        folder = folder.parent
        yield folder
