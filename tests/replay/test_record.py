"""The record stays small, survives its codec, and says when the points must be read."""

import json
import uuid
from dataclasses import replace

import pytest
from helpers import history, losses, noticed, read_one, save, save_log, statuses, write

from exporters import export, verify
from exporters.backends import InMemoryBackend, Target
from exporters.errors import TrackerError
from exporters.model import Arguments
from exporters.precision import Precision
from exporters.replay.identify.candidates import find_family
from exporters.replay.record import codec
from exporters.replay.record.claim import common_losses, reason_to_read
from exporters.replay.record.fields import Claim, ClockSpan, Note, RunRecord, TrainingProgress, sampled
from exporters.support.checksums import Checksums
from exporters.trainer import DECIDING_ARGUMENTS, MODEL_NAMES

SUMMARY = {"train_loss": 1.5, "train_runtime": 9.0}


class Memory:
    def __init__(self):
        self.backend = InMemoryBackend(Target(uuid.uuid4().hex))
        self.to, self.runs = f"memory={self.backend.target.where}", self.backend.runs

    def export(self, entries, **options):
        return export(save("run", entries), self.to, **options)

    def relative_of(self, run):
        [candidate] = find_family(self.backend, run.fingerprint.family)
        return candidate

    def reason_to_read(self, source, **options):
        run = read_one(source, **options)
        candidate = self.relative_of(run)
        return reason_to_read(run, candidate.record, candidate.stored)

    def curves(self, name="loss"):
        return [[(e.step, e.metrics[name]) for e in run.entries if name in e.keys] for run in self.runs.values()]


@pytest.fixture
def memory():
    return Memory()


def largest_record():
    """Every argument, the longest numbers, and ten million losses."""
    step = 10**7
    return RunRecord(
        name="f" * 8,
        id_prefix="f" * 8,
        copy=100,
        arguments=Arguments(
            dict.fromkeys(MODEL_NAMES, 2**32 - 1),
            dict.fromkeys(DECIDING_ARGUMENTS, 2**16 - 1),
            "f" * 8,
        ),
        timings_vary=True,
        writer="f" * 8,
        claim=Claim({step: 2**32 - 1}, "f" * 8, "f" * 8, has_tokens=True),
        loss_checksums=sampled(Checksums(b"\xff\xfe" * step, 2)),
        last_step=step,
        first_revisited=step,
        precision=Precision(step, 5.1e-9, 5.1e-4, 5.1e-3),
        progress=TrainingProgress(step, True, True),
        clock=(ClockSpan(step, 1_800_000_000_000, 1 / 30_000, True),) * 3,
        end_ms=1_800_000_000_000,
        x_axis="tokens",
    )


def test_the_largest_head_fits_one_page():
    pages = codec.encode(record := largest_record())
    assert list(pages) == ["record"] and len(pages["record"]) <= 1000
    assert json.loads(pages["record"])["version"] == 2
    assert codec.decode(pages, "run") == record


def test_an_old_head_with_newer_pages_is_still_a_true_record():
    names = {f"reward {number} ü": f"reward_{number}__" for number in range(200)}
    old = replace(largest_record(), notes=(Note(names, (1, 2**24 - 1), (7,)),))
    new = replace(old, notes=old.noting({"a b": "a_b"}, range(500)))
    old_pages, new_pages = codec.encode(old), codec.encode(new)
    assert list(new_pages)[-1] == "record" and all(len(page) <= 1000 and page.isascii() for page in new_pages.values())
    assert codec.decode(new_pages, "run") == new
    assert codec.decode({**new_pages, "record": old_pages["record"]}, "run") == old
    assert codec.decode({**old_pages, "record": new_pages["record"]}, "run") is None


def test_a_long_run_has_four_short_mlflow_tags_of_ours(file_store):
    file_store.export(save("run", [*history(20_000), {"step": 20_000, **SUMMARY}]))
    [run] = file_store.client.search_runs([file_store.client.get_experiment_by_name("project").experiment_id])
    ours = [value for key, value in run.data.tags.items() if key.startswith("trainer_replay.")]
    assert len(ours) == 4 and max(map(len, ours)) <= 1000


@pytest.mark.parametrize(
    ("later", "words"),
    [
        (history(6), None),
        (history(9), None),
        ([*history(9), {"step": 9, **SUMMARY}], None),
        (history(5), "shorter"),
        ([*history(6), {"step": 6, **SUMMARY}], "another ending"),
        ([*history(6), {"step": 6, "eval_loss": 1}], "new entries at a step that is held"),
        ([*history(7), {"step": 3, "eval_loss": 1}], "new entries at a step that is held"),
    ],
)
def test_the_record_alone_settles_only_what_lies_beyond_it(memory, later, words):
    memory.export(history(6))
    reason = memory.reason_to_read(save("later", later))
    assert reason is None if words is None else words in reason


def test_another_filter_a_log_and_late_tokens_are_reasons_to_read(memory):
    entries = [entry | {"kl": 1, "num_tokens": 0} for entry in history(6)]
    memory.export(entries, exclude="kl")
    assert memory.reason_to_read("run", exclude="kl") is None
    assert "another filter" in memory.reason_to_read("run")
    assert "another kind of file" in memory.reason_to_read(save_log("log", history(6)))
    counting = [*entries, {"step": 7, "loss": 1, "kl": 1, "num_tokens": 50}]
    assert "tokens" in memory.reason_to_read(save("later", counting), exclude="kl")


@pytest.mark.parametrize("order", [1, -1])
def test_logs_with_the_same_losses_and_other_evaluations_are_two_runs(memory, order):
    lines = [{"current_steps": step, "total_steps": 9, "loss": 1 / step} for step in (1, 2)]
    for value in (0.5, 0.75)[::order]:
        log = [*lines, {"current_steps": 2, "total_steps": 9, "eval_loss": value}]
        write("run/trainer_log.jsonl", "".join(json.dumps(line) + "\n" for line in log))
        assert statuses(export("run", memory.to, verify=True)) == ["created"]
    assert sorted(memory.curves("eval_loss")) == [[(2, 0.5)], [(2, 0.75)]]


def test_a_shorter_branch_that_logs_at_other_steps_is_another_run(memory):
    whole = [{"step": 10 * count, "loss": 1 / count} for count in range(1, 8)]
    branch = [*whole[:4], {"step": 45, "loss": 0.3}]
    assert statuses(memory.export(whole) + memory.export(branch)) == ["created"] * 2
    assert memory.curves() == [losses(whole), losses(branch)]


def test_a_shorter_branch_between_two_checksums_is_another_run(memory):
    memory.export(history(15))
    [result] = memory.export(history(12, parts_at=10))
    assert result.status == "created" and noticed(result, "diverges from run run at step 10")


@pytest.mark.parametrize(("parts_at", "is_another"), [(None, False), (16, False), (15, True), (10, True)])
def test_a_loss_checksum_that_differs_tells_another_run_without_its_points(memory, parts_at, is_another):
    memory.export(history(15))
    run = read_one(save("longer", history(20, parts_at)))
    assert bool(common_losses(run, memory.relative_of(run).record).differs_by) == is_another


def test_an_earlier_checkpoint_does_not_make_an_interrupted_export_complete(memory, monkeypatch):
    def fail(*arguments):
        raise TrackerError("the tracker went away")

    with monkeypatch.context() as patch:
        patch.setattr(InMemoryBackend, "write", fail)
        assert statuses(memory.export(history(12))) == ["failed: the tracker went away"]
    run = read_one(save("earlier", history(6)))
    assert statuses(memory.export(history(6))) == ["appended"] and not memory.relative_of(run).record.complete
    assert statuses(memory.export(history(12))) == ["appended"] and memory.relative_of(run).record.complete
    assert memory.curves() == [losses(history(12))]


def test_histories_without_a_loss_or_a_series_in_common_are_two_runs(memory):
    results = [memory.export([{"step": 1, "epoch": 0.5, key: 0.5}]) for key in ("reward", "accuracy")]
    assert list(map(statuses, results)) == [["created"]] * 2


def test_a_text_that_was_withheld_differently_makes_no_second_run(memory):
    memory.export([entry | {"note": "from ***"} for entry in history(3)])
    assert statuses(memory.export([entry | {"note": "from home"} for entry in history(4)])) == ["appended"]
    assert memory.curves("note") == [[(1, "from ***"), (2, "from ***"), (3, "from ***"), (4, "from home")]]


def test_a_series_that_was_not_read_before_makes_no_second_run(memory):
    memory.export(history(3))
    [result] = memory.export([entry | {"rewards": {"mean": 1}} for entry in history(3)], verify=True)
    assert (result.status, result.points, memory.curves()) == ("appended", 3, [losses(history(3))])


def test_a_rounded_value_stays_and_the_exact_one_is_not_added(memory):
    export(save_log("log", history(5)), memory.to)
    assert statuses(memory.export(history(6), verify=True)) == ["appended"]
    assert memory.curves("epoch") == [[*((step, round(step / 64, 2)) for step in range(1, 6)), (6, 6 / 64)]]


def test_a_damaged_record_fails_only_its_own_source(tensorboard):
    [created] = tensorboard.export(first := save("first", history(5)))
    write(f"{created.location}/trainer-replay.json", "")
    others = [save("fork", history(5, parts_at=3)), save("other", history(5, parts_at=1))]
    assert statuses(tensorboard.export(others)) == ["created"] * 2
    [result] = tensorboard.export(first)
    assert result.status == "failed" and "damaged" in result.error


def test_a_dry_run_plans_each_source_as_if_the_earlier_ones_were_sent(memory):
    sources = [save_log("a", history(5)), save("b", history(9, parts_at=8)), save("c", history(9))]
    planned = export(sources, memory.to, dry_run=True)
    assert not memory.runs
    assert [(each.status, each.points) for each in planned] == [
        (each.status, each.points) for each in export(sources, memory.to)
    ]
    assert statuses(verify(sources, memory.to)) == ["verified"] * len(planned)


def test_a_companion_leaves_out_a_logs_rounded_epochs_until_the_state_comes(tensorboard):
    save_log("run", history(4))
    [result] = tensorboard.export("run", x_axis="epoch")
    assert noticed(result, "rounds its epochs") and list(tensorboard.runs()) == ["run"]
    save("run/checkpoint-2", history(2))
    tensorboard.export("run")
    save("run/checkpoint-4", history(4))
    assert statuses(tensorboard.export("run", verify=True)) == ["appended"]
    assert [step for step, _ in tensorboard.runs()["run-by-epoch"].series["by-epoch/train/loss"]] == [16, 31, 47, 62]


def test_an_offline_run_tells_an_earlier_checkpoint_from_a_fork(monkeypatch, wandb):
    monkeypatch.setenv("WANDB_MODE", "offline")
    sources = [history(15), history(11), history(12, parts_at=10)]
    results = [wandb.export(save("run", entries)) for entries in sources]
    assert list(map(statuses, results)) == [["created"], ["unchanged"], ["created"]]


def test_a_shorter_source_is_not_guessed_into_a_run_without_losses(memory):
    memory.export(history(7), exclude="loss")
    [refused] = memory.export(history(6, parts_at=6), include="*")
    assert refused.status == "failed" and "without its losses" in refused.error and memory.curves() == [[]]
    whole = memory.export(history(7), include="*")
    assert statuses(whole + memory.export(history(6, parts_at=6))) == ["appended", "created"]


def test_a_closing_value_in_the_tracker_does_not_conflict_with_a_later_legs_own(memory):
    memory.export([*history(3), {"step": 3, **SUMMARY}, {"step": 3, "eval_loss": 0.5}])
    resumed = [*history(3), {"step": 3, "eval_loss": 0.75}, *history(5)[3:]]
    assert statuses(memory.export(resumed, verify=True)) == ["appended"]
    assert memory.curves("eval_loss") == [[(3, 0.5), (3, 0.75)]]


def test_a_branch_does_not_take_the_lagging_companion_of_another(tensorboard):
    tensorboard.export(save("run", history(2)), x_axis="epoch")
    tensorboard.export(save("run", history(4)), x_axis="step")
    tensorboard.export(save("branch", history(4, parts_at=3)), x_axis="epoch")
    runs = tensorboard.runs().items()
    lengths = {name: len(points) for name, run in runs for tag, points in run.series.items() if tag.endswith("/loss")}
    assert lengths == {"run": 4, "run-by-epoch": 2, "branch": 4, "branch-by-epoch": 4}


def test_a_closing_evaluation_never_conflicts_with_one_that_later_training_logged_at_its_step(memory):
    memory.export([*history(3), {"step": 3, "eval_loss": 0.5}, *history(6)[3:]])
    [result] = memory.export([*history(3), {"step": 3, **SUMMARY}, {"step": 3, "eval_loss": 0.25}])
    assert result.status == "appended" and memory.curves("eval_loss") == [[(3, 0.5), (3, 0.25)]]
