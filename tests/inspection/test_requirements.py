"""--require, and what a run says of how it ended."""

import math
import threading

import pytest
from helpers import ODD, command, history, losses, read_one, save, statuses, strict_results

import exporters
from exporters.runner.reading import RunReader

BOTH = ["finished", "finite"]
NAN, INF = math.nan, math.inf
DIVERGED = ", and its last loss, reward or gradient norm is NaN or infinite"


def checkpoint(step, nan_at=20, planned=30):
    entries = [each | {"grad_norm": NAN if each["step"] == nan_at else 1.0, "step_time": 2.0} for each in history(step)]
    return save(f"run/checkpoint-{step}", entries, global_step=step, max_steps=planned)


def test_of_the_real_runs_exactly_four_are_refused(mixed, tensorboard):
    """quiet-early-stop was stopped by a callback of its own, which its state cannot tell from a time limit."""
    sources = [mixed / "runs", ODD / "empty-history"]
    refused = {"killed-after-ckpt", "quiet-early-stop", "quiet-nan", "empty-history"}
    for results in (
        tensorboard.export(sources, require=BOTH, include="learning_rate"),
        tensorboard.verify(sources, require=BOTH, include="learning_rate"),
        exporters.inspect(sources, require=BOTH),
    ):
        errors = {each.run: each.error for each in results if each.error}
        assert len(results) == 12 and errors.keys() == refused
        assert "step 40 of 60" in errors["killed-after-ckpt"] and "nothing was logged" in errors["empty-history"]
        assert "grad_norm since step 35, loss since step 40, eval_loss since step 40" in errors["quiet-nan"]
    assert len(tensorboard.runs()) == 8 and not refused & tensorboard.runs().keys()


def test_the_command_says_how_a_run_ended_with_or_without_the_flag():
    path = checkpoint(20)
    done = command("export", path, "--require", "finite", "--json")
    [result] = strict_results(done.stdout)
    assert (done.returncode, result["status"], result["finished"], result["finite"]) == (1, "failed", False, False)
    done = command("export", path)
    assert done.returncode == 0 and "created (not finished, not finite)" in done.stdout
    done = command("inspect", path, "--require", "finished")
    assert done.returncode == 1 and "not finished, not finite" in done.stdout and "step 20 of 30" in done.stderr
    with pytest.raises(exporters.UsageError, match="finished, finite, or"):
        exporters.export(path, require="done")


@pytest.mark.parametrize(
    ("finite", "logged"),
    [
        (True, [{"loss": 2, "grad_norm": INF}, {"loss": 1, "grad_norm": 1}]),
        (False, [{"loss": 2, "grad_norm": 1}, {"loss": 1, "grad_norm": INF}, {"eval_loss": 1}]),
        (True, [{"loss": NAN}, {"loss": 1}]),
        (False, [{"loss": NAN}, {"loss": 0.0}]),
        (False, [{"loss": 2.0}, {"loss": 0.0}, {"loss": 0.0}]),
        (True, [{"loss": 2.0}, {"loss": 0.0}, {"loss": 1.0}]),
        (True, [{"loss": 2.0}, {"loss": 0.0001}, {"loss": 0.0}]),
        (True, [{"loss": 0.5, "grad_norm": 1}, {"loss": 0.0, "grad_norm": 1}]),
        (False, [{"eval_code_loss": NAN}, {"eval_text_loss": 1}, {"loss": 1}]),
        (True, [{"eval_loss": NAN}, {"eval_loss": 1, "eval_f1": NAN}]),
    ],
)
def test_only_the_last_losses_and_norm_count(finite, logged):
    run = read_one(save("run", [{"step": step, **each} for step, each in enumerate(logged, 1)]), exclude="*")
    assert run.finite is run.results["finite"] is finite


class Training(threading.Event):
    """Saves a checkpoint between two looks of a watch, and stops it after the last."""

    def __init__(self, *steps):
        super().__init__()
        self.steps = list(steps)
        self.wait(0)

    def wait(self, timeout):
        checkpoint(self.steps.pop(0)) if self.steps else self.set()


@pytest.mark.parametrize(
    ("require", "steps", "expected"),
    [
        (BOTH, (10, 20, 30), ["created"]),
        ("finished", (10, 20), ["failed"]),
        ("finite", (20, 20, 20, 20, 20, 25, 30), ["failed", "created", "appended"]),
    ],
)
def test_a_watch_waits_for_a_run_to_come_right(tensorboard, require, steps, expected):
    passes = exporters.watch("run", stop=Training(*steps), require=require, new_run=True, **tensorboard.destination)
    assert [result.status for results in passes for result in results] == expected
    curves = [run.series["train/loss"] for run in tensorboard.runs().values()]
    assert curves == ([losses(history(30))] if "created" in expected else [])


@pytest.mark.parametrize("kind", ["mlflow", "wandb"])
def test_the_description_follows_the_furthest_checkpoint_and_keeps_the_users_words(kind, request):
    tracker = request.getfixturevalue(kind)

    def after_exporting(step):
        assert tracker.export(checkpoint(step))[0].ok
        run = tracker.only_run()
        if kind == "mlflow":
            return run.tags["mlflow.note.content"], run.tags["outcome.finite"]
        return run.raw.fields["notes"], str(run.raw.summary["finite"])

    def describe(text):
        run = tracker.only_run().raw
        if kind == "mlflow":
            tracker.client.set_tag(run.info.run_id, "mlflow.note.content", text)
        else:
            run.fields["notes"] = text

    sentence = f"Training had not finished by step 20 of 30{DIVERGED} (trainer-replay)."
    assert after_exporting(20) == (sentence, "False")
    describe(f"Baseline. {sentence}")
    recovered = ("Baseline. Training finished at step 30 of 30 (trainer-replay).", "True")
    assert after_exporting(30) == recovered
    assert after_exporting(20) == recovered
    describe("Mine.")
    assert after_exporting(31) == ("Mine.", "True")


def test_a_run_without_the_result_finite_gets_it_only_as_news(tensorboard, monkeypatch):
    def without_finite(*arguments, scan=RunReader.scan):
        runs, errors = scan(*arguments)
        for run in runs:
            del run.results["finite"]
        return runs, errors

    def news(path):
        [result] = tensorboard.export(path)
        assert statuses([result]) == ["unchanged"]
        return [notice for notice in result.notices if "updated" in notice]

    diverged = save("other", [{"step": 1, "loss": NAN}])
    with monkeypatch.context() as patch:
        patch.setattr(RunReader, "scan", without_finite)
        assert statuses(tensorboard.export([checkpoint(30), diverged])) == ["created", "created"]
    assert news(checkpoint(30)) == news(checkpoint(20)) == []
    assert news(diverged) == ["added or updated finite"]


@pytest.mark.parametrize(
    ("key", "is_finite"),
    [
        *[(key, False) for key in ("reward", "eval_reward", "kl", "embedding_loss", "objective/rlhf_reward")],
        *[(key, True) for key in ("rewards/format/mean", "reward_std")],
    ],
)
def test_a_reward_that_ends_in_nan_is_not_finite(key, is_finite):
    entries = [{"step": step, "loss": 0.0, "grad_norm": 1.0, key: NAN if step > 2 else 0.5} for step in range(1, 6)]
    [found] = exporters.inspect(save("run", entries), require="finite")
    assert found.finite is is_finite and (is_finite or f"{key} since step 3" in found.error)


@pytest.mark.parametrize("text", ["NaN", "nan", "Infinity", "inf"])
@pytest.mark.parametrize("rule", ["finite", "loss<2", "max(loss)<2", "mean(loss,2)<2"])
def test_a_loss_that_strict_json_spelled_as_text_fails_the_gate(text, rule):
    entries = [{"step": 1, "loss": 1.0}, {"step": 2, "loss": 0.9}, {"step": 3, "loss": text}]
    assert not exporters.inspect(save("good", entries[:2]), require=rule)[0].error
    [found] = exporters.inspect(save("run", entries), require=rule)
    assert not found.finite and "it is required" in found.error
