"""Inputs for the tests, and the command as a user runs it."""

import argparse
import json
import os
import pickle
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import exporters

ROOT = Path(__file__).parents[2]
TORCH_PYTHON = ROOT / ".venv-torch" / "bin" / "python"
EXAMPLE = ROOT / "examples" / "tiny-gpt2"
RUNS = ROOT / "tests" / "runs"
ODD = RUNS / "odd"
RESUMED = RUNS / "resumed"
TOKEN = "hf_" + "plantedPLANTED" * 3


def history(steps, parts_at=None):
    """Every value is exact in float32."""
    return [
        {"step": step, "epoch": step / 64, "loss": (2000 - step) / 1024 + (step >= (parts_at or steps + 1))}
        for step in range(1, steps + 1)
    ]


def losses(entries):
    return [(entry["step"], entry["loss"]) for entry in entries if "loss" in entry]


def write(path, content):
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, str | bytes):
        content = json.dumps(content, indent=2)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def save(folder, entries, **fields):
    return write(Path(folder, "trainer_state.json"), {"log_history": entries, **fields})


def save_log(folder, entries):
    """As LLaMA-Factory writes it, at ten seconds a step."""
    lines = [
        {"current_steps": e["step"], "total_steps": 1000, "loss": e["loss"], "epoch": round(e["epoch"], 2)}
        | {"percentage": 1.0, "elapsed_time": f"0:{e['step'] // 6:02}:{e['step'] % 6}0", "remaining_time": "1:00:00"}
        for e in entries
    ]
    return write(Path(folder, "trainer_log.jsonl"), "".join(json.dumps(line) + "\n" for line in lines))


def save_arguments(folder, protocol=2, **fields):
    write(f"{folder}/training_args.bin", pickle.dumps(argparse.Namespace(**fields), protocol))


def read_one(source, **options):
    [run] = exporters.read(source, **options)
    return run


def series(run, key):
    return [(entry.step, entry.metrics[key]) for entry in run.entries if key in entry.keys]


def statuses(results):
    return [f"failed: {result.error}" if result.status == "failed" else result.status for result in results]


def noticed(result, words):
    return any(words in notice for notice in result.notices)


def command(*arguments, env=None, **options):
    done = subprocess.run(
        ["trainer-replay", *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        timeout=300,
        **options,
    )
    assert "Traceback" not in done.stderr
    return done


@contextmanager
def heeding_ctrl_c():
    """A shell's background job ignores Ctrl-C, and passes that on to its children."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, inherited)


def start(*arguments):
    """In a process group of its own, as a shell starts it."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with heeding_ctrl_c():
        return subprocess.Popen(["trainer-replay", *map(str, arguments)], start_new_session=True, **pipes)


def strict_results(output):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(output, parse_constant=refuse)["results"]
