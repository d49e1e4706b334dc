"""Tells apart runs that would have one name, if possible by something that a person can use."""

import re
from collections import defaultdict
from collections.abc import Sequence

from exporters.model import Run
from exporters.support.redact import scrub

_FAMILIAR_PARAMS = ("learning_rate", "seed")
_FITS_A_NAME = re.compile(r"[\w.+-]{1,40}")


def suffixes_for(runs: Sequence[Run], names: Sequence[str]) -> list[str]:
    """What to put behind each name. It is empty where no other run has the name."""
    suffixes = [""] * len(runs)
    for marks_of in (_last_steps, _most_informative_param, _last_losses, _checksums):
        namesakes = defaultdict(list)
        for index, (name, suffix) in enumerate(zip(names, suffixes)):
            namesakes[name + suffix].append(index)
        for indexes in (each for each in namesakes.values() if len(each) > 1):
            marks = marks_of([runs[index] for index in indexes])
            if len(set(marks)) > 1:
                for index, mark in zip(indexes, marks):
                    suffixes[index] += mark
    return suffixes


def _last_steps(runs: Sequence[Run]) -> list[str]:
    return [f"-step-{run.results['final_step']}" for run in runs]


def _most_informative_param(runs: Sequence[Run]) -> list[str]:
    keys = [*_FAMILIAR_PARAMS, *sorted({key for run in runs for key in run.params})]
    return max(([_param_mark(run, key) for run in runs] for key in keys), key=lambda marks: len(set(marks)))


def _param_mark(run: Run, key: str) -> str:
    value = run.params.get(key)
    mark = f"-{key}-{value}"
    return scrub(mark) if value is not None and _FITS_A_NAME.fullmatch(mark) else ""


def _last_losses(runs: Sequence[Run]) -> list[str]:
    losses = (run.stats.last_trained.metrics.get("loss") if run.stats.last_trained else None for run in runs)
    return [f"-loss-{loss:.4g}" if isinstance(loss, int | float) else "" for loss in losses]


def _checksums(runs: Sequence[Run]) -> list[str]:
    return [f"-{run.name_checksum}" for run in runs]
