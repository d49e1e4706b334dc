"""Records what the Trainer's own W&B callback sends to the stand-in, for tests that have no torch.

    python tests/support/live_wandb/record.py    # needs torch, transformers, accelerate, wandb and psutil

It writes recorded.json: for each training, the state that it saved at its end, and the runs that the stand-in held.
"""

import json
import os
import socket
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
STEPS, CRASH_STEP = 12, 7


class Crash(Exception):
    pass


def train(folder, run_id, seed, *, crashes=False, resumes=False, logger_dies=False):
    import torch
    import transformers
    import wandb

    class Mishaps(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **others):
            if state.global_step == CRASH_STEP and crashes:
                raise Crash
            if state.global_step == CRASH_STEP and logger_dies:
                trainer.remove_callback(transformers.integrations.WandbCallback)

    transformers.set_seed(seed)
    sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 1}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    samples = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(32, (24, 8))]
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=STEPS,
        per_device_train_batch_size=4,
        logging_steps=1,
        eval_strategy="steps",
        eval_steps=4,
        save_steps=4,
        seed=seed,
        include_num_input_tokens_seen="all",  # which makes the Trainer log a running train_runtime
        report_to="wandb",
        use_cpu=True,
        disable_tqdm=True,
    )
    private = {"x_disable_stats": True, "x_disable_machine_info": True, "x_disable_meta": True, "disable_git": True}
    settings = wandb.Settings(**private, x_save_requirements=False, console="off", host="node", program="train.py")
    labels = {"tags": ["lr=low", "lr=fixed"], "notes": "A note.", "group": "tiny", "job_type": "train"}
    run = wandb.init(id=run_id, name=f"live-{run_id}", project="project", settings=settings, **labels)
    trainer = transformers.Trainer(model, arguments, train_dataset=samples, eval_dataset=samples, callbacks=[Mishaps])
    try:
        trainer.train(resume_from_checkpoint=resumes)
        trainer.save_state()
    except Crash:
        pass
    run.finish()  # so that all is sent; what the server makes of a crash is set in `held`


def held(run, crashed):
    fields = {key: value for key, value in run.fields.items() if key != "id"}
    files = {name: f"the run's own {name}" for name in run.uploads}
    state = "crashed" if crashed else run.state
    return {"fields": fields, "rows": run.rows, "summary": run.summary, "files": files, "state": state}


def main():
    sys.path.insert(0, str(HERE.parent))
    from wandb_server import WandbServer

    with WandbServer() as server, tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(server.environment, WANDB_ERROR_REPORTING="false", WANDB__DISABLE_STATS="true")
        os.environ.update(WANDB__STATS_COREWEAVE_METADATA_BASE_URL=server.url, HF_HUB_OFFLINE="1")
        train("whole", "whole", 1)
        train("crashed", "crashed", 2, logger_dies=True)
        train("resumed", "first", 3, crashes=True)
        train("resumed", "second", 3, resumes=True)
        states = {
            path.parent.name: json.loads(path.read_text()) for path in sorted(Path().glob("*/trainer_state.json"))
        }
        runs = {run.id: held(run, run.id in ("crashed", "first")) for run in server.runs.values()}
        os.chdir(HERE)
    text = json.dumps({"states": states, "runs": runs})
    assert not any(private in text for private in (folder, sys.prefix, str(HERE), f'"{socket.gethostname()}'))
    (HERE / "recorded.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
