"""What arrives in each tracker."""

import json
import math
import sys

import pytest
from helpers import EXAMPLE, ODD, RUNS, command, history, noticed, save, statuses, strict_results


def logged_live(kind):
    for line in (RUNS / f"logged-live/{kind}.jsonl").read_text().splitlines():
        row = json.loads(line)
        if kind == "wandb":
            step = row.pop("train/global_step")
            yield from ((key, step, value) for key, value in row.items())
        else:
            yield row["key"], row["step"], row["value"]


def test_every_point_that_the_live_callback_logged_is_in_the_replay(tracker):
    assert statuses(tracker.export(EXAMPLE)) == ["created"]
    run = tracker.only_run()
    replayed = {(key, step, repr(float(value))) for key, points in run.series.items() for step, value in points}
    live = {(key, step, repr(float(value))) for key, step, value in logged_live(tracker.kind)}
    assert len(live) > 100 and live - replayed == set()
    if tracker.kind == "wandb":
        assert (run.raw.summary["train_loss"], run.raw.summary["train_runtime"]) == (2.8302350362141926, 4.0967)


@pytest.mark.parametrize("kind", ["tensorboard", "sqlite", "file_store", "wandb"])
def test_the_odd_runs(kind, request):
    tracker = request.getfixturevalue(kind)
    done = command("export", ODD, "--json", "--verify", *tracker.arguments)
    results = {each["run"] or each["source"].split("/")[-2]: each for each in strict_results(done.stdout)}
    assert done.returncode == 1
    assert {name: each["status"] for name, each in results.items() if each["status"] != "created"} == {
        "cut-short": "failed",
        "other-tool": "failed",
        "empty-history": "skipped",
    }
    runs = tracker.runs()
    assert len(runs) == 14

    def points(run, key):
        return runs[run].series[tracker.name(key)]

    def notices(run):
        return " ".join(results[run]["notices"])

    infinity = sys.float_info.max if kind == "sqlite" else math.inf
    assert repr(points("non-finite", "grad_norm")) == repr([(10, math.nan), (20, infinity)])
    assert points("non-finite", "eval_logp") == [(20, -infinity)]
    assert points("non-finite", "loss")[-1] == (30, math.inf if kind == "tensorboard" else 1e39)
    assert ("float32" in notices("non-finite")) == (kind == "tensorboard")

    nested = {"eval_ANSWER/f1": 0.5, "eval_confusion/1/0": 1, "eval_passed": 1, "eval_speed": 20.5}
    assert {key: points("nested-values", key)[0][1] for key in nested} == nested
    assert points("nested-values", "eval_f1/0") == [(50, pytest.approx(0.91))]
    held = runs["nested-values"]
    if kind == "tensorboard":
        assert held.raw.Tensors("eval/verdict/text_summary")[0].tensor_proto.string_val == [b"good"]
    elif kind == "wandb":
        assert held.series["eval/verdict"] == [(50, "good")]
    else:
        assert held.tags["outcome.text.eval_verdict"] == "good"

    awkward = [each for name, each in runs["awkward-names"].series.items() if name != tracker.name("epoch")]
    assert sorted(value for [(_, value)] in awkward) == [0.125, 0.25, 0.5, 0.625, 0.75, 1, 2, 3, 15.5]
    assert points("awkward-names", "eval_acc_1") == [(10, 0.625)]

    assert points("best-model-reevaluated", "eval_loss") == [(50, 0.75), (100, 0.875), (100, 0.75)]
    assert points("best-model-reevaluated", "loss") == [(50, 1), (100, 0.5)]
    assert len(points("best-model-reevaluated", "epoch")) == (6 if kind == "wandb" else 2)
    assert ("--load_fast=false" in notices("best-model-reevaluated")) == (kind == "tensorboard")

    assert points("steps-go-back", "loss") == [(10, 1), (20, 0.875), (21, 0.75), (30, 0.625)]
    assert points("steps-go-back", "eval_loss") == [(30, 0.5)] and "steps go back" in notices("steps-go-back")
    assert set(runs["eval-only"].series) == {tracker.name("epoch"), tracker.name("eval_loss")}
    assert points("two-token-counters", "num_tokens") == [(1, 26), (2, 3_000_000_001)]
    for key in ("num_input_tokens_seen", "tokens_seen"):
        assert points("two-token-counters", key) == [(1, 38), (2, 5_000_000_001)]
    assert "nothing was logged yet" in notices("empty-history")

    again = statuses(tracker.export(ODD))
    assert again.count("unchanged") == 14 and repr(tracker.runs().keys()) == repr(runs.keys())


def test_filters_keep_the_axes_and_a_wider_one_sends_the_rest(tracker):
    path = save("run", [{"step": 1, "epoch": 0.5, "loss": 1, "kl": 2, "eval_a": 3, "eval_b": 4, "num_tokens": 5}])
    assert statuses(tracker.export(path, include=["loss", "eval_*"], exclude="eval_b")) == ["created"]
    assert set(tracker.only_run().series) == set(map(tracker.name, ["epoch", "loss", "eval_a", "tokens_seen"]))
    [wider] = tracker.export(path, include="*", verify=True)
    assert wider.status == "appended"
    assert [tracker.only_run().series[tracker.name(key)] for key in ("loss", "kl")] == [[(1, 1)], [(1, 2)]]
    assert statuses(tracker.export(path) + tracker.export(path, include="kl")) == ["unchanged"] * 2


def test_a_run_without_the_axis_keeps_step(tensorboard):
    [result] = tensorboard.export(save("run", history(3)), x_axis="tokens")
    assert noticed(result, "no tokens axis") and list(tensorboard.runs()) == ["run"]
