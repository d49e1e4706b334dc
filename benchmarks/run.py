"""Times `trainer-replay export` against the usual loop, as whole processes, and reads both back.

python benchmarks/run.py [--runs N] [PART...]
"""

import argparse
import compileall
import itertools
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from inputs import write_state
from plot import plot
from removal import removal
from sweep import sweep

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "tests" / "support"))
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", WANDB_ERROR_REPORTING="false")
os.environ.update(WANDB__DISABLE_STATS="true", WANDB__STATS_COREWEAVE_METADATA_BASE_URL="http://127.0.0.1:9")

from checkpoints import kept_checkpoints, long_watch  # noqa: E402
from completions import completions  # noqa: E402
from event_files import event_files  # noqa: E402
from loopback import mlflow_server  # noqa: E402
from measures import measures  # noqa: E402
from remote import remote  # noqa: E402
from wandb_server import ENTITY, WandbServer  # noqa: E402

COMMAND = str(Path(sys.executable).with_name("trainer-replay"))


class Bench:
    def __init__(self, folder, runs, stack):
        self.folder, self.runs, self.stack = folder, runs, stack
        self.numbers = itertools.count()
        self.servers = {}

    def state(self, entries, series=25, seed=0):
        path = self.folder / f"input-{entries}-{series}-{seed}" / "trainer_state.json"
        return path if path.exists() else write_state(path, entries, series, seed)

    def server(self, kind):
        if kind not in self.servers:
            server = WandbServer() if kind == "wandb" else mlflow_server(self.folder)
            self.servers[kind] = self.stack.enter_context(server)
        return self.servers[kind]

    def place(self, kind):
        """A new, empty destination: the tracker, WHERE, and the environment."""
        name = f"out-{next(self.numbers)}"
        if kind == "wandb":
            self.server(kind).runs.clear()
            self.server(kind).requests.clear()
            return kind, ENTITY, {**self.server(kind).environment, "WANDB_PROJECT": name}
        if kind == "tensorboard":
            return kind, str(self.folder / name), {}
        uri = self.server(kind) if kind == "mlflow-server" else f"sqlite:///{self.folder / name}.db"
        return "mlflow", uri, {"MLFLOW_EXPERIMENT_NAME": name}

    def process(self, command, environment=None, watch_memory=False):
        """Wall seconds, and the sum of the peak resident megabytes of the process and its children."""
        start, peaks = time.perf_counter(), {}
        with tempfile.TemporaryFile() as output:
            env = os.environ | (environment or {})
            child = subprocess.Popen(list(map(str, command)), cwd=self.folder, env=env, stdout=output, stderr=output)
            while watch_memory and child.poll() is None:
                with suppress(psutil.Error, OSError, IndexError):
                    for each in (psutil.Process(child.pid), *psutil.Process(child.pid).children(recursive=True)):
                        status = Path(f"/proc/{each.pid}/status").read_text()
                        peaks[each.pid] = int(status.split("VmHWM:")[1].split()[0]) / 1000
                time.sleep(0.05)
            failed = child.wait()
            seconds = time.perf_counter() - start
            output.seek(0)
            assert not failed, output.read().decode()
        return seconds, sum(peaks.values())

    def export(self, place, sources, watch_memory=False):
        tracker, where, environment = place
        return self.process([COMMAND, "export", *sources, "--to", f"{tracker}={where}"], environment, watch_memory)

    def cpu_seconds(self, command, place, *arguments):
        """The user and system time of one of our commands, which other work on the machine affects little."""
        tracker, where, environment = place
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        self.process([COMMAND, command, *arguments, "--to", f"{tracker}={where}"], environment)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    def count(self, place):
        """The source's values in the tracker, by the tracker's own reader."""
        tracker, where, environment = place
        if tracker == "wandb":
            rows = (row for run in self.server(tracker).runs_in(environment["WANDB_PROJECT"]) for row in run.rows)
            return sum(is_logged(key) for row in rows for key in row)
        if tracker == "tensorboard":
            from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

            [folder] = Path(where).iterdir()
            events = EventAccumulator(str(folder), {"scalars": 0}).Reload()
            return sum(len(events.Scalars(tag)) for tag in events.Tags()["scalars"] if is_logged(tag))
        from mlflow import MlflowClient

        client = MlflowClient(where)
        [run] = client.search_runs([client.get_experiment_by_name(environment["MLFLOW_EXPERIMENT_NAME"]).experiment_id])
        return sum(len(client.get_metric_history(run.info.run_id, key)) for key in run.data.metrics if is_logged(key))

    def median(self, measure):
        results = [measure() for _ in range(self.runs)]
        return [statistics.median(column) for column in zip(*results)]

    def against_loop(self, kind, sources, points, floor):
        def both():
            place = tracker, where, environment = self.place(kind)
            theirs, _ = self.process([sys.executable, HERE / "loops.py", tracker, where, *sources], environment)
            assert self.count(place) == points
            ours, _ = self.export(place := self.place(kind), sources)
            assert self.count(place) == points
            return theirs, ours

        theirs, ours = self.median(both)
        print(
            f"{kind}, {points:,} points: loop {theirs:.1f} s, ours {ours:.2f} s, {theirs / ours:.1f}x (floor {floor}x)"
        )


def is_logged(key):
    return not key.startswith("_") and not key.endswith(("tokens_seen", "global_step"))


def tensorboard(bench):
    bench.against_loop("tensorboard", [bench.state(15_000)], 375_000, 40)


def mlflow_sqlite(bench):
    bench.against_loop("mlflow-sqlite", [bench.state(1500)], 37_500, 3)


def mlflow_on_server(bench):
    bench.against_loop("mlflow-server", [bench.state(1500)], 37_500, 4)


def wandb(bench):
    bench.server("wandb").delay = 0.05
    bench.against_loop("wandb", [bench.state(140, seed=seed) for seed in range(40)], 140_000, 3.5)
    print(f"wandb, 40 runs: {len(bench.server('wandb').queries()) / 40:.1f} GraphQL requests a run (at most 8)")
    bench.against_loop("wandb", [bench.state(15_000)], 375_000, 1.3)
    bench.server("wandb").delay = 0


def wandb_memory(bench):
    for entries in (15_000, 150_000):
        path = bench.state(entries)
        seconds, megabytes = bench.median(lambda path=path: bench.export(bench.place("wandb"), [path], True))
        print(f"wandb, {entries:,} entries: {seconds:.1f} s, {megabytes:.0f} MB")


def memory(bench):
    for entries in (15_000, 150_000):
        path = bench.state(entries)
        _, ours = bench.median(lambda path=path: bench.export(bench.place("tensorboard"), [path], True))
        _, theirs = bench.process([sys.executable, "-c", f"import json; json.load(open({str(path)!r}))"], None, True)
        print(f"memory, {path.stat().st_size / 1e6:.0f} MB file: json.load {theirs:.0f} MB, ours {ours:.0f} MB")


def verify(bench):
    path = bench.state(150_000)

    def both():
        place = tracker, where, _ = bench.place("tensorboard")
        exported, _ = bench.export(place, [path], True)
        return exported, *bench.process([COMMAND, "verify", path, "--to", f"{tracker}={where}"], None, True)

    exported, verified, megabytes = bench.median(both)
    size = path.stat().st_size / 1e6
    print(f"verify, {size:.0f} MB file: {verified:.1f} s, {verified / exported:.1f}x the export, {megabytes:.0f} MB")


def start_up(bench):
    bare, ours = (
        statistics.median(bench.process(command)[0] for _ in range(21))
        for command in ([sys.executable, "-c", "pass"], [COMMAND, "--help"])
    )
    print(f"--help: {ours * 1000:.0f} ms, {ours / bare:.1f}x a bare Python's {bare * 1000:.0f} ms")


def scaling(bench):
    for kind, entries in (("tensorboard", 15_000), ("mlflow-sqlite", 1500), ("wandb", 1500)):
        wide = entries // 20
        for length, series in ((entries, 25), (entries * 10, 25), (wide, 200), (wide, 2000)):
            path = bench.state(length, series)
            seconds, megabytes = bench.median(lambda: bench.export(bench.place(kind), [path], True))  # noqa: B023
            each = seconds / (length * series) * 1e6
            print(
                f"{kind}, {length:,} entries of {series:,}: {seconds:.1f} s, {each:.1f} us a point, {megabytes:.0f} MB"
            )


def again(bench):
    for kind, entries in (("tensorboard", 15_000), ("mlflow-sqlite", 1500), ("wandb", 15_000)):

        def three(kind=kind, entries=entries):
            place, sizes = bench.place(kind), (entries, entries, entries + entries // 100)
            seconds = [bench.export(place, [bench.state(size)])[0] for size in sizes]
            assert bench.count(place) == sizes[-1] * 25
            return seconds

        first, second, append = bench.median(three)
        print(f"{kind}, {entries:,} entries: first {first:.2f} s, unchanged {second:.2f} s, 1% more {append:.2f} s")


def archive(bench):
    for runs in (100, 1000):
        root = bench.folder / f"archive-{runs}"
        for seed, entries in itertools.product(range(runs), range(10, 60, 10)):
            write_state(root / f"run-{seed}" / f"checkpoint-{entries}" / "trainer_state.json", entries, seed=seed)

        def twice(root=root, runs=runs):
            place = bench.place("tensorboard")
            seconds = [bench.export(place, [root])[0] for _ in range(2)]
            assert len(os.listdir(place[1])) == runs
            return seconds

        first, second = bench.median(twice)
        print(f"archive, {runs:,} runs of 5 checkpoints: first {first:.1f} s, unchanged {second:.1f} s")


PARTS = {
    part.__name__: part
    for part in (
        tensorboard,
        mlflow_sqlite,
        mlflow_on_server,
        wandb,
        wandb_memory,
        memory,
        verify,
        start_up,
        scaling,
        again,
        archive,
        sweep,
        removal,
        plot,
    )
}
PARTS |= {part.__name__: part for part in (event_files, measures, kept_checkpoints, long_watch, remote, completions)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--runs", type=int, default=3, help="report the median of this many")
    arguments = parser.parse_args()
    # As pip does. Under PYTHONDONTWRITEBYTECODE an editable install would be compiled at every start.
    compileall.compile_dir(HERE.parent / "exporters", quiet=1)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as servers:
        bench = Bench(Path(scratch), arguments.runs, servers)
        for name in arguments.parts or PARTS:
            PARTS[name](bench)
