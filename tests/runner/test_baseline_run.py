"""--baseline-run and --publish-failed."""

import math
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest
from helpers import command, save, statuses, strict_results
from live_loggers import log_live
from loopback import Proxy, dead_server
from mlflow_proxy import backend_in_this_process
from trainer_files import START, attempt, summary, write_state

import exporters
from exporters.replay import baseline

RULE = "eval_f1>=baseline"


def trained(folder, seed, score, max_steps=4, **series):
    entries = [{"step": step, "epoch": step / 4, "loss": seed + 1 / (step + 2), **series} for step in range(1, 5)]
    return save(folder, [*entries, {"step": 4, "eval_f1": score}], max_steps=max_steps)


def gate(tracker, name, source="new", require=RULE, **options):
    [result] = tracker.export(source, **{"baseline_run": name, "require": require, "publish_failed": True} | options)
    return result


def baselines(result):
    assert "no baseline" not in (result.error or "")
    return [check.baseline for check in result.checks]


@pytest.mark.parametrize("kind", ["tensorboard", "mlflow", "wandb", "trackio"])
def test_it_is_the_finished_run_that_ended_last_and_never_the_sources_own(request, kind):
    tracker = request.getfixturevalue(kind)
    for day, score, max_steps in ((2, 0.75, 4), (1, 0.25, 4), (3, 0.125, 9)):
        trained("old", day, score, max_steps)
        tracker.export("old", name=f"main-{day}", end_time=f"2025-01-0{day}T00:00Z", x_axis="epoch")
        shutil.rmtree("old")
    trained("main-4", 4, 0.5)
    for status in ("created", "unchanged"):  # the second is a retried job
        result = gate(tracker, "main-*", "main-4")
        assert (result.status, result.ok) == (status, False) and result.location
        assert result.checks == (exporters.RuleResult(RULE, False, 0.5, 0.75, 0.75),)


def test_a_run_that_was_logged_live(tracker):
    def training(variant):
        return [*attempt(0, 100, variant=variant), *summary(100, 600.5 + variant)]

    log_live(tracker, "main-1", training(1), output_dir="one")
    log_live(tracker, "main-2", training(2)[:-3], START + 10**5, output_dir="two")
    log_live(tracker, "main-3", training(3), START + 10**6, output_dir="new")
    write_state("old", training(1), output_dir="one")
    write_state("new", training(3), output_dir="new")
    rules = ["mean(loss,3)<baseline", "step>=baseline", "train_loss<baseline"]
    [from_file] = exporters.inspect("new", require=rules, baseline="old")
    assert baselines(gate(tracker, "main-*", require=rules)) == pytest.approx(baselines(from_file))


@pytest.mark.parametrize("kind", ["tensorboard", "mlflow"])
def test_it_measures_as_the_baselines_file_does(request, kind):
    tracker = request.getfixturevalue(kind)
    for folder, every, seed in (("old", 1, 0.5), ("new", 2, 0.25)):
        entries = [
            {
                "step": step,
                "loss": seed + step,
                "grad_norm": 1.5,
                "a@b": seed * step,
                "kl": math.inf,
                "eval_f1": step / 8,
            }
            for step in range(every, 9, every)
        ]
        entries[-1] |= {"loss": 0, "grad_norm": math.nan}
        ending = [{"step": 8, "train_runtime": seed, "train_loss": seed}, {"step": 8, "eval_f1": 0.3125}]
        save(folder, entries + ending, max_steps=8, best_model_checkpoint="checkpoint-2")
    tracker.export("old")
    rules = [f"{each}<baseline" for each in ("loss", "mean(a@b,2)", "kl", "eval_f1", "mean(eval_f1)", "step")]
    [from_file] = exporters.inspect("new", require=rules, baseline="old")
    assert baselines(gate(tracker, "old", require=rules)) == pytest.approx(baselines(from_file), nan_ok=True)
    assert math.isnan(from_file.checks[0].baseline) and from_file.checks[1].baseline == 3.25


@pytest.mark.parametrize(("earlier", "now"), [("eval_f1=f1", None), (None, "eval_f1=f1"), ("eval_f1=f1",) * 2])
def test_a_tie_stays_a_tie_under_any_name(tensorboard, earlier, now):
    tensorboard.export(trained("old", 1, 2 / 3), rename=earlier)
    trained("new", 2, 2 / 3)
    result = gate(tensorboard, "old", require="f1>=baseline" if now else RULE, rename=now)
    assert result.ok and baselines(result) == [2 / 3]


def test_a_name_is_text_and_an_id_serves_too(mlflow):
    name = 'it\'s `a` "run" [1] %'
    with backend_in_this_process():
        [old] = mlflow.export(trained("old", 1, 0.25, max_steps=9), name=name)
        trained("new", 2, 0.5)
        assert baselines(gate(mlflow, name)) == baselines(gate(mlflow, old.run_id)) == [0.25]


@pytest.mark.parametrize(
    ("name", "rule", "cause"),
    [
        ("gone-*", RULE, "no run in this project has the id or name gone-*"),
        ("new", RULE, "new matches only the source's own run"),
        ("o*", RULE, "no run that matches o* is finished: old"),
        ("old", "kl<baseline", "the baseline has no value of kl"),
    ],
)
def test_a_missing_baseline_fails_with_its_cause(tensorboard, name, rule, cause):
    tensorboard.export([trained("old", 1, 0.25, max_steps=9), trained("new", 2, 0.5, kl=1)])
    result = gate(tensorboard, name, require=rule, publish_failed=False)
    assert result.status == "failed" and cause in result.error


def test_a_baseline_that_cannot_be_read_fails_with_its_cause(tensorboard, monkeypatch):
    tensorboard.export(trained("old", 1, 0.25))
    trained("new", 2, 0.5)
    with dead_server() as url, backend_in_this_process():
        results = exporters.export(
            "new", [f"mlflow={url}", tensorboard.to], require=RULE, baseline_run="old", timeout=1
        )
    assert all(each.status == "failed" and "no baseline from mlflow" in each.error for each in results)
    for file in (tensorboard.folder / "old").glob("*tfevents*"):
        file.unlink()
    assert "run old is damaged" in gate(tensorboard, "old").error
    monkeypatch.setattr(baseline, "WithBaselines", type("Lacking", (), {}))
    assert "cannot look a run up by its name" in gate(tensorboard, "old").error


def test_finding_it_among_a_thousand_runs_takes_few_requests(mlflow, mlflow_folder):
    many_series = {f"reward_{number}": number for number in range(40)}
    with backend_in_this_process(), Proxy(mlflow.uri) as proxy:
        [old] = mlflow.export(trained("main-1", 1, 0.75, **many_series))
        with closing(sqlite3.connect(mlflow_folder / "server.db")) as database, database:
            database.executemany(
                "INSERT INTO runs (run_uuid, name, status, start_time, lifecycle_stage, artifact_uri, experiment_id, "
                "user_id) SELECT ?, ?, 'RUNNING', start_time + 1, 'active', artifact_uri, experiment_id, user_id "
                "FROM runs WHERE run_uuid = ?",
                [(f"{number:032x}", f"main-live-{number}", old.run_id) for number in range(1000)],
            )
        trained("new", 2, 0.5, **many_series)
        result = gate(mlflow, "main-*", to=f"mlflow={proxy.url}", publish_failed=False)
    assert baselines(result) == [0.75] and 2 < len(proxy.requests) <= 30


def test_the_command_publishes_and_fails_and_its_line_serves_for_remove(tensorboard):
    tensorboard.export(trained("old", 1, 0.75))
    trained("new", 2, 0.5)
    line = ["new", *tensorboard.arguments, "--require", RULE, "--baseline-run", "old", "--publish-failed", "--json"]
    done = command("export", *line)
    [result] = strict_results(done.stdout)
    assert (done.returncode, result["status"]) == (1, "created") and "the baseline's is 0.75" in result["error"]
    assert result["checks"] == [{"rule": RULE, "passed": False, "value": 0.5, "bound": 0.75, "baseline": 0.75}]
    assert command("remove", *line, "--yes").returncode == 0 and list(tensorboard.runs()) == ["old"]


def test_a_watch_publishes_a_failing_run_and_says_so_once(tensorboard):
    trained("new", 2, 0.5, max_steps=9)
    stop, seen = threading.Event(), []
    options = {"require": "eval_f1>1", "publish_failed": True, "stop": stop, "interval": 0}
    for results in exporters.watch("new", **options, **tensorboard.destination):
        seen += results
        stop.set()
    assert statuses(seen) == ["created"] and not seen[0].ok


@pytest.mark.parametrize("options", [{}, {"require": RULE, "baseline": "old"}])
def test_it_needs_a_rule_and_no_other_baseline(options):
    with pytest.raises(exporters.UsageError, match="baseline"):
        exporters.export("new", baseline_run="old", **options)


def test_an_infinite_baseline_passes_nothing(tmp_path):
    old, new = trained(tmp_path / "old", 1, 0.5, kl=math.inf), trained(tmp_path / "new", 2, 0.5, kl=1e6)
    [found] = exporters.inspect(new, require="max(kl)<=baseline", baseline=old)
    assert "the baseline's max(kl) is inf" in found.error


def test_remove_fails_if_the_baseline_cannot_tell_whether_the_run_was_sent(tensorboard):
    trained("new", 1, 0.5)
    tensorboard.export("new")
    [result] = exporters.remove("new", **tensorboard.destination, require=RULE, baseline_run="gone")
    assert result.status == "failed" and "remove it without the rules" in result.error
    assert list(tensorboard.runs()) == ["new"]
