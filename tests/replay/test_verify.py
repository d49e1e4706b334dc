"""verify reads the points themselves, so it sees what was done to a run after the export."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from helpers import command, history, losses, save, statuses

from exporters.backends.tensorboard.events import encode
from exporters.model import Entry


def test_mlflow_value_changed_by_1e_9_missing_and_doubled(sqlite):
    sqlite.export(path := save("run", history(9)))
    with closing(sqlite3.connect("runs.db")) as database, database:
        database.execute("update metrics set value = value + 1e-9 where key = 'loss' and step = 3")
        database.execute("delete from metrics where key = 'loss' and step = 5")
    sqlite.client.log_metric(sqlite.only_run().raw.info.run_id, "epoch", 7 / 64, step=7)
    done = command("verify", path, *sqlite.arguments)
    assert done.returncode == 1 and "3 differences: loss at step 3 is 1.950195313" in done.stderr
    assert "loss at step 5 is missing; epoch at step 7 is doubled" in done.stderr


def test_wandb_value_changed_missing_and_doubled(wandb):
    wandb.export(path := save("run", history(9)))
    run = wandb.only_run().raw
    rows = run.rows
    rows[2]["train/loss"] += 1e-9
    del rows[4]["train/loss"]
    rows.append({"_step": 9, "train/global_step": 7, "train/epoch": 7 / 64})
    run.lines = [(0, row["_step"], json.dumps(row)) for row in rows]
    [result] = wandb.verify(path)
    assert result.status == "differs" and "3 differences: train/loss at step 3 is" in result.error
    assert "train/loss at step 5 is missing; train/epoch at step 7 is doubled" in result.error


def test_tensorboard_doubled(tensorboard):
    [created] = tensorboard.export(path := save("run", history(9)))
    Path(created.location, "tfevents.other").write_bytes(b"".join(encode([Entry(7, 0, ("train/epoch",), (7 / 64,))])))
    assert tensorboard.verify(path)[0].error == "1 difference: train/epoch at step 7 is doubled"


def test_a_cut_event_file_is_found_and_mended(tensorboard):
    [created] = tensorboard.export(path := save("run", history(9)))
    [events] = Path(created.location).glob("*tfevents*.trainer-replay")
    points = events.read_bytes().partition(b"custom_scalars")[0]  # the layout of the charts comes last
    events.write_bytes(points[: points.rindex(b"train/loss")])
    assert "train/loss at step 9 is missing" in tensorboard.verify(path)[0].error
    assert statuses(tensorboard.export(path, verify=True)) == ["appended"]
    assert tensorboard.only_run().series["train/loss"] == losses(history(9))


def test_an_earlier_checkpoint_verifies_and_a_later_or_other_one_does_not(tensorboard):
    tensorboard.export(save("run", history(9)))
    assert statuses(tensorboard.verify(save("earlier", history(5)))) == ["verified"]
    assert "at step 10 is missing" in tensorboard.verify(save("later", history(10)))[0].error
    assert "diverges from run run at step 4" in tensorboard.verify(save("other", history(9, parts_at=4)))[0].error


def test_a_whole_tensorboard_run_is_verified_in_one_pass_and_a_doubled_file_is_not(tensorboard, monkeypatch):
    entries = [*history(6), {"step": 6, "note": "a *text*", "eval_loss": float("nan"), "num_tokens": 2**40 + 1}]
    tensorboard.export(save("run", entries[:3]), tags={"team": "a"})
    tensorboard.export(path := save("run", entries))
    with monkeypatch.context() as patch:
        patch.delattr("exporters.replay.verify.Differences")
        [result] = tensorboard.verify(path)
    assert (result.status, result.points) == ("verified", 15)
    newest = max((tensorboard.folder / "run").glob("events*.trainer-replay"))
    newest.with_name(newest.name.replace("events.out", "later")).write_bytes(newest.read_bytes())
    assert "is doubled" in tensorboard.verify(path)[0].error
