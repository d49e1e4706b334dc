"""The command does its work, and ends with that work's status, when nobody reads what it prints."""

import os
import signal
import subprocess
import time

import pytest
from helpers import history, save, statuses

import exporters


@pytest.fixture(autouse=True)
def run():
    save("run", [entry | {"step_time": 1.5} for entry in history(3)])  # with a clock, there is no notice


@pytest.fixture
def unread_pipe():
    """As after `| head` has had enough."""
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


@pytest.mark.parametrize("words", ["export run >&-", "export run --json --debug <&- >&- 2>&-", "export run 2>&-"])
def test_an_export_with_closed_streams(words):
    done = subprocess.run(f"trainer-replay {words}", shell=True, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert statuses(exporters.verify("run")) == ["verified"]


def test_a_closed_standard_input_is_an_empty_source():
    done = subprocess.run("trainer-replay inspect - <&-", shell=True, capture_output=True, text=True)
    assert done.returncode == 1 and "empty" in done.stderr and "bug" not in done.stderr


@pytest.mark.parametrize(
    ("words", "status"), [("export run", 0), ("inspect run --json", 0), ("verify run -q --json", 1)]
)
def test_the_status_is_that_of_the_work(unread_pipe, words, status):
    done = subprocess.run(["trainer-replay", *words.split()], stdout=unread_pipe, stderr=subprocess.PIPE, text=True)
    assert done.returncode == status and len(done.stderr.splitlines()) == status


def test_a_watch_goes_on(unread_pipe):
    arguments = ["trainer-replay", "export", "run", "--watch", "--debug"]
    with subprocess.Popen(arguments, stdout=unread_pipe, stderr=unread_pipe) as watch:
        try:
            deadline = time.monotonic() + 60
            while not exporters.verify("run")[0].ok:
                assert watch.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
            save("run", history(5))
        finally:
            watch.send_signal(signal.SIGINT)
    assert watch.returncode == 0 and statuses(exporters.verify("run")) == ["verified"]
