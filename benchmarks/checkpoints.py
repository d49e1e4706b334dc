"""What it costs to keep many checkpoints of one run."""

import gc
import resource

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
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        bench.export(bench.place("tensorboard"), [source])
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    alone, kept = bench.median(lambda: (cpu_seconds(last), cpu_seconds(bench.folder / "kept")))
    print(f"100 checkpoints, 5,000 entries: the last alone {alone:.2f} s of CPU, all {kept:.2f} s, {kept / alone:.2f}x")


def long_watch(bench):
    """The reader of a watch, in this process, with a look after each checkpoint."""
    folder = bench.folder / "watched"
    scanner, process, held = Scanner([str(folder)], None, Anchor(), salvage=False), psutil.Process(), {}
    for number, _ in enumerate(saving(bench.state(2000), folder, every=10), 1):
        [run], errors = scanner.scan()
        assert run.stats.entries == number * 10 and not errors
        if number in (20, 200):
            gc.collect()
            held[number] = f"{process.memory_info().rss / 1e6:.1f} MB and {process.num_fds()} descriptors"
    print(f"watch, 2,000 entries: after 20 checkpoints {held[20]}, after 200 {held[200]}")
