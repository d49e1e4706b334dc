"""Exports from two machines share no lock, and a killed export's last batch can land late."""

import os
import uuid
from collections import Counter

import pytest
from helpers import history, losses, read_one, save, statuses

from exporters import export
from exporters.backends import InMemoryBackend, Target, TrackerError
from exporters.replay.replayer import Replayer, Request


class Machine(InMemoryBackend):
    """Something happens, once, just before the named call."""

    def __init__(self, where, before=None, happens=None):
        super().__init__(Target(where))
        self.before, self.happens = before, happens

    def export(self, entries, modified=None, **request):
        path = save(f"{uuid.uuid4().hex}/run", entries)
        if modified:
            os.utime(path, (modified, modified))
        return Replayer(self, Request("memory", **request), lambda run, count: None).replay(read_one(path), [])

    def interrupt(self, call):
        if call == self.before:
            self.before = None
            self.happens()

    def write(self, *arguments):
        self.interrupt("write")
        super().write(*arguments)

    def reread_record(self, *arguments):
        self.interrupt("reread_record")
        return super().reread_record(*arguments)

    def curves(self):
        return [[(e.step, e.metrics["loss"]) for e in run.entries if "loss" in e.keys] for run in self.runs.values()]


@pytest.fixture
def where():
    where = uuid.uuid4().hex
    Machine(where).export(history(3))
    return where


def test_the_machine_that_doubles_points_fails_and_new_run_gives_a_clean_copy(where):
    slow = Machine(where, "write", lambda: Machine(where).export(history(6)))
    with pytest.raises(TrackerError, match=r"at the same time.*epoch at step 4 is doubled.*--new-run"):
        slow.export(history(6))
    with pytest.raises(TrackerError, match=r"an earlier export left .*doubled.*--new-run"):
        slow.export(history(6))
    assert Machine(where).export(history(6), new_run=True).status == "created"
    assert slow.curves()[1] == losses(history(6))


def test_new_run_gives_a_clean_copy_when_only_an_evaluation_was_doubled(where):
    evaluated = [*history(3), {"step": 3, "eval_loss": 0.5}]
    with pytest.raises(TrackerError, match="at the same time"):
        Machine(where, "write", lambda: Machine(where).export(evaluated)).export(evaluated)
    assert Machine(where).export(evaluated, new_run=True).status == "created"


def test_a_branch_that_fits_between_an_interrupted_runs_losses_is_refused():
    def cut():
        raise TrackerError("cut")

    where, sparse = uuid.uuid4().hex, history(24)[1::2]
    with pytest.raises(TrackerError, match="cut"):
        Machine(where, "reread_record", cut).export(sparse)
    with pytest.raises(TrackerError, match="another branch"):
        Machine(where).export([*sparse[:8], {"step": 17, "loss": 9.0}])
    assert Machine(where).export(sparse).status == "appended" and Machine(where).curves() == [losses(sparse)]


def test_two_branches_at_once_fail(where):
    slow = Machine(where, "write", lambda: Machine(where).export(history(5, parts_at=5)))
    with pytest.raises(TrackerError, match="at the same time"):
        slow.export(history(6))


def test_an_export_that_was_overtaken_before_its_claim_plans_again(where):
    slow = Machine(where, "reread_record", lambda: Machine(where).export(history(5)))
    result = slow.export(history(6))
    assert (result.status, result.points, slow.curves()) == ("appended", 2, [losses(history(6))])


def test_an_overlap_that_doubles_nothing_is_no_failure(where):
    tagger = Machine(where, "write", lambda: Machine(where).export(history(6)))
    assert tagger.export(history(3), tags={"team": "a"}).ok
    assert statuses(export(save("run", history(7)), f"memory={where}", verify=True)) == ["appended"]
    assert tagger.curves() == [losses(history(7))]


@pytest.mark.parametrize("ending", [[], [{"step": 9, "train_loss": 1.5, "train_runtime": 900}]])
@pytest.mark.parametrize("seconds_later", [1, 5000])
def test_points_that_are_sent_again_carry_their_first_times(ending, seconds_later):
    class Loses(Machine):
        def write(self, run, entries, *rest):
            self.lost = list(entries)
            raise TrackerError("no answer")

    where, start = uuid.uuid4().hex, 1_700_000_000
    Machine(where).export(history(3), start)
    with pytest.raises(TrackerError):
        (unlucky := Loses(where)).export(history(6), start + seconds_later)
    Machine(where).export(history(9) + ending, start + 2 * seconds_later)
    [run] = unlucky.runs.values()
    assert run.entries[3:6] == unlucky.lost
    times = [entry.time_ms for entry in run.entries]
    assert times == sorted(times) and max(Counter(times).values()) == 1
