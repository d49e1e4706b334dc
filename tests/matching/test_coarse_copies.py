"""Console output and event files have fewer digits than a state file, and are the same run in a tracker."""

import uuid

import pytest
from helpers import noticed, statuses

from exporters import export, verify
from exporters.backends import InMemoryBackend, Target

STATE = "runs/live-full"
COPIES = {"console": "slurm/slurm-1001.out", "events": "tb/live-full/events*"}


@pytest.fixture
def memory(mixed, monkeypatch):
    monkeypatch.chdir(mixed)
    return f"memory={uuid.uuid4().hex}"


def loss_steps(memory):
    runs = InMemoryBackend(Target(memory.partition("=")[2])).runs.values()
    return [sorted(entry.step for entry in run.entries if "loss" in entry.keys) for run in runs]


def in_turn(to, *sources):
    return [status for source in sources for status in statuses(export(source, to, verify=True))]


@pytest.mark.parametrize(
    "sources",
    [
        (STATE, COPIES["console"], COPIES["events"]),
        (COPIES["console"], COPIES["events"], STATE),
        (COPIES["events"], f"{STATE}/checkpoint-20", STATE, COPIES["console"]),
        (f"{STATE}/checkpoint-20", COPIES["console"], STATE),
    ],
)
def test_copies_of_one_training_are_one_run_in_any_order(memory, sources):
    assert "created" not in in_turn(memory, *sources)[1:]
    assert in_turn(memory, *sources) == ["unchanged"] * len(sources)
    assert loss_steps(memory) == [list(range(5, 61, 5))]


@pytest.mark.parametrize("order", [1, -1])
def test_the_last_job_of_a_resumed_training_is_its_run(memory, order):
    in_turn(memory, *["runs/live-resumed", "slurm/slurm-1006.out"][::order])
    assert loss_steps(memory) == [list(range(5, 81, 5))]


def test_an_abandoned_job_by_itself_is_a_branch_and_says_so(memory):
    export("runs/live-resumed", memory)
    for job in ("slurm/slurm-1002.out", "slurm/slurm-1004.out"):
        (result,) = export(job, memory)
        assert result.status == "created" and noticed(result, "it shares values with run")
    assert not noticed(export("slurm/slurm-1008.out", memory)[0], "it shares values")


def test_a_sweeps_siblings_stay_apart(memory):
    export("runs/sweep", memory)
    assert in_turn(memory, "slurm/slurm-1010.out", "slurm/slurm-1008.out")[1] == "created"
    assert len(loss_steps(memory)) == 4


def test_each_tracker_finds_the_run_of_another_copy(tracker, mixed):
    console, state = mixed / COPIES["console"], mixed / STATE
    assert statuses(tracker.export(console)) == ["created"]
    assert tracker.export(state, verify=True)[0].status in ("appended", "unchanged")
    assert statuses(verify(console, **tracker.destination)) == ["verified"]
    assert [step for step, _ in tracker.only_run().series[tracker.name("loss")]] == list(range(5, 61, 5))
