"""Records tests/runs/wandb-folder with a real Trainer and W&B offline. Run it in an empty folder.

W&B writes down the machine's paths, so the records that hold one are dropped. The others keep their bytes.
"""

import json
import os
import shutil
import socket
import time
from pathlib import Path

os.environ |= {
    "WANDB_MODE": "offline",
    "WANDB_CONSOLE": "off",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_DISABLE_GIT": "true",
    "WANDB_HOST": "node",
    "WANDB_BASE_URL": "http://127.0.0.1:9",
    "WANDB__DISABLE_STATS": "true",
    "WANDB__DISABLE_META": "true",
    "WANDB__DISABLE_MACHINE_INFO": "true",
    "WANDB__STATS_COREWEAVE_METADATA_BASE_URL": "http://127.0.0.1:9",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}

import torch
import wandb
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

from exporters.support.transaction_log import framed, records_in


class Stopwatch(TrainerCallback):
    def __init__(self):
        self.times = []

    def on_train_begin(self, args, state, control, **others):
        self.began = time.time()

    def on_step_end(self, args, state, control, **others):
        time.sleep(2 if state.global_step == 7 else 0.05)  # so that no even pace gives the true times

    def on_log(self, args, state, control, **others):
        self.times.append(time.time())


def main():
    torch.manual_seed(0)
    texts = [{"input_ids": each, "labels": each} for each in torch.randint(16, (32, 8))]
    stopwatch = Stopwatch()
    trainer = Trainer(
        model=GPT2LMHeadModel(GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1)),
        args=TrainingArguments(
            output_dir="out",
            run_name="tiny",
            learning_rate=0.01,
            max_steps=20,
            logging_steps=2,
            eval_strategy="steps",
            eval_steps=10,
            save_steps=10,
            include_num_input_tokens_seen=True,
            report_to="wandb",
            disable_tqdm=True,
            use_cpu=True,
        ),
        train_dataset=texts,
        eval_dataset=texts[:8],
        callbacks=[stopwatch],
    )
    trainer.train()
    trainer.evaluate()
    trainer.save_state()
    wandb.finish()

    [log] = Path("wandb").glob("offline-run-*/*.wandb")
    private = [each.encode() for each in (os.getcwd(), str(Path.home()), socket.gethostname())]
    with log.open("rb") as file:
        records = [each for each in records_in(file, 1 << 20) if not any(text in each for text in private)]
    for name in (log, "out/trainer_state.json", "out/checkpoint-10/trainer_state.json"):
        Path("wandb-folder", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(name, Path("wandb-folder", name))
    Path("wandb-folder", log).write_bytes(b"".join(framed(records)))
    Path("wandb-folder/times.json").write_text(json.dumps({"began": stopwatch.began, "logged": stopwatch.times}) + "\n")


if __name__ == "__main__":
    main()
