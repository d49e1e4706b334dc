"""The backend contract as pytest tests. docs/writing-a-backend.md shows how to run them."""

from __future__ import annotations

import json
import math
import os
import subprocess
import sys
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from exporters.api import export, read, verify
from exporters.backends import Details, StoredRun
from exporters.backends.registry import usable_backend
from exporters.model import Entry, Result
from exporters.options import Options
from exporters.replay.replayer import Replayer
from exporters.runner.dispatch import Dispatcher

__all__ = ["BackendContract"]

_Destination = Mapping[str, Any]
_KILLED = 99


class BackendContract:
    """Subclass this with a `destination` fixture: the keyword arguments that point `export` at an empty place."""

    def test_round_trip(self, destination: _Destination, tmp_path: Path) -> None:
        closing = [{"step": 50, "train_loss": 0.5, "train_runtime": 60.0}, {"step": 50, "eval_loss": 0.25}]
        source = _save(tmp_path, _history(50) + closing)
        described = {"params": {"seed": 1, "warmup": None}, "tags": {"team": "a"}, **destination}
        _expect(export(source, **described), "created", 153)
        _expect(export(source, **described), "unchanged", 0)
        _expect(verify(source, **described), "verified", 153)

    def test_nan_text_and_repeats(self, destination: _Destination, tmp_path: Path) -> None:
        values = [math.nan, math.inf, -math.inf, 1e39, 10**20 + 1, 0, 'a "text",\r\nin two lines']
        history = [{"step": step, "odd": value} for step, value in enumerate(values)]
        source = _save(tmp_path, [*history, {"step": 9, "twice": 0.5}, {"step": 9, "twice": 0.25}])
        _expect(export(source, **destination), "created")
        _expect(verify(source, **destination), "verified")

    def test_awkward_names(self, destination: _Destination, tmp_path: Path) -> None:
        names = ["acc@1", "acc_1", "a//b", "a", "a/b", "../up", "mem (GiB)", "损失", "it's", '"x",y', "_step"]
        source = _save(tmp_path, [{"step": 1, **{name: number for number, name in enumerate(names)}}])
        _expect(export(source, name='../it\'s a "run" 损失', **destination), "created", len(names))
        _expect(verify(source, **destination), "verified", len(names))

    def test_append(self, destination: _Destination, tmp_path: Path) -> None:
        _expect(export(_save(tmp_path, _history(40)), **destination), "created", 120)
        source = _save(tmp_path, _history(100))
        _expect(export(source, **destination), "appended", 180)
        _expect(verify(source, **destination), "verified", 300)

    def test_histories_that_part_are_two_runs(self, destination: _Destination, tmp_path: Path) -> None:
        sources = [_save(tmp_path / str(loss), [*_history(5), {"step": 6, "loss": loss}]) for loss in (1, 2)]
        for source in sources:
            _expect(export(source, name="same", **destination), "created", 16)
        _expect(verify(sources, **destination), "verified", 16)

    def test_killed_before_the_first_point(self, destination: _Destination, tmp_path: Path) -> None:
        _kill_and_resume(destination, tmp_path, 0)

    def test_killed_in_the_middle(self, destination: _Destination, tmp_path: Path) -> None:
        _kill_and_resume(destination, tmp_path, 40)

    def test_killed_just_before_complete(self, destination: _Destination, tmp_path: Path) -> None:
        _kill_and_resume(destination, tmp_path, 100)

    def test_verify_sees_what_never_arrived(self, destination: _Destination, tmp_path: Path) -> None:
        source = _save(tmp_path, _history(100))
        _export_and_die(source, destination, 99)
        [result] = verify(source, **destination)
        assert result.status == "differs" and "3 differences" in str(result.error), result

    def test_dry_run_and_verify_create_nothing(self, destination: _Destination, tmp_path: Path) -> None:
        source = _save(tmp_path, _history(5))
        _expect(export(source, dry_run=True, **destination), "created", 15)
        [result] = verify(source, **destination)
        assert (result.status, result.run_id) == ("differs", None), result


def _history(steps: int) -> list[dict[str, Any]]:
    return [{"step": step, "loss": 1 / step, "epoch": step / 7, "reward": step % 3} for step in range(1, steps + 1)]


def _save(folder: Path, history: list[dict[str, Any]]) -> Path:
    path = folder / "source" / "trainer_state.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"log_history": history}))
    return path


def _expect(results: list[Result], status: str, points: int | None = None) -> None:
    assert results and all(each.status == status and points in (None, each.points) for each in results), results


def _kill_and_resume(destination: _Destination, folder: Path, entries_sent: int) -> None:
    source = _save(folder, _history(100))
    _export_and_die(source, destination, entries_sent)
    _expect(export(source, **destination), "appended", 3 * (100 - entries_sent))
    _expect(verify(source, **destination), "verified", 300)


def _export_and_die(source: Path, destination: _Destination, entries_sent: int) -> None:
    arguments = json.dumps([source, dict(destination), entries_sent], default=str)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(source.parent)}
    child = subprocess.run([sys.executable, "-m", __name__, arguments], env=environment)
    assert child.returncode == _KILLED, "the export failed before it could be interrupted"


def _die_while_writing(source: str, destination: _Destination, entries_sent: int) -> None:
    """Ends the process as SIGKILL does: no handler runs and no buffer is flushed."""
    [session] = Dispatcher(Options.checked(destination), export=True).sessions
    backend = usable_backend(session.request.backend).open(session.target)
    write = backend.write

    def write_some(run: StoredRun, entries: Iterable[Entry], details: Details, x_axis: str) -> None:
        if entries_sent:
            write(run, islice(entries, entries_sent), details, x_axis)
        os._exit(_KILLED)

    backend.write = write_some  # type: ignore[method-assign]
    Replayer(backend, session.request, lambda run, entries: None).replay(read(source)[0], [])


if __name__ == "__main__":
    _die_while_writing(*json.loads(sys.argv[1]))
