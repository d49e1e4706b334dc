"""The tests for a tracker that can neither change a run nor read it back."""

from pathlib import Path

from exporters.api import export, verify
from exporters.backends import Backend
from exporters.model import Result
from exporters.testing.contract import Destination, expect, make_history, run_check, save_state


class AppendRefusalContract:
    """Takes the place of `BackendContract` for a `destination` whose capabilities have an `append_refusal`."""

    def test_a_run_is_written_once(self, destination: Destination, tmp_path: Path) -> None:
        expect(export(save_state(tmp_path, make_history(20)), **destination), "created", 60)
        for steps in (20, 13):
            expect(export(save_state(tmp_path, make_history(steps)), **destination), "unchanged", 0)

    def test_histories_that_part_are_two_runs(self, destination: Destination, tmp_path: Path) -> None:
        sources = [save_state(tmp_path / str(loss), [*make_history(5), {"step": 6, "loss": loss}]) for loss in (1, 2)]
        for source in sources:
            expect(export(source, name="same", **destination), "created", 16)
        expect(export(sources, name="same", **destination), "unchanged", 0)

    def test_a_grown_source_is_refused_or_gets_a_new_run(self, destination: Destination, tmp_path: Path) -> None:
        expect(export(save_state(tmp_path, make_history(20)), **destination), "created", 60)
        source = save_state(tmp_path, make_history(30))
        _expect_refusal(export(source, **destination), destination)
        expect(export(source, new_run=True, **destination), "created", 90)
        expect(export(source, **destination), "unchanged", 0)

    def test_nothing_passes_for_verified(self, destination: Destination, tmp_path: Path) -> None:
        source = save_state(tmp_path, make_history(20))
        _expect_refusal(export(source, verify=True, **destination), destination)
        _expect_refusal(verify(source, **destination), destination)
        expect(export(source, **destination), "unchanged", 0)


def _expect_refusal(results: list[Result], destination: Destination) -> None:
    expect(results, "failed")
    run_check(_check_reason, destination, str(results[0].error))


def _check_reason(backend: Backend, error: str) -> None:
    reason = backend.capabilities.append_refusal
    assert reason and reason in error, f"the error does not give the append_refusal {reason!r}: {error}"
