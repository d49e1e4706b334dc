"""`remove` and `--replace`: what they take back, and what they must leave."""

import json
import os
import pty
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest
from helpers import EXAMPLE, RESUMED, TOKEN, command, history, losses, noticed, save, statuses, strict_results, write
from mlflow_proxy import GitLab
from trackers import Mlflow, TensorBoard
from trainer_files import attempt, grpo, summary, write_console, write_events, write_state

import exporters
from exporters.backends import InMemoryBackend, Target, TrackerError
from exporters.backends.tensorboard.backend import TensorBoardBackend

KINDS = ["tensorboard", "mlflow", "wandb", "trackio"]


def remove(tracker, sources, **options):
    return exporters.remove(sources, **tracker.destination | options)


def five_runs():
    for number in range(5):
        save(f"runs/{number}", [each | {"noise": 1.0, "loss": each["loss"] + number} for each in history(4)])
    return "runs"


@pytest.mark.parametrize("kind", KINDS)
def test_five_wrong_runs_are_put_right_by_one_command_and_can_be_moved(kind, request):
    tracker = request.getfixturevalue(kind)
    tracker.export(five_runs(), name="wrong", params={"model": "typo"}, rename="loss=misnamed")
    right = {"name_format": "right-{folder}", "params": {"model": "qwen"}, "exclude": "noise"}
    assert statuses(tracker.export("runs", replace=True, **right)) == ["replaced"] * 5
    runs = tracker.runs()
    assert sorted(runs) == [f"right-{number}" for number in range(5)]
    assert all(run.params["model"] == "qwen" for run in runs.values())
    assert all(run.series.keys() == {tracker.name("loss"), tracker.name("epoch")} for run in runs.values())

    elsewhere = {"project": f"{tracker.project}-right"}
    assert statuses(tracker.export("runs", **right, **elsewhere)) == ["created"] * 5
    assert statuses(remove(tracker, "runs", **right)) == ["removed"] * 5 and not tracker.runs()
    assert statuses(tracker.verify("runs", **right, **elsewhere)) == ["verified"] * 5

    [again] = tracker.export("runs/0")
    is_kept = kind in ("mlflow", "wandb")
    assert (again.status, noticed(again, "restore it there")) == ("skipped" if is_kept else "created", is_kept)


@pytest.mark.parametrize("kind", ["tensorboard", "mlflow"])
def test_a_repaired_archive_keeps_every_live_run_and_none_of_ours(kind, mixed):
    live = TensorBoard(mixed) if kind == "tensorboard" else Mlflow(f"sqlite:///{mixed}/mlflow.db", "post-training")
    if kind == "tensorboard":
        live.folder, live.project = mixed / "tb", "tb"
    before = list(live.read())
    assert all(each.ok for each in live.export(mixed / "runs", repair=True))
    results = remove(live, mixed / "runs")
    assert {(each.status, each.live) for each in results} == {("removed", False), ("skipped", True)}
    after = list(live.read())
    assert [name for name, _ in after] == [name for name, _ in before]
    for (_, old), (_, new) in zip(before, after):
        assert new.tags.get("mlflow.parentRunId") in (None, *(each.run_id for each in results if each.live))
        for key in old.series:
            points, now = (each.raw.Scalars(key) if kind == "tensorboard" else each.series[key] for each in (old, new))
            assert all(point in now for point in points), key


def test_copies_and_companions_go_too_and_other_files_stay(tensorboard):
    source = save("run", history(6))
    tensorboard.export(source, x_axis="epoch", name="a/b")
    tensorboard.export(source, x_axis="epoch", name="a/b", new_run=True)
    notes = write(tensorboard.folder / "a/b/mine/notes.txt", "")
    assert len(tensorboard.runs()) == 4 and statuses(remove(tensorboard, source)) == ["removed"]
    assert [path for path in tensorboard.folder.rglob("*") if path.is_file()] == [notes]


@pytest.mark.parametrize("name", ["run", "a:b"])
def test_a_replacement_takes_the_name_and_gets_a_new_companion(tensorboard, name):
    source, folder = save("run", history(6)), name.replace(":", "_")
    tensorboard.export(source, x_axis="epoch", name=name)
    [new] = tensorboard.export(source, x_axis="epoch", name=name, replace=True, start_time="2025-03-01T00:00:00Z")
    assert (new.status, new.run, Path(new.location).name) == ("replaced", folder, folder) and noticed(new, "new id")
    assert sorted(os.listdir(tensorboard.folder)) == [folder, f"{folder}-by-epoch"]
    assert tensorboard.runs()[folder].raw.FirstEventTimestamp() == 1740787200
    assert statuses(tensorboard.export(source, verify=True)) == ["unchanged"]


@pytest.mark.parametrize("dies_in", ["write", "remove", "rename"])
def test_after_a_failure_a_whole_copy_is_there_and_the_same_command_finishes(tensorboard, monkeypatch, dies_in):
    def fail(*arguments):
        raise TrackerError("cut")

    source = save("run", history(6))
    tensorboard.export(source)
    with monkeypatch.context() as patch:
        patch.setattr(TensorBoardBackend, dies_in, fail)
        assert statuses(tensorboard.export(source, replace=True)) == ["failed: cut"]
    assert losses(history(6)) in [run.series["train/loss"] for run in tensorboard.runs().values()]
    assert statuses(tensorboard.export(source, replace=True)) == ["replaced"]
    assert os.listdir(tensorboard.folder) == ["run"]


def test_a_new_copy_that_cannot_be_read_back_takes_nothing_away(monkeypatch, tmp_path):
    to, write_all = f"memory={tmp_path}", InMemoryBackend.write
    [old] = exporters.export(save("run", history(6)), to)
    monkeypatch.setattr(InMemoryBackend, "write", lambda *given: write_all(*given[:2], list(given[2])[:-1], *given[3:]))
    assert "cannot be read back" in exporters.export("run", to, replace=True)[0].error
    assert old.run_id in InMemoryBackend(Target(str(tmp_path))).runs


def summary_that_the_checkpoint_lacks(tracker):
    tracker.export(write_state("out", attempt(0, 100, grpo) + summary(100)))
    return write_state("checkpoint", attempt(0, 100, grpo)), "train/train_loss"


def score_of_a_file_that_is_gone(tracker):
    write_state("out", attempt(0, 100, grpo) + summary(100))
    file = write("out/all_results.json", json.dumps({"test_f1": 0.8125}))
    tracker.export("out")
    file.unlink()
    return "out", "test/f1"


def digits_that_console_output_lacks(tracker):
    tracker.export(write_state("out", attempt(0, 100, grpo)))
    return write_console("job.out", attempt(0, 100, grpo), version=5), "train/reward"


def times_of_event_files_that_are_gone(tracker):
    write_events("out/runs/first", attempt(0, 100, grpo))
    write_state("out", attempt(0, 100, grpo))
    tracker.export("out")
    return write_state("copy", attempt(0, 100, grpo)), "true times from event files"


def someones_series(tracker):
    [ours] = tracker.export(write_state("out", attempt(0, 100, grpo)))
    write_events(ours.location, [(50, {"judge": 0.7})])
    return "out", "train/judge"


def someones_file(tracker):
    [ours] = tracker.export(write_state("out", attempt(0, 100, grpo)))
    write(f"{ours.location}/plot.png", "")
    return "out", "plot.png, which someone else added"


@pytest.mark.parametrize(
    "prepare",
    [
        digits_that_console_output_lacks,
        someones_series,
        someones_file,
    ],
)
def test_a_run_with_more_than_the_source_is_kept(tensorboard, prepare):
    source, reason = prepare(tensorboard)
    before = sorted(tensorboard.folder.rglob("*"))
    for [result] in (remove(tensorboard, source), tensorboard.export(source, replace=True)):
        assert result.status == "failed" and reason in result.error
    assert sorted(tensorboard.folder.rglob("*")) == before


@pytest.mark.parametrize(
    "prepare", [summary_that_the_checkpoint_lacks, score_of_a_file_that_is_gone, times_of_event_files_that_are_gone]
)
def test_what_we_wrote_and_cannot_carry_over_stops_a_replacement_but_no_removal(tensorboard, prepare):
    source, reason = prepare(tensorboard)
    before = sorted(tensorboard.folder.rglob("*"))
    assert reason in tensorboard.export(source, replace=True)[0].error
    assert sorted(tensorboard.folder.rglob("*")) == before
    assert statuses(remove(tensorboard, source)) == ["removed"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_summary_of_an_earlier_job_keeps_no_run(kind, request):
    tracker = request.getfixturevalue(kind)
    for name in ("removed", "replaced"):
        for source in ("sft-first-leg", "sft-resumed"):
            tracker.export(RESUMED / source, new_run=name == "replaced" and source == "sft-first-leg")
        take_back = partial(remove, tracker) if name == "removed" else partial(tracker.export, replace=True)
        assert statuses(take_back(RESUMED / "sft-resumed")) == [name]


@pytest.mark.parametrize("option", ["include", "exclude"])
def test_a_filter_that_matches_nothing_replaces_nothing(tensorboard, option):
    [old] = tensorboard.export(save("run", history(6)))
    [result] = tensorboard.export("run", replace=True, **{option: "los"})
    assert result.error == "no metric matches los, so nothing was replaced"
    assert [(each.status, each.run_id) for each in tensorboard.verify("run")] == [("verified", old.run_id)]


@pytest.mark.parametrize("kind", KINDS)
def test_params_of_files_that_are_gone_and_tags_are_carried_over(kind, request):
    tracker = request.getfixturevalue(kind)
    tracker.export(EXAMPLE, tags={"team": "nlp", "stage": "typo"})
    before = tracker.only_run().params
    source = write("copy/trainer_state.json", (EXAMPLE / "trainer_state.json").read_text())
    [new] = tracker.export(source, replace=True, tags={"stage": "sft"})
    assert new.status == "replaced" and noticed(new, "team") and noticed(new, "had other values of: stage")
    run = tracker.only_run()
    tags = run.params.get("trainer_replay_tags", run.tags)
    assert (run.params["learning_rate"], tags["team"], tags["stage"]) == (before["learning_rate"], "nlp", "sft")
    assert statuses(tracker.export(EXAMPLE, verify=True)) == ["unchanged"]
    assert statuses(remove(tracker, source)) == ["removed"]


def test_final_values_of_files_that_are_gone_are_carried_over(mlflow):
    write_state("out", attempt(0, 60), max_steps=1000)
    file = write("out/all_results.json", json.dumps({"test_f1": 0.8125}))
    mlflow.export("out")
    file.unlink()
    assert statuses(mlflow.export("out", replace=True)) == ["replaced"]
    assert mlflow.only_run().tags["outcome.test_f1"] == "0.8125"


def test_copies_whose_tags_disagree_are_kept(tensorboard):
    for verdict in ("good", "bad"):
        tensorboard.export(save("run", history(4)), tags={"verdict": verdict}, new_run=True)
    assert "another verdict than its other copy" in tensorboard.export("run", replace=True)[0].error
    assert statuses(tensorboard.export("run", replace=True, tags={"verdict": "good"})) == ["replaced"]


@pytest.mark.parametrize(
    ("first_time", "options", "copy_time", "end"),
    [
        (1.7e9, {}, 1.71e9, 1.7e9),  # as after `cp -r`
        (1.71e9, {}, 1.7e9, 1.7e9),  # the original, after its copy
        (1.7e9, {"end_time": "2025-03-01T00:00:00Z"}, 1.7e9, 1740787200),
    ],
)
def test_a_replacement_has_the_better_dates(tmp_path, first_time, options, copy_time, end):
    to, runs = f"memory={tmp_path}", InMemoryBackend(Target(str(tmp_path))).runs
    write_state("out", attempt(0, 100) + summary(100))
    shutil.copytree("out", "copy")
    for folder, seconds in (("out", first_time), ("copy", copy_time)):
        os.utime(f"{folder}/trainer_state.json", (seconds, seconds))
    [old] = exporters.export("out", to, **options)
    times = [entry.time_ms for entry in runs[old.run_id].entries]
    [new] = exporters.export("copy", to, replace=True)
    assert [entry.time_ms for entry in runs[new.run_id].entries] == [each - times[-1] + end * 1000 for each in times]
    assert noticed(new, "its dates") == (copy_time >= first_time)


def test_mlflow_moves_notes_to_the_replacement_and_keeps_models_and_parents(mlflow):
    sources = [save(name, history(4, parts_at=1) if name == "model" else history(4)) for name in ("noted", "model")]
    sources.append(write_state("parent", attempt(0, 50)))
    client, ids = mlflow.client, {each.run: each.run_id for each in mlflow.export(sources)}
    client.set_tag(ids["noted"], "approved", "yes")
    client.set_tag(ids["noted"], "mlflow.note.content", "Shipped")
    client.create_registered_model(ids["model"])
    client.create_model_version(ids["model"], f"runs:/{ids['model']}/model", run_id=ids["model"])
    client.create_run(client.get_run(ids["parent"]).info.experiment_id, tags={"mlflow.parentRunId": ids["parent"]})
    replaced = {each.run: each for each in mlflow.export(sources, replace=True)}
    tags = client.get_run(replaced["noted"].run_id).data.tags
    assert (replaced["noted"].status, tags["approved"], tags["mlflow.note.content"]) == ("replaced", "yes", "Shipped")
    for results in (replaced, {each.run: each for each in remove(mlflow, sources)}):
        assert "a registered model" in results["model"].error and "the child run" in results["parent"].error


def test_wandb_moves_scores_and_notes_to_the_replacement_and_does_not_remove_them(wandb):
    wandb.export(save("run", [each | {"noise": 1.0} for each in history(4)]))
    old = wandb.only_run().raw
    old.summary_text, old.fields["notes"] = json.dumps(old.summary | {"gsm8k": 0.81}), "Shipped"
    wandb.server.archive(old)
    assert "gsm8k in its summary" in remove(wandb, "run")[0].error
    assert statuses(wandb.export("run", replace=True, exclude="noise")) == ["replaced"]
    new = wandb.only_run().raw
    assert (new.summary["gsm8k"], new.fields["notes"], new.fields.get("tags") or []) == (0.81, "Shipped", [])
    assert "train/noise" not in new.summary


@pytest.mark.parametrize("added", ["mmlu", "samples", "an artifact"])
def test_wandb_keeps_a_run_with_rows_or_artifacts_of_others(wandb, added):
    wandb.export(save("run", history(4)))
    run = wandb.only_run().raw
    rows = {"mmlu": {"mmlu": 0.61}, "samples": {"train/global_step": 4, "samples": {"_type": "table-file"}}}
    if added in rows:
        run.lines.append((0, len(run.lines), json.dumps({"_step": len(run.lines), **rows[added]})))
    else:
        run.artifact_types.append("model")
    for [result] in (remove(wandb, "run"), wandb.export("run", replace=True)):
        assert f"{added}, which someone else added" in result.error
    assert wandb.server.runs_in(wandb.project) == [run]


@pytest.mark.parametrize("method", ["read", "other_content", "children", "lasting_details"])
def test_a_run_that_cannot_be_checked_is_kept(monkeypatch, tmp_path, method):
    def fail(*arguments):
        raise TrackerError("cut")

    to = f"memory={tmp_path}"
    [old] = exporters.export(save("run", history(4)), to)
    monkeypatch.setattr(InMemoryBackend, method, fail)
    assert statuses(exporters.remove("run", to) + exporters.export("run", to, replace=True)) == ["failed: cut"] * 2
    assert list(InMemoryBackend(Target(str(tmp_path))).runs) == [old.run_id]


@pytest.mark.parametrize("kind", KINDS)
def test_a_removed_run_is_created_again_by_a_replacement(kind, request):
    tracker = request.getfixturevalue(kind)
    tracker.export(save("run", history(4)))
    remove(tracker, "run")
    [new] = tracker.export("run", replace=True, verify=True)
    assert (new.status, new.run, noticed(new, "was deleted")) == ("created", "run", False)


def test_the_summary_of_rows_that_wandb_lost_is_no_score(wandb):
    wandb.export(save("run", history(4)))
    del wandb.only_run().raw.lines[-1]
    assert statuses(remove(wandb, "run")) == ["removed"]


def test_a_repeat_from_another_output_dir_is_no_copy(tensorboard):
    for name, steps in (("long", 8), ("repeat", 5)):
        tensorboard.export(write_state(name, attempt(0, 10 * steps), output_dir=name), new_run=True)
    assert statuses(remove(tensorboard, "long")) == ["removed"]
    assert list(tensorboard.runs()) == ["repeat"]


def test_a_hidden_file_stays_and_does_not_hold_the_name(tensorboard):
    tensorboard.export(save("run", history(4)))
    hidden = write(tensorboard.folder / "run/.DS_Store", "")
    assert tensorboard.export("run", replace=True)[0].run == "run" and hidden.exists()
    remove(tensorboard, "run")
    assert tensorboard.export("run")[0].run == "run" and hidden.exists()


def test_a_live_run_is_never_replaced(tensorboard):
    write_events(tensorboard.folder / "live", attempt(0, 50))
    write_state("out", attempt(0, 50))
    assert statuses(remove(tensorboard, "out")) == ["skipped"]
    for _ in range(2):
        assert "logged live" in tensorboard.export("out", replace=True)[0].error
        tensorboard.export("out", repair=True)
    assert list(tensorboard.runs()) == ["live"]


def test_mlflow_keeps_others_files_and_can_restore(mlflow, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow.uri)  # where the client looks for artifacts
    source, client = save("run", history(4)).parent, mlflow.client
    write(source / "notes/ours.txt", "text")
    [ours, theirs] = mlflow.export([source, save("taken", history(4, parts_at=1))], attach="notes/*")
    client.log_text(theirs.run_id, "text", "plots/theirs.txt")
    gone, kept = remove(mlflow, [source, "taken"])
    assert "plots/theirs.txt, which someone else added" in kept.error
    assert gone.status == "removed" and noticed(gone, "notes/ours.txt") and noticed(gone, "restored")
    client.restore_run(ours.run_id)
    assert statuses(mlflow.verify(source)) == ["verified"]


def test_offline_wandb_folders_are_replaced_and_removed_until_they_are_synced(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for steps in (4, 6):
        exporters.export(save("run", history(steps)), "wandb")
    [new] = exporters.export("run", "wandb", name="right", replace=True)
    assert (new.status, new.run) == ("replaced", "right") and len(list(Path("wandb").glob("offline-run-*"))) == 1
    marker = write(f"{new.location}/run-{new.run_id}.wandb.synced", "")
    assert "was uploaded" in exporters.remove("run", "wandb")[0].error
    marker.rename(marker.with_suffix(".syncstate"))  # what a refused sync leaves
    assert statuses(exporters.remove("run", "wandb")) == ["removed"] and not list(Path("wandb").rglob("*.wandb"))


def test_a_service_without_removal_says_so_before_anything_is_written(mlflow):
    with GitLab(mlflow.uri) as service:
        [result] = mlflow.export(save("run", history(4)), to=f"mlflow={service.uri}", replace=True)
    assert "cannot be removed here, so nothing was changed" in result.error and not mlflow.runs()


def test_a_plugin_without_removal_says_so(monkeypatch, tmp_path):
    write("site/plain-1.dist-info/METADATA", "Name: plain\nVersion: 1\n")
    write(
        "site/plain-1.dist-info/entry_points.txt", "[trainer_replay.backends]\nplain = trainer_replay_csv:CsvBackend\n"
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples/csv-plugin")
    source = save("run", history(4))
    for [result] in (exporters.remove(source, "plain=out"), exporters.export(source, "plain=out", replace=True)):
        assert "this backend cannot remove runs" in result.error and not Path("out").exists()


def answering(answer, *arguments):
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    with open(ours), open(theirs) as terminal:
        return subprocess.run(["trainer-replay", *arguments], stdin=terminal, capture_output=True, text=True)


def test_the_command_removes_nothing_unless_it_is_told_to():
    line = [str(save("run", history(4))), "--name", "mine", "--verify", "--attach", "*.txt", "--tag", "a=b"]
    command("export", *line)
    assert command("remove", *line, stdin=subprocess.DEVNULL).returncode == 2
    assert "1 to be removed" in command("remove", *line, "--dry-run").stdout
    assert "1 to be replaced" in command("export", *line, "--replace", "--dry-run").stdout
    declined = answering(b"n\n", "remove", *line)
    assert declined.returncode == 1 and "tensorboard/mine" in declined.stderr and "Remove 1 run?" in declined.stderr
    assert os.listdir("tensorboard") == ["mine"]
    assert answering(b"y\n", "remove", *line).returncode == 0 and os.listdir("tensorboard") == []
    [result] = strict_results(command("remove", *line, "--yes", "--json").stdout)
    assert result["status"] == "skipped" and "--to and --project" in result["notices"][-1]


def test_what_was_kept_is_said_only_if_the_user_asked_for_a_change(tensorboard):
    tensorboard.export(write_state("out", attempt(0, 50)), name="mine")
    [silent] = tensorboard.export(write_state("out", attempt(0, 60), max_steps=200))
    assert not noticed(silent, "--replace")
    [told] = tensorboard.export("out", name="out", params={"seed": 1}, start_time="2025-03-01T00:00:00Z")
    assert sum("--replace" in notice for notice in told.notices) == 3


@pytest.mark.parametrize("kind", KINDS)
def test_a_same_seed_run_from_another_output_dir_is_not_removed(kind, request):
    tracker = request.getfixturevalue(kind)
    mine, theirs = (
        write_state(f"{name}/checkpoint-50", attempt(0, 50), output_dir=name) for name in ("mine", "theirs")
    )
    tracker.export(mine)
    assert statuses(remove(tracker, theirs)) != ["removed"]
    assert list(tracker.runs()) == ["mine"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_base_of_a_fork_is_not_replaced(kind, request):
    tracker = request.getfixturevalue(kind)
    tracker.export(write_state("base/checkpoint-50", attempt(0, 50), output_dir="base", max_steps=50))
    fork = write_state("fork/checkpoint-100", attempt(0, 100), output_dir="fork")
    assert statuses(tracker.export(fork, replace=True)) == ["created"]
    assert sorted(tracker.runs()) == ["base", "fork"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_sibling_that_differs_only_in_what_was_filtered_out_is_not_removed(kind, request):
    tracker = request.getfixturevalue(kind)
    for number, name in enumerate("ab"):
        save(name, [{"step": step, "loss": 0.0, "reward": 1 / (step + number + 0.37)} for step in range(1, 41)])
    tracker.export("a", exclude="reward")
    assert statuses(remove(tracker, "b")) != ["removed"]
    assert list(tracker.runs()) == ["a"]


def test_a_secret_among_the_old_runs_tags_is_not_carried_over(mlflow):
    [old] = mlflow.export(save("run", history(4)))
    mlflow.client.set_tag(old.run_id, "note", f"use {TOKEN}")
    assert statuses(mlflow.export("run", replace=True)) == ["replaced"]
    assert mlflow.only_run().raw.data.tags["note"] == "use ***"
