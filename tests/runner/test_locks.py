"""The lock's folder lies in a temporary folder that other users share."""

import os
import tempfile
from pathlib import Path

import pytest
from helpers import history, save, statuses

import exporters
from exporters.runner.locks import lock_folder, take_turn


@pytest.fixture(autouse=True)
def shared(tmp_path, monkeypatch):
    save("run", history(3))
    (tmp_path / "shared").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "shared"))


@pytest.fixture
def foreign(monkeypatch):
    """The folders of other users. Permissions would not stop root."""
    folders, access = set(), os.access
    monkeypatch.setattr(os, "access", lambda path, *more, **flags: path not in folders and access(path, *more, **flags))
    return folders


def test_a_folder_of_another_user_is_passed_over(foreign):
    lock_folder().mkdir()
    foreign.add(lock_folder())
    assert statuses(exporters.export("run")) == ["created"]
    assert os.listdir(lock_folder()) == []


def test_exports_still_take_turns_in_the_spare_folder():
    class Waited(Exception):
        pass

    def give_up():
        raise Waited

    lock_folder().touch()
    with take_turn(lock_folder(), "there", give_up), pytest.raises(Waited), take_turn(lock_folder(), "there", give_up):
        pass


def test_with_no_folder_left_there_is_advice(foreign):
    foreign.update([lock_folder(), *(Path(f"{lock_folder()}-{number}") for number in range(10))])
    [result] = exporters.export("run")
    assert "belongs to another user; set TMPDIR to a folder of your own" in result.error
    assert not os.path.exists("tensorboard")
