"""Random sequences of training, exports and crashes, with an oracle of their own. See docs/internals/development.md."""

import os
import shutil
import uuid
from functools import partial
from pathlib import Path

import pytest
from helpers import write
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test
from model.callback import Callback
from model.live_oracle import LiveOracle, snapshot
from model.oracle import Oracle, check_nothing_is_lost
from model.tracker import Crash, CrashingBackend, Killed
from model.trainer import Trainer

from exporters import export, remove, verify
from exporters.backends import Target

SEQUENCES = int(os.environ.get("MODEL_SEQUENCES", "200"))
SEED = int(os.environ.get("MODEL_SEED", "0"))
STEPS = 14
FIRST_FILE_TIME = 1_700_000_000
TRACKERS = ["points", "rows", "companion"]

losses = st.integers(1, 3)
live_losses = st.integers(2, 5)  # it takes three to recognise a run
destinations = st.sampled_from(["new run", "same run", None])
ages = st.integers(0, 5)  # 0 is the newest
exports = {
    "source": st.sampled_from(["state", "log", "folder", "all folders"]),
    "age": st.sampled_from([0, 0, 0, 1, 2, 3]),
    "exclude": st.sampled_from([None, None, None, "grad_norm", "eval_*", "loss"]),
    "x_axis": st.sampled_from([None, None, "tokens"]),
}
crashes = st.builds(Crash, call=st.integers(0, 12), share=st.sampled_from([0, 0.3, 0.5, 0.8, 1]), kill=st.booleans())
late_crashes = st.builds(Crash, call=st.integers(0, 24), share=st.sampled_from([0, 0.5, 1]), kill=st.booleans())


def aged(items, age):
    return items[-1 - age % len(items)]


class Exports(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.filtered_losses = False
        self.where = uuid.uuid4().hex
        self.runs = CrashingBackend(Target(self.where)).runs
        self.callback = Callback(self.runs)
        self.trainer = Trainer(self.callback.log)

    def teardown(self):
        self.runs.clear()

    @initialize(tracker=st.sampled_from(TRACKERS), losses=losses)
    def start(self, tracker, losses):
        self.has_companions = tracker == "companion"
        self.options = {} if tracker == "points" else {f"crashing.{tracker}": "true"}
        self.oracle = Oracle(self.trainer, self.runs, keeps_rows=tracker == "rows")
        self.trainer.grow(losses, save=True)

    @precondition(lambda self: not self.trainer.finished)
    @rule(losses=losses, save=st.booleans())
    def grow(self, losses, save):
        self.trainer.grow(losses, save)

    @precondition(lambda self: self.trainer.can_evaluate)
    @rule(same_weights=st.booleans())
    def evaluate(self, same_weights):
        self.trainer.evaluate(same_weights)

    @rule(unlogged_steps=st.integers(0, 1))
    def finish(self, unlogged_steps):
        self.trainer.finish(unlogged_steps)

    @rule(age=ages, elsewhere=st.booleans(), losses=losses, save=st.booleans())
    def resume(self, age, elsewhere, losses, save):
        """From a state that training had gone beyond, this is a restart, and makes a branch."""
        self.trainer.resume(aged(self.trainer.saved, age), elsewhere)
        self.trainer.grow(losses, save)

    @rule(**exports)
    def export(self, source, age, exclude, x_axis):
        self._export(self._files(source, age), exclude, x_axis, crash=None)

    @rule(**exports, crash=crashes)
    def export_and_crash(self, source, age, exclude, x_axis, crash):
        self._export(self._files(source, age), exclude, x_axis, crash)

    @rule(**exports, crash=st.none() | late_crashes)
    def replace(self, source, age, exclude, x_axis, crash):
        files_by_path = self._files(source, age)
        self.oracle.offer(list(files_by_path.values()), exclude)
        self.filtered_losses |= exclude == "loss"
        if self._take_back(partial(export, replace=True, x_axis=x_axis), files_by_path, exclude, crash):
            self.oracle.check_exported(list(files_by_path.values()), exclude, companions=False)

    @rule(source=exports["source"], age=exports["age"], crash=st.none() | crashes)
    def remove(self, source, age, crash):
        if self._take_back(remove, self._files(source, age), "*", crash):
            expect("skipped", remove("source", to=f"crashing={self.where}", options=self.options))

    def _take_back(self, function, files_by_path, exclude, crash):
        """After a crash the same command is given again. `exclude` is what the user does without."""
        lay_out("source", files_by_path)
        filters = {"exclude": exclude} if exclude not in (None, "*") else {}
        command = partial(function, "source", to=f"crashing={self.where}", options=self.options, **filters)
        refusals = ["is kept, since", "was logged live", f"no metric matches {exclude},"]
        for planned in [crash, None] if crash else [None]:
            before = snapshot(self.runs)
            succeeded = succeeds(command, planned, [*self._excuses(), *refusals])
            check_nothing_is_lost(before, self.runs, list(files_by_path.values()), exclude)
        self.oracle.check_always()
        return succeeded

    def _files(self, source, age):
        """By path."""
        folder = aged(self.trainer.folders, age)
        if source == "folder":
            return folder.files()
        if source == "all folders":
            return {path: file for each in self.trainer.folders for path, file in each.files().items()}
        file = folder.log if source == "log" else aged(self.trainer.saved, age)
        return {f"copy/{file.name}": file}

    def _export(self, files_by_path, exclude, x_axis, crash, repair=False):
        lay_out("source", files_by_path)
        files = list(files_by_path.values())
        arguments = {"to": f"crashing={self.where}", "options": self.options, "exclude": exclude or ()}
        arguments["include"] = () if exclude else "*"  # in place of a filter that the run remembers
        self.oracle.offer(files, exclude)
        self.filtered_losses |= exclude == "loss"
        run_export = partial(export, "source", x_axis=x_axis, repair=repair, **arguments)
        live_oracle = LiveOracle(self.oracle, self.callback.busy_run, files, repair)
        succeeded = succeeds(run_export, crash, self._excuses())
        live_oracle.check()
        self.oracle.check_always()
        if not succeeded:
            return
        self.oracle.check_exported(files, exclude, companions=False)
        if x_axis and self.has_companions:
            self.oracle.check_exported(files, exclude, companions=True)
        before = snapshot(self.runs)
        expect("verified", verify("source", **arguments))
        expect("unchanged", run_export())
        assert self.runs == before, "an export that said unchanged, or verify, changed the tracker"

    def _excuses(self):
        """The refusals that are right: to guess at losses that a filter kept out, or to write beside a logger."""
        busy_run = self.callback.busy_run
        applies = {"without its losses": self.filtered_losses, "still be being written": busy_run and busy_run.family}
        return [excuse for excuse in applies if applies[excuse]]


class ExportsBesideLiveRuns(Exports):
    @initialize(tracker=st.sampled_from(TRACKERS), losses=live_losses, dies=st.booleans())
    def start(self, tracker, losses, dies=False):
        self.callback.start_job("new run")
        super().start(tracker, losses)
        if dies:
            self.callback.die()

    @rule(age=ages, elsewhere=st.booleans(), losses=live_losses, save=st.booleans(), logs_to=destinations)
    def resume(self, age, elsewhere, losses, save, logs_to):
        self.callback.start_job(logs_to)
        super().resume(age, elsewhere, losses, save)

    @precondition(lambda self: self.callback.is_alive)
    @rule(for_good=st.booleans())
    def logger_falls_silent(self, for_good):
        self.callback.die() if for_good else self.callback.fall_silent()

    @rule(age=ages, parts_at=st.sampled_from([None, None, 4, 8, 10]))
    def another_training(self, age, parts_at):
        history = aged(self.trainer.saved, age).entries
        self.callback.log_sibling(history, parts_at) if parts_at else self.callback.log_repeat(history)

    @rule(**exports)
    def repair(self, source, age, exclude, x_axis):
        self._export(self._files(source, age), exclude, x_axis, crash=None, repair=True)

    @rule(**exports, crash=crashes)
    def repair_and_crash(self, source, age, exclude, x_axis, crash):
        self._export(self._files(source, age), exclude, x_axis, crash, repair=True)


def lay_out(folder, files_by_path):
    shutil.rmtree(folder, ignore_errors=True)
    for name, file in files_by_path.items():
        path = Path(folder, name)
        write(path, file.text())
        os.utime(path, (FIRST_FILE_TIME + file.modified,) * 2)


def succeeds(export, crash, excuses):
    """A crash excuses any failure."""
    CrashingBackend.plan(crash)
    try:
        failures = [result.error for result in export() if not result.ok]
        unexcused = [error for error in failures if not any(excuse in error for excuse in excuses)]
        assert CrashingBackend.has_crashed() or not unexcused, f"the export failed: {unexcused}"
        return not failures
    except Killed:
        return False
    finally:
        CrashingBackend.plan(None)


def expect(status, results):
    found = [(result.run, result.status, result.error) for result in results]
    assert {result.status for result in results} == {status}, f"not {status}: {found}"


@pytest.fixture
def crashing_backend(monkeypatch):
    write("site/crashing-1.dist-info/METADATA", "Name: crashing\nVersion: 1\n")
    entry_point = "[trainer_replay.backends]\ncrashing = model.tracker:CrashingBackend\n"
    write("site/crashing-1.dist-info/entry_points.txt", entry_point)
    monkeypatch.syspath_prepend(Path("site").absolute())


@pytest.mark.parametrize("machine_class", [Exports, ExportsBesideLiveRuns])
def test_no_sequence_of_training_exports_and_crashes_loses_doubles_or_mixes_points(crashing_backend, machine_class):
    limits = settings(
        max_examples=SEQUENCES,
        stateful_step_count=STEPS,
        suppress_health_check=[HealthCheck.too_slow],
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(seed(SEED)(machine_class), settings=limits)


# Sequences that a short random run seldom reaches.


@pytest.fixture(params=TRACKERS)
def machine(request, crashing_backend):
    machine = Exports()
    machine.start(request.param, losses=1)
    return machine


def export_plainly(machine, source, age=0):
    machine.export(source, age, exclude=None, x_axis="tokens")


@pytest.mark.parametrize("source", ["state", "log"])
def test_a_short_branch_of_a_long_run(machine, source):
    machine.grow(losses=6, save=True)
    export_plainly(machine, source)
    machine.resume(age=2, elsewhere=False, losses=1, save=True)
    export_plainly(machine, source)


def test_closing_evaluations_that_differ_from_their_steps_own(machine):
    machine.evaluate(same_weights=True)
    machine.finish(unlogged_steps=0)
    machine.evaluate(same_weights=False)
    export_plainly(machine, "state")
    export_plainly(machine, "state", age=2)
    machine.finish(unlogged_steps=0)
    machine.evaluate(same_weights=False)
    export_plainly(machine, "state")


def test_a_log_that_begins_late_and_branches_off_at_an_older_checkpoint(machine):
    machine.resume(age=0, elsewhere=True, losses=2, save=True)
    machine.resume(age=1, elsewhere=False, losses=1, save=False)
    export_plainly(machine, "folder")
    machine.finish(unlogged_steps=0)
    export_plainly(machine, "state")


def test_a_short_branch_of_a_run_that_was_exported_without_its_losses(machine):
    machine.grow(losses=3, save=True)
    machine.export("state", age=0, exclude="loss", x_axis=None)
    machine.resume(age=2, elsewhere=False, losses=1, save=False)
    export_plainly(machine, "log")


@pytest.mark.parametrize("losses", [2, 3])
@pytest.mark.parametrize("call", [2, 3, 4])
def test_an_earlier_checkpoint_of_a_filtered_export_that_was_cut_short(machine, losses, call):
    export_plainly(machine, "state")
    machine.grow(losses, save=True)
    machine.evaluate(same_weights=False)
    machine.grow(losses=3, save=True)
    machine.export_and_crash("state", age=0, exclude="eval_*", x_axis=None, crash=Crash(call, share=0.3, kill=True))
    export_plainly(machine, "state", age=1)


def test_a_short_branch_that_only_its_points_tell_from_the_run(machine):
    machine.grow(losses=1, save=True)
    machine.grow(losses=5, save=True)
    export_plainly(machine, "state")
    machine.resume(age=1, elsewhere=False, losses=1, save=True)
    export_plainly(machine, "state")


def test_a_job_resumes_in_a_run_whose_repair_was_cut_short(crashing_backend):
    machine = ExportsBesideLiveRuns()
    machine.start("points", losses=4, dies=True)
    machine.grow(losses=2, save=True)
    machine.repair_and_crash("state", age=0, exclude=None, x_axis=None, crash=Crash(call=4, share=0.3, kill=True))
    assert machine.callback.run.family
    machine.resume(age=0, elsewhere=False, losses=2, save=True, logs_to="same run")
    machine.repair("state", age=0, exclude=None, x_axis=None)
