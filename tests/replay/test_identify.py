"""Which of a tracker's runs a source is, where its losses say nothing or its values are not all that is known."""

import json
import logging
import uuid

import pytest
from helpers import noticed, read_one, statuses
from trainer_files import attempt, grpo, setfit, summary, write_console, write_events, write_state

from exporters import export, verify
from exporters.backends import InMemoryBackend, Target
from exporters.replay.identify.candidates import Families, RecordListing
from exporters.replay.identify.exported import ExportedSearch


@pytest.fixture
def memory():
    backend = InMemoryBackend(Target(uuid.uuid4().hex))
    backend.to = f"memory={backend.target.where}"
    return backend


def steps_of(memory, key):
    return [[entry.step for entry in run.entries if key in entry.keys] for run in memory.runs.values()]


@pytest.mark.parametrize("order", [1, -1], ids=["copy first", "state first"])
@pytest.mark.parametrize("resumed_at", [0, 50])
@pytest.mark.parametrize(("metrics", "kind"), [(grpo, "events"), (grpo, "console"), (setfit, "events")])
def test_a_rounded_copy_without_a_useful_loss_is_one_run_with_its_state(memory, metrics, kind, resumed_at, order):
    part = attempt(resumed_at, 100, metrics)
    copy = write_events("events", part) if kind == "events" else write_console("job.out", part, version=5)
    write_state("state", attempt(0, 100, metrics))
    write_state("sibling", attempt(0, 100, metrics, variant=1))
    sources = [copy, "sibling", "state"][::order]
    results = [status for source in sources for status in statuses(export(source, memory.to))]
    assert results[:2] == ["created"] * 2 and results[2] in ("unchanged", "appended")
    assert list(map(sorted, steps_of(memory, "grad_norm"))) == [list(range(10, 101, 10))] * 2
    assert [statuses(verify(source, memory.to)) for source in sources] == [["verified"]] * 3


def test_runs_whose_losses_are_zero_are_told_apart_by_their_records(memory, monkeypatch):
    monkeypatch.setattr(InMemoryBackend, "read", None)
    for variant in range(3):
        write_state(f"all/{variant}", attempt(0, 50, grpo, variant))
    results = export("all", memory.to)
    assert statuses(results) == ["created"] * 3 and noticed(results[-1], "at step 10")
    write_state("all/1", attempt(0, 80, grpo, 1))
    assert statuses(export("all", memory.to)) == ["unchanged", "appended", "unchanged"]


def test_a_record_without_samples_is_compared_by_its_points(memory):
    export(write_state("a", attempt(0, 50, grpo)), memory.to)
    [run] = memory.runs.values()
    head = json.loads(run.record["record"])
    assert [step for step, _, _ in head.pop("samples")] == [10, 20, 50]
    run.record = {"record": json.dumps(head)}
    assert statuses(export(write_state("b", attempt(0, 70, grpo, 1)), memory.to)) == ["created"]
    assert statuses(export(write_state("a", attempt(0, 70, grpo)), memory.to)) == ["appended"]


@pytest.mark.parametrize(("output_dir", "status"), [("first", "appended"), ("second", "created")])
def test_two_that_finish_at_one_step_are_two_trainings_if_each_has_its_own_output_dir(memory, output_dir, status):
    export(write_state("a", attempt(0, 100) + summary(100, 500.0), output_dir="first"), memory.to)
    write_state("b", attempt(0, 100) + summary(100, 600.0), output_dir=output_dir)
    assert statuses(export("b", memory.to, verify=True)) == [status]
    assert [statuses(export(source, memory.to)) for source in "ab"] == [["unchanged"]] * 2


def test_a_sibling_that_was_killed_in_a_shared_warm_up_is_not_appended_to(memory):
    export(write_state("a", attempt(0, 30), output_dir="a", lr_scheduler_type="cosine"), memory.to)
    [result] = export(write_state("b", attempt(0, 100), output_dir="b", lr_scheduler_type="linear"), memory.to)
    assert result.status == "created" and noticed(result, "another lr_scheduler_type")


def test_a_live_run_that_is_probably_the_same_is_left_alone_with_the_reason(tensorboard):
    theirs = write_events(tensorboard.folder / "live", attempt(0, 50), output_dir="elsewhere")
    [result] = tensorboard.export(write_state("out", attempt(0, 100)), repair=True)
    assert result.status == "created" and list(theirs.parent.iterdir()) == [theirs]
    assert noticed(result, "live, steps 10 to 50, may be the same training") and noticed(result, "another output_dir")


def test_what_a_live_logger_added_is_remembered_after_an_export_that_sends_no_point(tensorboard):
    tensorboard.export(write_state("out", attempt(0, 50)))
    write_events(tensorboard.folder / "out", attempt(50, 80))
    assert statuses(tensorboard.export("out", tags={"team": "a"})) == ["unchanged"]
    assert statuses(tensorboard.export(write_state("out", attempt(0, 100)), verify=True)) == ["appended"]
    assert sorted(step for step, _ in tensorboard.only_run().series["train/loss"]) == list(range(10, 101, 10))


def test_links_that_lead_back_show_no_run_twice(tensorboard):
    tensorboard.export(write_state("out", attempt(0, 50)))
    for name, target in {"alias": tensorboard.folder / "out", "above": tensorboard.folder.parent}.items():
        (tensorboard.folder / name).symlink_to(target.absolute())
    [result] = tensorboard.export("out")
    assert (result.status, result.run) == ("unchanged", "out")


def test_debug_names_the_rule_even_if_no_point_is_read(memory, caplog):
    export(write_state("out", attempt(0, 50)), memory.to)
    with caplog.at_level(logging.DEBUG, "exporters"):
        export(write_state("out", attempt(0, 80)), memory.to)
    assert "by the rule same-entries" in caplog.text and "reading the points" not in caplog.text


def test_every_copy_is_found_and_the_newest_comes_first(memory):
    write_state("out", attempt(0, 50, grpo))
    ids = [export("out", memory.to, new_run=new_run)[0].run_id for new_run in (False, True, True)]
    export(write_state("other", attempt(0, 50, grpo, 1)), memory.to)
    copies = ExportedSearch(read_one("out"), memory, Families(memory), RecordListing(memory)).copies()
    assert [each.target.stored.id for each in copies] == ids[::-1]
