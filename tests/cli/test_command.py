"""The command's output and exit codes, and the Python API beneath it."""

import os
import struct
import subprocess
import sys
from importlib.metadata import version

import pytest
from helpers import EXAMPLE, ODD, command, history, save, strict_results

import exporters


def test_the_default_export_says_where_the_run_is_and_how_to_look():
    done = command("export", EXAMPLE)
    assert done.returncode == 0
    assert "tensorboard/tiny-gpt2" in done.stdout and "tensorboard --logdir tensorboard" in done.stdout
    assert all(line.startswith("notice: ") for line in done.stderr.splitlines())


def test_the_json_document_also_on_failure():
    done = command("export", save("run", history(3)), "gone", "--json")
    good, bad = strict_results(done.stdout)
    assert done.returncode == 1 and good.pop("run_id")
    assert good == {
        "run": "run",
        "source": os.path.abspath("run/trainer_state.json"),
        "backend": "tensorboard",
        "status": "created",
        "location": "tensorboard/run",
        "finished": False,
        "finite": True,
        "points": 6,
        "notices": [
            "its times are estimates, at one second a step; --start-time and --end-time set the true start and end"
        ],
        "error": None,
        "view": "tensorboard --logdir tensorboard",
        "live": False,
        "legs": [],
        "checks": [],
    }
    assert (bad["status"], bad["error"]) == ("failed", "gone: no such file or folder")


def test_quiet_prints_only_errors():
    done = command("export", EXAMPLE, "gone", "--quiet")
    assert (done.stdout, done.stderr) == ("", "error: gone: no such file or folder\n")


def test_progress_shows_on_a_terminal():
    fcntl, pty, termios = map(pytest.importorskip, ("fcntl", "pty", "termios"))
    reader, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    subprocess.run(["trainer-replay", "export", EXAMPLE], stderr=terminal, stdout=subprocess.DEVNULL, check=True)
    assert b"%|" in os.read(reader, 4096)


@pytest.mark.parametrize(
    "wrong",
    ["--to nowhere", "--tag x", "--jobs 0", "--timeout 0", "--end-time soon", "-o tensorboard.x=1", "-o mlflow.x=1"],
)
def test_wrong_usage_is_exit_2_and_writes_nothing(wrong):
    assert command("export", EXAMPLE, *wrong.split()).returncode == 2
    assert not os.listdir()


def test_users_text_cannot_steer_the_terminal():
    path = save("a\x1b[2Jb", [{"step": 1, "c\x1b]0;title\x07": "d\x1b[0m"}])
    for done in (command("export", path, "gone\x1b[2J"), command("inspect", path)):
        assert "\\x1b" in done.stdout + done.stderr and "\x1b" not in done.stdout + done.stderr


def test_inspect():
    shown = command("inspect", EXAMPLE).stdout
    assert "60 steps, 2.4 epochs, 7,680 tokens" in shown and "first NaN: eval_in_pearson at step 20" in shown
    assert "█" in shown and "mlflow: MLflow does not take these names" in shown
    [run] = strict_results(command("inspect", ODD / "non-finite", "--json").stdout)
    loss = run["metrics"]["loss"]
    assert (loss["first"], loss["last"], loss["lowest"], loss["highest"]) == (1.5, 1e39, 1.25, 1e39)
    assert run["metrics"]["grad_norm"]["first"] == "NaN" and not os.listdir()


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [(["--help"], "mlflow wandb tensorboard ijson"), (["export", str(EXAMPLE)], "mlflow wandb numpy fsspec")],
)
def test_only_what_is_needed_is_imported(arguments, unwanted):
    done = command(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported and not imported & set(unwanted.split())


def test_version_module_and_completion():
    shown = subprocess.check_output([sys.executable, "-m", "exporters", "--version"], text=True)
    assert shown == f"trainer-replay {version('trainer-replay')}\n"
    typed = {
        "_TRAINER_REPLAY_COMPLETE": "bash_complete",
        "COMP_WORDS": "trainer-replay export --sal",
        "COMP_CWORD": "2",
    }
    assert command(env=typed).stdout == "plain,--salvage\n"


def test_the_api_prints_nothing_and_raises_one_family_of_errors(capfd, sqlite):
    assert all(result.ok for result in exporters.export(EXAMPLE, ["tensorboard", sqlite.to]))
    assert capfd.readouterr() == ("", "")
    for call in (lambda: exporters.read("gone"), lambda: exporters.export(EXAMPLE, colour="red")):
        with pytest.raises(exporters.ReplayError):
            call()
    assert all(getattr(exporters, name) for name in exporters.__all__)


@pytest.mark.parametrize("wrong", [{"tags": ["a"]}, {"start_time": 17}, {"jobs": "2"}, {"include": [1]}, {"to": 5}])
def test_an_option_of_the_wrong_type_is_wrong_usage(wrong):
    with pytest.raises(exporters.UsageError):
        exporters.export(EXAMPLE, **wrong)


def test_none_stands_for_the_default():
    [result] = exporters.export(EXAMPLE, **dict.fromkeys(("tags", "params", "include", "timeout", "options")))
    assert result.status == "created"


def test_an_address_without_a_tracker_keeps_its_password():
    done = command("export", EXAMPLE, "--to", "http://me:hunter22@127.0.0.1")
    assert done.returncode == 2 and "hunter22" not in done.stderr


def test_output_to_a_full_disk_is_an_error():
    script = 'trainer-replay inspect "$0" --json >/dev/full'
    done = subprocess.run(
        ["sh", "-c", script, EXAMPLE], capture_output=True, text=True, env={"PATH": os.environ["PATH"]}
    )
    assert (done.returncode, done.stderr) == (1, "Error: the output cannot be written: No space left on device\n")


def test_inspect_takes_the_param_that_it_advises(tmp_path):
    lines = (f"{{'loss': 1.{number}, 'learning_rate': 0.1, 'epoch': 0.{number}}}\n" for number in range(1, 4))
    (tmp_path / "job.out").write_text("".join(lines))
    assert "--param logging_steps=N" in command("inspect", "job.out").stderr
    assert '"steps": 30' in command("inspect", "job.out", "--param", "logging_steps=10", "--json").stdout


def test_a_project_with_another_experiment_is_wrong_usage(tmp_path):
    done = command("export", EXAMPLE, "--project", "one", "--experiment", "other")
    assert (done.returncode, list(tmp_path.iterdir())) == (2, []) and "give only one of them" in done.stderr
    assert command("export", EXAMPLE, "--experiment", "one").returncode == 0 and (tmp_path / "tensorboard/one").is_dir()


@pytest.mark.parametrize("interval", [-1, float("nan"), float("inf")])
def test_a_watch_refuses_an_interval_that_is_no_time(interval):
    with pytest.raises(exporters.UsageError, match="interval must be 0 or more"):
        exporters.watch(EXAMPLE, interval=interval)
