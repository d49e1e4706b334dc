"""The Trackio backend, against Trackio's real store."""

import json
from datetime import datetime
from pathlib import Path

import pytest
from helpers import EXAMPLE
from loopback import dead_server, serving
from playwright.sync_api import expect

from exporters import export, read
from exporters.backends import Target, sectioned
from exporters.backends.trackio.backend import TrackioBackend
from exporters.testing import BackendContract, ListingContract, RemovalContract


@pytest.fixture
def storage(trackio):
    return trackio.storage


@pytest.fixture
def destination(trackio):
    return trackio.destination


class TestContract(BackendContract, ListingContract, RemovalContract):
    @pytest.fixture
    def delete_run(self, storage, destination):
        return lambda result: storage.delete_run(destination["project"], None, run_id=result.run_id)


@pytest.mark.parametrize(
    "changed",
    [
        None,
        lambda project, run: None,
        lambda run, project, run_id=None: None,
        lambda project, run, owner, run_id=None: None,
        lambda project, run, **ignored: None,
    ],
    ids=["gone", "fewer", "reordered", "more", "ignored"],
)
def test_a_changed_call_is_named_before_anything_is_written(trackio, storage, monkeypatch, changed):
    monkeypatch.setattr(TrackioBackend, "isolated", False)
    monkeypatch.setattr(storage, "delete_run", changed)
    [result] = trackio.export(save(losses(2)))
    assert "has changed SQLiteStorage.delete_run" in result.error and "pip install 'trackio==" in result.error
    assert not trackio.runs()


def test_a_call_may_gain_optional_parameters(trackio, storage, monkeypatch):
    monkeypatch.setattr(TrackioBackend, "isolated", False)
    monkeypatch.setattr(storage, "delete_run", lambda project, run, owner=None, run_id=None: None)
    assert trackio.export(save(losses(2)))[0].status == "created"


def save(history):
    Path("run").mkdir(exist_ok=True)
    Path("run/trainer_state.json").write_text(json.dumps({"log_history": history}))
    return "run"


def losses(steps):
    return [{"step": step, "loss": 1 / step} for step in range(1, steps + 1)]


def test_trackio_reads_a_real_run_whole(storage, destination):
    import trackio

    project, [source] = destination["project"], read(EXAMPLE)
    [result] = export(EXAMPLE, group="sweep", tags={"team": "a"}, **destination)
    [run] = trackio.Api().runs(project)
    assert (run.id, run.name) == (result.run_id, "tiny-gpt2")
    assert source.params.items() <= run.config.items()
    assert (run.config["_Group"], run.config["trainer_replay_tags"]["team"]) == ("sweep", "a")

    start, *rows = storage.get_logs(project, run_id=run.id)
    times = [round(datetime.fromisoformat(row.pop("timestamp")).timestamp() * 1000) for row in (start, *rows)]
    assert times == [source.start_ms, *(entry.time_ms for entry in source.entries)]
    assert start == {"step": 0}
    for row, entry in zip(rows, source.entries, strict=True):
        metrics = {sectioned(key): value for key, value in entry.metrics.items()}
        assert row == pytest.approx(
            {"step": entry.step, "train/global_step": entry.step, **metrics}, rel=0, abs=0, nan_ok=True
        )

    [(family, record)] = TrackioBackend(Target(project=project)).records()
    assert (family, record) == (source.fingerprint.family, run.config["_trainer_replay"])


def test_a_renamed_run_is_appended_to_beyond_one_batch(storage, destination):
    project = destination["project"]
    [first] = export(save(losses(5)), **destination)
    storage.rename_run(project, "run", "renamed", run_id=first.run_id)
    [second] = export(save(losses(5000)), verify=True, **destination)
    assert (second.status, second.points) == ("appended", 4995)
    assert storage.get_runs(project) == ["renamed"]
    assert len(storage.get_logs(project, run_id=first.run_id)) == 1 + 5000


def test_all_that_trackio_changes_has_a_notice(storage, destination, monkeypatch):
    monkeypatch.setenv("TRACKIO_SPACE_ID", "someone/space")
    monkeypatch.setattr("trackio.utils.is_network_filesystem", lambda path: True)
    source = save([{"step": 1, "huge": 2**64 + 1, "exact": 2**63 + 1, "word": "NaN", "timestamp": 7, "global_step": 3}])
    params = {"_Group": "mine", "_seed": 1, "seed": 2, "sizes": [2**70], "fill": "NaN"}
    described = {**destination, "project": "my.proj", "params": params}
    [result] = export(source, verify=True, **described)
    assert result.status == "created", result.error
    for words in ("myproj", "TRACKIO_SPACE_ID", "network", "reserved", "as text", "rounds", "numbers: word", "_logged"):
        assert words in "\n".join(result.notices)
    row = storage.get_logs("myproj", run_id=result.run_id)[-1]
    assert (row["train/huge"], row["train/exact"], row["train/timestamp"]) == (2.0**64, 2**63 + 1, 7)
    assert (row["train/global_step"], row["train/global_step_logged"]) == (1, 3)
    config = storage.get_run_config("myproj", run_id=result.run_id)
    assert {"Group": "mine", "_Group": None, "seed": 2, "seed_2": 1, "sizes": [str(2**70)]}.items() <= config.items()
    assert [again.status for again in export(source, **described)] == ["unchanged"]


def test_a_url_or_a_reserved_project_is_refused(destination):
    with dead_server() as url:
        [result] = export(EXAMPLE, to=f"trackio={url}")
    assert result.status == "failed" and "takes a folder" in result.error
    [result] = export(EXAMPLE, to=destination["to"], project="my_configs")
    assert result.status == "failed" and "reserved suffix" in result.error


def test_without_a_folder_trackio_chooses_and_a_dry_run_leaves_it_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKIO_DIR", str(tmp_path / "chosen"))
    [planned] = export(EXAMPLE, to="trackio", dry_run=True)
    assert planned.status == "created" and not (tmp_path / "chosen").exists()
    [result] = export(EXAMPLE, to="trackio")
    assert result.location == str(tmp_path / "chosen" / "huggingface.db")
    assert result.view == "trackio show --project=huggingface"


def test_the_printed_command_opens_a_dashboard_with_the_charts(page, tmp_path):
    [result] = export(EXAMPLE, to="trackio=my runs", project="replayed")
    # BROWSER keeps Trackio from opening the desktop's own.
    command = ["env", "BROWSER=true", "GRADIO_SERVER_PORT={port}", "GRADIO_NUM_PORTS=1", "sh", "-c", result.view]
    with serving(command, tmp_path, "/version") as url:
        page.goto(f"{url}/?project=replayed&x_axis=train/global_step&metric_filter=train/(loss|tokens_seen)")
        expect(page.get_by_text("tiny-gpt2").first).to_be_visible()
        expect(page.locator(".plot-title")).to_have_text(["loss", "tokens_seen"])
        expect(page.locator(".plot-container canvas").first).to_be_visible()
