"""Runs that the Trainer's callback logged to TensorBoard: recognised, left alone, and repaired."""

import json
import os
import time
import tracemalloc
from collections import Counter
from itertools import count

import pytest
from helpers import TOKEN, history, losses, noticed, save, statuses, write
from loopback import get_json, tensorboard_server, wait_for
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter
from trackers import TensorBoard

from exporters.backends import Target, sectioned
from exporters.backends.tensorboard import files, limits
from exporters.backends.tensorboard.backend import TensorBoardBackend

LONG_AGO = 1_700_000_000


def plain(tag, number):
    return {"value": [{"tag": tag, "simple_value": number}]}


def log_live(folder, entries, at=LONG_AGO, first=(), scalar=plain, name=None):
    """As the callback does: an event for each value. `first` are summaries to begin with."""
    path = folder / (name or f"events.out.tfevents.{int(at)}.host.1.0")
    folder.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        events = [] if file.tell() else [Event(file_version="brain.Event:2")]
        events += [Event(summary=summary) for summary in first]
        for entry in entries:
            for key, value in entry.items():
                if key != "step":
                    tag = sectioned(key)
                    summary = text_pb(f"{tag}/text_summary", value) if isinstance(value, str) else scalar(tag, value)
                    events.append(Event(step=entry["step"], summary=summary))
        for event in events:
            event.wall_time = at
            RecordWriter(file).write(event.SerializeToString())
    return path


def args(**params):
    return text_pb("args/text_summary", json.dumps(params))


def closed(entries, runtime=8.0):
    return [*entries, {"step": entries[-1]["step"], "train_runtime": runtime, "train_loss": 1.5}]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def listing(tensorboard):
    return list(TensorBoardBackend(Target(str(tensorboard.folder))).live_runs())


def test_an_archive_is_left_alone_and_then_repaired(mixed):
    tensorboard = TensorBoard(mixed / "tb")
    tensorboard.folder, tensorboard.project = mixed / "tb", None
    theirs, before = contents(tensorboard.folder), tensorboard.runs()

    results = {each.run: each for each in tensorboard.export(mixed / "runs", verify=True)}
    whole = [name for name, each in results.items() if each.live and each.status == "unchanged"]
    assert whole == ["live-full", "live-resumed", "live-sft-unnamed"]
    assert {path: data for name in before for path, data in contents(tensorboard.folder / name).items()} == theirs
    for path in contents(tensorboard.folder).keys() - theirs.keys():
        path.unlink()

    repaired = tensorboard.export(mixed / "runs", repair=True, verify=True)
    assert Counter(statuses(repaired)) == {"created": 7, "appended": 4}
    after, written = tensorboard.runs(), contents(tensorboard.folder)
    assert len(after) == 11 and theirs.items() <= written.items()
    for name, run in before.items():
        assert all(after[name].raw.Scalars(tag)[: len(run.series[tag])] == run.raw.Scalars(tag) for tag in run.series)
        assert after[name].raw.Tensors("args/text_summary") == run.raw.Tensors("args/text_summary")
    assert [step for step, _ in after["live-logger-died"].series["train/loss"]] == list(range(5, 61, 5))

    assert statuses(tensorboard.export(mixed / "runs", repair=True, verify=True)) == ["unchanged"] * 11
    assert contents(tensorboard.folder) == written


@pytest.mark.parametrize("fast", ["true", "false"])
def test_a_running_server_shows_a_repair_and_the_training_that_is_resumed(tensorboard, tmp_path, fast):
    folder = tensorboard.folder / "live"
    log_live(folder, history(10), first=[args(seed=1)])
    with tensorboard_server(tensorboard.folder, tmp_path, f"--load_fast={fast}", "--reload_interval=1") as url:

        def shown():
            if "train/loss" not in get_json(f"{url}/data/plugin/scalars/tags").get("live", ()):
                return []
            return [tuple(each[1:]) for each in get_json(f"{url}/data/plugin/scalars/scalars?run=live&tag=train/loss")]

        def wait_until_it_shows(steps):
            wait_for(lambda: len(shown()) >= steps)
            assert shown() == losses(history(steps))

        wait_until_it_shows(10)
        assert statuses(tensorboard.export(save("run", history(20)), repair=True, params={"a": 2})) == ["appended"]
        wait_until_it_shows(20)
        log_live(folder, history(30)[20:], at=LONG_AGO + 60)  # by a clock that is behind ours
        wait_until_it_shows(30)
        assert statuses(tensorboard.export(save("run", history(40)), verify=True)) == ["appended"]
        wait_until_it_shows(40)
        [text] = get_json(f"{url}/data/plugin/text/text?run=live&tag=args/text_summary&markdown=false")
        assert json.loads(text["text"]) == {"seed": 1}


@pytest.mark.parametrize("scalar", [plain, scalar_pb])
@pytest.mark.parametrize("name", [None, "train.tfevents"])
def test_a_part_is_filled_whatever_its_writer_rounded(tensorboard, scalar, name):
    entries = [each | {"num_tokens": 84_781_149 + each["step"], "grad_norm": 0.1, "note": "*a*"} for each in history(9)]
    theirs = log_live(tensorboard.folder / "a/b", entries[:5], scalar=scalar, name=name)
    [result] = tensorboard.export(save("run", entries), repair=True, verify=True)
    assert (result.status, result.run, result.points) == ("appended", "a/b", 4 * 5)
    assert files.event_files(theirs.parent)[-2] == theirs


def test_an_empty_file_and_a_repeat_are_not_the_source(tensorboard):
    write(tensorboard.folder / "run/events.out.tfevents.1.host", b"")
    write(tensorboard.folder / "noise/events.out.tfevents.1.host", b"no events" * 9)
    log_live(tensorboard.folder / "begun", [], first=[text_pb("args/text_summary", "lr=3")])
    log_live(tensorboard.folder / "repeat", closed(history(6), runtime=9.0))
    theirs = contents(tensorboard.folder)
    [result] = tensorboard.export(save("run", closed(history(6))), repair=True, verify=True)
    assert (result.status, result.live) == ("created", False)
    changed = contents(tensorboard.folder).items() ^ theirs.items()
    assert {path.parent.name for path, _ in changed} == {result.run}


def test_a_run_is_being_written_by_its_events_and_never_by_its_file_times(tensorboard):
    theirs = log_live(tensorboard.folder / "live", history(5), at=time.time())
    os.utime(theirs, (LONG_AGO, LONG_AGO))
    [result] = tensorboard.export(save("run", history(9)), repair=True)
    assert result.status == "created" and noticed(result, "may still be being written")
    assert os.listdir(theirs.parent) == [theirs.name]


def test_a_run_is_closed_if_its_newest_file_ends_in_a_summary(tensorboard):
    def state():
        [live] = listing(tensorboard)
        return live.is_closed(), live.last_point_ms() / 1000 - LONG_AGO

    folder = tensorboard.folder / "live"
    log_live(folder, closed(history(5)))
    write(folder / "events.out.tfevents.1900000000.host", b"")
    assert state() == (True, 0)
    log_live(folder, history(7)[5:], at=LONG_AGO + 1, name=f"events.out.tfevents.{LONG_AGO}.host.1.0")
    assert state() == (False, 1)
    log_live(folder, closed(history(9))[7:], at=LONG_AGO + 2, name="a.tfevents")
    assert state() == (True, 2)
    log_live(folder, [], at=LONG_AGO + 3)
    assert state() == (False, 3)


def test_their_file_may_grow_and_is_made_up_for_if_it_is_lost(tensorboard):
    folder = tensorboard.folder / "live"
    theirs = log_live(folder, history(5))
    tensorboard.export(path := save("run", history(9)), repair=True)
    log_live(folder, [{"step": 9, "gpu_load": 1}])
    assert not listing(tensorboard)[0].stored.damaged
    assert statuses(tensorboard.export(path)) == ["unchanged"]
    theirs.unlink()
    assert statuses(tensorboard.export(path, verify=True)) == ["appended"]
    assert sorted(tensorboard.only_run().series["train/loss"]) == losses(history(9))


def test_their_hparams_stay_and_their_secrets_are_not_copied(tensorboard):
    theirs = log_live(tensorboard.folder / "live", history(5), first=[args(hub_token=TOKEN, seed=1)])
    log_live(theirs.parent, [], first=[hparams_pb({"theirs": 1})])
    assert statuses(tensorboard.export(save("run", history(9)), repair=True, params={"ours": 2})) == ["appended"]
    run = tensorboard.only_run()
    [text] = run.raw.Tensors("trainer-replay/args/text_summary")
    assert run.params == {"theirs": 1} and b'"ours": 2' in text.tensor_proto.string_val[0]
    assert [path for path, data in contents(theirs.parent).items() if TOKEN.encode() in data] == [theirs]


def test_a_repair_that_is_cut_off_at_any_file_is_finished(tmp_path, monkeypatch):
    path, publish = save("run", closed(history(9))), files.publish
    for stop in count(1):
        tensorboard, calls = TensorBoard(tmp_path / str(stop)), count(1)
        log_live(tensorboard.folder / "live", history(5), first=[args(seed=1)])

        def publish_and_stop(*arguments, calls=calls, stop=stop):
            publish(*arguments)
            if next(calls) == stop:
                raise OSError("cut off")

        with monkeypatch.context() as patch:
            patch.setattr(files, "publish", publish_and_stop)
            if tensorboard.export(path, repair=True)[0].ok:
                break
        [result] = tensorboard.export(path, verify=True)
        run = tensorboard.only_run()
        assert result.ok and result.live and run.series["train/loss"] == losses(history(9)) and run.params["seed"] == 1
    assert stop > 4  # the claim, the points, the hparams and the record


def test_huge_records_are_never_held_and_a_listing_reads_only_heads(tensorboard):
    image = {"value": [{"tag": "sample", "image": {"encoded_image_string": bytes(8 * 2**20)}}]}
    log_live(tensorboard.folder / "images", history(5), first=[image, args(seed=1)])
    log_live(tensorboard.folder / "images", history(9)[5:], first=[image])
    log_live(tensorboard.folder / "late", history(5), first=[plain("other", 1)] * limits.HEAD_RECORDS)
    listing(tensorboard)  # imports what it needs
    tracemalloc.start()
    try:
        images, late = listing(tensorboard)
        points = list(TensorBoardBackend(Target()).read(images.stored))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2**20
    assert [(step, value) for name, step, value in points if name == "train/loss"] == losses(history(9))
    assert images.stored.details.params == {"seed": 1}
    assert [point[1:] for point in images.samples if point.name == "train/loss"] == losses(history(2))
    assert not late.samples


def test_a_repaired_run_that_is_renamed_is_not_confused_with_the_next_of_its_name(tensorboard):
    log_live(tensorboard.folder / "live", history(5))
    tensorboard.export(save("run", history(7)), repair=True)
    (tensorboard.folder / "live").rename(tensorboard.folder / "old")
    log_live(tensorboard.folder / "live", history(5, parts_at=1), at=time.time())
    [result] = tensorboard.export(save("run", history(9)), verify=True)
    assert (result.status, result.run) == ("appended", "old")
