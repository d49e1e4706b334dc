"""Runs that start alike, as those of a sweep do, against runs that have nothing in common."""

import json
import os
import random

from inputs import entry

RUNS, ENTRIES = 2000, 20


def write_runs(root, shared_entries, runs=RUNS):
    for seed in range(runs):
        common, own = random.Random("common"), random.Random(seed)
        history = [entry(step, 25, common if step <= shared_entries else own) for step in range(1, ENTRIES + 1)]
        (root / f"run-{seed}").mkdir(parents=True)
        state = {"global_step": ENTRIES, "log_history": history, "max_steps": ENTRIES}
        (root / f"run-{seed}" / "trainer_state.json").write_text(json.dumps(state, indent=2))
    return root


def sweep(bench):
    unrelated, alike = write_runs(bench.folder / "unrelated", 0), write_runs(bench.folder / "alike", 5)

    def twice(root):
        place = bench.place("tensorboard")
        seconds = [bench.export(place, [root])[0] for _ in range(2)]
        assert len(os.listdir(place[1])) == RUNS
        return seconds

    medians = bench.median(lambda: twice(unrelated) + twice(alike))
    for work, theirs, ours in zip(("first", "unchanged"), medians[:2], medians[2:]):
        print(f"sweep, {RUNS:,} runs, {work}: unrelated {theirs:.1f} s, alike {ours:.1f} s, {ours / theirs:.2f}x")
