"""A run remembers its filters and renames."""

import pytest
from helpers import history, noticed, save, statuses

import exporters
from exporters.backends.tensorboard.backend import TensorBoardBackend


def trained(steps, **more):
    values = {"private_score": 0.25, "length": 7.0, **more}
    return save("out", [each | {key: value + each["step"] for key, value in values.items()} for each in history(steps)])


def lengths(tracker, *keys):
    held = tracker.only_run().series
    return [len(held.get(tracker.name(key), ())) for key in keys]


@pytest.mark.parametrize("kind", ["tensorboard", "mlflow", "wandb", "trackio"])
def test_a_plain_export_publishes_nothing_that_was_excluded_and_splits_no_series(kind, request):
    tracker = request.getfixturevalue(kind)
    tracker.export(trained(2), exclude="private*", rename="length=size")
    [result] = tracker.export(trained(4, private_too=1.0), verify=True)
    assert result.status == "appended" and noticed(result, "remembers --exclude 'private*'")
    assert lengths(tracker, "loss", "size", "length", "private_score", "private_too") == [4, 4, 0, 0, 0]
    assert statuses(exporters.verify("out", **tracker.destination)) == ["verified"]


def test_a_filter_replaces_the_filters_and_leaves_the_renames(tensorboard):
    tensorboard.export(trained(2), exclude="private*", rename="length=size")
    tensorboard.export(trained(3), include="*", verify=True)
    tensorboard.export(trained(4), verify=True)
    assert lengths(tensorboard, "private_score", "size", "length") == [4, 4, 0]


@pytest.mark.parametrize("pattern", ["private*", "later"])
def test_a_filter_is_remembered_though_nothing_was_sent_with_it(tensorboard, pattern):
    tensorboard.export(trained(2))
    assert statuses(tensorboard.export("out", exclude=pattern)) == ["unchanged"]
    tensorboard.export(trained(4, later=1.0), verify=True)
    assert lengths(tensorboard, "private_score", "later") == ([2, 4] if pattern == "private*" else [4, 0])


def test_a_copy_keeps_the_filter_and_a_replacement_starts_afresh(tensorboard):
    tensorboard.export(trained(2), exclude="private*")
    assert noticed(tensorboard.export("out", new_run=True)[0], "left out private_score")
    tensorboard.export("out", replace=True)
    tensorboard.export(trained(4))
    assert lengths(tensorboard, "private_score") == [4]


def test_each_run_of_a_sweep_has_its_own(tensorboard):
    for name, parts_at in (("a", 3), ("b", 4)):
        tensorboard.export(save(name, [each | {"a": 1.5, "b": 2.5} for each in history(6, parts_at)]), exclude=name)
    assert statuses(tensorboard.export(["a", "b"], verify=True)) == ["unchanged"] * 2


def test_remembering_reads_no_points(tensorboard, monkeypatch):
    tensorboard.export(trained(2), exclude="private*", rename="length=size")
    monkeypatch.setattr(TensorBoardBackend, "read", None)
    assert statuses(tensorboard.export(trained(4))) == ["appended"]


def test_filters_that_are_too_long_for_the_record_must_be_given_again(tensorboard):
    patterns = ["private*", *(f"another_metric_{number}" for number in range(100))]
    tensorboard.export(trained(2), exclude=patterns)
    assert (tensorboard.folder / "out" / "trainer-replay.json").stat().st_size < 2000
    assert "give that again, or --include '*'" in tensorboard.export(trained(4))[0].error
    assert statuses(tensorboard.export("out", exclude=patterns, verify=True)) == ["appended"]
    assert lengths(tensorboard, "loss", "private_score") == [4, 0]
