"""The next export clears what a killed one left, and nothing that is in use."""

import os
import subprocess
import sys
from pathlib import Path

from helpers import command, history, save, write

from exporters.support.scratch import scratch_folder

KILLED_WITH_A_COPY = """
import os
from exporters.support.scratch import scratch_folder
with scratch_folder() as folder:
    (folder / "attachment.txt").touch()
    os._exit(9)
"""
KILLED_WHILE_WRITING = """
import os, exporters
from exporters.backends.tensorboard import events
events.encode = lambda entries: (os._exit(9) for _ in entries)
exporters.export("run")
"""


def test_only_the_temporary_folders_of_killed_exports_are_cleared(tmp_path, monkeypatch):
    someone_elses = write("tmp/replay-notes/keep.txt", "")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    assert subprocess.run([sys.executable, "-c", KILLED_WITH_A_COPY]).returncode == 9
    [copy] = tmp_path.glob("tmp/*/attachment.txt")
    with scratch_folder() as in_use:
        assert command("export", save("run", history(3))).returncode == 0
        assert (copy.parent.exists(), in_use.exists(), someone_elses.exists()) == (False, True, True)


def test_a_partial_file_is_cleared_unless_another_machine_may_be_writing_it():
    save("run", history(3))
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING]).returncode == 9
    [ours] = Path("tensorboard/run").glob("*.partial")
    recent, old = (write(f"tensorboard/run/.trainer-replay.elsewhere.{name}.partial", "") for name in "ab")
    os.utime(old, (0, 0))
    assert command("export", "run", "--verify").returncode == 0
    assert (ours.exists(), recent.exists(), old.exists()) == (False, True, False)
