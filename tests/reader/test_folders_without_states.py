"""What a search makes of bare histories, timed files by themselves, archives, and other tools' layouts."""

import shutil
import tarfile
from pathlib import Path

import pytest
from helpers import command, history, noticed, read_one, save, statuses, write
from scanning import scanner
from tensorboard.compat.proto.event_pb2 import Event
from trainer_files import START, attempt, record, summary, unrelated, write_events, write_state

import exporters

EVENTS = f"events.out.tfevents.{START}.node.1.0"


def names(*sources):
    return [run.name for run in exporters.read(list(sources))]


def write_scalars(folder, tags, last_step=3):
    events = [Event(wall_time=START, file_version="brain.Event:2")]
    for step in range(1, last_step + 1):
        values = [{"tag": tag, "simple_value": number + step / 64} for number, tag in enumerate(tags)]
        events += [Event(wall_time=START + step, step=step, summary={"value": [value]}) for value in values]
    write(f"{folder}/{EVENTS}", b"".join(map(record, events)))


def test_bare_histories_are_found_where_there_is_no_state():
    write("runs/a/log_history.json", history(9, parts_at=1))
    write("runs/b/training_history.json", history(9, parts_at=2))
    write("runs/b/lora_log_history.json", history(9, parts_at=3))
    save("runs/c/checkpoint-9", history(9))
    for folder in "runs", "runs/c", "runs/c/plots":
        write(f"{folder}/log_history.json", history(9)[1::2])
    assert sorted(names("runs")) == ["a", "b", "c", "lora_log_history"]


@pytest.mark.parametrize("content", [{"sessions": []}, {"loss": [1], "epoch": [1]}, [{"step": 1, "loss": 2}], [], ""])
def test_another_programs_history_is_passed_over(content):
    write("runs/other/log_history.json", content)
    with pytest.raises(exporters.SourceError, match=r"no run found.*passed over runs.other.log_history\.json"):
        exporters.read("runs")
    write_events("runs/tb", attempt(0, 100))
    assert len(names("runs")) == 1
    save("runs/a", history(3))
    assert names("runs") == ["a"]


def test_a_bare_history_that_is_cut_short_is_an_error():
    save("runs/a", history(3))
    path = write("runs/b/log_history.json", history(9, parts_at=1))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(exporters.SourceError, match="cut short"):
        exporters.read("runs")


def test_event_files_alone_are_exported_but_never_our_own():
    write_events("logs/a", attempt(0, 60))
    write_events("logs/a", attempt(50, 100) + summary(100), START + 5000)
    write_scalars("logs/own", ["Loss/train"])
    write_scalars("logs/no-scalars", [])
    write(f"logs/empty/{EVENTS}", "")
    write(f"logs/{EVENTS}.md5", "no events")
    for status in "created", "unchanged":
        assert statuses(exporters.export("logs", to="tensorboard=logs/tensorboard")) == [status] * 2
    with pytest.raises(exporters.SourceError, match="no run found"):
        exporters.read("logs/tensorboard")


def test_our_own_wandb_files_are_no_source(wandb, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    assert statuses(wandb.export(save("out", history(3)))) == ["created"]
    shutil.rmtree("out")
    assert list(Path().rglob("*.wandb"))
    with pytest.raises(exporters.SourceError, match="no run found"):
        exporters.read(".")


def test_event_files_make_no_runs_beside_a_state():
    write_state("all/out", attempt(0, 100))
    write_events("all/tb/ours", attempt(0, 100))
    write_events("all/out/runs/earlier", attempt(0, 100, unrelated(1)), START - 9000, seed=1)
    write_scalars("all/tb/own", ["Loss/train"])
    assert len(names("all")) == len(names("all/out", "all/tb")) == len(names("all/*")) == 1


def test_a_watch_waits_for_the_state_of_a_training_that_is_under_way():
    write_events("out/runs/a", attempt(0, 30))
    write_scalars("own", ["Loss/train"])
    watching = scanner("out")
    assert watching.scan(is_last=False)[0] == [] and len(watching.scan()[0]) == 1
    assert len(scanner("own").scan(is_last=False)[0]) == 1


@pytest.mark.parametrize("kind", ["tensorboard", "mlflow", "wandb", "trackio"])
def test_other_scalars_keep_their_names_as_the_run_grows(kind, request):
    tracker, tags = request.getfixturevalue(kind), ["Loss/train", "accuracy", "eval_score"]
    write_scalars("logs/own", tags)
    [result] = tracker.export("logs")
    assert (result.status, result.finished) == ("created", None)
    write_scalars("logs/own", tags, last_step=5)
    assert statuses(tracker.export("logs") + tracker.verify("logs")) == ["appended", "verified"]
    assert {name: len(points) for name, points in tracker.only_run().series.items()} == dict.fromkeys(tags, 5)
    assert statuses(exporters.remove("logs", **tracker.destination)) == ["removed"]


@pytest.mark.parametrize("kind", ["tensorboard", "wandb", "trackio"])
def test_a_scalar_with_a_name_that_the_tracker_reserves_arrives_too(kind, request):
    tracker = request.getfixturevalue(kind)
    write_scalars("logs", ["timestamp", "_runtime", "clock", "closing/train_loss", "exact/a", "a", "notes"])
    results = tracker.export("logs") + tracker.verify("logs") + tracker.export("logs")
    assert statuses(results) == ["created", "verified", "unchanged"]


def test_only_a_trainers_run_is_called_unfinished():
    write_scalars("own", ["Loss/train"])
    write_events("killed", attempt(0, 30), max_steps=-1)
    assert [run.finished for run in exporters.inspect(["killed", "own"])] == [False, None]
    assert "finished" not in command("inspect", "own").stdout + command("export", "own").stdout
    assert "no sign that training was over" in exporters.export("own", require="finished")[0].error


def test_sagemakers_archives_are_named_after_their_jobs():
    for number, job in enumerate(["job-a", "job-b"]):
        with tarfile.open(write(f"bucket/{job}/output/model.tar.gz", b""), "w:gz") as archive:
            archive.add(save(job, history(4, parts_at=number + 1)), "trainer_state.json")
    assert names("bucket/*/output/model.tar.gz") == ["job-a", "job-b"]
    assert names(Path("bucket/job-a/output/model.tar.gz").absolute().as_uri()) == ["job-a"]
    with pytest.raises(exporters.SourceError, match=r"opens no archive, so name bucket.job-a.output.model\.tar\.gz"):
        exporters.read("bucket")


@pytest.mark.parametrize("inner", ["checkpoint-{}", "checkpoint"])
def test_rays_checkpoints_are_one_run_with_the_trials_name(inner):
    for number, step in enumerate([20, 40]):
        save(f"ray/trial-a/checkpoint_00000{number}/{inner.format(step)}", history(step))
    run = read_one("ray")
    assert run.name == "trial-a" and not noticed(run, "also in")


def test_a_folder_too_deep_to_search_is_mentioned():
    save("runs" + "/d" * 65, history(3, parts_at=1))
    with pytest.raises(exporters.SourceError, match="more than 64 folders deep"):
        exporters.read("runs")
    save("runs/a", history(3))
    assert noticed(read_one("runs"), "more than 64 folders deep")
