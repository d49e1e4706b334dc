"""Fits a line with a real Trainer, resuming if it can. Arguments: the callback's options as JSON, a step to die at."""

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
        return {"loss": (super().forward(x) - labels).square().mean()}


class Preemption(TrainerCallback):
    """Kills the whole job, as a scheduler does, once the trackers have its first checkpoint."""

    def __init__(self, step, replay):
        self.step, self.replay = step, replay

    def on_step_begin(self, args, state, control, **others):
        if state.global_step == self.step:
            while not self.replay.results:
                time.sleep(0.1)
            os.killpg(os.getpid(), signal.SIGKILL)


def main(options, fatal_step):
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
        ),
        # Each job has other noise, so the steps that it repeats get other losses.
        train_dataset=[{"x": [x / 64], "labels": [x / 32 + noise.random()]} for x in range(64)],
        callbacks=[replay, Preemption(int(fatal_step), replay)],
    )
    trainer.train(resume_from_checkpoint=any(Path("line").glob("checkpoint-*")))
    trainer.save_state()


if __name__ == "__main__":
    main(*sys.argv[1:])
