"""The built-in backends against the contract of each ability that they have."""

import uuid

import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from exporters import backends, testing
from exporters.backends import Entry, InMemoryBackend, Target, sectioned
from exporters.backends.memory import MemoryRun
from exporters.backends.tensorboard.backend import TensorBoardBackend
from exporters.testing import (
    BaselinesContract,
    FilesContract,
    ListingContract,
    LiveRunsContract,
    LookAheadContract,
    OfflineModeContract,
    QuickVerifyContract,
    TablesContract,
)

LONG_AGO = 1_700_000_000


def metrics(entry):
    return {key: value for key, value in entry.items() if key != "step"}


def test_every_ability_has_a_contract():
    contracts = {f"{name.removeprefix('With')}Contract" for name in vars(backends.abilities) if name.startswith("With")}
    assert contracts and contracts <= set(testing.__all__)


class TestMemory(FilesContract, ListingContract, LiveRunsContract):
    @pytest.fixture
    def destination(self):
        return {"to": f"memory={uuid.uuid4().hex}"}

    @pytest.fixture
    def log_live(self, destination):
        def log(history):
            entries = [Entry(each["step"], LONG_AGO * 1000, *zip(*metrics(each).items())) for each in history]
            runs = InMemoryBackend(Target(destination["to"].partition("=")[2])).runs
            runs["live"] = MemoryRun("live", entries=entries)

        return log


class TestTensorBoard(BaselinesContract, ListingContract, LiveRunsContract, QuickVerifyContract, TablesContract):
    @pytest.fixture
    def destination(self, tensorboard):
        return tensorboard.destination

    @pytest.fixture
    def log_live(self, tensorboard):
        def log(history):
            (tensorboard.folder / "live").mkdir(parents=True)
            with open(tensorboard.folder / f"live/events.out.tfevents.{LONG_AGO}.host.1.0", "wb") as file:
                for entry in history:
                    for key, value in metrics(entry).items():
                        summary = {"value": [{"tag": sectioned(key), "simple_value": value}]}
                        event = Event(wall_time=LONG_AGO, step=entry["step"], summary=summary)
                        RecordWriter(file).write(event.SerializeToString())

        return log


class TestMlflow(FilesContract, ListingContract, TablesContract):
    @pytest.fixture
    def destination(self, mlflow):
        return mlflow.destination


class TestWandb(FilesContract, ListingContract, LookAheadContract, OfflineModeContract, TablesContract):
    @pytest.fixture
    def destination(self, wandb):
        return wandb.destination

    @pytest.fixture
    def set_offline(self, monkeypatch):
        return lambda is_offline: monkeypatch.setenv("WANDB_MODE", "offline" if is_offline else "online")


@pytest.mark.parametrize(
    ("backend", "method", "fault", "check"),
    [
        (InMemoryBackend, "read_file", b"first", FilesContract().test_files_are_stored_and_replaced),
        (InMemoryBackend, "records", [], ListingContract().test_the_listing_has_what_find_has),
        (TensorBoardBackend, "holds_exactly", True, QuickVerifyContract().test_only_the_stored_points_are_held_exactly),
    ],
)
def test_a_backend_that_always_gives_one_answer_fails(backend, method, fault, check, tmp_path, monkeypatch):
    monkeypatch.setattr(backend, method, lambda *arguments: fault)
    with pytest.raises(AssertionError):
        check({"to": f"{'memory' if backend is InMemoryBackend else 'tensorboard'}={tmp_path}/logs"}, tmp_path)
