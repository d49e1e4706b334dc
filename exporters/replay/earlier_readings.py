"""Finds a source's values in a run that an earlier release exported, which read some of them differently."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from exporters.backends.contract import Point
from exporters.matching.values import agree
from exporters.precision import FLOAT32, Precision
from exporters.replay.projection import ProjectedRun
from exporters.trainer import LLAMA_FACTORY_NAMES

_AS_STORED = Precision(relative=FLOAT32)


def with_texts_restored(source: ProjectedRun, points: Iterable[Point]) -> Iterable[Point]:
    """A text such as "7" was stored as a number."""
    spelled = dict(_numbers_in_texts(source)) if source.run.stats.last_text else {}
    if not spelled:
        return points

    def restored() -> Iterator[Point]:
        for name, step, value in points:
            text = spelled.get((name, step))
            if text is None or not agree("", float(text), value, _AS_STORED):
                yield Point(name, step, value)
            elif source.backend.capabilities.holds_text:
                yield Point(name, step, source.backend.stored_value(name, text))

    return restored()


def _numbers_in_texts(source: ProjectedRun) -> Iterator[tuple[tuple[str, int], str]]:
    for entry in source.run.unfiltered or source.run.entries:
        for key, value in zip(entry.keys, entry.values):
            if isinstance(value, str):
                with suppress(ValueError):
                    float(value)
                    yield (source.names[key], entry.step), value


def earlier_names(source: ProjectedRun) -> dict[str, str]:
    """The tracker's names of series, each with the one that it had if it came from LLaMA-Factory's log."""
    keys = () if source.run.precision.is_exact else source.run.stats.keys
    return {
        source.names[key]: source.name_of(earlier)
        for key, earlier in LLAMA_FACTORY_NAMES.items()
        if key in keys and earlier not in keys
    }
