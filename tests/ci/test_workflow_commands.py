"""Under GitHub Actions, nothing that a user wrote is printed as a workflow command."""

import json

import pytest
from helpers import command, history, save, save_arguments

from exporters.support.log import warn

NAME = "::error::a ##[error]b"


def commands_in(text):
    return [line for line in text.splitlines() if line.lstrip().startswith("::") or "##[" in line]


@pytest.fixture(autouse=True)
def on_github(monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    save("run", history(2))
    save_arguments("run", run_name=NAME)


@pytest.mark.parametrize(
    "arguments", [["export", "run", "--debug"], ["inspect", "run"], ["export", f"--x\n{NAME}"], [f"--x\n{NAME}"]]
)
def test_the_command_prints_none(arguments):
    done = command(*arguments)
    assert "error::a" in done.stdout + done.stderr
    assert commands_in(done.stdout + done.stderr) == []


def test_json_keeps_its_meaning():
    printed = command("inspect", "run", "--json").stdout
    assert commands_in(printed) == [] and NAME in json.dumps(json.loads(printed))


def test_a_warning_has_none(caplog):
    warn(f"first\r  {NAME}")
    assert "error::a" in caplog.text and commands_in(caplog.text) == []
