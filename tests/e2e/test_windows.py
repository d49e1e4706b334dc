"""What is different on Windows. Elsewhere its behaviour is imitated, so that these tests run on every system."""

import errno
import os
import subprocess
import sys
import threading
import zipfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import click
import psutil
import pytest
from helpers import history, losses, read_one, save, statuses, strict_results, write

import exporters
from exporters.backends import shell_quote
from exporters.backends.tensorboard import files, limits
from exporters.cli import terminal
from exporters.cli.commands import main
from exporters.reader.sources import failures
from exporters.reader.sources.locations import Location


@pytest.fixture
def windows(monkeypatch):
    """Only for our own modules: the standard library would look for parts that are not there."""
    as_on_windows = SimpleNamespace(**{**vars(sys), "platform": "win32"})
    for name, module in list(sys.modules.items()):
        if name.startswith("exporters.") and hasattr(module, "sys"):
            monkeypatch.setattr(module, "sys", as_on_windows)


@contextmanager
def held_open(path):
    """As by another program."""
    replace = Path.replace
    with path.open("rb") as file, pytest.MonkeyPatch.context() as patch:

        def replace_unless_open(source, target):
            if target.absolute() == path.absolute() and not file.closed:
                raise PermissionError(errno.EACCES, "Access is denied")
            return replace(source, target)

        if sys.platform != "win32":
            patch.setattr(Path, "replace", replace_unless_open)
        yield file


def test_wildcards_are_expanded_in_sources_and_nowhere_else(monkeypatch, capsys):
    save("runs/a", history(3))
    save("runs/b", history(4, parts_at=1))
    write("lock.txt", "")
    monkeypatch.setenv("STAGE", "expanded")
    monkeypatch.setattr(click.core, "os", SimpleNamespace(**{**vars(os), "name": "nt"}))
    arguments = ["export", os.path.join("runs", "*"), "--include", "lo*", "--name", "$STAGE", "--json"]
    monkeypatch.setattr(sys, "argv", ["trainer-replay", *arguments])
    with pytest.raises(SystemExit) as ended:
        main()
    results = strict_results(capsys.readouterr().out)
    assert not ended.value.code
    assert [(each["run"], each["points"]) for each in results] == [("$STAGE-a", 6), ("$STAGE-b", 8)]


@pytest.mark.parametrize(
    ("word", "typed"),
    [
        (r"C:\logs\run-1", r"C:\logs\run-1"),
        ("sqlite:///C:/runs.db", "sqlite:///C:/runs.db"),
        (r"C:\my logs", r'"C:\my logs"'),
        ("R&D", '"R&D"'),
        ("it's", '"it\'s"'),
        ("my logs\\", r'"my logs\\"'),
        ('a"&b', '"a""&b"'),
        ("", '""'),
    ],
)
def test_words_are_quoted_for_cmd(windows, word, typed):
    assert shell_quote(word) == typed


def test_the_hint_suits_cmd(windows):
    [result] = exporters.export(save("run", history(3)), "tensorboard=my logs")
    assert result.view == 'tensorboard --logdir "my logs"'


def test_a_record_that_is_open_elsewhere_is_waited_for_and_then_named(windows, tensorboard, monkeypatch):
    def export(steps):
        [result] = exporters.export(save("run", history(steps)), "tensorboard=logs", project="project")
        return result

    folder = Path(export(3).location)
    with held_open(folder / files.MANIFEST) as file:
        threading.Timer(0.3, file.close).start()
        assert export(5).status == "appended"

    monkeypatch.setattr(limits, "FILE_IN_USE_SECONDS", 0.1)
    with held_open(folder / files.MANIFEST):
        assert f"{files.MANIFEST} is denied; close the program that has it open" in export(7).error
    assert not list(folder.glob("*.partial"))
    assert export(7).status == "appended"
    assert tensorboard.only_run().series["train/loss"] == losses(history(7))


def test_a_source_that_is_in_use_for_a_moment_is_read(windows, monkeypatch):
    denials, usual_open = [PermissionError(errno.EACCES, "Permission denied")], Location.open

    def open_when_free(location):
        if denials:
            raise denials.pop()
        return usual_open(location)

    monkeypatch.setattr(failures, "RETRY_PAUSES_SECONDS", (0,))
    monkeypatch.setattr(Location, "open", open_when_free)
    assert read_one(save("run", history(3))).stats.entries == 3
    assert not denials


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("aux", "aux_"),
        ("NUL.v2", "NUL_.v2"),
        ("com1 .x", "com1_ .x"),
        ("con./lpt9 ", "con_/lpt9_"),
        ("run ", "run"),
        ("etc.../v1.", "etc/v1"),
        ("a" * 199 + " b", "a" * 199),
        ("." * 200 + "a", "_"),
        ("auxiliary/com10", "auxiliary/com10"),
        ("..\\up", ".._up"),
    ],
    ids=lambda text: ascii(text[:16]),
)
def test_folders_have_names_that_windows_takes(name, folder):
    def export(steps):
        return exporters.export(save("source", history(steps)), "tensorboard=logs", name=name, project="prn.")

    [created], [appended] = export(3), export(5)
    assert statuses([created, appended]) == ["created", "appended"]
    assert created.location == appended.location == str(Path("logs", "prn_", folder))


@pytest.mark.skipif(sys.platform == "win32", reason="such folders cannot be made here")
def test_runs_and_projects_keep_the_folders_that_they_have(monkeypatch):
    def export(entries, name):
        [result] = exporters.export(save("source", entries), "tensorboard=logs", name=name, project="aux/v1.")
        return result.status, result.location

    with monkeypatch.context() as earlier:
        earlier.setattr(files, "_portable", lambda part: part)
        assert export(history(3), "con/run ") == ("created", "logs/aux/v1./con/run ")
    Path("logs/aux_/v1").mkdir(parents=True)
    assert export(history(5), "con/run ") == ("appended", "logs/aux/v1./con/run ")
    assert export(history(5, parts_at=1), "con/nul") == ("created", "logs/aux/v1./con/nul_")


def write_zip(path, members):
    Path(path).parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            member = zipfile.ZipInfo()
            member.filename = name  # the constructor would mend backslashes
            archive.writestr(member, content)
    return path


def test_an_archive_is_named_without_its_folder_however_that_is_spelled():
    folder = Path("sub").absolute()
    spelled = rf"\\?\{folder}" if sys.platform == "win32" else f"{folder}?"
    state = {"trainer_state.json": save("run", history(3)).read_bytes()}
    for each in ("sub", spelled):
        assert read_one(write_zip(os.path.join(each, "flat.zip"), state)).name == "flat"


def test_a_zip_with_backslashes_reads_like_one_with_slashes():
    members = {
        "out/sft/checkpoint-3/trainer_state.json": save("early", history(3)).read_bytes(),
        "out/sft/checkpoint-5/trainer_state.json": save("late", history(5)).read_bytes(),
        "out/sft/checkpoint-5/config.json": '{"model_type": "gpt2"}',
    }
    usual = read_one(write_zip("usual.zip", members))
    odd = read_one(write_zip("odd.zip", {name.replace("/", "\\"): content for name, content in members.items()}))
    assert "gpt2" in usual.params.values()
    assert (odd.name, odd.params, odd.stats.entries) == (usual.name, usual.params, 5)


def test_output_that_nobody_reads_is_no_failure(windows, monkeypatch):
    def closed_pipe(*arguments, **settings):
        raise OSError(errno.EINVAL, "Invalid argument")

    discarded = []
    monkeypatch.setattr(click, "echo", closed_pipe)
    monkeypatch.setattr(terminal, "_discard", discarded.append)
    terminal.say("a line")
    assert discarded == [sys.stdout]


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows has job objects")
def test_what_a_worker_started_ends_when_it_is_killed():
    script = """
import subprocess, sys, time
from exporters.runner import child
child.end_descendants_with_this_process()
print(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]).pid, flush=True)
time.sleep(60)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as worker:
        started = psutil.Process(int(worker.stdout.readline()))
        worker.kill()
    started.wait(timeout=20)
    assert not started.is_running()
