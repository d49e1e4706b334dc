"""Python objects as sources, and a run as a DataFrame."""

import json
import math
import sys
from types import SimpleNamespace

import numpy
import pytest
from helpers import EXAMPLE, TOKEN, history, losses, read_one, save, series, statuses

import exporters


class Arguments:
    def __init__(self, **fields):
        vars(self).update(fields)


def test_a_trainer_its_state_a_dict_a_history_and_the_file_are_one_run(tensorboard):
    path = EXAMPLE / "trainer_state.json"
    state = json.loads(path.read_text())
    trainer = SimpleNamespace(state=SimpleNamespace(**state), args=Arguments(output_dir="out/tiny", hub_token=TOKEN))
    [created] = tensorboard.export(trainer)
    assert (created.status, created.run, created.source) == ("created", "tiny", "the Trainer")
    assert tensorboard.only_run().params["output_dir"] == "out/tiny" and TOKEN not in str(tensorboard.only_run().params)
    for source in (trainer.state, state, state["log_history"], path, [state, trainer]):
        assert statuses(tensorboard.export(source, verify=True)) == ["unchanged"]


def test_several_histories_are_several_runs_and_arrays_are_numbers():
    entries = [{"step": numpy.int64(1), "loss": numpy.float32(0.5), "f1": numpy.array([0.25, math.nan])}]
    first, second = sorted(exporters.read([entries, history(3)]), key=lambda run: run.stats.entries)
    assert series(first, "loss") == [(1, 0.5)] and math.isnan(series(first, "f1/1")[0][1])
    assert series(second, "loss") == losses(history(3)) and first.name != second.name


def test_objects_that_are_no_source_say_so():
    assert "its log_history is not a list" in exporters.export({"log_history": 3})[0].error
    with pytest.raises(exporters.UsageError, match="a Trainer, its state"):
        exporters.export(3)
    with pytest.raises(exporters.UsageError, match="cannot be copied"):
        exporters.export([{"step": 1, (1, 2): 3}])
    with pytest.raises(exporters.UsageError, match="ReplayCallback"):
        exporters.watch(history(3))


def test_a_run_as_a_frame(monkeypatch):
    run = read_one(
        save("run", [*history(2), {"step": 2, "eval_loss": 0.5, "time": "late"}]), start_time="2025-01-01T00:00Z"
    )
    frame = run.to_pandas()
    assert list(frame) == ["step", "time", "epoch", "loss", "eval_loss", "time_2"]
    assert frame.step.tolist() == [1, 2, 2] and frame.time[0].isoformat() == "2025-01-01T00:00:01+00:00"
    assert frame.eval_loss.dropna().tolist() == [0.5] and frame.time_2[2] == "late"
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        run.to_pandas()
