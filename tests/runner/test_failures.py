"""Exit 0 means that the data is there, and a failure names its cause."""

import errno
import itertools
import os
import signal
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest
from helpers import command, history, losses, save, start, statuses, strict_results, write
from loopback import Proxy, dead_server, wait_for
from wandb_server import KEY

import exporters


@pytest.fixture
def path():
    return save("run", history(30))


@pytest.fixture(params=["mlflow", "wandb"])
def remote(request):
    """A tracker with a `server` that can be told to misbehave."""
    tracker = request.getfixturevalue(request.param)
    if tracker.kind == "wandb":
        yield tracker
        return
    with Proxy(tracker.uri) as tracker.server:
        tracker.to = f"mlflow={tracker.server.url}"
        yield tracker


def carries_points(request):
    return b"epoch" in request.body


def test_a_refused_upload_fails_and_the_next_export_finishes_it(remote, path):
    refusal = 400, {"error_code": "INVALID_PARAMETER_VALUE", "message": "no"}
    remote.server.fault = lambda request: carries_points(request) and refusal
    done = command("export", path, "--json", "--timeout", 8, *remote.arguments)
    [result] = strict_results(done.stdout)
    assert (done.returncode, result["status"]) == (1, "failed") and "refused" in result["error"]
    remote.server.fault = None
    assert statuses(remote.export(path)) == ["appended"]
    assert remote.only_run().series[remote.name("loss")] == losses(history(30))


def test_429_and_5xx_are_retried(remote, path):
    answers = iter([(429, {}), (503, {})])
    remote.server.fault = lambda request: carries_points(request) and next(answers, None)
    assert statuses(remote.export(path)) == ["created"]
    assert next(answers, None) is None
    assert remote.only_run().series[remote.name("loss")] == losses(history(30))


def test_a_failed_look_up_is_never_taken_for_absence(remote, path):
    remote.export(path)
    remote.server.fault = lambda r: ("runs/search" in r.path or b"query Runs" in r.body) and (500, {})
    assert remote.export(path, timeout=2)[0].status == "failed"
    assert len(remote.runs()) == 1


def test_a_bad_key_is_named_and_not_shown(remote, path):
    secret = KEY if remote.kind == "wandb" else "s3cret-word"
    remote.to = remote.to.replace("://", f"://me:{secret}@")
    remote.server.fault = lambda request: (401, {"error_code": "UNAUTHENTICATED", "message": f"bad key {secret}"})
    done = command("export", path, "--json", "--timeout", 8, *remote.arguments)
    assert done.returncode == 1 and "refused the" in done.stderr
    assert secret not in done.stdout + done.stderr


def test_a_password_in_the_uri_is_in_no_result_and_no_run(mlflow, path):
    results = mlflow.export(path, to=mlflow.to.replace("://", "://me:s3cret-word@"))
    assert statuses(results) == ["created"] and "s3cret" not in repr(results) + repr(mlflow.only_run())


@pytest.mark.parametrize("kind", ["mlflow", "wandb"])
@pytest.mark.fresh_children
def test_a_dead_server_fails_every_run_at_the_timeout(kind, monkeypatch):
    with dead_server() as url:
        monkeypatch.setenv("WANDB_BASE_URL", url)
        monkeypatch.setenv("WANDB_API_KEY", KEY)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        results = exporters.export([save(f"run-{n}", history(5, parts_at=n)) for n in range(1, 6)], kind, timeout=8)
    assert len(results) == 5
    for result in results:
        assert result.status == "failed" and "no progress for 8 s" in result.error
        assert "connection refused" in result.error.lower()


def test_ctrl_c_stops_an_export_that_is_waiting(remote, path):
    reached, released = threading.Event(), threading.Event()
    remote.server.fault = lambda request: carries_points(request) and (reached.set() or released.wait()) and (500, {})
    process = start("export", path, *remote.arguments)
    wait_for(reached.is_set)
    os.killpg(process.pid, signal.SIGINT)
    _, errors = process.communicate(timeout=30)
    released.set()
    assert (process.returncode, errors) == (130, "Interrupted. Run the same command again to finish.\n")


def test_a_batch_that_landed_though_its_answer_was_lost_is_not_sent_again(mlflow, path):
    with Proxy(mlflow.uri) as proxy:
        batches = itertools.count()
        proxy.fault = lambda r: carries_points(r) and not next(batches) and proxy.answer(r) and (502, {})
        assert statuses(mlflow.export(path, to=f"mlflow={proxy.url}")) == ["created"]
    assert sum(r.method == "POST" and carries_points(r) for r in proxy.requests) == 1
    assert mlflow.only_run().series["loss"] == losses(history(30))


@pytest.mark.parametrize("to", ["tensorboard=out", "mlflow=sqlite:///out.db", "wandb"])
def test_a_disk_that_takes_no_more_fails_and_the_next_export_is_whole(to, monkeypatch):
    resource = pytest.importorskip("resource")

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    monkeypatch.setenv("WANDB_MODE", "offline")
    path = save("run", history(3000))
    done = command("export", path, "--to", to, "--timeout", 8, preexec_fn=limit_files)
    assert done.returncode == 1 and any(words in done.stderr for words in ("too large", "disk"))
    [result] = exporters.export(path, to)
    assert result.ok and result.points == 6000


@pytest.mark.parametrize("code", [errno.EROFS, errno.EACCES, errno.ENOSPC])
def test_a_folder_that_cannot_be_written_is_named(code, tensorboard, path, monkeypatch):
    def refuse_below_logs(folder, *arguments, mkdir=Path.mkdir, **options):  # permissions would not stop root
        if "logs" in folder.parts:
            raise OSError(code, os.strerror(code), str(folder))
        mkdir(folder, *arguments, **options)

    monkeypatch.setattr(Path, "mkdir", refuse_below_logs)
    [result] = tensorboard.export(path)
    assert result.status == "failed" and os.strerror(code) in result.error and "logs/project" in result.error


def test_one_failing_tracker_does_not_stop_another(path):
    write("file", "not a folder")
    results = exporters.export(path, ["tensorboard=file/logs", "tensorboard=logs"])
    assert [result.status for result in results] == ["failed", "created"]


def test_a_dry_run_writes_nothing_anywhere(wandb, path, tmp_path):
    done = command("export", path, "--dry-run", "--json", "--to", "tensorboard", "--to", "mlflow", "--to", "wandb")
    assert [(each["status"], each["points"]) for each in strict_results(done.stdout)] == [("created", 60)] * 3
    assert os.listdir(tmp_path) == ["run"] and not wandb.server.runs


def test_a_dry_run_makes_no_mlflow_store_of_what_is_not_one(path, sqlite, file_store):
    os.mkdir("mlruns")
    with closing(sqlite3.connect("runs.db")) as database:
        database.execute("CREATE TABLE mine (x)")
    before = Path("runs.db").read_bytes()
    assert statuses(exporters.export(path, [sqlite.to, file_store.to], dry_run=True)) == ["created"] * 2
    assert Path("runs.db").read_bytes() == before and not os.listdir("mlruns")
