"""A run remembers its filters and renames."""

import json

import pytest
from helpers import history, noticed, save, statuses
from trainer_files import attempt, evaluations, sft, write_console, write_state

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


def test_renames_that_were_given_again_suffice_though_one_of_their_series_is_new(tensorboard):
    renames = ["later=afterwards", "length=size", *(f"another_metric_{number}=x" for number in range(100))]
    entries = [each | {"length": 7.0} for each in history(2)]
    tensorboard.export(save("out", entries), rename=renames)
    save("out", [*entries, history(3)[-1] | {"later": 1.0, "length": 9.0}])
    assert "does not remember" in tensorboard.export("out", rename="later=afterwards")[0].error
    assert statuses(tensorboard.export("out", rename=renames, verify=True)) == ["appended"]
    assert lengths(tensorboard, "size", "afterwards", "length", "later") == [3, 1, 0, 0]


def test_another_rename_publishes_nothing_that_was_excluded_by_its_new_name(tensorboard):
    tensorboard.export(trained(2), rename="private_score=hidden", exclude="hidden")
    assert "leave out private_score only with" in tensorboard.export(trained(4), rename="length=size")[0].error
    assert statuses(tensorboard.export("out", rename="length=size", exclude="private*")) == ["appended"]
    assert lengths(tensorboard, "size", "private_score", "hidden") == [4, 0, 0]


def test_a_training_that_retrains_its_last_steps_keeps_the_filter_of_its_earlier_attempt(tensorboard):
    write_state("out/checkpoint-30", attempt(0, 30))
    tensorboard.export(["out", write_console("first.out", attempt(0, 50))], exclude="grad_norm")
    write_state("out/checkpoint-60", attempt(0, 30) + attempt(30, 60, sft, variant=1))
    [result] = tensorboard.export("out")
    assert result.status == "created" and noticed(result, "an earlier attempt of it")
    assert [tensorboard.name("grad_norm") in run.series for run in tensorboard.runs().values()] == [False, False]


def test_a_replacement_does_not_carry_over_the_best_metric_of_an_excluded_series(tensorboard):
    state = write_state("out", attempt(0, 30) + attempt(20, 30, evaluations)) / "trainer_state.json"
    best = {"best_metric": evaluations(30)["eval_loss"], "best_model_checkpoint": "out/checkpoint-30"}
    state.write_text(json.dumps(json.loads(state.read_text()) | best))
    record = tensorboard.folder / "out" / "trainer-replay.json"
    tensorboard.export("out")
    assert "best_metric" in record.read_text()
    assert statuses(tensorboard.export("out", replace=True, exclude="eval_loss")) == ["replaced"]
    assert "best_metric" not in record.read_text()


def test_a_fork_publishes_nothing_that_its_base_left_out(tensorboard):
    tensorboard.export(write_state("base", attempt(0, 50), output_dir="base", max_steps=50), exclude="grad_norm")
    assert statuses(tensorboard.export(write_state("fork", attempt(0, 100), output_dir="fork"))) == ["created"]
    assert "train/grad_norm" not in tensorboard.runs()["fork"].series
