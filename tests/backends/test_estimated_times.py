"""A run without a clock says, in every tracker, that its times are estimates."""

import pytest
from helpers import command, history, noticed, save

from exporters.backends import new_description

CAVEAT = "Its times are estimates"


def notes_of(tracker, name):
    run = tracker.runs()[name]
    if tracker.kind == "tensorboard":
        tags = [tag for tag in run.raw.Tags()["tensors"] if tag.startswith("notes")]
        return run.raw.Tensors(tags[0])[-1].tensor_proto.string_val[0].decode() if tags else ""
    if tracker.kind == "wandb":
        return run.raw.fields.get("notes") or ""
    return (run.tags | run.params).get(
        "mlflow.note.content" if tracker.kind == "mlflow" else "trainer_replay_notes", ""
    )


@pytest.mark.parametrize("kind", ["tensorboard", "mlflow", "wandb", "trackio"])
def test_only_a_run_without_a_clock_says_so_and_only_once(kind, request):
    tracker = request.getfixturevalue(kind)
    save("all/guessed", history(4), max_steps=8)
    save("all/timed", [entry | {"step_time": 2.5, "loss": entry["loss"] + 1} for entry in history(8)], max_steps=8)
    assert [noticed(each, "--start-time and --end-time") for each in tracker.export("all")] == [True, False]
    [grown] = tracker.export(save("all/guessed", history(8), max_steps=8))
    assert grown.status == "appended" and not noticed(grown, "estimates")
    notes = notes_of(tracker, "guessed")
    assert notes.count(CAVEAT) == 1 and notes.startswith("Training finished at step 8")
    assert notes_of(tracker, "timed") == ""


def test_the_command_says_it_once_for_all_runs():
    for number in range(1, 4):
        save(f"all/{number}", history(5, parts_at=1)[number:])
    done = command("export", "all")
    assert (done.stdout + done.stderr).count("times are estimates") == 1


def test_the_users_own_description_gains_nothing():
    results = {"finished": True, "final_step": 8, "clock": "estimated at one second a step"}
    assert new_description("Baseline for the paper.", results) is None
    assert new_description(new_description("", results), results) is None
