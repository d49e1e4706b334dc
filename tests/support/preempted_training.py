"""Fits a line with a real Trainer, resuming if it can. Arguments: the callback's options as JSON, a step to die at,
and SIGKILL or SIGTERM.
"""

import json
import os
import random
import signal
import sys
import time
from pathlib import Path

import torch
from transformers import Trainer, TrainerCallback, TrainingArguments

import exporters


class Line(torch.nn.Linear):
    def forward(self, x, labels):
        guess = super().forward(x)
        return {"loss": (guess - labels).square().mean(), "logits": guess}


class Preemption(TrainerCallback):
    """Kills the whole job, as a scheduler does, once the trackers have its first checkpoint."""

    def __init__(self, step, replay):
        self.step, self.replay = step, replay

    def on_step_begin(self, args, state, control, **others):
        if state.global_step == self.step:
            while not self.replay.results:
                time.sleep(0.1)
            os.killpg(os.getpid(), signal.SIGKILL)


class Termination(TrainerCallback):
    """Sends a SIGTERM, and waits until the Trainer has taken note."""

    def __init__(self, step, trainer):
        self.step = step
        [self.manager] = [
            each.jit_manager for each in trainer.callback_handler.callbacks if hasattr(each, "jit_manager")
        ]
        self.manager.kill_wait = 0

    def on_step_end(self, args, state, control, **others):
        if state.global_step == self.step:
            signal.raise_signal(signal.SIGTERM)
            while not self.manager.is_checkpoint_requested:
                time.sleep(0.01)


def main(options, fatal_step, signal_name):
    is_gentle = signal_name == "SIGTERM"
    replay = exporters.ReplayCallback(**json.loads(options))
    noise = random.Random(fatal_step)
    trainer = Trainer(
        model=Line(1, 1),
        args=TrainingArguments(
            output_dir="line",
            learning_rate=0.05,
            max_steps=20,
            logging_steps=1,
            save_steps=5,
            save_total_limit=1,
            hub_token=os.environ["PLANTED_TOKEN"],
            report_to="none",
            disable_tqdm=True,
            use_cpu=True,
            enable_jit_checkpoint=is_gentle,
        ),
        # Each job has other noise, so the steps that it repeats get other losses.
        train_dataset=[{"x": [x / 64], "labels": [x / 32 + noise.random()]} for x in range(64)],
        callbacks=[replay],
    )
    step = int(fatal_step)
    trainer.add_callback(Termination(step, trainer) if is_gentle else Preemption(step, replay))
    trainer.train(resume_from_checkpoint=any(Path("line").glob("checkpoint-*")))
    trainer.save_state()


if __name__ == "__main__":
    main(*sys.argv[1:])
