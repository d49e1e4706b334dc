"""Who is blamed for a failure, and what the logger and --debug show of it."""

import json
import logging
import os
import subprocess

import pytest
from click.testing import CliRunner
from helpers import TOKEN, history, save, statuses, write
from loopback import Proxy, dead_server
from wandb_server import KEY

import exporters
from exporters.cli.commands import main
from exporters.replay.replayer import Replayer

PLUGIN = """
import logging, os, sys
from exporters.backends.memory import InMemoryBackend
from exporters.model import Run
from exporters.replay.replayer import Replayer

class Plugin(InMemoryBackend):
    isolated = True
    options = ("fault", "api_key")

    def __init__(self, target):
        super().__init__(target)
        logging.disable(logging.ERROR)
        password = (target.where or "").partition("@")[0].rpartition(":")[2]
        self.secrets = f"[{password}] [{target.options.get('api_key')}] [{os.environ.get('PLUGIN_PASSWORD')}]"
        print("the client prints \\x1b[2J", self.secrets)
        if target.options.get("fault") == "ours":
            Replayer.replay = None

    def find(self, family):
        if self.target.options.get("fault") == "theirs":
            raise KeyError(self.secrets)
        return super().find(family)

    @classmethod
    def loss_notices(cls, run):
        return {}["limits"] if run.name == "unlucky" else []
"""


@pytest.fixture(autouse=True)
def run():
    save("run", history(3))


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    write("site/plugin.py", PLUGIN)
    write("site/plugin-1.dist-info/METADATA", "Name: plugin\nVersion: 1\n")
    write("site/plugin-1.dist-info/entry_points.txt", "[trainer_replay.backends]\nplugin = plugin:Plugin\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))


def here(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def installed(*arguments, **environment):
    return subprocess.run(["trainer-replay", *arguments], capture_output=True, text=True, env=os.environ | environment)


def test_debug_says_what_was_decided_and_leaves_the_json_alone():
    done = here("export", "run", "--debug", "--json")
    assert json.loads(done.stdout)["results"][0]["status"] == "created"
    for words in (
        "trainer-replay 0.",
        "read run from run",
        "holding the lock",
        "run in tensorboard: created, 6 points",
    ):
        assert words in done.stderr
    assert here("export", "run", "--quiet").output == ""


@pytest.mark.parametrize("arguments", [["verify", "run"], ["inspect", "run"], ["backends"]])
def test_every_command_takes_debug(arguments):
    assert here(*arguments, "--debug").stderr.startswith("debug ")


def test_a_bug_in_the_replay_is_ours_and_the_logger_has_its_traceback(monkeypatch, caplog, capfd):
    monkeypatch.setattr(Replayer, "replay", None)
    [result] = exporters.export("run")
    assert result.error.startswith("a bug in trainer-replay (TypeError") and "tensorboard" not in result.error
    [record] = caplog.records
    assert (record.name, record.levelname) == ("exporters", "ERROR") and "Traceback" in record.getMessage()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["export", "verify", "inspect"])
def test_a_bug_outside_any_run_is_one_line_until_debug_is_given(monkeypatch, name):
    monkeypatch.setattr("exporters.runner.reading.with_attachments", None)
    done = here(name, "run")
    [line] = done.stderr.splitlines()
    assert done.exit_code == 1 and line.startswith("error: a bug in trainer-replay") and "--debug" in line
    assert "in _as_asked" in here(name, "run", "--debug").stderr


def test_a_bug_in_a_worker_process_is_ours(plugin):
    arguments = ["export", "run", "--to", "plugin", "-o", "plugin.fault=ours"]
    plain = installed(*arguments)
    assert plain.returncode == 1 and "a bug in trainer-replay" in plain.stderr
    assert "Traceback" not in plain.stderr and "the client prints" not in plain.stderr + plain.stdout
    assert "in _attempt" in installed(*arguments, "--debug").stderr


def test_a_bug_in_passing_runs_to_a_worker_process_is_ours(plugin):
    write("site/sitecustomize.py", "import exporters.runner.child as child; child.Spool = None")
    done = installed("export", "run", "--to", "plugin")
    assert done.returncode == 1 and "a bug in trainer-replay (TypeError" in done.stderr


def test_a_plugins_failure_is_its_own_and_debug_shows_all_but_the_secrets(plugin):
    to = ["--to", "plugin=db://me:swordfish1@store", "-o", "plugin.fault=theirs", "-o", "plugin.api_key=swordfish2"]
    done = installed("export", "run", *to, "--tag", f"note={TOKEN}", "--debug", PLUGIN_PASSWORD="swordfish3")
    assert "plugin failed: KeyError: '[***] [***] [***]'" in done.stderr and "a bug in" not in done.stderr
    assert 'plugin.py", line' in done.stderr and "the client prints \\x1b[2J [***] [***] [***]" in done.stderr
    assert "swordfish" not in done.stdout + done.stderr and TOKEN not in done.stdout + done.stderr


def test_a_plugin_that_cannot_state_its_limits_does_not_stop_inspect(plugin):
    done = installed("inspect", "run", "--name", "unlucky")
    assert done.returncode == 0 and "plugin: its limits are unknown: plugin failed: KeyError: 'limits'" in done.stdout


def test_an_exception_from_progress_is_the_callers_own():
    def cancel(stage, done, total):
        if stage == "replaying" and done:
            raise LookupError("cancelled")

    with pytest.raises(LookupError, match="cancelled"):
        exporters.export("run", progress=cancel)
    assert statuses(exporters.export("run", verify=True))[0] in ("appended", "unchanged")


def test_a_watch_logs_a_finding_once(caplog):
    class ThreeLooks:
        looks = 0

        def is_set(self):
            return self.looks == 2

        def wait(self, seconds):
            self.looks += 1

    with caplog.at_level(logging.DEBUG, "exporters"):
        assert len(list(exporters.watch("run", stop=ThreeLooks()))) == 1
    assert caplog.text.count("read run from") == 1


def test_a_bug_in_the_reader_is_not_blamed_on_the_file(monkeypatch):
    monkeypatch.setattr("exporters.reader.scanner.assemble", None)
    [result] = exporters.export("run")
    assert "a bug in trainer-replay (TypeError" in result.error and "cannot be read" not in result.error


def test_debug_hides_a_key_that_wandb_echoes(wandb):
    wandb.server.fault = lambda request: (401, {"message": f"bad key {KEY}"})
    done = installed("export", "run", "--debug", "--timeout", "8", *wandb.arguments)
    assert done.returncode == 1 and "Traceback" in done.stderr and KEY not in done.stdout + done.stderr


def test_debug_hides_a_password_that_mlflow_echoes():
    with dead_server() as nowhere, Proxy(nowhere) as server:
        server.fault = lambda request: (401, {"error_code": "UNAUTHENTICATED", "message": "bad key swordfish"})
        done = installed("export", "run", "--debug", "--to", f"mlflow={server.url.replace('://', '://me:swordfish@')}")
    assert done.returncode == 1 and "bad key ***" in done.stderr and "swordfish" not in done.stdout + done.stderr
