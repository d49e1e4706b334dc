"""A run that was exported from console output at wrong steps is replaced or removed, and never doubled."""

import pytest
from helpers import statuses
from trainer_files import sft, write_console

import exporters

RIGHT = [125, 250, 375]


def job(steps, with_losses=False, variant=0):
    """Evaluations of the steps `RIGHT`, given as those of `steps`."""
    history = [(step, sft(step)) for step in range(25, 376, 25) if with_losses]
    for step, true in zip(steps, RIGHT):
        history.append((step, {"eval_loss": variant + 1 / (true + 2), "eval_runtime": 1.0123 + true, "epoch": 0}))
    history.sort(key=lambda pair: pair[0])
    return write_console("job.out", [(step, each | {"epoch": step / 100}) for step, each in history], max_steps=375)


def evaluated(tracker):
    return [sorted(point[0] for point in run.series[tracker.name("eval_loss")]) for run in tracker.runs().values()]


@pytest.mark.parametrize("with_losses", [False, True])
@pytest.mark.parametrize("kind", ["tensorboard", "mlflow"])
def test_it_is_replaced_and_not_doubled(kind, with_losses, request):
    tracker = request.getfixturevalue(kind)
    tracker.export(job([250, 350, 375], with_losses))
    [refused] = tracker.export(job(RIGHT, with_losses))
    assert "at other steps; --replace" in refused.error and evaluated(tracker) == [[250, 350, 375]]

    assert statuses(tracker.export("job.out", replace=True)) == ["replaced"]
    assert evaluated(tracker) == [RIGHT]
    assert statuses(tracker.export("job.out")) == ["unchanged"]


def test_it_is_removed_but_another_training_is_not(tensorboard):
    tensorboard.export(job([250, 350, 375]))
    assert statuses(exporters.remove(job(RIGHT, variant=1), **tensorboard.destination)) == ["skipped"]
    assert statuses(exporters.remove(job(RIGHT), **tensorboard.destination)) == ["removed"]
    assert not tensorboard.runs()
