"""Measures, and the table, the order and the gates that go by them."""

import csv
import io
import math

import pandas
import pytest
from ci_jobs import github_job
from helpers import command, save, statuses, strict_results
from hypothesis import given, settings
from hypothesis import strategies as st

import exporters

NAN = math.nan


def run(name, rewards, tokens_a_step=100, **more):
    entries = [{"step": step, "loss": 0.0, "reward": reward, **more} for step, reward in enumerate(rewards, 1)]
    counted = [each | {"num_tokens": each["step"] * tokens_a_step} for each in entries] if tokens_a_step else entries
    return save(f"runs/{name}", [each | {"epoch": each["step"] / 10} for each in counted])


def measured(source, text, **options):
    return {each.run: each.measures[text] for each in exporters.inspect(source, metrics=text, **options)}


@settings(max_examples=60)
@given(
    st.lists(st.none() | st.floats(-1e30, 1e30) | st.sampled_from([NAN, math.inf, -math.inf]), min_size=1, max_size=12),
    st.integers(1, 14),
    st.integers(1, 12),
)
def test_each_measure_is_what_pandas_gives(values, window, last_step):
    entries = [{"step": step, "other": step, "x": value} for step, value in enumerate(values, 1)]
    points = pandas.Series([value for value in values[:last_step] if value is not None], dtype=float)
    expected = {"x": lambda: points.iloc[-1], "first(x)": lambda: points.iloc[0]}
    for name in ("min", "max", "mean"):
        expected[f"{name}(x)"] = lambda name=name: getattr(points, name)(skipna=False)
        expected[f"{name}(x, {window})"] = lambda name=name: getattr(points.tail(window), name)(skipna=False)
    [found] = exporters.inspect(entries, metrics=list(expected), at=f"step={last_step}")
    scale = points[points.abs() < math.inf].abs().sum()
    for text, value in expected.items():
        if points.empty or last_step > len(values):
            assert found.measures[text] is None
        else:
            assert found.measures[text] == pytest.approx(value(), nan_ok=True, rel=0, abs=scale * 1e-14), text


@pytest.mark.parametrize(("descending", "numbers"), [(False, ["low", "high"]), (True, ["high", "low"])])
def test_runs_without_a_value_come_last_either_way(descending, numbers):
    save("runs/blank", [{"step": 1, "loss": 2.0}])
    for name, reward in {"high": 0.9, "low": 0.1, "broken": NAN}.items():
        run(name, [0.5, reward])
    found = exporters.inspect("runs", sort="reward", descending=descending)
    assert [each.run for each in found] == [*numbers, "broken", "blank"]


def test_runs_are_compared_at_equal_tokens():
    run("cheap", [0.1, 0.2, 0.3, 0.4])
    run("costly", [0.15, 0.5, 0.9], tokens_a_step=250)
    run("uncounted", [0.7], tokens_a_step=None)
    assert measured("runs", "reward", at="tokens") == {"cheap": 0.4, "costly": 0.15, "uncounted": None}
    assert measured("runs", "reward", at="tokens=5e2") == {"cheap": None, "costly": 0.5, "uncounted": None}
    assert measured("runs", "max(reward)", at="epoch") == {"cheap": 0.1, "costly": 0.15, "uncounted": 0.7}
    assert "Compared at 400 tokens." in command("inspect", "runs", "--at", "tokens").stdout
    [cheap, *_] = strict_results(command("inspect", "runs", "--at", "tokens", "--json").stdout)
    assert (cheap["at"], cheap["measures"]) == ({"axis": "tokens", "value": 400}, {"reward": 0.4})


def test_the_table_shows_what_matters_for_each_kind_of_run():
    kinds = {"reward": {"eval_loss": 9}, "rewards/accuracies": {"eval_loss": 9}, "eval_loss": {}, "loss": {}}
    for number, (key, more) in enumerate(kinds.items()):
        save(f"runs/{number}", [{"step": 1, "loss": 3 + number, **more, key: 0.25}])
    header, *rows = map(str.split, command("inspect", "runs").stdout.splitlines()[:5])
    assert header[3:5] == ["METRIC", "VALUE"] and [row[2:4] for row in rows] == [[key, "0.25"] for key in kinds]


def test_only_limits_that_are_particular_to_the_run_are_shown():
    assert "tensorboard:" not in command("inspect", run("plain", [0.1])).stdout
    assert "tensorboard:" in command("inspect", run("huge", [1e39])).stdout


def test_csv_has_all_digits_and_no_formula():
    run("=SUM(A1),x", [0.1, -0.123456789012345])
    done = command("inspect", "runs", "--csv", "--metric", "mean(reward,1)", "--metric", "@absent")
    assert list(csv.reader(io.StringIO(done.stdout))) == [
        ["run", "steps", "epochs", "tokens", "mean(reward,1)", "'@absent", "finished", "finite"],
        ["'=SUM(A1),x", "2", "0.2", "200", "-0.123456789012345", "", "False", "True"],
    ]


def test_a_name_that_no_run_has_suggests_the_nearest():
    [found] = exporters.inspect(run("a", [0.5]), metrics="max(rewrd)", require="median(reward)>0")
    assert "no series is called rewrd; did you mean reward?" in found.notices
    assert found.error.endswith("no series is called median(reward); did you mean reward?")


def test_a_name_from_the_charts_suggests_the_one_in_the_file():
    [found] = exporters.inspect(save("b", [{"step": 1, "kl": 1.0, "train_loss": 2.0}]), metrics="max(train/kl)")
    assert "no series is called train/kl; did you mean kl?" in found.notices


@pytest.mark.parametrize(
    ("rule", "error"),
    [
        ("max(reward) <= 4e3", None),
        ("max(reward)<100", "max(reward) is 4000 at step 2"),
        ("reward>=baseline", "reward is -2.1, and the baseline's is -2"),
        ("reward >= baseline - 0.2", None),
        ("reward>baseline-6%", None),
        ("reward>baseline-4%", "reward is -2.1, and the baseline's is -2"),
        ("min(kl)>0", "min(kl) is nan at step 1"),
        ("loss<=baseline+2%", None),
        ("kl<baseline", "the baseline has no value of kl"),
    ],
)
def test_a_gate_gives_the_rule_the_value_and_the_step(rule, error, tensorboard):
    baseline = {"baseline": run("old", [-2.0])} if "baseline" in rule else {}
    source = run("new", [1.0, 4000.0, -2.1], kl=NAN)
    for call in (exporters.inspect, tensorboard.export, tensorboard.verify):
        [result] = call(source, require=rule, exclude="reward", **baseline)
        assert result.error == (error and f"it is required that {rule}, but {error}")
    assert bool(tensorboard.runs()) is (error is None)


def test_the_jobs_summary_gives_a_failed_gate(monkeypatch, tmp_path):
    for name, value in github_job(1).items():
        monkeypatch.setenv(name, str(value))
    assert statuses(exporters.export(run("a", [0.1, 7.0]), require="max(reward)<5", ci=True))[0].startswith("failed")
    assert "max(reward)&lt;5, but max(reward) is 7 at step 2" in (tmp_path / "summary.md").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[
            ({"require": rule}, "MEASURE OP BOUND")
            for rule in ("done", "kl==1", "kl<", "<1", "kl<nan", "kl<baseline*2")
        ],
        *[({"metrics": text}, "a measure is NAME") for text in ("", "max(kl", "first(kl,2)", "mean(kl,0)", "min()")],
        ({"require": "kl<baseline"}, "give both"),
        ({"baseline": "runs/a"}, "give both"),
        ({"require": "kl<baseline", "baseline": "runs"}, "must be one run, but it has 2"),
        ({"require": "kl<baseline", "baseline": "gone"}, "baseline cannot be read"),
        ({"at": "time"}, "step, epoch or tokens"),
        ({"at": "step=-1"}, "from 0 up"),
        ({"descending": True}, "a measure to sort by"),
    ],
)
def test_wrong_usage_shows_what_is_right(options, message):
    run("a", [0.1]), run("b", [0.2])
    with pytest.raises(exporters.UsageError, match=message):
        exporters.inspect("runs", **options)
