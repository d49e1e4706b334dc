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


def settings_differ(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    pairs = ((_number(ours.get(name)), _number(theirs.get(name))) for name in _DECISIVE)
    return any(one is not None and other is not None and not math.isclose(one, other) for one, other in pairs)


def same_folder(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool | None:
    """None unless both sides know their output folder."""
    one, other = ours.get("output_dir"), theirs.get("output_dir")
    return str(one) == str(other) if one and other else None


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None
