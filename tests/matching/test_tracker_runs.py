"""Which of a tracker's runs is a training. Live runs are logged with the tracker's own client."""

import time
from pathlib import Path

import pytest
from helpers import statuses
from live_loggers import log_live
from mlflow_proxy import backend_in_this_process
from trainer_files import SECONDS_A_STEP, START, approximate_curve, attempt, grpo, setfit, summary, write_state


@pytest.fixture
def tracker(tracker):
    if tracker.kind == "mlflow":
        with backend_in_this_process():
            yield tracker
    else:
        yield tracker


def test_a_live_run_without_a_useful_loss_is_recognised(tracker):
    histories = {metrics.__name__: attempt(0, 100, metrics) + summary(100) for metrics in (grpo, setfit)}
    for name, history in histories.items():
        write_state(name, history)
        log_live(tracker, f"{name}-live", history)
    results = tracker.export(list(histories))
    assert (statuses(results), [result.live for result in results]) == (["unchanged"] * 2, [True] * 2)
    assert tracker.runs().keys() == {"grpo-live", "setfit-live"}


def test_a_repair_leaves_a_siblings_live_run_alone(tracker):
    """The cosine run was killed during the warm-up that it shares with the linear one."""
    log_live(tracker, "cosine", attempt(0, 30), lr_scheduler_type="cosine", run_name="cosine", warmup_steps=30)
    before = tracker.only_run()
    write_state("out", attempt(0, 100) + summary(100), lr_scheduler_type="linear", run_name="linear", warmup_steps=30)
    assert statuses(tracker.export("out", repair=True)) == ["created"]
    assert tracker.runs()["cosine"] == before


def test_a_live_run_is_recognised_by_its_first_checkpoint(tracker):
    """By the Trainer's defaults that has one entry, and a watch sees it first."""
    for logged, step in ((0, 10), (10, 100)):
        log_live(tracker, "live", attempt(logged, step), START + logged * SECONDS_A_STEP)
        write_state(f"out/checkpoint-{step}", attempt(0, step))
        assert statuses(tracker.export("out")) == ["unchanged"]
    assert list(tracker.runs()) == ["live"]


def test_what_a_live_logger_added_to_our_run_is_not_written_again(tracker):
    assert statuses(tracker.export(write_state("out", attempt(0, 50)))) == ["created"]
    log_live(tracker, "out", attempt(50, 100), began=int(time.time()) + 5)
    [result] = tracker.export(write_state("out", attempt(0, 100)))
    assert result.ok, result.error
    assert tracker.only_run().series[tracker.name("loss")] == approximate_curve(attempt(0, 100), "loss")


def test_our_run_that_lost_its_record_is_not_doubled(tensorboard):
    tensorboard.export(write_state("out", attempt(0, 100)))
    (tensorboard.folder / "out" / "trainer-replay.json").unlink()
    [result] = tensorboard.export("out")
    assert result.ok, result.error
    assert list(tensorboard.runs()) == ["out"]
    assert tensorboard.only_run().series["train/loss"] == approximate_curve(attempt(0, 100), "loss")


def test_our_run_behind_a_symbolic_link_is_found(tensorboard):
    write_state("out", attempt(0, 100))
    Path("disk").mkdir()
    tensorboard.folder.mkdir(parents=True)
    (tensorboard.folder / "exp").symlink_to(Path("disk").absolute())
    assert statuses(tensorboard.export("out", name="exp/run")) == ["created"]
    assert statuses(tensorboard.export("out", name="exp/run")) == ["unchanged"]
