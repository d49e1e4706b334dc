"""Runs that start alike are told apart by their records, without being compared in pairs."""

from helpers import history, noticed, save, statuses

from exporters.backends.tensorboard.backend import TensorBoardBackend
from exporters.replay.identify import exported


def branch(number, length, parts_at):
    return [entry | {"loss": entry["loss"] + number * (entry["step"] >= parts_at)} for entry in history(length)]


def test_a_sweep_reads_no_points_and_looks_at_one_record_for_each_run(tensorboard, monkeypatch):
    compared, examine = [], exported.examine
    monkeypatch.setattr(exported, "examine", lambda *pair: compared.append(pair) or examine(*pair))
    monkeypatch.setattr(TensorBoardBackend, "read", None)
    # They part after the last checksum that records of such different lengths have in common.
    sources = [save(f"run-{number}", branch(number, 31 - number, parts_at=18)) for number in range(12)]
    results = tensorboard.export(sources)
    assert statuses(results) == ["created"] * 12 and not compared
    assert noticed(results[-1], "at step 18")
    assert statuses(tensorboard.export(sources)) == ["unchanged"] * 12 and len(compared) == 12
    assert statuses(tensorboard.export(save("run-0", branch(0, 40, parts_at=18)))) == ["appended"]


def test_a_sweep_that_is_verified_as_it_is_exported_is_looked_up_once(tensorboard, monkeypatch):
    looked_up, find = [], TensorBoardBackend.find
    monkeypatch.setattr(TensorBoardBackend, "find", lambda *pair: looked_up.append(pair) or find(*pair))
    sources = [save(f"run-{number}", branch(number, 6, parts_at=3)) for number in range(4)]
    assert statuses(tensorboard.export(sources, verify=True)) == ["created"] * 4 and len(looked_up) == 1
