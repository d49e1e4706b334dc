"""The backend that keeps runs in memory."""

import uuid

import pytest
from helpers import statuses, write

from exporters import export, verify
from exporters.backends import InMemoryBackend, Target

STATE = '{"log_history": [{"step": 1, "loss": 0.5}, {"step": 2, "loss": 0.25}]}'


@pytest.fixture
def where():
    return uuid.uuid4().hex


def test_an_export_stays_for_later_calls_and_for_the_caller(where):
    write("out/trainer_state.json", STATE)
    assert statuses(export("out", f"memory={where}", tags={"team": "a"})) == ["created"]
    assert statuses(export("out", f"memory={where}")) == ["unchanged"]
    assert statuses(verify("out", f"memory={where}")) == ["verified"]
    [run] = InMemoryBackend(Target(where)).runs.values()
    assert (run.name, run.details.tags["team"]) == ("out", "a")
    assert [(entry.step, entry.metrics) for entry in run.entries] == [(1, {"loss": 0.5}), (2, {"loss": 0.25})]


def test_each_place_and_project_is_a_tracker_of_its_own(where):
    write("out/trainer_state.json", STATE)
    for place, project in ((where, None), (where, "other"), (f"{where}-other", None)):
        [result] = export("out", f"memory={place}", project=project)
        assert result.status == "created"
        assert any("nothing is kept" in notice for notice in result.notices)


def test_an_option_that_is_neither_true_nor_false_is_refused(where):
    write("out/trainer_state.json", STATE)
    [result] = export("out", f"memory={where}", options={"memory.rows": "yes"})
    assert (result.status, result.error) == ("failed", "memory.rows must be true or false, not 'yes'")
