"""Logs a history to a tracker as the Trainer's own callback does, with the tracker's client."""

import json
import subprocess
import sys

from trainer_files import START, tag_of, timed, training_args, write_events

# In a process of its own, since the SDK keeps the address of the first server that it meets.
WANDB_LOGGER = """
import json, sys, wandb
rows, summary, options = json.load(sys.stdin)
settings = wandb.Settings(silent=True, console="off", x_disable_meta=True, x_disable_stats=True)
with wandb.init(settings=settings, **options) as run:
    run.define_metric("train/global_step")
    run.define_metric("*", step_metric="train/global_step", step_sync=True)
    for row in rows:
        run.log(row)
    run.summary.update(summary)
"""
WANDB_SUMMARY_KEYS = {"train_runtime", "train_samples_per_second", "train_steps_per_second", "train_loss", "total_flos"}


def log_live(tracker, name, history, began=START, **args):
    """If the tracker has a run of that name it is resumed, as by logging_dir, MLFLOW_RUN_ID or WANDB_RUN_ID."""
    if tracker.kind == "tensorboard":
        write_events(tracker.folder / name, history, began, **args)
    else:
        log = log_to_mlflow if tracker.kind == "mlflow" else log_to_wandb
        log(tracker, name, history, began, training_args(**args))


def is_finished(history):
    return "train_loss" in history[-1][1]


def log_to_mlflow(tracker, name, history, began, args):
    from mlflow.entities import Metric, Param

    client = tracker.client
    experiment = client.get_experiment_by_name(tracker.project)
    experiment_id = experiment.experiment_id if experiment else client.create_experiment(tracker.project)
    run = next((run for run in client.search_runs([experiment_id]) if run.info.run_name == name), None)
    run = run or client.create_run(experiment_id, began * 1000, run_name=name)
    points = [
        Metric(key, value, time * 1000, step)
        for time, step, metrics in timed(history, began)
        for key, value in metrics.items()
    ]
    params = [Param(key, str(value)) for key, value in args.items() if key not in run.data.params]
    client.log_batch(run.info.run_id, points, params)
    if is_finished(history):
        client.set_terminated(run.info.run_id, end_time=points[-1].timestamp)


def log_to_wandb(tracker, name, history, began, args):
    rows = [
        {tag_of(key): value for key, value in metrics.items() if key not in WANDB_SUMMARY_KEYS}
        | {"train/global_step": step, "_timestamp": time}
        for time, step, metrics in timed(history, began)
    ]
    summary = {key: value for _, metrics in history for key, value in metrics.items() if key in WANDB_SUMMARY_KEYS}
    run_id = next((run.id for run in tracker.server.runs_in(tracker.project) if run.name == name), name)
    options = {"project": tracker.project, "name": name, "id": run_id, "resume": "allow", "config": args}
    subprocess.run(
        [sys.executable, "-c", WANDB_LOGGER], input=json.dumps([rows, summary, options]), text=True, check=True
    )
    if not is_finished(history):  # as the server marks a run whose process was killed
        tracker.server.runs[tracker.project, run_id].state = "crashed"
