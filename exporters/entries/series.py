"""A run's series as `inspect`, measures and gates see them, with one meaning of NaN. Trackers get what was logged."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from exporters.entries.streams import distinct
from exporters.model import Entry, Run, Value
from exporters.trainer import SeriesKind, as_number, kind_of, number_or_text

_LEAST_SUDDEN_FALL = 0.1  # a loss that is learned down to 0 passes through smaller values first
# Not each reward function's own series, nor a deviation: TRL logs NaN there when a batch gives it nothing to measure.
_VITAL = re.compile(
    r"(eval_(.+_)?)?(loss|reward|kl|rewards/margins)"
    r"|grad_norm|embedding_loss|loss/(policy|value)_avg|objective/(kl|scores|rlhf_reward)"
)
_ALWAYS_MEASURED = ("reward", "kl")  # any other series that is null throughout may just be switched off


def series(run: Run) -> Iterator[Entry]:
    """The entries, unfiltered and without repeats. Text, a loss of 0 or a null that stands for NaN is NaN here.

    A renamed series is there under both names.
    """
    return distinct(_with_nan(run), run.stats.revisited)


def series_names(run: Run) -> list[str]:
    return list(dict.fromkeys([*run.stats.keys, *sorted(_null_series(run))]))


def loads_best_model(run: Run) -> bool:
    """Whether an evaluation after the summary is of the best model, and so no value of the last step."""
    # Without the training arguments, a best checkpoint is the only sign.
    return bool(run.params.get("load_best_model_at_end", "best_model_checkpoint" in run.results))


def non_finite_since(run: Run) -> dict[str, int]:
    """The losses, rewards and gradient norms that end in NaN or infinity, each with the step since when."""
    since: dict[str, int] = {}
    for entry in series(run) if _may_end_non_finite(run) else ():
        for place, key in _vital(entry.keys):
            if isinstance(value := entry.values[place], str):
                continue
            if math.isfinite(value):
                since.pop(key, None)
            else:
                since.setdefault(key, entry.step)
    return since


def _may_end_non_finite(run: Run) -> bool:
    """False for most runs, which saves a pass over their entries."""
    last, trained = run.stats.last_values, run.stats.last_trained
    return (
        any(_VITAL.fullmatch(key) for key in _null_series(run))
        or any(not math.isfinite(as_number(value) or 0) for key, value in last.items() if _VITAL.fullmatch(key))
        or (trained is not None and last["loss"] == 0 and _zero_hides_nan(trained.metrics, before=math.nan))
    )


@lru_cache(256)
def _vital(keys: tuple[str, ...]) -> list[tuple[int, str]]:
    return [(place, key) for place, key in enumerate(keys) if _VITAL.fullmatch(key)]


def _null_series(run: Run) -> set[str]:
    """The series whose nulls stand for NaN."""
    numeric = {*run.stats.keys, *_ALWAYS_MEASURED} - run.stats.last_text.keys()
    return {key for nulls in run.nulls for key in nulls.keys & numeric if kind_of(key) is SeriesKind.MEASURED}


def _with_nan(run: Run) -> Iterator[Entry]:
    null_series, texts = _null_series(run), run.stats.last_text
    known_keys, loss_place, has_texts = None, None, False
    last_loss: Value = 0
    for entry in run.unfiltered or run.entries:
        if entry.keys is not known_keys:
            known_keys = entry.keys
            loss_place = known_keys.index("loss") if "loss" in known_keys else None
            has_texts = not texts.keys().isdisjoint(known_keys)
        if has_texts:
            entry = entry._replace(values=tuple(map(number_or_text, entry.values)))
        if null_series:
            left_out = (key for nulls in run.nulls for key in nulls.of(entry.step, entry.keys) if key in null_series)
            entry = _set_to_nan(entry, list(left_out), run.renamed)
        if loss_place is not None:
            if entry.values[loss_place] == 0 and _zero_hides_nan(entry.metrics, last_loss):
                entry = _set_to_nan(entry, ["loss"], run.renamed)
            last_loss = entry.values[loss_place]
        yield entry


def _set_to_nan(entry: Entry, keys: list[str], renamed: Mapping[str, str]) -> Entry:
    if not keys:
        return entry
    metrics = entry.metrics | {name: math.nan for key in keys for name in (key, renamed.get(key, key))}
    return entry._replace(keys=tuple(metrics), values=tuple(metrics.values()))


def _zero_hides_nan(metrics: Mapping[str, Value], before: Value) -> bool:
    """True if a loss of 0 is the Trainer's mean of NaNs, which it leaves out. GRPO's loss can really be 0.

    The gradient norm shows which it is. Without one, it is a loss that fell to 0 at once, or stays there after that.
    """
    if (norm := as_number(metrics.get("grad_norm", ""))) is not None and not math.isinf(norm):
        return math.isnan(norm)
    return not isinstance(before, str) and (math.isnan(before) or before >= _LEAST_SUDDEN_FALL)
