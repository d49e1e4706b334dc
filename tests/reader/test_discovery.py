"""Which files are found, which are one run, and what the runs are called."""

import os

import pytest
from helpers import EXAMPLE, ODD, RESUMED, command, history, noticed, read_one, save, statuses, strict_results, write

import exporters
from exporters.reader.sources.locations import Location


def lengths(source, **options):
    return {run.name: len(list(run.entries)) for run in exporters.read(source, **options)}


def test_checkpoints_are_one_run_named_after_the_output_folder():
    assert lengths(EXAMPLE) == lengths(EXAMPLE / "trainer_state.json") == {"tiny-gpt2": 19}
    assert lengths(EXAMPLE / "checkpoint-*") == {"tiny-gpt2": 18}
    assert len(exporters.read(RESUMED)) == 1


def test_a_reused_folder_is_two_runs():
    assert sorted(lengths(ODD / "two-runs-one-folder").values()) == [6, 10]


def test_names():
    assert list(lengths(ODD / "sweep-same-first-step")) == ["lr-1e-4/output", "lr-1e-5/output"]
    assert list(lengths(ODD / "sweep-same-first-step/*/output", name="x")) == ["x-lr-1e-4/output", "x-lr-1e-5/output"]
    assert read_one(EXAMPLE, name="mine").name == "mine"
    assert read_one(write("exp.7.txt", {"log_history": history(1)})).name == "exp.7"


def test_a_true_beginning_with_another_seed_is_another_run():
    save("runs/a", history(3), trial_params={"seed": 1})
    save("runs/b", history(5), trial_params={"seed": 2})
    assert lengths("runs") == {"a": 3, "b": 5}


def test_a_broken_last_checkpoint_falls_back_to_the_one_before():
    save("run/checkpoint-3", history(3))
    write("run/checkpoint-6/trainer_state.json", '{"log_history": [{"st')
    run = read_one("run")
    assert run.results["final_step"] == 3 and noticed(run, "checkpoint-6")


def test_a_link_loop_and_an_unreadable_folder_do_not_stop_the_rest(tensorboard, monkeypatch):
    save("runs/good", history(3))
    os.symlink("..", "runs/good/loop")
    os.symlink("self", "runs/self")
    os.mkdir("runs/locked")
    scandir = os.scandir

    def refuse_locked(path):  # permissions would not stop root
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse_locked)
    assert statuses(tensorboard.export("runs")) == [
        "created",
        "failed: runs/locked: it cannot be read: Permission denied",
    ]


def test_weights_are_never_opened(monkeypatch):
    save("run", history(3))
    for name in ("model.safetensors", "pytorch_model.bin", "optimizer.pt", "config.json"):
        write(f"run/{name}", "{}")
    opened, original = [], Location.open
    monkeypatch.setattr(Location, "open", lambda place: opened.append(place.name) or original(place))
    read_one("run")
    assert sorted(opened) == ["config.json", "trainer_state.json"]


@pytest.mark.parametrize(("source", "words"), [(".", "looked for trainer_state.json"), ("gone", "no such file")])
def test_finding_nothing_is_an_error(source, words):
    with pytest.raises(exporters.SourceError, match=words):
        exporters.read(source)


def test_standard_input(tensorboard):
    done = command("export", "-", "--json", *tensorboard.arguments, input=save("run", history(3)).read_text())
    assert [(each["run"], each["points"]) for each in strict_results(done.stdout)] == [("stdin", 6)]


def test_another_tools_json_on_one_line_is_no_log():
    with pytest.raises(exporters.SourceError, match="no log_history"):
        exporters.read(write("other.json", '{"global_step": 100, "epoch": 3}'))
