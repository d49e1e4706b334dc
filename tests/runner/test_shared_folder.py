"""Machines that share a TensorBoard folder take turns."""

import errno
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import pytest
from helpers import history, save, statuses

import exporters
from exporters.runner.locks import take_turn_in

FOLDER = Path("tensorboard")
HOLDER = """
import pathlib, sys
from exporters.runner.locks import take_turn_in
with take_turn_in(pathlib.Path("tensorboard"), sys.exit):
    print(flush=True)
    input()
"""


class Waited(Exception):
    pass


def give_up():
    raise Waited


@pytest.fixture(autouse=True)
def source():
    save("run", history(3))


def test_an_export_waits_for_another_machine_and_finds_its_run():
    assert statuses(exporters.export("run", "tensorboard=elsewhere")) == ["created"]
    with ThreadPoolExecutor(1) as pool:
        with take_turn_in(FOLDER, give_up):
            export = pool.submit(exporters.export, "run")
            time.sleep(0.5)
            assert not export.done()
            Path("elsewhere/run").rename(FOLDER / "run")
        assert statuses(export.result()) == ["unchanged"]
    assert os.listdir(FOLDER) == ["run"]


def test_a_killed_holder_holds_up_no_one():
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(Waited), take_turn_in(FOLDER, give_up):
            pass
        assert statuses(exporters.export("run", project="other")) == ["created"]
        assert not exporters.verify("run")[0].ok  # without waiting
        holder.kill()
    assert statuses(exporters.export("run")) == ["created"]
    assert sorted(os.listdir(FOLDER)) == ["other", "run"]


def test_turns_never_overlap_though_each_deletes_the_file():
    inside, overlaps, barrier = [], [], threading.Barrier(4)

    def take_turns(_):
        barrier.wait()
        for _ in range(50):
            with take_turn_in(FOLDER / "project", lambda: None):
                inside.append(1)
                time.sleep(0.0005)
                overlaps.append(len(inside) > 1)
                inside.pop()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(take_turns, range(4)))
    assert overlaps == [False] * 200


def test_nothing_is_left_behind():
    exporters.remove("run", project="project")
    assert not FOLDER.exists()
    exporters.export("run")
    assert statuses(exporters.remove("run")) == ["removed"]
    assert os.listdir(FOLDER) == []


def test_a_file_system_without_locks_is_still_exported_to(monkeypatch):
    acquire = filelock.FileLock.acquire

    def refuse(lock, **keywords):
        if Path(lock.lock_file).parent.name != FOLDER.name:
            return acquire(lock, **keywords)
        Path(lock.lock_file).touch()
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    assert statuses(exporters.export("run")) == ["created"]
    assert os.listdir(FOLDER) == ["run"]
