"""`verify` tells of two runs of one training, unless they were asked for."""

import shutil

from helpers import history, save, statuses

import exporters


def test_two_runs_of_one_training_differ_whichever_source_is_given(tensorboard):
    short, long = save("short/run", history(3)), save("long/run", history(6))
    tensorboard.export(long)
    [elsewhere] = exporters.export(short, "tensorboard=elsewhere", name="second")
    shutil.move(elsewhere.location, tensorboard.folder / "second")
    for [result] in (tensorboard.verify(short), tensorboard.verify(long), tensorboard.export(long, verify=True)):
        assert result.status == "differs" and "this training twice" in result.error


def test_a_copy_that_was_asked_for_is_no_fault(tensorboard):
    tensorboard.export(path := save("run", history(3)))
    assert statuses(tensorboard.export(path, new_run=True, verify=True)) == ["created"]
    assert statuses(tensorboard.verify(path)) == ["verified"]


def test_two_branches_of_one_beginning_are_no_fault(tensorboard):
    tensorboard.export([save("a", history(6)), save("b", history(6, parts_at=5))])
    assert statuses(tensorboard.verify(save("start", history(4)))) == ["verified"]
