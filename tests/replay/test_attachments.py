"""Which files --attach sends, keeps and refuses, on the in-memory tracker."""

import gzip
import json
import os
import pickle
import shutil
import uuid
from pathlib import Path

import fsspec
import pytest
from helpers import EXAMPLE, TOKEN, history, noticed, save, write

import exporters
from exporters.backends import FILE_LIST, Entry, InMemoryBackend, Target, TrackerError
from exporters.backends.memory import MemoryRun


class Tracker:
    def __init__(self):
        self.where = uuid.uuid4().hex
        self.runs = InMemoryBackend(Target(self.where)).runs

    def attach(self, *patterns, source="out", **options):
        [result] = exporters.export(source, f"memory={self.where}", attach=patterns, **options)
        return result

    @property
    def files(self):
        return {name: data for run in self.runs.values() for name, data in run.files.items() if name != FILE_LIST}


@pytest.fixture
def tracker():
    save("out", history(8))
    return Tracker()


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("*.txt", {"a.txt"}),
        ("**/*.txt", {"a.txt", "b/c.txt", "b/d/e.txt"}),
        ("./b/", {"b/c.txt", "b/d/e.txt"}),
        (".*", {".hidden.txt"}),
        ("*.png", set()),
    ],
)
@pytest.mark.parametrize("form", ["folder", "zip", "gztar", "remote"])
def test_patterns_mean_the_same_wherever_the_folder_is(tracker, pattern, names, form):
    for name in ("a.txt", ".hidden.txt", "b/c.txt", "b/d/e.txt", "../beside.txt"):
        write(f"out/{name}", name)
    source = shutil.make_archive("packed", form, ".", "out") if form in ("zip", "gztar") else "out"
    if form == "remote":
        source = f"memory://{tracker.where}"
        fsspec.filesystem("memory").put("out", source, recursive=True)
    result = tracker.attach(pattern, source=source)
    assert tracker.files == {name: name.encode() for name in names}
    assert result.ok and noticed(result, "matches no file") == (not names)


def test_a_file_goes_once_unless_it_changes_and_an_older_checkpoint_undoes_nothing(tracker):
    write("out/a.txt", "one")
    assert "would attach a.txt" in tracker.attach("a.txt", dry_run=True).notices
    assert not tracker.runs
    assert tracker.attach("a.txt").status == "created"
    shutil.copytree("out", "elsewhere", copy_function=shutil.copy)
    assert tracker.attach("a.txt", source="elsewhere").status == "unchanged"
    write("out/a.txt", "two")
    assert tracker.attach("a.txt", dry_run=True).status == "appended"
    assert tracker.files == {"a.txt": b"one"}
    assert tracker.attach("a.txt").status == "appended"
    save("out", history(12))
    tracker.attach("a.txt")
    assert noticed(tracker.attach("a.txt", source="elsewhere"), "from a later checkpoint: a.txt")
    assert tracker.files == {"a.txt": b"two"}


@pytest.mark.parametrize("dies_after", [1, 2])
def test_an_interrupted_upload_is_finished_even_if_the_file_has_changed_back(tracker, monkeypatch, dies_after):
    write("out/a.txt", "one")
    tracker.attach("a.txt")
    write("out/a.txt", "two")
    written, write_file = [], InMemoryBackend.write_file

    def dying(*arguments):
        written.append(write_file(*arguments))
        if len(written) == dies_after:
            raise TrackerError("gone")

    monkeypatch.setattr(InMemoryBackend, "write_file", dying)
    assert tracker.attach("a.txt").error == "gone"
    write("out/a.txt", "one")
    assert tracker.attach("a.txt").ok
    assert tracker.files == {"a.txt": b"one"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("training_args.bin", pickle.dumps({"hub_token": TOKEN})),
        ("training_args.bin", b"unreadable"),
        ("config.json", {"api_key": "plain"}),
        ("trainer_state.json", {"log_history": history(8), "trial_params": {"password": 1234}}),
        ("trainer_state.json", {"log_history": [*history(8), {"step": 8, "note": f"see\n{TOKEN}"}]}),
        ("train.log", "x" * ((1 << 20) - 10) + f" {TOKEN}"),
        ("train.log", f"é {TOKEN}".encode("utf-16")),
        ("train.log.gz", gzip.compress(b"{'hub_token': 'plain'}")),
    ],
    ids=lambda value: str(value)[:18],
)
def test_a_file_with_a_secret_is_refused_and_the_rest_is_sent(tracker, name, content):
    write(f"out/{name}", content)
    write("out/z.txt", "fine")
    result = tracker.attach(name, "z.txt")
    assert f"refused {name}: " in result.error and "secret" in result.error and TOKEN not in repr(result)
    assert tracker.files == {"z.txt": b"fine"}
    assert all(run.entries for run in tracker.runs.values())


def test_an_ordinary_output_folder_is_taken_whole(tracker):
    shutil.copytree(EXAMPLE, "real")
    write("real/tokenizer.json", {"vocab": {"password": 7, "secret": 8}})
    write("real/tokenizer_config.json", {"pad_token": "<pad>", "add_bos_token": False, "eos_token": {"content": "x"}})
    assert tracker.attach("**", source="real").error is None
    assert len(tracker.files) == sum(each.is_file() for each in Path("real").rglob("*"))


@pytest.mark.parametrize("packed", [False, True])
def test_no_link_leads_out_of_the_output_folder(tracker, packed):
    write("private/a.txt", "private")
    write("out/inner.txt", "inner")
    for name, target in {
        "file.txt": "../private/a.txt",
        "dir": "../private",
        "ok.txt": "inner.txt",
        "loop": ".",
    }.items():
        os.symlink(target, f"out/{name}")
    shutil.copytree(".", "all", symlinks=True)
    source = shutil.make_archive("packed", "tar", "all") if packed else "out"
    result = tracker.attach("**/*.txt", "dir/*", source=source)
    assert "file.txt" in result.error and "is a link" in result.error
    assert tracker.files == dict.fromkeys(["inner.txt"] if packed else ["inner.txt", "ok.txt"], b"inner")


@pytest.mark.parametrize("pattern", ["../*", "a/../../b", "/a", ""])
def test_a_pattern_that_leaves_the_folder_is_wrong_usage(tracker, pattern):
    with pytest.raises(exporters.UsageError, match="inside the run's output folder"):
        tracker.attach(pattern)


def test_a_tracker_without_files_gives_a_notice(tracker, tensorboard):
    [result] = tensorboard.export("out", attach="*.json")
    assert result.status == "created" and noticed(result, "holds no files")


def test_a_live_run_gets_files_only_with_repair_and_keeps_its_own(tracker):
    entries = [Entry(each["step"], 10**12, ("epoch", "loss"), (each["epoch"], each["loss"])) for each in history(8)]
    tracker.runs["live"] = MemoryRun("live", entries=entries, files={"a.txt": b"its own"})
    write("out/a.txt", "ours")
    write("out/b.txt", "ours")
    assert noticed(tracker.attach("*.txt"), "gets files and completions only")
    assert "would attach b.txt" in tracker.attach("*.txt", repair=True, dry_run=True).notices
    assert tracker.files == {"a.txt": b"its own"}
    assert noticed(tracker.attach("*.txt", repair=True), "from elsewhere: a.txt")
    assert tracker.files == {"a.txt": b"its own", "b.txt": b"ours"}
    assert json.loads(tracker.runs["live"].files[FILE_LIST])["files"].keys() == {"b.txt"}
