"""What trainings leave on a cluster's disk: checkpoints and event files in work/, and console output in slurm/.

A training may be preempted and resumed, be one of a sweep, or be started again with other settings in the same folder.
"""

import json
import math
import os
import random
import shutil
import struct
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from trainer_files import DAY, START, above_bar, event_file, pickled_args, printed, progress_bar, write_file

# How often each kind of loss occurs. In the last three, only the other series tell one training from another.
KINDS = {"sft": 8, "grpo": 2, "grpo-often-0": 2, "grpo-few-values": 2, "grpo-all-0": 2}
STEPS_AN_EPOCH = 37


@dataclass(frozen=True, kw_only=True)
class Config:
    folder: str  # below work/
    output_dir: str  # as the script spelled it
    kind: str
    version: int  # of transformers
    seed: int
    learning_rate: float
    logging_steps: int
    save_steps: int
    eval_steps: int  # 0 for never
    max_steps: int
    save_total_limit: int | None
    seconds_a_step: float
    is_deterministic: bool  # steps that are trained again give the same values
    reports_to_tensorboard: bool
    has_one_logging_dir: bool
    saves_final_state: bool
    has_bars: bool
    logs_step_time: bool
    noise_alpha: int = 0  # what a sweep varies, if not the learning rate
    common_steps: int = 0  # up to which the siblings of a sweep measure the same


@dataclass(eq=False)
class Entry:
    step: int
    metrics: dict
    time: float
    attempt: "Attempt" = field(repr=False)
    is_in_event_file: bool


@dataclass(eq=False)
class Attempt:
    """One job, which calls `train()` once."""

    began: float
    resumed_at: int
    entries: list = field(default_factory=list)
    event_file: Path | None = None
    console: Path | None = None


@dataclass(eq=False)
class Training:
    config: Config
    attempts: list = field(default_factory=list)
    history: list = field(default_factory=list)  # as the last attempt's Trainer had it
    resumable: list = field(default_factory=list)  # the history in its latest checkpoint
    is_finished: bool = False

    @property
    def all_entries(self):
        """With those of steps that were trained again."""
        return [entry for attempt in self.attempts for entry in attempt.entries]


def float32(value):
    return struct.unpack("f", struct.pack("f", value))[0]


def measure(config, step, repeat):
    """The same settings give the same values, except in a `repeat` above 0, which has a GPU's noise."""
    settings = () if step <= config.common_steps else (config.learning_rate, config.noise_alpha)
    rng = random.Random(repr((config.seed, step, settings)))
    noise = random.Random(repr((config.seed, step, settings, repeat)))
    if config.kind == "sft":
        metrics = sft_metrics(step, rng, noise if repeat else None)
    else:
        metrics = grpo_metrics(config, step, noise if repeat else rng)  # a repeat samples other completions
    if config.version == 4:
        metrics["loss"] = round(metrics["loss"], 4)
    return metrics | {"learning_rate": config.learning_rate * (1 - (step - 1) / config.max_steps)}


def sft_metrics(step, rng, noise):
    loss, grad_norm = 0.6 + 2.2 * math.exp(-step / 40) + rng.gauss(0, 0.05), rng.uniform(0.4, 3)
    if noise:
        loss, grad_norm = loss * (1 + noise.uniform(-3e-3, 3e-3)), grad_norm * (1 + noise.uniform(-0.02, 0.02))
    return {"loss": float32(loss), "grad_norm": float32(grad_norm)}


def grpo_metrics(config, step, rng):
    loss = rng.gauss(0, 0.03)
    if config.kind == "grpo-few-values":  # beta * kl, to four decimals
        loss = round(0.04 * step * 1e-4 * rng.uniform(0.5, 1.5), 4)
    elif config.kind == "grpo-often-0":
        loss = 0.0 if step <= 2 * config.logging_steps or rng.random() < 0.6 else loss
    elif config.kind == "grpo-all-0":
        loss = 0.0
    return {
        "loss": loss,
        "grad_norm": float32(rng.uniform(0.05, 2)),
        "completions/mean_length": rng.randrange(800, 3200) / 8,
        "reward": float32(0.2 + step / 400 + rng.uniform(0, 0.3)),
        "reward_std": float32(rng.uniform(0.1, 0.5)),
        "kl": float32(step * 1e-4 * rng.uniform(0.5, 1.5)),
    }


def random_config(rng, folder):
    logging_steps = rng.choice([1, 2, 5, 10])
    save_steps = logging_steps * rng.choice([2, 4, 5, 10])
    return Config(
        folder=folder,
        output_dir=folder,
        kind=rng.choices(list(KINDS), list(KINDS.values()))[0],
        version=rng.choice([4, 5]),
        seed=rng.randrange(10**6),
        learning_rate=rng.choice([1e-6, 2e-5, 1e-4]),
        logging_steps=logging_steps,
        save_steps=save_steps,
        eval_steps=rng.choice([0, save_steps, 2 * save_steps]),
        max_steps=save_steps * rng.randint(3, 6) + logging_steps * rng.choice([0, 0, 1]),
        save_total_limit=rng.choice([None, 1, 2]),
        seconds_a_step=rng.choice([0.7, 3, 12, 40]),
        is_deterministic=rng.random() < 0.5,
        reports_to_tensorboard=rng.random() < 0.9,
        has_one_logging_dir=rng.random() < 0.15,
        saves_final_state=rng.random() < 0.5,
        has_bars=rng.random() < 0.9,
        logs_step_time=rng.random() < 0.3,
    )


class Cluster:
    """Making one runs its trainings."""

    def __init__(self, seed, root, after_each_job=lambda: None):
        self.rng, self.root, self.after_each_job = random.Random(seed), Path(root), after_each_job
        self.work = self.root / "work"
        self.trainings, self.last_job_id = [], 1000
        self.states = {}  # by folder: the training, and the history that is saved there
        self.checkpoints = defaultdict(list)  # by output folder, the oldest first
        for number in range(self.rng.choice([1, 1, 2, 3])):
            config, now = random_config(self.rng, f"exp{number}"), START + self.rng.uniform(0, 30 * DAY)
            self.rng.choices([self.train, self.sweep, self.restart], [5, 2, 2])[0](config, now)
        self.is_copied = self.rng.random() < 0.4
        if self.is_copied:  # as by `cp -r`
            for path in sorted(self.root.rglob("*")):
                os.utime(path)

    @property
    def attempts(self):
        return [attempt for training in self.trainings for attempt in training.attempts]

    def saved_history(self, training):
        """The longest that is still on disk."""
        return max((history for owner, history in self.states.values() if owner is training), key=len, default=[])

    def sweep(self, config, now):
        rng, every = self.rng, config.logging_steps
        varies_rate, has_own_working_folders = rng.random() < 0.5, rng.random() < 0.3
        common_steps = 1 if varies_rate else rng.choice([1, every, 3 * every, config.save_steps])
        common_steps = min(common_steps, config.save_steps - every)  # so each checkpoint tells the siblings apart
        for number in range(rng.choice([2, 3])):
            folder = f"{config.folder}/{number}/outputs" if has_own_working_folders else f"{config.folder}/try{number}"
            change = {"learning_rate": config.learning_rate * (number + 1)} if varies_rate else {"noise_alpha": number}
            output_dir = "outputs" if has_own_working_folders else folder
            sibling = replace(config, folder=folder, output_dir=output_dir, common_steps=common_steps, **change)
            self.train(sibling, now + number * rng.uniform(5, 4000))

    def restart(self, config, now):
        now = self.train(config, now)
        changes = [{"learning_rate": config.learning_rate * 3}, {"seed": config.seed + 1}, {"noise_alpha": 1}]
        self.train(replace(config, **self.rng.choice(changes)), now + self.rng.uniform(600, 90_000))

    def train(self, config, now):
        """Returns the time when it is over."""
        rng, training = self.rng, Training(config)
        self.trainings.append(training)
        preemptions, is_given_up = rng.choice([0, 0, 1, 1, 2, 3]), rng.random() < 0.25
        for number in range(preemptions + 1):
            earliest = 1 + (training.resumable[-1].step if number else config.save_steps)  # the first job saves
            is_killed = (number < preemptions or is_given_up) and earliest < config.max_steps
            killed_at = rng.randrange(earliest, config.max_steps) if is_killed else None
            now = Job(self, training, now).run(killed_at)
            self.after_each_job()
            if training.is_finished:
                break
            now += rng.uniform(300, 40_000)  # in the queue
        return now


class Job:
    """An attempt while it runs."""

    def __init__(self, cluster, training, now):
        self.cluster, self.training, self.now = cluster, training, now
        self.rng, self.config = rng, config = cluster.rng, training.config
        self.id = cluster.last_job_id = cluster.last_job_id + 1
        self.host, self.output = f"node{rng.randrange(40):02}", cluster.work / config.folder
        self.repeat = 0 if config.is_deterministic else len(training.attempts)
        self.attempt = Attempt(now, training.resumable[-1].step if training.resumable else 0)
        training.attempts.append(self.attempt)
        training.history = list(training.resumable)
        dated = f"{time.strftime('%b%d_%H-%M-%S', time.gmtime(now))}_{self.host}"
        self.logging_dir = "runs/all" if config.has_one_logging_dir else f"runs/{dated}"
        self.logger_dies_at = (
            rng.randint(self.attempt.resumed_at, config.max_steps) if rng.random() < 0.15 else math.inf
        )
        self.console = [f"job {self.id} on {self.host}\n"]

    @property
    def args(self):
        config = self.config
        return {
            "output_dir": config.output_dir,
            "per_device_train_batch_size": 8,
            "learning_rate": config.learning_rate,
            "seed": config.seed,
            "max_steps": config.max_steps,
            "logging_steps": config.logging_steps,
            "save_steps": config.save_steps,
            "eval_steps": config.eval_steps or None,
            "save_total_limit": config.save_total_limit,
            "run_name": config.output_dir,
            "logging_dir": f"{config.output_dir}/{self.logging_dir}",
            "report_to": ["tensorboard"] if config.reports_to_tensorboard else [],
            "neftune_noise_alpha": config.noise_alpha or None,
        }

    def run(self, killed_at):
        """Returns the time when it ends."""
        self.draw_bar(0)
        self.now += self.rng.uniform(1, 15)
        for step in range(self.attempt.resumed_at + 1, (killed_at or self.config.max_steps) + 1):
            self.train_step(step)
        if killed_at:
            self.console.append(f"slurmstepd: error: *** JOB {self.id} CANCELLED DUE TO PREEMPTION ***\n")
        else:
            self.finish()
        if self.config.reports_to_tensorboard:
            self.write_event_file()
        path = self.cluster.root / "slurm" / f"slurm-{self.id}.out"
        self.attempt.console = write_file(path, "".join(self.console), self.now)
        return self.now

    def train_step(self, step):
        config = self.config
        seconds = config.seconds_a_step * self.rng.uniform(0.95, 1.05)
        self.now += seconds
        self.draw_bar(step)
        if step % config.logging_steps == 0:
            timing = {"step_time": seconds} if config.logs_step_time and config.kind != "sft" else {}
            self.log(step, measure(config, step, self.repeat) | timing)
        if config.eval_steps and step % config.eval_steps == 0:
            self.evaluate(step)
        if step % config.save_steps == 0 or step == config.max_steps:
            self.save_checkpoint(step)

    def evaluate(self, step):
        runtime = round(self.rng.uniform(2, 9), 4)
        self.now += runtime
        loss = float32(measure(self.config, step, self.repeat)["loss"] * 1.07)
        speeds = {"eval_samples_per_second": round(500 / runtime, 3), "eval_steps_per_second": round(63 / runtime, 3)}
        self.log(step, {"eval_loss": loss, "eval_runtime": runtime} | speeds)

    def finish(self):
        steps, runtime = self.config.max_steps, round(self.now - self.attempt.began, 4)
        total_loss = sum(entry.metrics.get("loss", 0) for entry in self.attempt.entries) * self.config.logging_steps
        summary = {
            "train_runtime": runtime,
            "train_samples_per_second": round(8 * steps / runtime, 3),
            "train_steps_per_second": round(steps / runtime, 3),
            "total_flos": 1e9 * steps,
            "train_loss": total_loss / steps,
        }
        self.log(steps, summary)
        self.training.is_finished = True
        if self.config.saves_final_state:
            self.save_state(self.output, steps)

    def draw_bar(self, step):
        if self.config.has_bars:
            self.console.append(progress_bar(step, self.config.max_steps))

    def log(self, step, metrics):
        config, metrics = self.config, metrics | {"epoch": step / STEPS_AN_EPOCH}
        is_in_event_file = config.reports_to_tensorboard and step < self.logger_dies_at
        entry = Entry(step, metrics, self.now, self.attempt, is_in_event_file)
        self.training.history.append(entry)
        self.attempt.entries.append(entry)
        line = printed(metrics, config.version, config.has_bars)
        self.console.append(above_bar(line, step, config.max_steps) if config.has_bars else line + "\n")

    def save_checkpoint(self, step):
        self.now += 1
        folder, kept = self.output / f"checkpoint-{step}", self.cluster.checkpoints[self.output]
        self.save_state(folder, step)
        self.training.resumable = list(self.training.history)
        kept[:] = [*(each for each in kept if each != folder), folder]
        while len(kept) > (self.config.save_total_limit or math.inf):
            shutil.rmtree(kept[0])
            del self.cluster.states[kept.pop(0)]

    def save_state(self, folder, step):
        config, history = self.config, list(self.training.history)
        state = {
            "best_metric": None,
            "best_model_checkpoint": None,
            "epoch": step / STEPS_AN_EPOCH,
            "eval_steps": config.eval_steps or 500,
            "global_step": step,
            "is_hyper_param_search": False,
            "log_history": [entry.metrics | {"step": entry.step} for entry in history],
            "logging_steps": config.logging_steps,
            "max_steps": config.max_steps,
            "num_train_epochs": math.ceil(config.max_steps / STEPS_AN_EPOCH),
            "save_steps": config.save_steps,
            "total_flos": 1e9 * step,
            "train_batch_size": 8,
        }
        write_file(folder / "trainer_state.json", json.dumps(state, indent=2, sort_keys=True) + "\n", self.now)
        write_file(folder / "training_args.bin", pickled_args(self.args), self.now)
        self.cluster.states[folder] = self.training, history

    def write_event_file(self):
        began = self.attempt.began
        entries = [(entry.time, entry.step, entry.metrics) for entry in self.attempt.entries if entry.is_in_event_file]
        name = f"events.out.tfevents.{int(began)}.{self.host}.{self.rng.randrange(999, 99_999)}.0"
        content, modified = event_file(began, self.args, entries), entries[-1][0] if entries else began
        self.attempt.event_file = write_file(self.output / self.logging_dir / name, content, modified)
