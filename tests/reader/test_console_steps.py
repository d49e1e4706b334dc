"""Console output made by real tqdm, buffered and not: no entry is ever at a wrong step.

CONSOLE_SEEDS=3000 tries more seeds.
"""

import io
import math
import os
import random
import re
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import pytest
from helpers import read_one, save, series, write
from tqdm import tqdm
from trainer_files import printed

import exporters


class BufferedStream:
    """Standard output that is redirected to a file."""

    def __init__(self, file, size):
        self.file, self.size, self.pending = file, size, ""

    def write(self, text):
        self.pending += text
        if len(self.pending) > self.size:
            self.empty()

    def empty(self):
        self.file.write(self.pending)
        self.pending = ""

    def flush(self):
        """tqdm flushes only as it makes a bar; `Training.empties_to_evaluate` stands for that."""


@dataclass
class Training:
    total: int
    an_epoch: float  # its batches, over those of a step
    logging_steps: int
    eval_steps: int = 0
    last_batch: str = "short"
    resumed_at: int = 0
    stops_at: int = 0
    is_killed: bool = False
    logs_first_step: bool = False
    version: int = 4
    buffer: int = 8192
    empties_to_evaluate: bool = False
    draws_every: int = 1

    def epoch(self, step):
        if self.last_batch == "carried":
            return step / self.an_epoch
        whole, rest = divmod(step - 1, (math.ceil if self.last_batch == "short" else math.floor)(self.an_epoch))
        return whole + min((rest + 1) / self.an_epoch, 1.0)

    def run(self):
        """Its output, and the entries that it logged."""
        file, logged, noise = io.StringIO(), [], random.Random(1)
        stdout = BufferedStream(file, self.buffer)

        def log(step, **metrics):
            logged.append(metrics | {"epoch": self.epoch(step), "step": step})
            tqdm.write(printed(metrics | {"epoch": self.epoch(step)}, self.version))

        with redirect_stdout(stdout), redirect_stderr(file):
            bar = tqdm(total=self.total, mininterval=0, miniters=self.draws_every, ncols=70)
            for step in range(self.resumed_at + 1, (self.stops_at or self.total) + 1):
                bar.update(step - bar.n)
                if (self.logging_steps and step % self.logging_steps == 0) or (step == 1 and self.logs_first_step):
                    log(step, loss=round(1 + noise.random(), 4), grad_norm=noise.random(), learning_rate=1e-5)
                if self.eval_steps and step % self.eval_steps == 0:
                    if self.empties_to_evaluate:
                        stdout.empty()
                    with tqdm(total=2, leave=False, mininterval=0, ncols=70) as evaluation:
                        evaluation.update(2)
                        log(step, eval_loss=noise.random(), eval_runtime=round(1 + noise.random(), 4))
            if self.is_killed:
                text = file.getvalue()
                bar.close()
                return text, logged
            log(step, train_runtime=60.0, train_loss=0.5)
            bar.close()
            stdout.empty()
        return file.getvalue(), logged


def random_training(rng):
    total = rng.choice([rng.randint(8, 60), rng.randint(60, 300)])
    an_epoch = max(total / rng.choice([0.02, 0.3, 1, 1, 2, 3, 10]), 2)
    accumulation = rng.choice([1, 2, 4, 8])
    logging_steps = rng.choice([0, *(each for each in (1, 2, 5, 10, 25, 50) if total / 60 <= each <= total / 2)])
    evaluations = [math.ceil(an_epoch), rng.randint(4, total), 5 * logging_steps, 0]
    resumed_at = rng.choice([0, 0, rng.randint(1, total // 2)])
    stops_at = rng.choice([0, 0, rng.randint(resumed_at + 1, total)])
    return Training(
        total,
        round(an_epoch * accumulation) / accumulation,
        logging_steps,
        rng.choice(evaluations),
        last_batch=rng.choice(["short", "short", "carried", "dropped"]),
        resumed_at=resumed_at,
        stops_at=stops_at,
        is_killed=bool(stops_at) and rng.random() < 0.7,
        logs_first_step=rng.random() < 0.2,
        version=rng.choice([4, 5]),
        buffer=rng.choice([0, 0, 1000, 8192]),
        empties_to_evaluate=rng.random() < 0.3,
        draws_every=rng.choice([1, 1, 3, 7]),
    )


SAVED_AS = {
    "as printed": lambda text: text,
    "without wipes": lambda text: re.sub(r"\r +\r", "\n", text),
    "without bars": lambda text: "".join(f"{each}\n" for each in re.findall(r"\{'.*?\}", text)),
}


def test_no_entry_is_at_a_wrong_step_and_complete_logs_are_read(tmp_path):
    complete, read, wrong = Counter(), Counter(), []
    for seed in range(int(os.environ.get("CONSOLE_SEEDS", "50"))):
        training = random_training(random.Random(seed))
        text, logged = training.run()
        stated = {"logging_steps": training.logging_steps, "eval_steps": training.eval_steps}
        for form, saved in SAVED_AS.items():
            params = stated if seed % 2 or form == "without bars" else {}
            complete[form] += not training.is_killed
            try:
                runs = exporters.read(write(tmp_path / "job.out", saved(text)), params=params)
            except exporters.SourceError:
                continue
            read[form] += not training.is_killed
            steps, true_steps = [entry.step for run in runs for entry in run.entries], [e["step"] for e in logged]
            if steps != (true_steps[: len(steps)] if training.is_killed else true_steps):
                wrong.append((seed, form))
    print(f"complete logs: {dict(complete)}, read: {dict(read)}")
    assert wrong == []
    assert read["as printed"] >= 0.9 * complete["as printed"]


def steps(run, key):
    return [step for step, _ in series(run, key)]


@pytest.mark.parametrize("empties_to_evaluate", [False, True])
def test_buffered_evaluations(tmp_path, empties_to_evaluate):
    text, _ = Training(375, 125, 0, 125, empties_to_evaluate=empties_to_evaluate).run()
    assert steps(read_one(write(tmp_path / "job.log", text)), "eval_loss") == [125, 250, 375]


@pytest.mark.parametrize("form", ["as printed", "without wipes"])
def test_buffered_losses(tmp_path, form):
    text = SAVED_AS[form](Training(300, 100, 10).run()[0])
    assert steps(read_one(write(tmp_path / "job.log", text)), "loss") == list(range(10, 301, 10))


def test_the_banners_count_of_examples_is_not_believed(tmp_path):
    banner = "  Num examples = 2,000\n  Total train batch size (w. parallel) = 8\n  Total optimization steps = 40\n"
    output = write(tmp_path / "job.log", banner + Training(40, 1000, 5).run()[0])
    assert steps(read_one(output, params={"logging_steps": 5}), "loss") == list(range(5, 41, 5))


def test_an_epochs_last_batch_may_be_short(tmp_path):
    text = SAVED_AS["without bars"](Training(76, 37.5, 25, stops_at=75, is_killed=True, buffer=0).run()[0])
    assert re.findall(r"'epoch': ([\d.]+)", text) == ["0.67", "1.32", "1.99"]
    assert steps(read_one(write(tmp_path / "job.log", text), params={"logging_steps": 25}), "loss") == [25, 50, 75]


def test_a_start_that_is_not_shown_is_refused_unless_a_checkpoint_has_the_values(tmp_path):
    text, logged = Training(3000, 400_000, 10, resumed_at=1000, stops_at=2500, is_killed=True, buffer=0).run()
    output = write(tmp_path / "job.log", SAVED_AS["without bars"](text))
    with pytest.raises(exporters.SourceError, match=r"where it began.*checkpoints"):
        exporters.read(output, params={"logging_steps": 10})
    state = save(tmp_path / "out" / "checkpoint-1050", logged[:5])
    assert steps(read_one([state, output]), "loss") == list(range(1010, 2501, 10))
