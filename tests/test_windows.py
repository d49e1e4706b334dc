"""What is different on Windows. Elsewhere its behaviour is imitated, so that these tests run on every system."""

import os
import sys
from types import SimpleNamespace

import click
import pytest
from helpers import history, save, strict_results, write

import exporters
from exporters.backends import shell_quote
from exporters.cli.commands import main


@pytest.fixture
def windows(monkeypatch):
    """Only for our own modules: the standard library would look for parts that are not there."""
    as_on_windows = SimpleNamespace(**{**vars(sys), "platform": "win32"})
    for name, module in list(sys.modules.items()):
        if name.startswith("exporters.") and hasattr(module, "sys"):
            monkeypatch.setattr(module, "sys", as_on_windows)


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
