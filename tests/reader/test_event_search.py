"""Event files that a search comes across."""

import json
import shutil

import pytest
from tensorboard.compat.proto.event_pb2 import Event

import exporters
from exporters.reader import timed_search
from exporters.reader.runs.clock import Anchor
from exporters.reader.scanner import Scanner
from exporters.support.tfevents import frame

NAME = "events.out.tfevents.1700000000.host.1.0"


def scanner(*sources):
    return Scanner([str(each) for each in sources], None, Anchor(None, None), False)


def record(step, **value):
    return frame(Event(wall_time=1.7e9, step=step, summary={"value": [value]}).SerializeToString())


@pytest.fixture
def read_whole(monkeypatch):
    folders, load = [], timed_search.load_history

    def spy(location, **options):
        folders.append(location.parent.name)
        return load(location, **options)

    monkeypatch.setattr(timed_search, "load_history", spy)
    return folders


def test_only_the_runs_own_event_files_are_read_and_only_once(mixed, read_whole):
    others = {
        "images": record(0, tag="image", image={"encoded_image_string": b"x" * 20_000}) * 10
        + record(0, tag="image", image={"encoded_image_string": b"x"}) * 5000,
        "scalars": b"".join(record(step, tag="train/loss", simple_value=9 + step) for step in range(1, 5000)),
        "one-loss": record(0, tag="image", image={"encoded_image_string": b"x" * 20_000})
        + record(5, tag="train/loss", simple_value=7.7),
        "rubbish": b"no events" * 100,
        "empty": b"",
    }
    for name, content in others.items():
        (mixed / "tb" / name).mkdir()
        (mixed / "tb" / name / NAME).write_bytes(content)
    shutil.rmtree(mixed / "truth")
    [ours] = (mixed / "tb" / "live-full").iterdir()
    shutil.copy(ours, f"{ours}.1700000000.trainer-replay")
    for arguments in (mixed / "runs" / "live-full").rglob("training_args.bin"):
        arguments.unlink()
    watching = scanner(mixed)
    runs, errors = watching.scan()
    watching.scan()
    assert (len(runs), errors) == (11, [])
    assert [run.params["learning_rate"] for run in runs if "live-full" in run.name] == [0.005]
    assert sorted(read_whole) == ["live-full", "live-logger-died", *["live-resumed"] * 3, "live-sft-unnamed"]


def test_event_files_alone_are_read_when_named(mixed):
    [file] = (mixed / "tb" / "live-full").iterdir()
    [run], _ = scanner(file).scan()
    state = json.loads((mixed / "runs" / "live-full" / "trainer_state.json").read_text())
    logged = [(each.pop("step"), set(each)) for each in state["log_history"]]
    assert [(entry.step, set(entry.keys) - {"tokens_seen"}) for entry in run.entries] == logged
    assert run.finished and run.params["max_steps"] == 60
    file.write_bytes(file.read_bytes()[:-5])
    [run], errors = scanner(file).scan()
    assert errors == [] and len(list(run.entries)) == len(logged)


def test_the_trainers_placeholders_are_neither_secrets_nor_parameters(mixed):
    (run,) = exporters.read(mixed / "tb" / "live-sft-unnamed" / "events*")
    assert "learning_rate" in run.params and "_TOKEN>" not in str(run.params)
    assert not any("secret" in notice for notice in run.notices)
