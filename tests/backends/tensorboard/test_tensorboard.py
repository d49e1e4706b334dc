"""What is particular to TensorBoard."""

import os
from pathlib import Path

import pytest
from helpers import history, losses, save, statuses, write
from loopback import get_json, tensorboard_server, wait_for
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from exporters import read
from exporters.backends import Target, TrackerError
from exporters.backends.tensorboard.backend import TensorBoardBackend


@pytest.mark.parametrize("fast", ["true", "false"])
def test_a_running_server_shows_an_appended_run_whole(tensorboard, tmp_path, fast):
    tensorboard.export(save("run", history(40)))
    with tensorboard_server(tensorboard.folder, tmp_path, f"--load_fast={fast}", "--reload_interval=1") as url:

        def shown():
            if "train/loss" in get_json(f"{url}/data/plugin/scalars/tags").get("run", ()):
                return [
                    tuple(each[1:]) for each in get_json(f"{url}/data/plugin/scalars/scalars?run=run&tag=train/loss")
                ]

        for steps in (40, 70, 100):
            assert tensorboard.export(save("run", history(steps)), tags={str(steps): "x"})[0].ok
            wait_for(lambda steps=steps: len(shown() or ()) >= steps)
            assert shown() == losses(history(steps))


def test_another_axis_is_a_sibling_run_without_hparams(tensorboard):
    entries = [entry | {"num_tokens": entry["step"] * 2**31} for entry in history(4)]
    tensorboard.export(save("run", entries[:2]), x_axis="tokens", params={"seed": 1})
    assert statuses(tensorboard.export(save("run", entries), verify=True)) == ["appended"]
    tensorboard.export("run", x_axis="epoch")
    runs = tensorboard.runs()
    by_tokens = runs["run-by-tokens"].series
    assert by_tokens["by-tokens/train/loss"] == [(step * 2**31, loss) for step, loss in losses(entries)]
    assert not by_tokens.keys() & runs["run"].series.keys()
    events = EventAccumulator(str(tensorboard.folder / "run-by-tokens"), {"tensors": 0}).Reload()
    assert events.Tensors("exact/by-tokens/train/tokens_seen")[-1].tensor_proto.double_val == [4 * 2**31]
    assert [step for step, _ in runs["run-by-epoch"].series["by-epoch/train/loss"]] == [16, 31, 47, 62]
    assert runs["run"].params and not runs["run-by-tokens"].params


def test_a_run_that_is_not_ours_is_never_written_into(tensorboard):
    theirs = write(tensorboard.folder / "run/events.out.tfevents.1.host", b"")
    [result] = tensorboard.export(save("run", history(3)))
    assert result.status == "created" and os.listdir(theirs.parent) == [theirs.name]


@pytest.mark.parametrize("name", ["../../out", "/absolute", "my tfevents", "a\nb", "x" * 400])
def test_a_name_stays_inside_the_log_folder(tensorboard, name):
    [result] = tensorboard.export(save("run", history(3)), name=name, verify=True)
    assert result.ok and tensorboard.folder in Path(result.location).resolve().parents
    assert "tfevents" not in result.run


def test_a_renamed_run_folder_is_still_the_run(tensorboard):
    tensorboard.export(save("run", history(3)))
    (tensorboard.folder / "run").rename(tensorboard.folder / "baseline")
    assert [(each.status, each.run) for each in tensorboard.export(save("run", history(5)))] == [
        ("appended", "baseline")
    ]


def test_text_is_not_rendered_as_markdown(tensorboard):
    tensorboard.export(save("run", [{"step": 1, "note": "![a](b)\n# c"}]))
    [event] = tensorboard.only_run().raw.Tensors("train/note/text_summary")
    assert event.tensor_proto.string_val == [b"    ![a](b)\n    # c"]


def test_a_fault_of_the_companion_is_said_to_be_the_companions(tensorboard):
    tensorboard.export(path := save("run", [{**entry, "grad_norm": 1} for entry in history(3)]))
    [absent] = tensorboard.verify(path, x_axis="epoch")
    tensorboard.export(path, x_axis="epoch")
    (tensorboard.folder / "run-by-epoch/trainer-replay.json").write_text("")
    [damaged] = tensorboard.export(path)
    assert (absent.status, damaged.status) == ("differs", "failed")
    assert all(result.error.startswith("its companion run-by-epoch") for result in (absent, damaged))
    assert statuses(tensorboard.export(path, x_axis="step")) == ["unchanged"]


@pytest.mark.parametrize("lost", ["*.hparams", "*.trainer-replay", "*tfevents*"])
def test_repairing_a_lost_event_file_keeps_the_tags_and_params(tensorboard, lost):
    tensorboard.export(path := save("run", history(5)), tags={"team": "nlp"}, params={"seed": 1})
    before = tensorboard.only_run()
    for file in (tensorboard.folder / "run").glob(lost):
        file.unlink()
    assert tensorboard.export(path, verify=True)[0].ok
    after = tensorboard.only_run()
    assert after == before and after.tags == {"team": "nlp"}
    assert b"nlp" in after.raw.Tensors("tags/text_summary")[-1].tensor_proto.string_val[0]
    assert statuses(tensorboard.verify(path, tags={"team": "nlp"})) == ["verified"]


@pytest.mark.parametrize("damage", [b"", b'{"id": ', b"[]", b'{"id": "a"}', b"\xff"])
def test_a_damaged_note_is_found_without_a_record_and_never_written_over(tensorboard, damage):
    tensorboard.export(path := save("run", history(3)))
    note = write(tensorboard.folder / "run/trainer-replay.json", damage)
    backend = TensorBoardBackend(Target(str(tensorboard.folder)))
    [stored] = backend.find("any family")
    assert stored.record == {} and ("train/epoch", 1, 1 / 64) in backend.read(stored)
    with pytest.raises(TrackerError, match=r"trainer-replay\.json is damaged"):
        backend.save(stored, {"record": "new"})
    assert tensorboard.export(save(path.parent, history(5)))[0].status == "failed"
    assert note.read_bytes() == damage and tensorboard.only_run().series["train/loss"] == losses(history(3))


@pytest.mark.parametrize(("key", "is_routine"), [("eval_runtime", True), ("step_time", True), ("reward", False)])
def test_a_timing_that_is_logged_twice_is_a_routine_loss(key, is_routine):
    [run] = read(save("run", [{"step": 1, key: 1.0}, {"step": 1, key: 2.0}]))
    assert (key in " ".join(TensorBoardBackend.routine_losses(run))) == is_routine
    assert (key in " ".join(TensorBoardBackend.loss_notices(run))) != is_routine
