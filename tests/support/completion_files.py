"""TRL's files of sampled text."""

from pathlib import Path

import pyarrow
from helpers import ROOT
from pyarrow.parquet import write_table

GRPO_CHAT = ROOT / "examples" / "grpo-chat"


def save_completions(folder, step, **columns):
    rows = len(next(iter(columns.values()), [None]))
    path = Path(folder, "completions", f"completions_{step:05d}.parquet")
    path.parent.mkdir(parents=True, exist_ok=True)
    usual = {"step": [step] * rows, "prompt": ["count"] * rows, "completion": [f"up to {step}"] * rows}
    write_table(pyarrow.table(usual | columns), path)
    return path
