"""A history that pandas, a spreadsheet or `inspect --history` saved as a table."""

import json
import random
import re

import pandas
import pytest
from helpers import command, read_one, save, series, statuses, write

import exporters


def trained(seed=0):
    chance = random.Random(seed).random
    for step in range(1, 301):
        yield {"step": step, "epoch": step / 70, "loss": chance(), "learning_rate": 1e-5 / step, "num_tokens": 9 * step}
        if step % 100 == 0:
            yield {
                "step": step,
                "epoch": step / 70,
                "eval_loss": chance(),
                "eval_runtime": 1.234,
                "num_tokens": 9 * step,
            }
    yield {"step": 300, "epoch": 300 / 70, "train_loss": chance(), "train_runtime": 61.5, "num_tokens": 2700}


def shortened(number):
    return f"{number:.2E}" if number < 1e-4 else f"{number:.9f}"


WITH_EVERY_DIGIT = {
    "indexed": lambda table: table.to_csv(),
    "plain": lambda table: table.to_csv(index=False),
    "indexed twice": lambda table: table.reset_index(names="Unnamed: 0").to_csv(),
    "semicolons": lambda table: table.to_csv(sep=";", decimal=",", lineterminator="\r\n").encode("utf-8-sig"),
    "quoted commas": lambda table: table.to_csv(decimal=","),
    "tabs": lambda table: table.to_csv(sep="\t").encode("utf-16"),
    "inspect": lambda table: command("inspect", "out", "--history").stdout,
}
ROUNDED = {
    "spreadsheet": lambda table: table.to_csv(float_format=shortened),
    "columns": lambda table: table.to_json(),
    "records": lambda table: table.to_json(orient="records"),
    "lines": lambda table: table.to_json(orient="records", lines=True),
}
FORMS = WITH_EVERY_DIGIT | ROUNDED


def saved_as(form, seed=0):
    return write(f"copy-{seed}/history", FORMS[form](pandas.DataFrame(trained(seed))))


def points(source):
    return [(entry.step, dict(entry.metrics)) for entry in read_one(source).entries]


@pytest.mark.parametrize("form", WITH_EVERY_DIGIT)
def test_a_csv_has_the_entries_of_its_state(form):
    state = save("out", list(trained()))
    assert points(saved_as(form)) == points(state)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("form", ["plain", "inspect", *ROUNDED])
def test_a_table_makes_no_second_run(form, order, tensorboard):
    sources = [save("out", list(trained())), saved_as(form)][::order]
    assert [statuses(tensorboard.export(each)) for each in sources] == [["created"], ["unchanged"]]
    assert [statuses(tensorboard.verify(each)) for each in sources] == [["verified"]] * 2
    assert read_one(sources).precision.is_exact


@pytest.mark.parametrize("form", ["plain", *ROUNDED])
def test_tables_of_two_trainings_are_two_runs(form, tensorboard):
    assert [statuses(tensorboard.export(saved_as(form, seed))) for seed in (0, 1)] == [["created"]] * 2


def test_an_exponent_may_have_a_point_among_decimal_commas():
    assert points(write("t.csv", "step;loss;lr\n1;0,5;1.5e-06\n")) == [(1, {"loss": 0.5, "lr": 1.5e-06})]


def test_texts_and_nan_in_a_csv():
    table = write("t.csv", '\nstep,loss,note,best,\n\n1,nan,"a,\nb",True,\n,,,,\n2,0.5,,False,')
    assert repr(points(table)) == repr(
        [(1, {"best": 1, "loss": float("nan"), "note": "a,\nb"}), (2, {"best": 0, "loss": 0.5})]
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('"Step","a - train/loss"\n"0","2.5"\n', "without the Trainer's column 'step' (the 'Step' of a W&B chart"),
        ("epoch,loss\n1,2.5\n", "must be the header, is 'epoch, loss'"),
        ("step;loss\n1;1,234\n", "line 2, '1,234' in the column 'loss' is not a plain number"),
        ("step;loss\n1;0,5\n1.000;0,4\n", "line 3, '1.000' in the column 'step' is not a plain number"),
        ("step,loss\n1,0.5\n2,#N/A\n", "line 3, '#N/A' in the column 'loss' mixes text and numbers"),
        ("step,loss,eval_runtime\n1,0.5,NaN\n", "line 2, 'NaN' in the column 'eval_runtime' is never logged"),
        ("step,loss\n1,0.5\n,0.5\n", "line 3, '' in the column 'step' is not a whole number"),
        ("step,loss,\n1,0,5\n", "line 2 has 3 cells, but the header has 2"),
        ("step,loss,loss\n1,2,3\n", "the column 'loss' twice"),
        ("step,,loss\n1,2,3\n", "column 2 has no name"),
        ("step,loss,epoch\n1,2,3\n2,1", "cut short"),
        ('step,loss\n1,"2\n', "not valid CSV"),
        ("run,step,time,loss\na,1,,2\nb,1,,3\n", "line 3, 'b' in the column 'run' is a second run"),
        ('{"loss":{"0":1.5}}', "no column 'step'"),
        ('{"step":{"0":1},"loss":{"0":1.', "cut short"),
    ],
)
def test_a_refusal_names_its_cause(content, cause):
    with pytest.raises(exporters.SourceError, match=re.escape(cause)):
        read_one(write("history.csv", content))


@pytest.mark.parametrize(("start", "limit"), [("step,loss\n1,", "4 MB"), ('{"step":{"0":1', "16 MB")])
def test_a_table_has_limits(start, limit):
    with pytest.raises(exporters.SourceError, match=f"limit of {limit}"):
        read_one(write("history.csv", start + " " * (17 << 20)))


def test_a_notebook_is_refused_as_one():
    cell = {"cell_type": "code", "source": ["trainer.train()"], "outputs": []}
    with pytest.raises(exporters.SourceError, match="it is a notebook"):
        read_one(write("train.ipynb", json.dumps({"cells": [cell], "nbformat": 4})))


def test_json_lines_need_no_loss():
    lines = '{"step": 1, "reward": 0.1}\n{"step": 2, "reward": 0.2}\n'
    assert series(read_one(write("rewards.jsonl", lines)), "reward") == [(1, 0.1), (2, 0.2)]
    with pytest.raises(exporters.SourceError, match="nothing of a training"):
        read_one(write("other/logging.jsonl", lines))
