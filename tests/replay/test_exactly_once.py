"""Running an export again, with the same history or another."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from helpers import (
    ODD,
    RESUMED,
    command,
    history,
    losses,
    noticed,
    save,
    save_log,
    start,
    statuses,
    strict_results,
    write,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from loopback import Proxy, wait_for
from trackers import TensorBoard


def test_the_tracker_alone_knows_what_was_exported(tracker, tmp_path):
    whole, other = history(140), history(140, parts_at=70)
    results = []
    for number, entries in enumerate([whole[:90], whole, whole[:40], other, whole, other]):
        machine = save(f"machine-{number}/run", entries).parent.parent
        env = {"HOME": str(machine), "TMPDIR": str(machine)}
        results += strict_results(command("export", "run", "--json", *tracker.arguments, cwd=machine, env=env).stdout)
    assert [(each["status"], each["points"]) for each in results] == [
        *[("created", 180), ("appended", 100), ("unchanged", 0)],
        *[("created", 280), ("unchanged", 0), ("unchanged", 0)],
    ]
    assert "between steps 65 and 128" in " ".join(results[3]["notices"])
    assert sorted(run.series[tracker.name("loss")] for run in tracker.runs().values()) == [losses(whole), losses(other)]


def test_a_restart_and_a_sweep_are_separate_runs(tracker):
    sweep = ODD / "sweep-same-first-step"
    assert statuses(tracker.export([ODD / "restarted/before-crash", sweep / "lr-1e-4/output"])) == ["created"] * 2
    before = tracker.runs()
    results = tracker.export([ODD / "restarted/after-restart", sweep / "lr-1e-5/output"])
    assert statuses(results) == ["created"] * 2 and noticed(
        results[0], "diverges from run before-crash between steps 50 and 80"
    )
    after = tracker.runs()
    assert len(after) == 4 and {name: after[name] for name in before} == before


@pytest.mark.parametrize("order", [1, -1], ids=["first leg first", "first leg last"])
def test_a_run_that_was_trained_further_is_one_run(tracker, order):
    legs = [RESUMED / "sft-first-leg", RESUMED / "sft-resumed"]
    assert [statuses(tracker.export(leg)) for leg in legs[::order]] == [["created"], ["appended"]]
    logged = json.loads((legs[1] / "trainer_state.json").read_text())["log_history"]
    run = tracker.only_run()
    assert run.series[tracker.name("loss")] == [(step, pytest.approx(loss)) for step, loss in losses(logged)]
    assert [statuses(tracker.verify(leg)) for leg in legs] == [["verified"]] * 2
    assert statuses(tracker.export(RESUMED)) == ["unchanged"]


def test_a_log_and_then_its_state_file_are_one_run(tracker):
    save_log("run", history(8))
    assert statuses(tracker.export("run")) == ["created"]
    save("run/checkpoint-10", [entry | {"grad_norm": 2} for entry in history(10)])
    save_log("run", history(12))
    assert statuses(tracker.export("run", verify=True)) == ["appended"]
    run = tracker.only_run()
    assert run.series[tracker.name("loss")] == losses(history(12))
    assert len(run.series[tracker.name("grad_norm")]) == 10
    assert statuses(tracker.export("run")) == ["unchanged"]


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(1, 8), st.sampled_from([None, 3, 6]), st.booleans()), min_size=1, max_size=6))
def test_any_order_of_checkpoints_loses_and_doubles_nothing(tmp_path_factory, exports):
    folder = tmp_path_factory.mktemp("any-order")
    tracker, paths = TensorBoard(folder / "logs"), []
    for number, (steps, parts_at, closed) in enumerate(exports):
        closing = [{"step": steps, "train_loss": steps / 8, "train_runtime": 9}] * closed
        paths.append(save(folder / str(number), history(steps, parts_at) + closing))
        assert tracker.export(paths[-1])[0].ok
    curves = {tuple(losses(history(steps, parts_at))) for steps, parts_at, _ in exports}
    longest = [list(one) for one in curves if not any(other[: len(one)] == one != other for other in curves)]
    assert sorted(run.series["train/loss"] for run in tracker.runs().values()) == sorted(longest)
    assert [statuses(tracker.verify(path)) for path in paths] == [["verified"]] * len(paths)


def test_later_details_are_added_and_changes_are_noticed(tracker):
    path = save("run", history(3))
    tracker.export(path, params={"a": "1"}, tags={"old": "x"})
    [result] = tracker.export(path, name="other", params={"a": "2", "b": "3"}, tags={"new": "y"})
    assert result.ok and noticed(result, "keeps its earlier a") and noticed(result, "not renamed")
    run = tracker.runs()["run"]
    assert (run.params["a"], run.params["b"], run.tags["old"], run.tags["new"]) == ("1", "3", "x", "y")
    assert run.series[tracker.name("loss")] == losses(history(3))


def test_a_deleted_run_comes_back_only_with_new_run(tracker):
    [first] = tracker.export(path := save("run", history(3)))
    if tracker.kind == "tensorboard":
        shutil.rmtree(first.location)
    else:
        if tracker.kind == "mlflow":
            tracker.client.delete_run(first.run_id)
        else:
            tracker.server.delete(tracker.only_run().raw)
        [skipped] = tracker.export(path)
        assert statuses([skipped]) == ["skipped"] and noticed(skipped, "--new-run") and not tracker.runs()
        [checked] = tracker.export(path, verify=True)
        assert checked.status == "differs" and "--new-run" in checked.error and not tracker.runs()
    assert statuses(tracker.export(path, new_run=tracker.kind != "tensorboard")) == ["created"]
    assert statuses(tracker.export(save("run", history(5)))) == ["appended"]
    assert tracker.only_run().series[tracker.name("loss")] == losses(history(5))


def test_later_exports_go_to_the_newest_copy(tensorboard):
    tensorboard.export(path := save("run", history(3)))
    [copy] = tensorboard.export(path, new_run=True)
    tensorboard.export(save("run", history(5)))
    assert {name: len(run.series["train/loss"]) for name, run in tensorboard.runs().items()} == {"run": 3, copy.run: 5}


def test_identity_is_per_project_and_follows_the_seed(tensorboard):
    path = save("run", history(3))
    write("run/config.json", {"seed": 1})
    assert [tensorboard.export(path, project=name)[0].status for name in "aba"] == ["created", "created", "unchanged"]
    write("run/config.json", {"seed": 2})
    [result] = tensorboard.export(path, project="a")
    assert result.status == "created" and noticed(result, "another seed")


@pytest.mark.parametrize("kind", ["tensorboard", "sqlite", "mlflow", "wandb"])
def test_two_exporters_at_once_give_one_run(kind, request):
    tracker, path = request.getfixturevalue(kind), save("run", history(1500))
    both = [start("export", path, "--json", *tracker.arguments) for _ in range(2)]
    assert sorted(strict_results(each.communicate()[0])[0]["status"] for each in both) == ["created", "unchanged"]
    assert tracker.only_run().series[tracker.name("loss")] == losses(history(1500))


@pytest.mark.parametrize("kind", ["tensorboard", "mlflow", "wandb"])
def test_sigkill_while_points_are_on_their_way(kind, request):
    tracker = request.getfixturevalue(kind)
    entries = history(60_000 if kind == "tensorboard" else 1500)
    path = save("run", entries)
    with Proxy(tracker.uri if kind == "mlflow" else "") as proxy:
        server = tracker.server if kind == "wandb" else proxy
        to = f"mlflow={proxy.url}" if kind == "mlflow" else tracker.to
        process = start("export", path, "--to", to, "--project", tracker.project)
        # The server goes on to store the request that the client dies waiting for.
        server.fault = lambda request: process.kill() if b"epoch" in request.body else None
        if kind == "tensorboard":
            wait_for(lambda: list(tracker.folder.glob("run/*")), pause=0.002)
            process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL
        wait_for(lambda: not server.busy)
    assert statuses(tracker.export(path, verify=True)) in (["appended"], ["created"])
    assert tracker.only_run().series[tracker.name("loss")] == losses(entries)


def test_sigkill_while_a_new_database_is_being_created(sqlite):
    path = save("run", history(10))
    process = start("export", path, *sqlite.arguments)
    wait_for(lambda: any(each.stat().st_size for each in Path(os.environ["TMPDIR"]).rglob("new.db")), pause=0.01)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    [left] = Path(os.environ["TMPDIR"]).glob("replay-*/*/new.db")
    assert statuses(sqlite.export(path)) == ["created"]
    assert sqlite.only_run().series["loss"] == losses(history(10))
    assert not list(Path().glob(".*.partial"))
    assert command("export", path).returncode == 0 and not left.parents[1].exists()
