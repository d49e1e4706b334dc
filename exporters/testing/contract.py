"""The tests that every backend must pass."""

import json
import math
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pytest

from exporters.api import export, verify
from exporters.backends.registry import open_backend, usable_backend
from exporters.model import Result
from exporters.options import Options
from exporters.runner.dispatch import Dispatcher
from exporters.testing import faults

Destination = Mapping[str, Any]
_WRITING_METHODS = ("create", "save", "write", "commit")


class BackendContract:
    """Tests for every backend. They need a `destination` fixture: keywords that point `export` at an empty place."""

    @pytest.fixture
    def delete_run(self) -> Callable[[Result], None]:
        """Override this with a function that deletes a result's run, as a user of the tracker would."""
        pytest.skip("there is no delete_run fixture")

    def test_round_trip(self, destination: Destination, tmp_path: Path) -> None:
        closing = [{"step": 50, "train_loss": 0.5, "train_runtime": 60.0}, {"step": 50, "eval_loss": 0.25}]
        source = save_state(tmp_path, make_history(50) + closing)
        described = {"params": {"seed": 1, "warmup": None}, "tags": {"team": "a"}, **destination}
        expect(export(source, **described), "created", 153)
        expect(export(source, **described), "unchanged", 0)
        expect(verify(source, **described), "verified", 153)

    def test_nan_text_and_repeats(self, destination: Destination, tmp_path: Path) -> None:
        values = [math.nan, math.inf, -math.inf, 1e39, 10**20 + 1, 0, 'a "text",\r\nin two lines']
        history = [{"step": step, "odd": value} for step, value in enumerate(values)]
        source = save_state(tmp_path, [*history, {"step": 9, "twice": 0.5}, {"step": 9, "twice": 0.25}])
        expect(export(source, **destination), "created")
        expect(verify(source, **destination), "verified")

    def test_awkward_names(self, destination: Destination, tmp_path: Path) -> None:
        names = ["acc@1", "acc_1", "a//b", "a", "a/b", "../up", "mem (GiB)", "损失", "it's", '"x",y', "_step"]
        source = save_state(tmp_path, [{"step": 1, **{name: number for number, name in enumerate(names)}}])
        expect(export(source, name='../it\'s a "run" 损失', **destination), "created", len(names))
        expect(verify(source, **destination), "verified", len(names))

    def test_append(self, destination: Destination, tmp_path: Path) -> None:
        expect(export(save_state(tmp_path, make_history(40)), **destination), "created", 120)
        source = save_state(tmp_path, make_history(100))
        expect(export(source, **destination), "appended", 180)
        expect(verify(source, **destination), "verified", 300)

    def test_histories_that_part_are_two_runs(self, destination: Destination, tmp_path: Path) -> None:
        sources = [save_state(tmp_path / str(loss), [*make_history(5), {"step": 6, "loss": loss}]) for loss in (1, 2)]
        for source in sources:
            expect(export(source, name="same", **destination), "created", 16)
        expect(verify(sources, **destination), "verified", 16)

    def test_other_axes(self, destination: Destination, tmp_path: Path) -> None:
        history = [entry | {"num_tokens": entry["step"] * 2**31} for entry in make_history(20)]
        source = save_state(tmp_path, history[:10])
        expect(export(source, x_axis="tokens", **destination), "created")
        expect(verify(source, x_axis="tokens", **destination), "verified")
        source = save_state(tmp_path, history)
        expect(export(source, x_axis="epoch", verify=True, **destination), "appended")

    def test_a_deleted_run(
        self, destination: Destination, tmp_path: Path, delete_run: Callable[[Result], None]
    ) -> None:
        source = save_state(tmp_path, make_history(5))
        [first] = export(source, **destination)
        expect([first], "created", 15)
        delete_run(first)
        expect(verify(source, **destination), "differs")
        [again] = export(source, **destination)
        if again.status == "skipped":  # the tracker remembers the run, so only the user can ask for it back
            [again] = export(source, new_run=True, **destination)
        expect([again], "created", 15)
        expect(verify(source, **destination), "verified", 15)

    @pytest.mark.parametrize("entries_sent", [0, 40, 100])
    def test_killed_while_creating(self, destination: Destination, tmp_path: Path, entries_sent: int) -> None:
        source = save_state(tmp_path, make_history(100))
        _export_and_die(source, destination, entries_sent)
        expect(export(source, **destination), "appended", 3 * (100 - entries_sent))
        expect(verify(source, **destination), "verified", 300)

    def test_killed_while_appending(self, destination: Destination, tmp_path: Path) -> None:
        """Only the record that `save` stored tells the next export that some of the new points are there."""
        expect(export(save_state(tmp_path, make_history(40)), **destination), "created", 120)
        source = save_state(tmp_path, make_history(100))
        _export_and_die(source, destination, 20)
        expect(export(source, verify=True, **destination), "appended", 120)

    @pytest.mark.parametrize("method", _WRITING_METHODS)
    def test_a_lost_reply(self, destination: Destination, tmp_path: Path, method: str) -> None:
        source = _source_that_needs(method, destination, tmp_path)
        _export_and_fail({method: faults.lose_reply}, source, destination)
        expect(export(source, verify=True, **destination), "unchanged" if method == "commit" else "appended")

    @pytest.mark.parametrize("method", _WRITING_METHODS)
    def test_a_full_disk(self, destination: Destination, tmp_path: Path, method: str) -> None:
        """A backend that needs no disk may succeed. None may claim a success that it did not have."""
        pytest.importorskip("resource")
        source = _source_that_needs(method, destination, tmp_path)
        # A `save` that failed in silence does its harm only if no `commit` follows.
        kill = {"write": partial(faults.kill_after, 5)} if method == "save" else {}
        first = faults.export_with({method: faults.fill_disk, **kill}, source, destination)
        [again] = export(source, verify=True, **destination)
        assert again.ok, f"the next export got {again.status}: {again.error}"
        if first and first.status != "failed":
            expect([again], "unchanged")

    def test_an_error_from_the_entries_is_passed_on(self, destination: Destination, tmp_path: Path) -> None:
        source = save_state(tmp_path, make_history(20))
        _export_and_fail({"write": partial(faults.break_source_after, 10)}, source, destination)
        expect(export(source, verify=True, **destination), "appended")

    def test_verify_sees_what_never_arrived(self, destination: Destination, tmp_path: Path) -> None:
        source = save_state(tmp_path, make_history(100))
        _export_and_die(source, destination, 99)
        [result] = verify(source, **destination)
        assert result.status == "differs" and "3 differences" in str(result.error), result

    def test_dry_run_and_verify_create_nothing(
        self, destination: Destination, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        monkeypatch.chdir(tmp_path)
        source = save_state(tmp_path, make_history(5))
        paths_before = set(tmp_path.rglob("*"))
        expect(export(source, dry_run=True, **destination), "created", 15)
        [result] = verify(source, **destination)
        assert (result.status, result.run_id) == ("differs", None), result
        new_paths = set(tmp_path.rglob("*")) - paths_before
        assert not new_paths, f"a dry run or verify created {sorted(map(str, new_paths))}"


def make_history(steps: int) -> list[dict[str, Any]]:
    return [{"step": step, "loss": 1 / step, "epoch": step / 7, "reward": step % 3} for step in range(1, steps + 1)]


def save_state(folder: Path, history: list[dict[str, Any]]) -> Path:
    path = folder / "source" / "trainer_state.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"log_history": history}))
    return path


def expect(results: list[Result], status: str, points: int | None = None) -> None:
    assert results, "there is no result"
    for result in results:
        assert result.status == status, f"expected {status}, got {result.status}: {result.error or result}"
        assert points in (None, result.points), f"expected {points} points, got {result.points}"


def run_check(check: Callable[..., None], destination: Destination, *arguments: object) -> None:
    """Calls `check` with the open backend: in a new process if the backend is `isolated`."""
    if not usable_backend(destination["to"].partition("=")[0]).isolated:
        return _open_and_check(check, destination, *arguments)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_open_and_check, check, dict(destination), *arguments).result()


def _open_and_check(check: Callable[..., None], destination: Destination, *arguments: object) -> None:
    [session] = Dispatcher(Options.checked(destination), "verify").sessions
    backend = open_backend(session.request.backend, session.target)
    try:
        check(backend, *arguments)
    finally:
        backend.shut_down()


def _source_that_needs(method: str, destination: Destination, folder: Path) -> Path:
    """A source whose export calls `method`. Only a run that is there already gets a `save` before its points."""
    if method == "save":
        expect(export(save_state(folder, make_history(10)), **destination), "created", 30)
    return save_state(folder, make_history(20))


def _export_and_die(source: Path, destination: Destination, entries_sent: int) -> None:
    result = faults.export_with({"write": partial(faults.kill_after, entries_sent)}, source, destination)
    assert result is None, f"the export ended before it could be interrupted: {result}"


def _export_and_fail(fault: faults.Faults, source: Path, destination: Destination) -> None:
    result = faults.export_with(fault, source, destination)
    is_passed_on = result and result.status == "failed" and faults.INJECTED in str(result.error)
    assert is_passed_on, f"the failure was not passed on: {result}"
