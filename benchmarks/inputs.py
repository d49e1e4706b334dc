"""Generates state files shaped like those of TRL's GRPO trainer."""

import json
import random
import textwrap

_CLIP = [f"clip_ratio/{part}" for part in ("high_max", "high_mean", "low_mean", "low_min", "region_mean")]
_LENGTHS = [f"completions/{stat}_{kind}" for stat in ("max", "mean", "min") for kind in ("length", "terminated_length")]
_REWARDS = [f"rewards/{name}_reward/{stat}" for name in ("helpfulness", "safety") for stat in ("mean", "std")]
_MEASURED = ["grad_norm", "kl", "reward", "reward_std", *_REWARDS]


def entry(step, series, rng):
    values = {"epoch": step / 2863, "learning_rate": 5e-5, "loss": round(rng.random(), 4), "num_tokens": step * 12609.0}
    values |= {"completions/clipped_ratio": 0.0, "frac_reward_zero_std": 0.0} | dict.fromkeys(_CLIP, 0.0)
    values |= {key: rng.randrange(128_000) / 128 for key in _LENGTHS} | {key: rng.random() * 9 for key in _MEASURED}
    values |= {f"layers/{number}/norm": rng.random() for number in range(series - len(values))}
    return {**values, "step": step}


def write_state(path, entries, series=25, seed=0):
    """Laid out as the Trainer does it. A shorter file with the same seed is a beginning of a longer one."""
    rng = random.Random(seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        file.write(f'{{\n  "global_step": {entries},\n  "log_history": [\n')
        for step in range(1, entries + 1):
            text = json.dumps(entry(step, series, rng), indent=2, sort_keys=True)
            file.write(textwrap.indent(text, "    ") + (",\n" if step < entries else "\n"))
        file.write('  ],\n  "max_steps": 1000000,\n  "train_batch_size": 8\n}\n')
    return path
