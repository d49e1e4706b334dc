"""What measures add to a plain `inspect`."""

import sys
from pathlib import Path

from inputs import write_state

COMMAND = Path(sys.executable).with_name("trainer-replay")
MEASURES = ("--metric", "max(kl)", "--metric", "mean(reward,10)", "--sort", "reward")


def measures(bench):
    for runs, entries in ((1000, 50), (2, 5000), (2, 50_000)):
        root = bench.folder / f"sweep-{runs}-{entries}"
        for seed in range(runs):
            write_state(root / str(seed) / "trainer_state.json", entries, seed=seed)
        plain, _ = bench.median(lambda root=root: bench.process([COMMAND, "inspect", root], None, True))
        ours, megabytes = bench.median(
            lambda root=root: bench.process([COMMAND, "inspect", root, *MEASURES], None, True)
        )
        print(f"three measures, {runs:,} runs of {entries:,}: {ours / plain:.2f}x {plain:.1f} s, {megabytes:.0f} MB")
