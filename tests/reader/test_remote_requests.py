"""Servers are asked little and side by side, and that changes no result."""

import _thread
import shutil
import sys
import threading
import time
from contextlib import contextmanager

import fsspec
import pytest
from helpers import heeding_ctrl_c, history, losses, read_one, save, series, write
from loopback import FileServer, serving, wait_for
from scanning import level, outcome, scanner

from exporters.reader.sources import failures
from exporters.reader.sources.locations import RemoteLocation
from exporters.reader.sources.overlap import MOST_THREADS, side_by_side


def save_runs(count):
    for run in range(count):
        for step in 1, 2, 3:
            save(f"runs/{run:02}/checkpoint-{step}", [{"step": n + 1, "loss": run + n / 8} for n in range(step)])
            write(f"runs/{run:02}/checkpoint-{step}/config.json", {"n_embd": run})


def described(runs):
    return [(run.name, run.params, series(run, "loss")) for run in runs]


def test_runs_on_a_server_are_read_side_by_side_and_come_in_order():
    save_runs(20)
    at_once, progress_threads = [], set()
    with FileServer() as server:
        server.delay = 0.01
        server.fault = lambda request: at_once.append(len(server.busy))
        runs, errors = scanner(f"{server.url}/runs/").scan(lambda *_: progress_threads.add(threading.current_thread()))
        assert described(runs) == described(scanner("runs").scan()[0]) and not errors
        assert len(server.requests) == 2 + 20 * 16 and 1 < max(at_once) <= MOST_THREADS
        assert progress_threads == {threading.current_thread()}

        server.fault = lambda request: request.path.endswith("3/trainer_state.json") and (403, b"")
        steps, errors = outcome(scanner(f"{server.url}/runs/"))
        assert steps == [] and len(errors) == 20 and errors == sorted(errors)


def test_local_files_and_archives_need_no_thread(monkeypatch):
    save_runs(3)
    archive = shutil.make_archive("packed", "tar", "runs")
    monkeypatch.delattr(threading.Thread, "start")
    assert outcome(scanner("runs", archive)) == ([3, 3, 3], [])


def test_an_idle_watch_asks_only_for_the_folders_where_a_checkpoint_would_appear():
    save_runs(5)
    with FileServer() as server:
        watch = scanner(f"{server.url}/runs/")

        def settled():
            for _ in range(4):
                server.requests.clear()
                runs, _ = watch.scan(quick=True)
            return runs

        settled()
        assert len(server.requests) == 2 + 5
        write("runs/00/checkpoint-4/config.json", {"n_embd": 0})  # the state comes last
        settled()
        save("runs/00/checkpoint-4", [{"step": n + 1, "loss": n / 8} for n in range(4)])
        assert watch.scan(quick=True)[0][0].results["final_step"] == 4
        settled()
        write("runs/01/checkpoint-3/config.json", {"n_embd": 1, "late": True})
        assert watch.scan()[0][1].params["late"]
        settled()
        server.fault = lambda request: request.path.endswith("/02/") and (403, b"")
        assert "403" in str(watch.scan(quick=True)[1][0])


def test_ctrl_c_does_not_wait_for_a_silent_server():
    started, answer = [], threading.Event()

    def ask(item):
        started.append(item)
        if item == MOST_THREADS - 1:
            time.sleep(0.05)
            _thread.interrupt_main()
        answer.wait(30)

    before = set(threading.enumerate())
    with heeding_ctrl_c(), pytest.raises(KeyboardInterrupt):
        list(side_by_side(ask, range(100), lambda item: True))
    workers = set(threading.enumerate()) - before
    assert workers and all(worker.daemon for worker in workers)
    answer.set()
    wait_for(lambda: not any(worker.is_alive() for worker in workers))
    assert len(started) == MOST_THREADS


def test_a_bucket_whose_files_change(tmp_path, monkeypatch):
    monkeypatch.setattr(failures, "RETRY_PAUSES_SECONDS", (0, 0))
    with serving([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", "{port}"], tmp_path) as url:
        for name, value in {"ENDPOINT_URL": url, "ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test"}.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        bucket = fsspec.filesystem("s3", endpoint_url=url, key="test", secret="test")
        bucket.mkdir("bucket")

        def upload(folder, entries):
            bucket.put_file(save("local", entries), f"bucket/{folder}/trainer_state.json")

        watch = scanner("s3://bucket/watched")
        for step in 1, 2, 3:
            upload(f"watched/checkpoint-{step}", history(step))
            assert [watch.scan(quick=True)[0][0].results["final_step"] for _ in range(4)] == [step] * 4

        for step, seed in (1, 7), (2, 8), (3, 8):
            bucket.pipe(f"bucket/watched/checkpoint-{step}/config.json", b'{"seed": %d}' % seed)
        assert [run.params for run in watch.scan()[0]] == [{"seed": 7}, {"seed": 8}]
        assert next(tmp_path.glob("server-*.log")).read_text().count("config.json HTTP") == 3 + 2  # PUT and GET

        upload("replaced", level(0.25))
        replacements, original = [level(0.75)], RemoteLocation.open

        @contextmanager
        def replaced_once_open(location):
            with original(location) as file:
                if replacements:
                    upload("replaced", replacements.pop())
                yield file

        monkeypatch.setattr(RemoteLocation, "open", replaced_once_open)
        assert series(read_one("s3://bucket/replaced"), "loss") == losses(level(0.75))
