"""A read that fails, or meets a writer, is never taken for a file's content."""

import errno
import io
import json
import logging
import os
import shutil
import tempfile
import threading
from contextlib import contextmanager

import pytest
from helpers import history, losses, noticed, read_one, save, save_log, series, statuses, write
from loopback import FileServer
from scanning import level, outcome, scanner

import exporters
from exporters.entries import spool
from exporters.reader.formats.normalize import Normalizer
from exporters.reader.sources import failures
from exporters.reader.sources.locations import Location, RemoteLocation

NEWEST = "out/checkpoint-3/trainer_state.json"


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(failures, "RETRY_PAUSES_SECONDS", (0, 0))


@pytest.fixture
def checkpoints():
    save("out/checkpoint-1", history(1))
    save("out/checkpoint-3", history(3))


def fail_to_open(monkeypatch, ending, error, times=99):
    original, left = Location.open, [error] * times

    def failing(location):
        if location.path.endswith(ending) and left:
            raise left.pop()
        return original(location)

    monkeypatch.setattr(Location, "open", failing)


def write_during_reads(monkeypatch, *writes, kind=Location):
    """Each of `writes` happens in one reading of a history, after its first bytes."""
    original, waiting = kind.open, list(writes)

    class Interrupted:
        def __init__(self, file):
            self.file, self.write = file, waiting.pop(0) if waiting else None

        def read(self, size):
            data = self.file.read(size)
            if self.write:
                self.write, _ = None, self.write()
            return data

    @contextmanager
    def opening(location):
        with original(location) as file:
            yield Interrupted(file)

    monkeypatch.setattr(kind, "open", opening)


@pytest.mark.parametrize("path", [NEWEST, "checkpoint-3/", "out/", "config.json"])
@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_server_is_asked_again(checkpoints, path, status):
    write("out/checkpoint-3/config.json", {"n_embd": 8})
    refusals = [(status, b"")] * 2
    with FileServer() as server:
        server.fault = lambda request: request.path.endswith(path) and refusals and refusals.pop()
        run = read_one(f"{server.url}/out/")
    assert (refusals, run.results["final_step"], run.params) == ([], 3, {"n_embd": 8})


@pytest.mark.parametrize("path", [NEWEST, "checkpoint-3/"])
@pytest.mark.parametrize("status", [403, 503])
def test_no_older_checkpoint_stands_in_for_one_that_a_server_withholds(checkpoints, path, status):
    with FileServer() as server:
        server.fault = lambda request: request.path.endswith(path) and (status, b"")
        steps, [error] = outcome(scanner(f"{server.url}/out/"))
    assert steps == [] and f"it cannot be read: {status}" in error and "its run was left out" in error


def test_a_signed_address_needs_no_access_to_the_files_beside_it(checkpoints):
    with FileServer() as server:
        server.fault = lambda request: "sig=" not in request.path and (403, b"")
        assert outcome(scanner(f"{server.url}/{NEWEST}?sig=abc")) == ([3], [])


def test_no_permission_fails_that_run_alone(checkpoints, monkeypatch, tensorboard):
    save("other", history(2, parts_at=1))
    fail_to_open(monkeypatch, NEWEST, PermissionError(errno.EACCES, "Permission denied"))
    created, failed = statuses(tensorboard.export("."))
    assert created == "created" and failed.startswith(f"failed: {NEWEST}: it cannot be read: Permission denied")


def test_an_unreadable_older_checkpoint_is_an_error_but_holds_nothing_back(checkpoints, monkeypatch):
    fail_to_open(monkeypatch, "checkpoint-1/trainer_state.json", PermissionError(errno.EACCES, "Permission denied"))
    steps, errors = outcome(scanner("out"))
    assert (steps, len(errors)) == ([3], 1)


@pytest.mark.parametrize("source", ["out", NEWEST])
@pytest.mark.parametrize("name", ["config.json", "trainer_log.jsonl"])
def test_an_unreadable_file_beside_a_state_is_an_error_until_it_can_be_read(checkpoints, monkeypatch, source, name):
    write("out/checkpoint-3/config.json", {"n_embd": 8})
    save_log("out/checkpoint-3", history(3))
    fail_to_open(monkeypatch, name, PermissionError(errno.EACCES, "Permission denied"), times=2)
    scanning = scanner(source)
    for _ in range(2):
        assert outcome(scanning)[1] == [f"out/checkpoint-3/{name}: it cannot be read: Permission denied"]
    assert outcome(scanning) == ([3], [])


def test_a_disk_error_that_passes_is_retried_and_logged(checkpoints, monkeypatch, caplog):
    fail_to_open(monkeypatch, NEWEST, OSError(errno.EIO, "Input/output error"), times=2)
    with caplog.at_level(logging.DEBUG, "exporters"):
        assert outcome(scanner("out")) == ([3], [])
    assert all(words in caplog.text for words in (f"found {NEWEST}", f"reading {NEWEST}", "trying again"))


def test_a_pattern_does_not_pass_over_a_closed_folder(checkpoints, monkeypatch):
    os.remove(NEWEST)  # as it looks from outside; permissions would not stop root
    monkeypatch.setattr(os, "access", lambda path, mode: "checkpoint-3" not in path)
    steps, [error] = outcome(scanner("out/*/trainer_state.json"))
    assert steps == [] and error.startswith("out/checkpoint-3: it cannot be read: Permission denied")


def test_a_link_to_a_checkpoint_that_is_out_of_reach_is_an_error(checkpoints):
    os.symlink("unmounted", "out/checkpoint-9")
    steps, [error] = outcome(scanner("out"))
    assert steps == [] and error.startswith("out/checkpoint-9: no such file")


def test_a_checkpoint_rotated_away_during_the_scan_is_no_error(checkpoints, monkeypatch):
    write_during_reads(monkeypatch, lambda: (shutil.rmtree("out/checkpoint-3"), save("out/checkpoint-5", history(5))))
    assert outcome(scanner("out")) == ([5], [])


def test_a_full_temporary_folder_is_named_and_harms_no_other_run(checkpoints, monkeypatch):
    class FullDisk(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    save("out/checkpoint-900", history(900))
    save("a", history(2, parts_at=1))
    monkeypatch.setattr(spool, "_BYTES_IN_MEMORY", 2000)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda buffering: FullDisk())
    [run], [error] = scanner("a", "out").scan()
    assert series(run, "loss") == losses(history(2, parts_at=1))
    assert "the temporary folder cannot be used (No space left on device)" in str(error)


def test_our_own_bug_is_not_blamed_on_the_file(checkpoints, monkeypatch):
    monkeypatch.delattr(Normalizer, "_flatten")
    save("out/checkpoint-4", [*history(3), {"step": 4, "loss": 1, "nested": {"a": 1}}])
    steps, [error] = outcome(scanner("out"))
    assert steps == [] and "a bug in trainer-replay (AttributeError" in error


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config.json", "[" * 100_000),
        ("config.json", '{"a": ' + "1" * 5000 + "}"),
        ("config.json", b'{"a": "\xe9"}'),
        ("training_args.bin", b"PK\x03\x04 and no more"),
    ],
    ids=["deep", "long number", "latin-1", "cut zip"],
)
def test_a_side_files_bad_content_is_only_a_notice(name, content):
    save("out", history(2))
    write(f"out/{name}", content)
    run = read_one("out")
    assert noticed(run, f"left out out/{name}") and not noticed(run, "bug")


@pytest.mark.parametrize("new_loss", [0.75, 0.123456])  # the same size, and another
def test_a_file_rewritten_during_the_read_is_read_again(monkeypatch, new_loss):
    os.utime(save("out", level(0.25)), (1e9, 1e9))
    write_during_reads(monkeypatch, lambda: save("out", level(new_loss)))
    assert series(read_one("out"), "loss") == losses(level(new_loss))


def test_an_archive_rewritten_during_the_read_is_read_again(monkeypatch):
    def pack(loss):
        save("out", level(loss))
        return shutil.make_archive("runs", "tar", ".", "out")

    archive = pack(0.25)
    os.utime(archive, (1e9, 1e9))
    write_during_reads(monkeypatch, lambda: pack(0.75), kind=RemoteLocation)
    assert series(read_one(archive), "loss") == losses(level(0.75))


def test_a_file_rewritten_on_a_server_is_read_again(monkeypatch):
    save("out", level(0.25))
    write_during_reads(monkeypatch, lambda: save("out", level(0.125)), kind=RemoteLocation)
    with FileServer() as server:
        assert series(read_one(f"{server.url}/out/"), "loss") == losses(level(0.125))


def test_a_pattern_on_a_server_does_not_pass_over_a_failure(checkpoints):
    with FileServer() as server:
        server.fault = lambda request: request.path.rstrip("/").endswith("checkpoint-3") and (503, b"")
        steps, [error] = outcome(scanner(f"{server.url}/out/*/trainer_state.json"))
    assert steps == [] and "503" in error


def test_a_file_that_never_holds_still_is_an_error(monkeypatch):
    save("out/checkpoint-1", level(0.5)[:1])
    save("out", level(0.5))
    write_during_reads(monkeypatch, *(lambda loss=loss: save("out", level(loss)) for loss in range(10, 30)))
    with pytest.raises(exporters.SourceError, match="it changed while it was being read"):
        read_one("out")


def test_a_log_may_grow_while_it_is_read(monkeypatch):
    log = save_log("out", history(3))

    def append(step):
        with log.open("a") as file:
            print(json.dumps({"current_steps": step, "loss": 0.5}), file=file)

    write_during_reads(monkeypatch, *(lambda step=step: append(step) for step in range(4, 20)))
    assert [step for step, _ in series(read_one("out"), "loss")] == [1, 2, 3, 4]


@pytest.mark.parametrize("source", ["out", NEWEST])
@pytest.mark.parametrize("name", ["config.json", "training_args.bin", "trainer_log.jsonl"])
def test_a_pipe_that_was_not_asked_for_is_not_opened(checkpoints, source, name):
    os.mkfifo(f"out/checkpoint-3/{name}")
    assert outcome(scanner(source))[0] == [3]


def test_a_pipe_that_is_named_is_read_once():
    os.mkfifo("pipe")
    threading.Thread(target=write, args=("pipe", {"log_history": history(3)}), daemon=True).start()
    scanning = scanner("pipe", "gone")  # a missing file makes it look twice
    assert outcome(scanning) == outcome(scanning) == ([3], ["gone: no such file or folder"])
