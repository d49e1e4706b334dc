"""What it costs to keep many checkpoints of one run."""

import subprocess
import sys
from pathlib import Path

import psutil

from exporters.reader.runs.clock import Anchor
from exporters.reader.scanner import Scanner

_CLOSING = '\n  ],\n  "max_steps": 1000000,\n  "train_batch_size": 8\n}\n'


def saving(whole, folder, every):
    """Saves the beginnings of a history as checkpoints, one at each turn."""
    entries = whole.read_text().partition('"log_history": [\n')[2].removesuffix(_CLOSING).split(",\n    {")
    for step in range(every, len(entries) + 1, every):
        path = folder / f"checkpoint-{step}" / "trainer_state.json"
        path.parent.mkdir(parents=True)
        history = ",\n    {".join(entries[:step])
        path.write_text(f'{{\n  "global_step": {step},\n  "log_history": [\n{history}{_CLOSING}')
        path.with_name("config.json").write_text(str({f"field_{n}": n for n in range(150)}).replace("'", '"'))
        yield path


def kept_checkpoints(bench):
    *_, last = saving(bench.state(5000), bench.folder / "kept", every=50)

    def cpu_seconds(source):
        return bench.cpu_seconds("export", bench.place("tensorboard"), source)

    alone, kept = bench.median(lambda: (cpu_seconds(last), cpu_seconds(bench.folder / "kept")))
    print(f"100 checkpoints, 5,000 entries: the last alone {alone:.2f} s of CPU, all {kept:.2f} s, {kept / alone:.2f}x")


def long_watch(bench):
    """The reader of a watch, in a process of its own, with a look after each checkpoint."""
    for every in 2000, 10:
        saved, watched = bench.folder / f"saved-{every}", bench.folder / f"watched-{every}"
        checkpoints = [path.parent for path in saving(bench.state(2000), saved, every)]
        subprocess.run([sys.executable, __file__, watched, *checkpoints], check=True)


def _watch(folder, *checkpoints):
    folder.mkdir()
    scanner, process = Scanner([str(folder)], None, Anchor(), salvage=False), psutil.Process()
    for number, checkpoint in enumerate(checkpoints, 1):
        checkpoint.rename(folder / checkpoint.name)
        [run], errors = scanner.scan()
        assert not errors
        if number in (20, len(checkpoints)):
            held = f"{process.memory_info().rss / 1e6:.1f} MB, {process.num_fds()} descriptors"
            print(f"watch, at checkpoint {number} with {run.stats.entries:,} entries: {held}")


if __name__ == "__main__":
    _watch(*map(Path, sys.argv[1:]))
