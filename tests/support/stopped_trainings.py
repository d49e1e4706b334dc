"""Ends a real Trainer in several ways, each in a folder of its name, where it leaves the state that it then has."""

import torch
from preempted_training import Line, Termination
from transformers import EarlyStoppingCallback, Trainer, TrainerCallback, TrainingArguments

ROWS = [{"x": [x / 64], "labels": [x / 32]} for x in range(16)]


class TimeLimit(TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_end(self, args, state, control, **others):
        control.should_training_stop |= state.global_step == self.step


class RowsOnce(torch.utils.data.IterableDataset):
    def __init__(self):
        self.rows = iter(ROWS)

    def __iter__(self):
        return self.rows


def trainer_for(name, callbacks=(), rows=ROWS, **arguments):
    """The score never improves after the first evaluation, at step 2."""
    arguments = {"max_steps": 20, "logging_steps": 1, "eval_steps": 2, "save_steps": 2} | arguments
    arguments |= {"eval_strategy": "steps", "metric_for_best_model": "score", "report_to": "none"}
    return Trainer(
        model=Line(1, 1),
        args=TrainingArguments(name, disable_tqdm=True, use_cpu=True, **arguments),
        train_dataset=rows,
        eval_dataset=ROWS,
        compute_metrics=lambda predictions: {"score": 0.5},
        callbacks=list(callbacks),
    )


def main():
    terminated = trainer_for("sigterm", enable_jit_checkpoint=True)
    terminated.add_callback(Termination(5, terminated))
    for trainer in (
        terminated,
        trainer_for("complete"),
        trainer_for("time-limit", [TimeLimit(5)]),
        trainer_for("time-limit-with-patience-left", [TimeLimit(6), EarlyStoppingCallback(3)]),
        trainer_for("early-at-a-save", [EarlyStoppingCallback(2)], load_best_model_at_end=True),
        trainer_for("early-between-saves", [EarlyStoppingCallback(2)], save_steps=4, load_best_model_at_end=True),
        trainer_for("early-before-any-save", [EarlyStoppingCallback(2)], save_steps=10),
        trainer_for("early-without-saves", [EarlyStoppingCallback(2)], save_strategy="no"),
        trainer_for("out-of-data", rows=RowsOnce(), accelerator_config={"dispatch_batches": False}),
    ):
        trainer.train()
        trainer.save_state()


if __name__ == "__main__":
    main()
