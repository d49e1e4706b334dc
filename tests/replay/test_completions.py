"""`--completions`: what the table has, and how it follows a run."""

import csv
import io
import json
import math
import os
import shutil
import sys
import threading
from pathlib import Path

import pyarrow
import pytest
from completion_files import GRPO_CHAT, save_completions
from helpers import command, history, noticed, read_one, save, statuses, write

import exporters
from exporters.callback.process import export_snapshot
from exporters.callback.snapshot import Snapshot
from exporters.options import Options
from exporters.reader.runs.known_times import Observations

SECRET = "hf_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3o"


def rows_of(run, notices=None):
    table = run.completions.table(run, [] if notices is None else notices, lambda: None)
    return [dict(zip(table.columns, row)) for row in table.rows] if table else []


def one_step(notices=None, **columns):
    save("out", history(1))
    save_completions("out", 1, **columns)
    return rows_of(read_one("out"), notices)


def train(steps, checkpoint=True):
    for step in range(1, steps + 1):
        save_completions("out", step)
    return save(f"out/checkpoint-{steps}" if checkpoint else "out", history(steps)).parent


def text_steps(tensorboard):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    [folder] = tensorboard.folder.iterdir()
    events, tag = EventAccumulator(str(folder), {"tensors": 0}).Reload(), "completions/text_summary"
    return [each.step for each in events.Tensors(tag)] if tag in events.Tags()["tensors"] else []


def rewarded(steps, mean, every=1):
    return [{"step": step, "loss": mean, "rewards/right/mean": mean} for step in range(every, steps + 1, every)]


def test_a_real_run_gives_eight_rows_a_step():
    rows = rows_of(read_one(GRPO_CHAT), notices := [])
    assert [row["step"] for row in rows] == [step for step in range(5, 31, 5) for _ in range(8)] and not notices
    assert list(rows[0]) == ["step", "prompt", "completion", "melody", "brevity", "advantage"]
    assert rows[0]["prompt"].startswith("system: sing\nuser: what does the ")


@pytest.mark.parametrize("column", ["advantage", "advantages"])
def test_the_four_best_and_the_four_worst_rows_are_taken(column):
    rows = one_step(**{column: [math.nan, *(float(each * 5 % 12) for each in range(12))]})
    assert [row["advantage"] for row in rows] == [11, 10, 9, 8, 3, 2, 1, 0]


def test_without_advantages_the_first_rows_are_taken():
    assert [row["completion"] for row in one_step(completion=list("abcdefghij"))] == list("abcdefgh")


def test_images_and_tool_calls_are_named():
    parts = [{"type": "image", "image": b"\x89PNG"}, {"type": "text", "text": "what is it?"}]
    call = {"role": "assistant", "content": None, "tool_calls": [{"name": "look"}]}
    [row] = one_step(prompt=[[{"role": "user", "content": parts}]], completion=[[call]], right=[math.nan])
    assert row["prompt"] == "user: [image]\nwhat is it?" and row["right"] is None
    assert row["completion"] == 'assistant: [tool call] {"name": "look"}'


@pytest.mark.skipif(not hasattr(pyarrow, "json_"), reason="this pyarrow has no JSON type")
def test_messages_that_are_stored_as_json_are_read():
    messages = pyarrow.array([json.dumps({"role": "user", "content": "hi"})], pyarrow.json_())
    assert one_step(prompt=pyarrow.ListArray.from_arrays([0, 1], messages))[0]["prompt"] == "user: hi"


def test_a_secret_is_withheld_even_where_a_long_cell_is_cut():
    [row] = one_step(notices := [], completion=["a " * 2490 + SECRET + " b" * 10_000 + " the answer"])
    assert SECRET[:10] not in row["completion"] and notices == ["withheld what looks like a secret in the completions"]
    assert "characters cut ...]" in row["completion"] and row["completion"].endswith("the answer")


def test_a_damaged_file_gets_a_notice(tensorboard):
    train(3)
    write("out/completions/completions_00002.parquet", b"PAR1 cut short")
    [result] = tensorboard.export("out", completions=True)
    assert result.ok and noticed(result, "damaged: completions_00002.parquet") and text_steps(tensorboard) == [1, 3]


def test_files_that_contradict_the_logged_rewards_are_left_out():
    save("out", rewarded(2, 0.5))
    for step, right in ((1, [0.0, 1.0]), (2, [1.0, 1.0]), (3, [0.0, 1.0])):
        save_completions("out", step, right=right)
    rows = rows_of(read_one("out"), notices := [])
    assert {row["step"] for row in rows} == {1}
    assert "another training's: completions_00002.parquet" in notices[0]


def test_a_step_that_two_trainings_in_one_folder_logged_needs_proof():
    save("out/checkpoint-30", rewarded(30, 0.25, every=10))
    save("out/checkpoint-20", rewarded(20, 0.5, every=10))
    for step, right in ((10, 0.5), (20, 0.75), (30, 0.0)):
        save_completions("out", step, right=[right])
    steps = {run.stats.last_step: [row["step"] for row in rows_of(run)] for run in exporters.read("out")}
    assert steps == {20: [10], 30: [30]}


def test_the_table_follows_a_growing_run_and_never_goes_back(tensorboard):
    early = train(120)
    tensorboard.export(early)
    assert text_steps(tensorboard) == []
    assert statuses(tensorboard.export(early, completions=True)) == ["appended"]
    assert noticed(tensorboard.export(train(250))[0], "the run remembers --completions")
    steps = text_steps(tensorboard)
    assert (len(set(steps)), len(steps), steps[0], steps[-1]) == (100, 100, 1, 250)
    assert statuses([*tensorboard.export("out"), *tensorboard.export(early)]) == ["unchanged"] * 2
    assert text_steps(tensorboard) == steps and statuses(tensorboard.verify("out")) == ["verified"]


def test_a_run_with_a_table_is_replaced_and_removed(tracker):
    assert statuses(tracker.export(GRPO_CHAT, completions=True)) == ["created"]
    [result] = tracker.export(GRPO_CHAT, completions=True, replace=True)
    assert result.status == "replaced" and noticed(result, "attached completions") and not noticed(result, "go with")
    assert statuses(exporters.remove(GRPO_CHAT, **tracker.destination)) == ["removed"]
    assert not tracker.runs() and not list(Path().glob("logs/**/*.json"))


def test_mlflow_loads_it_as_a_table_from_an_archive(mlflow):
    archive = shutil.make_archive("run", "zip", GRPO_CHAT.parent, GRPO_CHAT.name)
    [result] = mlflow.export(archive, completions=True)
    assert result.ok and not noticed(result, "no completions"), result
    listed = mlflow.client.get_run(result.run_id).data.tags["mlflow.loggedArtifacts"]
    assert json.loads(listed) == [{"path": "completions.json", "type": "table"}]


def test_the_csv_file_has_no_formula(wandb):
    one_step(completion=["=1+1"], advantage=[-1.0])
    wandb.export("out", completions=True)
    [run] = wandb.server.runs.values()
    rows = list(csv.reader(io.StringIO(run.uploads["completions.csv"].decode())))
    assert rows == [["step", "prompt", "completion", "advantage"], ["1", "count", "'=1+1", "-1.0"]]


def test_a_backend_without_tables_gives_a_notice():
    done = command("export", GRPO_CHAT, "--to", "memory", "--completions")
    assert done.returncode == 0 and "holds no tables" in done.stdout + done.stderr


def test_without_pyarrow_the_extra_is_named(tensorboard, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "trainer-replay[completions]" in tensorboard.export(GRPO_CHAT, completions=True)[0].error


def test_a_link_out_of_the_folder_is_not_followed(tensorboard):
    save("out", history(5))
    os.symlink(GRPO_CHAT / "completions", "out/completions")
    assert "leads out" in tensorboard.export("out", completions=True)[0].error


def test_the_callback_sends_them(tensorboard):
    files = {"trainer_state.json": (train(3) / "trainer_state.json").read_bytes()}
    snapshot = Snapshot(Path("out").resolve(), files, Observations(None, {}), {})
    export_snapshot(snapshot, Options.checked({**tensorboard.destination, "completions": True}))
    assert text_steps(tensorboard) == [1, 2, 3]


def test_a_watch_follows_them(tensorboard):
    train(2)
    stop = threading.Event()
    for _ in exporters.watch("out", stop=stop, interval=0, completions=True, **tensorboard.destination):
        if not stop.is_set():
            train(4)
            stop.set()
    assert text_steps(tensorboard) == [1, 2, 3, 4]
