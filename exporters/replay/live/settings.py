"""What the hyper-parameters of a source and of a live run say about the two. A tracker may hold them as text."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

# Those that sweeps vary and a resume keeps. Only numbers, since each tracker spells the rest in its own way.
_DECISIVE = (
    *("learning_rate", "seed", "data_seed", "weight_decay", "warmup_steps", "warmup_ratio", "max_grad_norm"),
    *("per_device_train_batch_size", "gradient_accumulation_steps", "adam_beta1", "adam_beta2", "adam_epsilon"),
    *("label_smoothing_factor", "beta", "hidden_size", "n_embd", "d_model", "num_hidden_layers", "n_layer"),
)


class Settings:
    """Parsed once, since a source is held against many live runs."""

    def __init__(self, params: Mapping[str, Any]) -> None:
        self.folder = str(params.get("output_dir") or "")
        self._numbers = {name: number for name in _DECISIVE if (number := _number(params.get(name))) is not None}

    def differ_from(self, other: Settings) -> bool:
        ours, theirs = self._numbers, other._numbers
        return ours != theirs and any(not math.isclose(ours[name], theirs[name]) for name in ours if name in theirs)

    def same_folder(self, other: Settings) -> bool | None:
        """None unless both sides know their output folder."""
        return self.folder == other.folder if self.folder and other.folder else None


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None
