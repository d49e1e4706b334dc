"""Rankings and gates on runs that are easy to misjudge: hidden NaN, damaged files, and runs that log differently."""

import json
import math
from pathlib import Path

import pytest
from helpers import read_one, save

import exporters
from exporters.measuring.requirements import Requirements

NAN = math.nan


def curve(last, every=1, **series):
    """A keyword is a series: a value, or a function of the step."""
    series = {"loss": lambda step: 2 / step**0.3, "grad_norm": 1.0, **series}
    return [
        {"step": step, **{key: value(step) if callable(value) else value for key, value in series.items()}}
        for step in range(every, last + 1, every)
    ]


def summary(step):
    return {"step": step, "train_loss": 1.0, "train_runtime": 9.0}


def error(source, rule, **options):
    [found] = exporters.inspect(source, require=rule, **options)
    return found.error


def measured(source, text, **options):
    return {each.run: each.measures[text] for each in exporters.inspect(source, metrics=text, **options)}


@pytest.mark.parametrize(
    ("key", "ending"),
    [
        ("reward", {"reward": NAN}),
        ("reward", {"reward": "NaN"}),
        ("reward", {"reward": None}),
        ("loss", {"loss": None, "learning_rate": 0.1}),
        ("loss", {"loss": 0.0, "grad_norm": NAN}),
        ("loss", {"loss": 0.0, "grad_norm": "nan"}),
    ],
)
def test_nan_means_the_same_however_it_was_logged(key, ending):
    entries = [each | ending if each["step"] > 6 else each for each in curve(10, reward=0.7)]
    for step in (5, 8, 10):  # a later checkpoint is parsed from where the earlier one ended
        save(f"out/checkpoint-{step}", entries[:step], global_step=step)
    [found] = exporters.inspect("out", metrics=key, require=["finite", "min(new)>-1"], rename={key: "new"})
    assert found.metrics["new"].first_nan_step == 7 and not found.finite and math.isnan(found.measures[key])
    assert f"{key} since step 7" in found.error and "min(new) is nan at step 7" in found.error
    assert measured("out", key, at="step=6") == {"out": entries[5][key]}


def test_trackers_get_what_was_logged():
    entries = [*curve(1, reward=0.7), {"step": 2, "loss": 0.0, "grad_norm": "NaN", "reward": None}]
    assert list(read_one(save("out", entries)).entries)[-1].metrics == {"loss": 0.0, "grad_norm": "NaN"}


def test_a_null_in_an_evaluation_is_nan_too():
    entries = [*curve(1), {"step": 1, "eval_loss": 1, "eval_reward": 0.9}]
    source = save("out", [*entries, curve(2)[-1], {"step": 2, "eval_loss": 1, "eval_reward": None}])
    assert error(source, "eval_reward>0.5").endswith("eval_reward is nan at step 2")


@pytest.mark.parametrize(("key", "is_finite"), [("reward", False), ("grad_norm", True), ("note", True)])
def test_a_series_that_is_always_null_may_be_switched_off(key, is_finite):
    [found] = exporters.inspect(save("out", curve(3, **{key: None})))
    assert found.finite is is_finite and (found.first_nan is None) is is_finite


@pytest.mark.parametrize("rows", [slice(None), slice(5)])
def test_the_nulls_of_a_table_are_no_nan(rows):
    entries = [*curve(4, reward=0.7), curve(5)[-1], {"step": 5, "eval_loss": 0.5}, summary(5)]
    columns = dict.fromkeys(key for entry in entries for key in entry)
    Path("records.json").write_text(json.dumps([columns | entry for entry in entries[rows]]))
    [found] = exporters.inspect("records.json", require=["finite", "min(reward)>0.5"])
    assert (found.error, found.first_nan) == (None, None)


def test_a_diverged_run_ranks_last_and_a_true_loss_of_0_first():
    save("runs/diverged", curve(9, loss=lambda s: 0.0 if s > 5 else 9 / s, grad_norm=lambda s: NAN if s > 5 else 1))
    save("runs/good", curve(9))
    save("runs/zero", curve(9, loss=0.0))
    assert [each.run for each in exporters.inspect("runs", sort="loss")] == ["zero", "good", "diverged"]
    assert "loss is nan" in error("runs/diverged", "loss<=baseline", baseline="runs/good")


def with_damaged_checkpoint(damaged, keep=-30):
    for step in (10, 20):
        save(f"out/checkpoint-{step}", curve(step, kl=1), global_step=step, max_steps=20)
    file = Path(f"out/checkpoint-{damaged}/trainer_state.json")
    file.write_text(file.read_text()[:keep])


@pytest.mark.parametrize(("keep", "salvage"), [(-30, False), (0, False), (-30, True), (300, True)])
def test_a_gate_fails_if_the_last_checkpoint_is_damaged(keep, salvage, tensorboard):
    with_damaged_checkpoint(20, keep)
    for call in (exporters.inspect, tensorboard.export):
        [result] = call("out", require="max(kl)<100", salvage=salvage)
        assert "checkpoint-20/trainer_state.json is damaged" in result.error
    assert not tensorboard.runs() and tensorboard.export("out", salvage=salvage)[0].ok
    with pytest.raises(exporters.UsageError, match=r"baseline cannot be read.*checkpoint-20"):
        exporters.inspect(save("new", curve(5, kl=1)), require="kl<=baseline", baseline="out", salvage=salvage)


def test_a_damaged_earlier_checkpoint_fails_no_gate():
    with_damaged_checkpoint(10)
    assert error("out", "max(kl)<100") is None


def test_a_missed_bound_names_the_first_step_past_it():
    source = save("out", curve(90, kl=lambda step: {12: 200.0, 53: 250.0, 87: 4e9}.get(step, 1.0)))
    assert error(source, "max(kl)<100").endswith("is 4e+09 at step 87 (first past the bound at step 12)")
    assert error(source, "max(kl,50)<100").endswith("is 4e+09 at step 87 (first past the bound at step 53)")
    assert error(source, "max(kl)>5e9").endswith("is 4e+09 at step 87")


def test_a_check_has_the_numbers_of_its_rule():
    run, baseline = read_one(save("new", curve(3, kl=float))), read_one(save("old", curve(2, kl=float)))
    finite, relative = Requirements(["finite", "max(kl)<baseline+25%"], baseline).checks(run)
    assert finite[:5] == ("finite", True, None, None, None)
    assert (*relative[:5], relative.step) == ("max(kl)<baseline+25%", False, 3, 2.5, 2, 3)


def test_the_step_is_a_series():
    source = save("out", curve(30, every=10, num_tokens=lambda step: 5 * step), global_step=34, max_steps=40)
    assert error(source, "step>=34") is None and error(source, "step>=40").endswith("but step is 34")
    assert measured(source, "first(step)") == {"out": 10}
    assert measured(source, "step", at="tokens=120") == {"out": 20}
    assert measured(source, "step", at="step=25") == {"out": 25}


def test_tokens_are_compared_by_a_counter_that_all_runs_have():
    unpadded = {"num_tokens": lambda step: 100 * ((step - 1) % 6 + 1)}  # a resume starts it again
    save("runs/padded", curve(10, loss=1, reward=float, num_input_tokens_seen=lambda step: 400 * step, **unpadded))
    save("runs/plain", curve(8, loss=2, reward=float, num_input_tokens_seen=0, **unpadded))
    assert measured("runs", "reward", at="tokens") == {"padded": 8, "plain": 8}
    assert any("compared by num_tokens" in each for each in exporters.inspect("runs", at="tokens")[0].notices)


@pytest.mark.parametrize("at", ["tokens", "tokens=3"])
def test_runs_without_a_common_counter_are_not_compared(at):
    save("runs/a", curve(5, loss=1, num_input_tokens_seen=int))
    save("runs/b", curve(5, loss=2, num_tokens=int))
    found = exporters.inspect("runs", at=at, require="loss<9")
    assert all(each.error and each.measures == {"loss": None} for each in found)
    assert any("no token counter in common" in each for each in found[0].notices)


def test_windows_cover_the_same_steps():
    save("runs/dense", curve(105, reward=float))
    save("runs/sparse", curve(100, every=10, loss=1, reward=lambda step: step - 4.5), global_step=105)
    assert measured("runs", "mean(reward,3)") == {"dense": 104, "sparse": 85.5}
    assert measured("runs", "mean(reward,3)", at="step") == {"dense": 85.5, "sparse": 85.5}
    rules = ["mean(reward,3)>100", "mean(reward,3)<baseline"]  # only the second is widened
    assert error("runs/dense", rules, baseline="runs/sparse").endswith("is 90.5, and the baseline's is 85.5")
    assert error("runs/dense", rules, baseline="runs/sparse").count("it is required") == 1
    assert error("runs/sparse", "mean(reward,3)>baseline", baseline="runs/dense").endswith("the baseline's is 90.5")


def test_the_best_models_evaluation_is_no_value_of_the_last_step():
    evaluations = [{"step": step, "eval_loss": loss} for step, loss in ((1, 0.5), (2, 1.0), (3, 2.0))]
    entries = [*evaluations, summary(3), {"step": 3, "eval_loss": 0.5, "test_f1": 0.8}]
    source = save("out", entries, best_model_checkpoint="out/checkpoint-1")
    assert measured(source, "eval_loss", at="step=3") == {"out": 2.0}
    assert measured(source, "mean(eval_loss,2)") == {"out": 1.5}
    assert measured(source, "eval_loss") == {"out": 0.5}
    assert measured(source, "test_f1", at="step=3") == {"out": 0.8}
    assert measured(source, "eval_loss", at="step=3", params={"load_best_model_at_end": False}) == {"out": 0.5}


@pytest.mark.parametrize(
    ("logged", "main"),
    [
        (("kl", "rewards/chosen", "rewards/margins"), "rewards/margins"),
        (("rewards/accuracies", "rewards/margins"), "rewards/accuracies"),
        (("accuracy", "margin", "mean_reward"), "accuracy"),
        (("accuracy",), "loss"),
    ],
)
def test_kto_and_reward_models_have_a_main_metric(logged, main):
    assert exporters.inspect(curve(2, **dict.fromkeys(logged, 0.5)))[0].main_metric == main


def test_the_trl_preset_leaves_present_names():
    entries = curve(2, **dict.fromkeys(("reward", "reward_std", "rewards/length/mean", "rewards/length/group_std"), 1))
    assert read_one(entries, rename="trl").metrics == read_one(entries).metrics
