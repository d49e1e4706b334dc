"""What `--replace` and `remove` cost in TensorBoard at ten times the runs."""

import os

from sweep import write_runs

SIZES, LIMIT = (400, 4000), 12


def removal(bench):
    for kind, shared_entries in (("unrelated", 0), ("alike", 5)):
        few, many = (_cpu_seconds(bench, runs, shared_entries) for runs in SIZES)
        for work, small, large in zip(("--replace", "remove"), few, many):
            times = f"{small:.1f} s of CPU for {SIZES[0]:,}, {large:.1f} s for {SIZES[1]:,}"
            print(f"{work}, {kind} runs: {times}, {large / small:.1f}x (at most {LIMIT}x)")


def _cpu_seconds(bench, runs, shared_entries):
    root = write_runs(bench.folder / f"removal-{runs}-{shared_entries}", shared_entries, runs)

    def replace_and_remove():
        place = _, where, _ = bench.place("tensorboard")
        bench.export(place, [root])
        names = set(os.listdir(where))
        replaced = bench.cpu_seconds("export", place, root, "--replace")
        assert len(names) == runs and set(os.listdir(where)) == names
        removed = bench.cpu_seconds("remove", place, root, "--yes")
        assert not os.listdir(where)
        return replaced, removed

    return bench.median(replace_and_remove)
