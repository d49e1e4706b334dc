"""The loops that people write today: python loops.py TRACKER WHERE FILE..."""

import json
import sys


def history(path):
    with open(path) as file:
        for entry in json.load(file)["log_history"]:
            yield entry.pop("step"), entry


def tensorboard(where, paths):
    from tensorboardX import SummaryWriter

    with SummaryWriter(f"{where}/run") as writer:
        for step, entry in history(paths[0]):
            for key, value in entry.items():
                writer.add_scalar(f"train/{key}", value, step)


def mlflow(where, paths):
    import mlflow

    mlflow.set_tracking_uri(where)
    with mlflow.start_run():
        for step, entry in history(paths[0]):
            mlflow.log_metrics(entry, step=step)


def wandb(where, paths):
    import wandb

    # The system monitor stays off here too, which only makes this loop faster.
    quiet = {"x_disable_stats": True, "x_disable_machine_info": True, "x_disable_meta": True, "silent": True}
    settings = wandb.Settings(**quiet, x_save_requirements=False, console="off", disable_git=True)
    for path in paths:
        with wandb.init(entity=where, settings=settings) as run:
            for step, entry in history(path):
                run.log({"train/global_step": step, **{f"train/{key}": value for key, value in entry.items()}})


if __name__ == "__main__":
    {"tensorboard": tensorboard, "mlflow": mlflow, "wandb": wandb}[sys.argv[1]](sys.argv[2], sys.argv[3:])
