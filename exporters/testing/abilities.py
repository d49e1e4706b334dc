"""The tests for each ability of a backend. Each class needs a `destination` fixture, as `BackendContract` does."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from exporters.api import export, read, remove, verify
from exporters.backends import Backend, Entry, WithFiles, WithListing, WithLookAhead, WithQuickVerify
from exporters.testing.contract import Destination, expect, make_history, run_check, save_state

LogLive = Callable[[list[dict[str, Any]]], None]


class BaselinesContract:
    def test_a_baseline_is_found_by_its_name(self, destination: Destination, tmp_path: Path) -> None:
        _export_two_families(destination, tmp_path)
        source = save_state(tmp_path / "new", [{"step": 1, "loss": 1.5}])
        [result] = export(source, require="loss<baseline", baseline_run="run-2", **destination)
        assert result.ok and result.checks[0].baseline == 2, result


class FilesContract:
    def test_files_are_stored_and_replaced(self, destination: Destination, tmp_path: Path) -> None:
        source, name = save_state(tmp_path, make_history(5)), "notes/a b.txt"
        (source.parent / "notes").mkdir()
        for content in (b"first", b"the second"):
            (source.parent / name).write_bytes(content)
            [result] = export(source.parent, attach="notes/*", **destination)
            assert result.ok, result
        run_check(_check_files, destination, _family(source), {name: content})
        expect(verify(source, **destination), "verified", 15)


class TablesContract:
    def test_a_table_is_sent_only_when_it_has_changed(self, destination: Destination, tmp_path: Path) -> None:
        import pyarrow
        from pyarrow.parquet import write_table

        source = save_state(tmp_path, make_history(5))
        (folder := source.parent / "completions").mkdir()
        for text, status in (("first", "created"), ("first", "unchanged"), ("second", "appended")):
            rows = pyarrow.table({"prompt": ["count"], "completion": [text], "advantage": [0.5]})
            write_table(rows, folder / "completions_00005.parquet")
            [result] = export(source.parent, completions=True, **destination)
            assert result.status == status, result
        expect(verify(source, **destination), "verified", 15)


class ListingContract:
    def test_the_listing_has_what_find_has(self, destination: Destination, tmp_path: Path) -> None:
        run_check(_check_listing, destination, _export_two_families(destination, tmp_path))


class LiveRunsContract:
    @pytest.fixture
    def log_live(self) -> LogLive:
        """Override this with a function that logs a history to the destination as the Trainer's callback would."""
        pytest.fail("LiveRunsContract needs a log_live fixture")

    def test_a_live_run_is_not_doubled(self, destination: Destination, tmp_path: Path, log_live: LogLive) -> None:
        log_live(make_history(20))
        [result] = export(save_state(tmp_path, make_history(20)), **destination)
        assert (result.status, result.live) == ("unchanged", True), result

    def test_a_live_run_is_repaired(self, destination: Destination, tmp_path: Path, log_live: LogLive) -> None:
        log_live(make_history(20))
        source = save_state(tmp_path, make_history(30))
        expect(export(source, repair=True, **destination), "appended", 30)
        expect(export(source, repair=True, **destination), "unchanged", 0)
        expect(verify(source, **destination), "verified", 90)


class LookAheadContract:
    def test_looking_ahead_changes_no_answer(self, destination: Destination, tmp_path: Path) -> None:
        run_check(_check_look_ahead, destination, _export_two_families(destination, tmp_path))


class OfflineModeContract:
    def test_each_mode_goes_on_from_the_other(
        self, destination: Destination, tmp_path: Path, set_offline: Callable[[bool], None]
    ) -> None:
        for steps in (2, 4, 6, 8):
            set_offline(steps in (2, 6))
            source = save_state(tmp_path, make_history(steps))
            expect(export(source, **destination), "created" if steps == 2 else "appended", 6)
        expect(verify(source, **destination), "verified", 24)


class QuickVerifyContract:
    def test_only_the_stored_points_are_held_exactly(self, destination: Destination, tmp_path: Path) -> None:
        source = save_state(tmp_path, make_history(5))
        expect(export(source, **destination), "created")
        run_check(_check_quick_verify, destination, _family(source), list(read(source)[0].entries))


class RemovalContract:
    def test_a_run_is_removed_and_no_other(self, destination: Destination, tmp_path: Path) -> None:
        source = save_state(tmp_path / "one", make_history(5))
        other = save_state(tmp_path / "two", [{"step": 1, "a": 1}])
        assert all(result.ok for result in export([source, other], **destination))
        expect(remove(source, dry_run=True, **destination), "removed")
        expect(remove(source, **destination), "removed")
        expect(remove(source, **destination), "skipped")
        assert [result.status for result in verify([source, other], **destination)] == ["differs", "verified"]

    def test_a_replacement_has_the_name_and_is_the_only_copy(self, destination: Destination, tmp_path: Path) -> None:
        source = save_state(tmp_path, make_history(5))
        [old] = export(source, name="run", **destination)
        [new] = export(source, name="run", replace=True, **destination)
        assert (new.status, new.run) == ("replaced", "run") and new.run_id != old.run_id, new
        run_check(_check_only_copy, destination, _family(source), new.run_id)

    def test_a_run_that_went_further_is_kept(self, destination: Destination, tmp_path: Path) -> None:
        later, earlier = (save_state(tmp_path / str(steps), make_history(steps)) for steps in (8, 5))
        expect(export(later, **destination), "created")
        for [result] in (remove(earlier, **destination), export(earlier, replace=True, **destination)):
            assert "steps up to 8" in str(result.error), result
        expect(verify(later, **destination), "verified", 24)


def _check_only_copy(backend: Backend, family: str, run_id: str) -> None:
    living = [(run.id, run.name) for run in backend.find(family) if not run.deleted]
    assert living == [(run_id, "run")], f"find gave {living}"


def _check_files(backend: Backend, family: str, files: dict[str, bytes]) -> None:
    assert isinstance(backend, WithFiles), "the backend does not inherit WithFiles"
    [run] = backend.find(family)
    held = {name: backend.read_file(run, name) for name in backend.held_files(run, [*files, "notes/absent.txt"])}
    assert held == files, f"stored {files}, but read {held}"


def _check_listing(backend: Backend, families: list[str]) -> None:
    assert isinstance(backend, WithListing), "the backend does not inherit WithListing"
    listed = [(family, dict(record)) for family, record in backend.records()]
    found = [(family, dict(run.record)) for family in families for run in backend.find(family)]
    assert len(found) == 2 and listed in (found, found[::-1]), f"listed {listed}, but found {found}"


def _check_look_ahead(backend: Backend, families: list[str]) -> None:
    assert isinstance(backend, WithLookAhead), "the backend does not inherit WithLookAhead"
    families = [*families, "0" * len(families[0])]
    backend.look_ahead(families, ["run-1", "absent"])
    names = [[run.name for run in backend.find(family)] for family in families]
    assert names == [["run-1"], ["run-2"], []], f"after look_ahead, find gave {names}"
    assert not backend.has_name("absent"), "after look_ahead, a free name is taken"


def _check_quick_verify(backend: Backend, family: str, logged: list[Entry]) -> None:
    assert isinstance(backend, WithQuickVerify), "the backend does not inherit WithQuickVerify"
    [run] = backend.find(family)
    assert run in list(backend.find_again(run, family)), "find_again does not give what find gave"
    entries = [entry._replace(keys=tuple(backend.metric_name(key, ()) for key in entry.keys)) for entry in logged]
    assert backend.holds_exactly(run, entries), "the stored points are not recognised"
    *first, last = entries
    for other in (first, [*first, last._replace(values=(9.5, *last.values[1:]))], [*entries, last._replace(step=6)]):
        assert not backend.holds_exactly(run, other), f"other points passed for the stored ones: {other}"


def _family(source: Path) -> str:
    return read(source)[0].fingerprint.family


def _export_two_families(destination: Destination, folder: Path) -> list[str]:
    sources = [save_state(folder / str(loss), [{"step": 1, "loss": loss}]) for loss in (1, 2)]
    for number, source in enumerate(sources, 1):
        expect(export(source, name=f"run-{number}", **destination), "created")
    return [_family(source) for source in sources]
