"""What we know of the Trainer: its kinds of entries and series, the axes, and the arguments that decide a training.

It imports nothing of ours, since `--help` reads the axes.
"""

import re
from collections.abc import Collection
from enum import IntEnum, auto
from functools import lru_cache
from typing import NamedTuple

EPOCH = "epoch"
TOKENS = "tokens_seen"  # which we derive from the counters
LOGGED_TOKENS = TOKENS + "_logged"  # where a file's own tokens_seen goes when we derive the axis
TOKEN_COUNTERS = ("num_input_tokens_seen", "num_tokens", "total_tokens", "tokens/total")  # best first
SUMMARY_KEYS = ("train_loss", "train_runtime", "train_samples_per_second", "train_steps_per_second", "total_flos")
LOG_FILE_NAMES = {"learning_rate": "lr"}  # the Trainer's names, each with the one that a log may have
# The same for LLaMA-Factory's log alone. Earlier releases exported these under the log's names.
LLAMA_FACTORY_NAMES = {"rewards/accuracies": "accuracy", "num_input_tokens_seen": "total_tokens"}


class Axis(NamedTuple):
    """A series that can stand in for the step, in charts and in `--at`."""

    key: str
    unit: str
    plural: str  # its values, in a sentence
    steps_per_unit: int  # in a companion run, whose steps are whole numbers
    step_unit: str  # what such a step is
    is_count: bool = False  # one says "400 tokens", but "epoch 2"
    log_decimals: int | None = None  # to which some logs round it


AXES = {
    "epoch": Axis(EPOCH, "epoch", "epochs", 1000, "thousandths of an epoch", log_decimals=2),
    "tokens": Axis(TOKENS, "token", "token counts", 1, "tokens", is_count=True),
}
AXIS_NAMES = ("step", *AXES)
AXIS_CHOICES = f"{', '.join(AXIS_NAMES[:-1])} or {AXIS_NAMES[-1]}"
AXIS_KEYS = {name: axis.key for name, axis in AXES.items()}

MODEL_NAMES = ("_name_or_path", "base_model_name_or_path")
_MODEL_SHAPE = ("hidden_size", "n_embd", "d_model", "num_hidden_layers", "n_layer")
# Those that sweeps vary, that can leave the first steps alike, and that a resume keeps. A job may change the batch
# size, the number of steps and the paths. Records store their checksums in this order, so a new one goes at the end.
DECIDING_ARGUMENTS = (
    *("learning_rate", "lr_scheduler_type", "warmup_steps", "warmup_ratio", "seed", "data_seed", "weight_decay"),
    *("max_grad_norm", "adam_beta1", "adam_beta2", "adam_epsilon", "label_smoothing_factor", "neftune_noise_alpha"),
    *("beta", "epsilon", "epsilon_high", "num_iterations", "lora_alpha", "lora_dropout", "model_type", *_MODEL_SHAPE),
)
OFF_IF_NULL = ("neftune_noise_alpha",)  # any other argument that is null is unknown
# A fingerprint's `traits`. Stored records and run ids rest on these names and their order.
CHECKSUMMED_ARGUMENTS = ("learning_rate", "seed", "model_type", *MODEL_NAMES, *_MODEL_SHAPE)


class SeriesKind(IntEnum):
    MEASURED = auto()  # a loss, a reward, a gradient norm: only one training has these values
    SCHEDULED = auto()  # the epoch and the learning rate: unrelated trainings share them
    COUNTER = auto()  # of tokens or episodes: shared too, and a resume may start it again
    TIMING = auto()  # only one process has these values
    IGNORED = auto()  # derived by us, or a reading that differs from rank to rank


_KINDS = {  # the first that matches counts
    SeriesKind.IGNORED: rf"^{TOKENS}$|speed|throughput|memory",
    SeriesKind.TIMING: r"(runtime|_per_second|step_time)$",
    SeriesKind.SCHEDULED: r"(^|[_/])(epoch|learning_rate|lr|global_step)$",
    SeriesKind.COUNTER: r"(num_tokens|total_tokens|tokens/total|tokens/trainable|tokens_seen|total_flos|episode)$",
}
_EVALUATION_PREFIXES = ("eval_", "test_", "predict_")
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE | re.ASCII)


@lru_cache(4096)
def kind_of(key: str) -> SeriesKind:
    return next((kind for kind, pattern in _KINDS.items() if re.search(pattern, key)), SeriesKind.MEASURED)


@lru_cache(4096)
def is_timing(key: str) -> bool:
    """True if the series is a duration or a rate, which each process measures for itself."""
    return bool(re.search(_KINDS[SeriesKind.TIMING], key))


def is_training(keys: Collection[str]) -> bool:
    """True if an entry with these keys has the training loss."""
    return "loss" in keys


def is_evaluated(key: str) -> bool:
    """True if the series is one of an evaluation."""
    return key.startswith(_EVALUATION_PREFIXES)


def is_summary(keys: Collection[str], train_loss_suffices: bool = False) -> bool:
    """True if an entry with these keys is the summary that ends `train()`.

    Some scripts log a `train_loss` of their own at every step, so only a history's first suffices without a runtime.
    Other entries can have the `train_runtime` so far.
    """
    if "train_loss" in keys:
        return "train_runtime" in keys or train_loss_suffices
    return "train_runtime" in keys and not is_training(keys) and not any(key.startswith("eval_") for key in keys)


@lru_cache(256)
def training_keys(keys: tuple[str, ...]) -> frozenset[str]:
    """The series that an entry measured of the training itself. Empty for an evaluation, whatever else that logs."""
    is_evaluation = any(map(is_evaluated, keys))
    if is_evaluation and "learning_rate" not in keys and not is_training(keys):
        return frozenset()
    return frozenset(key for key in keys if kind_of(key) is SeriesKind.MEASURED)


def as_number(value: float | str) -> float | None:
    """A logged value as a number. None for a text, unless it spells NaN or infinity, as strict JSON has to."""
    if not isinstance(value, str):
        return value
    return float(value) if _NOT_FINITE.fullmatch(value) else None


def number_or_text(value: float | str) -> float | str:
    """Like `as_number`, but any other text stays as it is."""
    return value if (number := as_number(value)) is None else number
