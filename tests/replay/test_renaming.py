"""--rename is like a filter: it never decides which run a source is."""

import pytest
from helpers import noticed, read_one, series, statuses
from trainer_files import approximate_curve, attempt, curve, grpo, write_events, write_state

import exporters

OLD, NEW = "completion_length", "completions/mean_length"


def old_trl(step, variant=0):
    return grpo(step, variant) | {OLD: 100.5 + step + variant, "rewards/format": step / 128, "clip_ratio": 0.0}


def names(source, rename):
    return set(read_one(source, rename=rename).metrics)


def test_the_preset_gives_trls_present_names():
    history = [*attempt(0, 20, old_trl), (20, {"eval_completion_length": 9.5, "eval_rewards/format": 0.5})]
    before, after = names(write_state("out", history), None), names("out", "trl")
    assert after - before == {NEW, f"eval_{NEW}", "rewards/format/mean", "eval_rewards/format/mean"}
    assert before - after == {OLD, f"eval_{OLD}", "rewards/format", "eval_rewards/format"}
    assert series(read_one("out", rename="trl"), NEW) == curve(history, OLD)
    assert names(write_state("dpo", [(1, {"loss": 1, "rewards/chosen": 2})]), "trl") == {"loss", "rewards/chosen"}


def test_a_star_carries_text_over_and_a_taken_name_is_kept():
    write_state("out", attempt(0, 20, old_trl))
    run = read_one("out", rename={"rewards/*": "score_*", OLD: "reward", "epoch": "pass", "absent": "x"})
    assert {"score_format", OLD, "epoch"} <= run.metrics.keys() and "rewards/format" not in run.metrics
    assert noticed(run, f"keep theirs: {OLD} (not reward), epoch (not pass)") and noticed(
        run, "matches --rename absent"
    )


@pytest.mark.parametrize("rule", ["reward", "=x", "a=", "a*=b", "a**=b**", "a=step"])
def test_a_rule_that_makes_no_sense_is_wrong_usage(rule):
    with pytest.raises(exporters.UsageError, match="rename"):
        exporters.read("out", rename=rule)


def test_an_export_with_both_spellings_says_so_once(tensorboard):
    write_state("all/new", attempt(0, 20, lambda step, _: grpo(step) | {NEW: 7.0}))
    for variant in (1, 2):
        write_state(f"all/old-{variant}", attempt(0, 20, old_trl, variant))
    for rename, times in ((None, 1), ("trl", 0)):
        assert sum(noticed(each, "--rename trl") for each in tensorboard.export("all", rename=rename)) == times


@pytest.mark.parametrize("kind", ["tensorboard", "mlflow", "wandb", "trackio"])
def test_a_run_stays_one_run_whether_it_was_renamed_from_the_start_or_not(kind, request):
    tracker = request.getfixturevalue(kind)
    histories = {"first": attempt(0, 50, old_trl, 1), "later": attempt(0, 50, old_trl, 2)}

    def export(entries, **options):
        for name, history in histories.items():
            write_state(f"all/{name}", history[:entries])
        return statuses(tracker.export("all", **options))

    assert export(3, select="later") == ["created"]
    assert export(3, rename="trl") == ["created", "appended"]
    assert export(3, rename="trl", verify=True) == ["unchanged"] * 2
    assert export(5, rename="trl", verify=True) == ["appended"] * 2
    runs = tracker.runs()
    assert runs.keys() == histories.keys() and tracker.name(OLD) not in runs["first"].series
    assert runs["later"].series[tracker.name(OLD)] == approximate_curve(histories["later"][:3], OLD)
    for name, history in histories.items():
        assert runs[name].series[tracker.name(NEW)] == approximate_curve(history, OLD)


def test_a_rename_replaces_the_remembered_one_and_never_mixes_two_series(tensorboard):
    history = attempt(0, 30, old_trl)
    tensorboard.export(write_state("out", history), rename="reward=score")
    assert "has other values as score" in tensorboard.export("out", rename=f"{OLD}=score")[0].error
    assert statuses(tensorboard.export("out", rename="*=*", verify=True)) == ["appended"]
    held = tensorboard.only_run().series
    assert held["train/score"] == held["train/reward"] == approximate_curve(history, "reward")


def test_a_live_run_is_known_under_the_names_that_it_was_logged_with(tensorboard):
    history = attempt(0, 50, old_trl)
    write_events(tensorboard.folder / "live", history)
    [found] = tensorboard.export(write_state("out", history), rename="*=my_*")
    assert (found.status, found.live) == ("unchanged", True)
    assert statuses(tensorboard.export("out", rename="trl", repair=True, verify=True)) == ["appended"]
    assert tensorboard.only_run().series[f"train/{NEW}"] == approximate_curve(history, OLD)
