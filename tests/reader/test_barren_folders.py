"""A folder that looks like a Trainer's output and gives no run is mentioned."""

import shutil

import pytest
from helpers import history, save, statuses, write

import exporters


def mentioned(runs):
    return [notice.split()[0] for run in runs for notice in run.notices if "looks like a Trainer's output" in notice]


@pytest.mark.parametrize("source", ["runs", "runs/*", "runs.zip"])
def test_it_is_mentioned_once_and_the_export_succeeds(source, tensorboard):
    save("runs/good/checkpoint-3", history(3))
    save("runs/other", history(3, parts_at=1))
    for path in "good/final/training_args.bin", "good/checkpoint-1/ref/training_args.bin", "data/config.json":
        write(f"runs/{path}", "{}")
    for path in "a/training_args.bin", "b/checkpoint-5/model.safetensors", "b/checkpoint-9/x", "c/eval_results.json":
        write(f"runs/{path}", "{}")
    shutil.make_archive("runs", "zip", "runs")
    results = tensorboard.export(source)
    assert statuses(results) == ["created", "created"]
    assert [label[-1] for label in mentioned(results)] == ["a", "b", "c"]


def test_by_itself_it_is_named_in_the_error():
    write("runs/a/training_args.bin", "")
    with pytest.raises(exporters.SourceError, match=r"no run found.*a looks like a Trainer's output"):
        exporters.read("runs")


def test_a_folder_with_an_error_of_its_own_is_not_mentioned_too(tensorboard):
    save("runs/good", history(3))
    write("runs/bad/checkpoint-1/trainer_state.json", "")
    results = tensorboard.export("runs")
    assert [result.status for result in results] == ["created", "failed"] and not mentioned(results)
