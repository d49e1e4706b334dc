"""Made-up histories, and the files that a Trainer would leave of them, written without torch or any of our code.

A history is a list of (step, metrics). A variant is the same step, trained again or by a sibling in a sweep.
"""

import io
import json
import os
import pickle
import random
import struct
import zipfile
from pathlib import Path

import google_crc32c
import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.types_pb2 import DT_STRING

START = 1_740_000_000  # February 2025
DAY = 86_400
SECONDS_A_STEP = 10


def sft(step, variant=0):
    return {
        "loss": round(3 - 0.0213 * step + 0.0031 * variant, 4),
        "grad_norm": 1 + step / 64 + variant / 16,
        "learning_rate": 1e-4 - step * 1e-7,
        "epoch": step / 100,
    }


def grpo(step, variant=0):
    """With TRL's defaults, transformers 4 logs a loss of 0.0 at every step."""
    rng = random.Random(step * 10_000 + variant)
    return {
        "loss": 0.0,
        "grad_norm": rng.random(),
        "learning_rate": 1e-6,
        "reward": rng.random(),
        "reward_std": rng.random(),
        "epoch": step / 100,
    }


def setfit(step, variant=0):
    """No series is called `loss`."""
    return {"embedding_loss" if key == "loss" else key: value for key, value in sft(step, variant).items()}


def evaluations(step, variant=0):
    return {"eval_loss": 1.6266 + step / 1e6 + variant, "eval_runtime": 2.4936 + step / 997, "epoch": step / 100}


def sibling(step, variant=0):
    """All variants are alike up to step 30."""
    return sft(step, variant * 20 if step > 30 else 0)


def unrelated(number):
    """Each number gives a training that shares no loss with the others."""
    return lambda step, variant=0: sft(step) | {"loss": round(1 + random.Random(number * 10**6 + step).random(), 4)}


def attempt(resumed_at, last_step, metrics=sft, variant=0, every=10):
    """What one call of `train()` logs."""
    return [(step, metrics(step, variant)) for step in range(resumed_at + every, last_step + 1, every)]


def summary(step, runtime=612.3456):
    """The entry that closes a finished training, as a history to add to another."""
    speeds = {"train_runtime": runtime, "train_samples_per_second": 1.5, "train_steps_per_second": 0.1}
    return [(step, speeds | {"total_flos": 1e9, "train_loss": 2.5, "epoch": step / 100})]


def curve(history, key):
    return [(step, metrics[key]) for step, metrics in history if key in metrics]


def approximate_curve(history, key):
    """Equal to one that was stored as float32."""
    return [(step, pytest.approx(value)) for step, value in curve(history, key)]


def days_late(runs):
    """0 for each run that an event file from START dates. The others are dated by their files, which are new."""
    return [round((run.start_ms / 1000 - START) / DAY) for run in runs]


def training_args(**changed):
    return {"output_dir": "out", "learning_rate": 1e-4, "seed": 42, "logging_steps": 10, "max_steps": 100} | changed


def write_state(folder, history, **args):
    """Writes trainer_state.json and training_args.bin, and returns the folder."""
    entries = [metrics | {"step": step} for step, metrics in history]
    planned = args.get("max_steps", 100)
    state = {"global_step": history[-1][0], "max_steps": planned, "logging_steps": 10, "log_history": entries}
    write_file(Path(folder, "trainer_state.json"), json.dumps(state, indent=2))
    write_file(Path(folder, "training_args.bin"), pickled_args(training_args(**args)))
    return Path(folder)


def timed(history, began):
    """Each entry as (time, step, metrics), for an attempt that began ten steps before its first entry."""
    resumed_at = history[0][0] - 10
    return [(began + SECONDS_A_STEP * (step - resumed_at), step, metrics) for step, metrics in history]


def write_events(folder, history, began=START, **args):
    content = event_file(began, training_args(**args), timed(history, began))
    return write_file(Path(folder, f"events.out.tfevents.{began}.node.{began % 9973}.0"), content)


def write_console(path, history, version=4, max_steps=100):
    """With progress bars, as that major version of transformers prints it."""
    lines = (
        progress_bar(step, max_steps) + above_bar(printed(metrics, version), step, max_steps)
        for step, metrics in history
    )
    return write_file(path, progress_bar(0, max_steps) + "".join(lines) + "\n")


def write_file(path, content, modified=None):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    if modified is not None:
        os.utime(path, (modified, modified))
    return path


def pickled_args(args):
    """As torch.save writes a TrainingArguments."""
    fields = pickle.dumps(args, 2)[2:-1]
    pickled = b"\x80\x02ctransformers.training_args\nTrainingArguments\n)\x81" + fields + b"b."
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("training_args/data.pkl", pickled)
        archive.writestr("training_args/version", "3\n")
    return content.getvalue()


def tag_of(key):
    return "eval/" + key.removeprefix("eval_") if key.startswith("eval_") else "train/" + key


def event_file(began, args, timed_entries):
    """As the Trainer's callback writes it: the arguments as text, and then an event for each value."""
    text = Event(wall_time=began + 0.003)
    value = text.summary.value.add(tag="args/text_summary")
    value.metadata.plugin_data.plugin_name = "text"
    value.tensor.dtype = DT_STRING
    value.tensor.tensor_shape.dim.add(size=1)
    value.tensor.string_val.append(json.dumps(args, indent=2).encode())

    records = [record(Event(wall_time=began, file_version="brain.Event:2")), record(text)]
    for time, step, metrics in timed_entries:
        for number, (key, scalar) in enumerate(metrics.items()):
            event = Event(wall_time=time + number * 2e-5, step=step)
            event.summary.value.add(tag=tag_of(key), simple_value=scalar)
            records.append(record(event))
    return b"".join(records)


def record(event):
    """TensorBoard's own writer computes the checksums in Python, which is too slow for long files."""
    data = event.SerializeToString()
    size = struct.pack("<Q", len(data))
    return size + masked_checksum(size) + data + masked_checksum(data)


def masked_checksum(data):
    checksum = google_crc32c.value(data)
    return struct.pack("<I", ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def progress_bar(done, total):
    return f"\r{100 * done // total:3d}%|{'█' * (10 * done // total):10}| {done}/{total} [00:10<00:20,  2.00s/it]"


def above_bar(line, done, total):
    """tqdm wipes its bar, prints the line and draws the bar again."""
    return f"\r{' ' * 50}\r{line}\n{progress_bar(done, total)}"


def printed(metrics, version=4, has_bars=True):
    shown = {key: value for key, value in metrics.items() if key != "total_flos"}
    if version == 5:
        return str({key: f"{value:.4g}" if isinstance(value, float) else value for key, value in shown.items()})
    return str(shown | {"epoch": round(shown["epoch"], 2)} if has_bars else shown)
