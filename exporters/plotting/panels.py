"""Which series go on which panel."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from exporters.entries.series import series_names
from exporters.errors import UsageError
from exporters.measuring.measures import no_such_series
from exporters.model import Run
from exporters.support.globs import any_matches
from exporters.support.redact import scrub
from exporters.trainer import SUMMARY_KEYS, SeriesKind, as_number, kind_of, training_keys

MOST_PANELS = 24

# A panel's title, and the names that trainers and TRL versions have for its series.
_REWARD = {"reward": ("reward", "objective/rlhf_reward", "objective/scores")}
_LOSS = {"loss": ("loss", "loss/policy_avg")}
_GRADIENT_NORM = {"gradient norm": ("grad_norm",)}
_OF_RL = {
    **_REWARD,
    "KL": ("kl", "objective/kl"),
    "completion length": ("completions/mean_length", "completion_length"),
    "entropy": ("entropy", "objective/entropy"),
    **_LOSS,
    **_GRADIENT_NORM,
}
_MARGIN = {"margin": ("rewards/margins", "margin")}
_OF_PREFERENCES = {"accuracy": ("rewards/accuracies", "accuracy"), **_MARGIN, **_LOSS}
_OF_THE_OPTIMIZER = {"learning rate": ("learning_rate",), **_GRADIENT_NORM}


class Panel(NamedTuple):
    title: str
    keys: list[list[str]]  # for each run, the series that it has there


def choose_panels(runs: Sequence[Run], patterns: Sequence[str]) -> list[Panel]:
    """A panel for each series that a pattern matches. Without patterns, the usual ones for each kind of run."""
    numeric = [_numeric_series(run) for run in runs]
    chosen = [_matching(keys, patterns) if patterns else _usual(keys) for keys in numeric]
    titles = list(dict.fromkeys(title for panels in chosen for title in panels))
    known = dict.fromkeys(key for keys in numeric for key in keys)
    for pattern in patterns:
        if not any_matches(titles, [pattern]):
            raise UsageError(scrub(no_such_series(pattern, known)))
    order = patterns or (list(_OF_RL) if "reward" in titles else [])
    titles.sort(key=lambda title: [not any_matches([title], [each]) for each in order])
    return [Panel(title, [panels.get(title, []) for panels in chosen]) for title in titles]


def is_evaluation(key: str) -> bool:
    return kind_of(key) is SeriesKind.MEASURED and not training_keys((key,))


def _numeric_series(run: Run) -> list[str]:
    texts = {key for key, value in run.stats.last_values.items() if as_number(value) is None}
    return [key for key in series_names(run) if key not in run.omitted and key not in texts]


def _matching(keys: Sequence[str], patterns: Sequence[str]) -> dict[str, list[str]]:
    return {key: [key] for key in keys if any_matches([key], patterns)}


def _usual(keys: Sequence[str]) -> dict[str, list[str]]:
    if _present(_REWARD, keys):
        return _present(_OF_RL, keys)
    if _present(_MARGIN, keys):
        return _present(_OF_PREFERENCES, keys)
    loss = _present(_LOSS, keys)
    measured = [key for key in keys if kind_of(key) is SeriesKind.MEASURED and key not in SUMMARY_KEYS]
    others = [key for key in measured if key not in (*loss.get("loss", ()), "grad_norm")]
    shown = filter(is_evaluation, others) if loss else others
    return {**loss, **{key: [key] for key in shown}, **_present(_OF_THE_OPTIMIZER, keys)}


def _present(panels: Mapping[str, Sequence[str]], keys: Collection[str]) -> dict[str, list[str]]:
    """The panels that a run has series for: of the training, and of its evaluations."""

    def own(names: Sequence[str]) -> Iterator[str]:
        for prefix in ("", "eval_"):
            yield from [prefix + name for name in names if prefix + name in keys][:1]

    return {title: found for title, names in panels.items() if (found := list(own(names)))}
