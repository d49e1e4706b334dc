"""The best checkpoint's scores, and measures, as numbers that a tracker's table of runs can sort by."""

import json
import math
import shutil
from pathlib import Path

import pytest
from helpers import command, history, noticed, read_one, save, statuses

import exporters

EVAL_LOSS = {2: 0.75, 4: 0.5, 6: 0.625, 8: 0.25}
F1 = {2: 0.875, 4: 0.75, 6: 0.5, 8: 0.125}  # gets worse
every_store = pytest.mark.parametrize(
    "tracker", ["tensorboard", "mlflow", "wandb", "trackio", "file_store"], indirect=True
)


def trained(steps, folder="out", **fields):
    entries = []
    for entry in history(steps):
        entries.append(entry | {"kl": 8.0 - abs(entry["step"] - 5)})
        if (step := entry["step"]) in EVAL_LOSS:
            entries.append({"step": step, "eval_loss": EVAL_LOSS[step], "eval_f1": F1[step], "eval_runtime": 1.5})
    best = min((step for step in EVAL_LOSS if step <= steps), key=EVAL_LOSS.get)
    state = {"global_step": steps, "max_steps": 8, "best_model_checkpoint": f"out/checkpoint-{best}"}
    return save(folder, entries, **state | fields)


def scores(tracker):
    """As the table of runs has them."""
    run = tracker.only_run()
    if tracker.kind == "tensorboard":
        held = {tag: points[-1][1] for tag, points in run.series.items()}
    elif tracker.kind == "mlflow":
        held = run.raw.data.metrics
    else:
        held = run.raw.summary if tracker.kind == "wandb" else run.params["trainer_replay_results"]
    kinds = ("best/", "last/", "min/", "max/", "mean_")
    return {name: float(value) for name, value in held.items() if name.startswith(kinds)}


def best(step):
    return {"best/step": step, "best/eval_loss": EVAL_LOSS[step], "best/eval_f1": F1[step]}


@every_store
def test_scores_follow_a_run_and_disturb_nothing(tracker):
    tracker.export(trained(2), metrics=["max(kl)", "mean(kl,2)"])
    assert scores(tracker) == best(2) | {"max/kl": 5, "mean_2/kl": 4.5}
    [grown] = tracker.export(trained(6), verify=True)
    assert grown.status == "appended" and noticed(grown, "remembers --metric 'max(kl)'")
    assert scores(tracker) == best(4) | {"max/kl": 8, "mean_2/kl": 7.5}

    before = tracker.runs()
    [older], [again] = tracker.export(trained(2, "older")), tracker.export("out")
    assert statuses([older, again]) == ["unchanged"] * 2 and not noticed(again, "added or updated")
    assert tracker.runs() == before

    assert statuses(tracker.export(trained(8), metrics="eval_f1", verify=True)) == ["appended"]
    assert scores(tracker) == best(8) | {"max/kl": 8, "mean_2/kl": 5.5, "last/eval_f1": 0.125}
    assert statuses(tracker.export("out", replace=True, metrics="min(kl)")) == ["replaced"]
    assert scores(tracker) == best(8) | {"min/kl": 4}
    assert statuses(exporters.remove("out", **tracker.destination)) == ["removed"]


def test_offline_wandb_runs_have_them_after_a_sync(wandb, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    wandb.export(trained(2), metrics="max(kl)")
    wandb.export(trained(6))
    monkeypatch.delenv("WANDB_MODE")
    assert wandb.export("out", verify=True)[0].ok
    assert scores(wandb) == best(4) | {"max/kl": 8}


def test_a_run_gains_them_with_a_notice_but_not_from_an_older_checkpoint(mlflow):
    mlflow.export(trained(6, best_model_checkpoint=None))
    [older] = mlflow.export(trained(2, "older"), metrics="max(kl)")
    assert noticed(older, "goes further than this source") and scores(mlflow) == {}
    [result] = mlflow.export(trained(6))
    assert result.status == "unchanged" and noticed(result, "best/step")
    assert scores(mlflow) == best(4) | {"max/kl": 8}


@pytest.mark.parametrize("tracker", ["tensorboard", "mlflow", "wandb"], indirect=True)
def test_what_a_filter_keeps_out_has_no_score_and_leaves_no_stale_one(tracker):
    tracker.export(trained(2), metrics=["min(eval_f1)", "max(kl)"])
    [result] = tracker.export(trained(6), exclude="eval_f1", rename=["eval_loss=val", "kl=drift"])
    assert noticed(result, "--metric 'min(eval_f1)' is not stored: eval_f1 is left out")
    assert not noticed(tracker.export("out")[0], "added or updated")
    held = scores(tracker)
    assert math.isnan(held.pop("best/eval_f1")) and math.isnan(held.pop("best/eval_loss"))
    assert held == {"best/step": 4, "best/val": 0.5, "min/eval_f1": 0.875, "max/kl": 5, "max/drift": 8}
    assert statuses(exporters.remove("out", **tracker.destination)) == ["removed"]


def test_a_replacement_carries_no_score_of_what_is_now_left_out(tensorboard):
    tensorboard.export(trained(6), metrics="max(eval_f1)")
    assert statuses(tensorboard.export("out", replace=True, exclude="eval_f1")) == ["replaced"]
    assert scores(tensorboard) == {"best/step": 4, "best/eval_loss": 0.5}


@pytest.mark.parametrize("name", ["best/bleu", "best/loss", "max/kl"])
def test_someone_elses_score_keeps_the_run(mlflow, name):
    [result] = mlflow.export(trained(2))
    mlflow.client.log_metric(result.run_id, name, 3.0)
    mlflow.export(trained(6))
    [kept] = exporters.remove("out", **mlflow.destination)
    assert kept.status == "failed" and name in kept.error and scores(mlflow)[name] == 3


def test_a_series_keeps_its_name_from_a_score(mlflow):
    source = save("out", [each | {"kl": 1.0, "max/kl": 2.0} for each in history(2)])
    [result] = mlflow.export(source, metrics="max(kl)", verify=True)
    assert result.ok and noticed(result, "a series has the name already")
    assert mlflow.only_run().series["max/kl"] == [(1, 2), (2, 2)]


def test_scores_stay_within_a_services_metrics_and_use_no_tags(mlflow):
    evaluation = {"step": 2} | {f"eval_{number:02}": 0.5 for number in range(40)}
    source = save("out", [*history(2), evaluation], best_global_step=2)
    [result] = mlflow.export(source, options={"mlflow.service": "azure", "mlflow.lag": "0"}, verify=True)
    run = mlflow.only_run()
    assert result.ok and noticed(result, "no room for best/eval_02")
    assert len(run.series) == 45 and "best/step" in run.series  # the summary's five are still to come
    assert not [key for key in run.tags if "best/" in key]


def test_an_evaluation_after_the_summary_is_not_the_best_checkpoints():
    state = json.loads(trained(8, best_global_step=8).read_text())
    ending = [{"step": 8, "train_loss": 1.0, "train_runtime": 2.0}, {"step": 8, "eval_loss": 9.0}]
    results = read_one(save("out", state.pop("log_history") + ending, **state)).results
    assert {key: value for key, value in results.items() if key.startswith("best/")} == best(8)


def test_a_repaired_live_run_gets_them_and_is_still_found(mlflow):
    source = trained(6)
    client = mlflow.client
    run_id = client.create_run(client.create_experiment(mlflow.project), start_time=1).info.run_id
    for entry in read_one(source).entries:
        for key, value in entry.metrics.items():
            client.log_metric(run_id, key, value, timestamp=entry.step, step=entry.step)
    client.set_terminated(run_id)
    [left] = mlflow.export(source, metrics="max(kl)")
    assert left.live and noticed(left, "no final values from --metric") and scores(mlflow) == {}
    assert mlflow.export(source, metrics="max(kl)", repair=True)[0].ok
    [grown] = mlflow.export(trained(8), verify=True)
    assert (grown.status, grown.run_id, scores(mlflow)) == ("appended", run_id, best(8) | {"max/kl": 8})


def test_inspect_gives_the_step_of_an_extreme_and_its_checkpoint():
    Path("out/checkpoint-4").mkdir(parents=True)
    shutil.copy(trained(4), "out/checkpoint-4")
    trained(6)
    [found] = exporters.inspect("out", metrics=["min(eval_loss)", "max(kl)", "mean(kl)"])
    assert found.measure_steps == {"min(eval_loss)": 4, "max(kl)": 5}
    assert found.measure_checkpoints == {"min(eval_loss)": str(Path("out/checkpoint-4"))}
    row = command("inspect", "out", "--metric", "min(eval_loss)").stdout.splitlines()[1]
    assert row.split()[2:5] == ["0.5", "4", str(Path("out/checkpoint-4"))]


def test_best_metric_goes_with_the_series_that_it_is_a_value_of():
    entries = [{"step": 2, "eval_private": 0.75, "eval_loss": 0.5}]
    source = save("out", entries, best_global_step=2, best_metric=0.75)
    assert "best_metric" not in read_one(source, exclude="eval_private").results
    assert read_one(source, exclude="eval_loss").results["best_metric"] == 0.75
