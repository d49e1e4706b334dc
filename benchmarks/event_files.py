"""What it costs that a state has its event file beside it."""

import json
import sys

from trainer_files import START, event_file, training_args

FEW_SERIES = ("loss", "grad_norm", "learning_rate", "reward", "epoch")


def with_event_file(folder, entries):
    """As the Trainer's callback logs them, with the epoch last."""
    metrics = (dict(sorted(entry.items(), key=lambda pair: pair[0] == "epoch")) for entry in entries)
    timed = ((START + each["step"], each.pop("step"), each) for each in metrics)
    (folder / "runs").mkdir(parents=True)
    (folder / "runs" / f"events.out.tfevents.{START}.node.1.0").write_bytes(event_file(START, training_args(), timed))
    (folder / "trainer_state.json").write_text(json.dumps({"log_history": entries}, indent=2, sort_keys=True))
    return folder


def event_files(bench):
    def processor_seconds(source):
        return bench.cpu_seconds("export", bench.place("tensorboard"), source)

    folder = with_event_file(bench.folder / "with-events", json.loads(bench.state(15_000).read_text())["log_history"])
    alone, both = bench.median(lambda: (processor_seconds(folder / "trainer_state.json"), processor_seconds(folder)))
    print(f"375,000 points with their event file: {both:.2f} s, {both / alone:.1f}x the state's {alone:.2f} s")

    entries = [{"step": step} | dict.fromkeys(FEW_SERIES, 1 + step / 300_001) for step in range(1, 300_001)]
    folder = with_event_file(bench.folder / "long-with-events", entries)
    check = "import sys, exporters; assert exporters.read(sys.argv[1])[0].results['clock'] == 'from event files'"
    bench.process([sys.executable, "-c", check, bench.folder / "with-events"])
    _, megabytes = bench.export(bench.place("tensorboard"), [folder], watch_memory=True)
    print(f"300,000 entries of {len(FEW_SERIES)} series with their event file: {megabytes:.0f} MB")
