"""What one export may do to the runs that someone else logged. It uses none of the product's code."""

from collections import Counter, defaultdict
from dataclasses import replace

from model.oracle import AXES, held_points, held_values, point
from model.trainer import Log, State, begins


def snapshot(runs):
    return {run_id: replace(run, entries=list(run.entries)) for run_id, run in runs.items()}


class LiveOracle:
    """Is made before the export."""

    def __init__(self, oracle, busy_run, files, repair):
        self.oracle, self.busy_run, self.files, self.repair = oracle, busy_run, files, repair
        self.before = {run_id: run for run_id, run in snapshot(oracle.runs).items() if not run.created_by_us}

    def check(self):
        """True even after a crash."""
        for run_id, old in self.before.items():
            new = self.oracle.runs[run_id]
            if new == old:
                continue
            assert new is not self.busy_run, f"{new.name} changed while it was being written"
            assert self.repair or (old.family and new.leg_of == old.leg_of), f"{new.name} changed without repair"
            _only_grew(old, new)
            if new.leg_of != old.leg_of:
                self._is_a_leg(new)
            if new.family != old.family:
                self._was_rightly_adopted(old)
            if added := new.entries[len(old.entries) :]:
                self._was_rightly_given(old, replace(new, entries=added))

    def _is_a_leg(self, leg):
        whole = self.oracle.runs[leg.leg_of]
        assert whole.leg_of is None or self.oracle.runs[whole.leg_of] is not leg, "two runs are legs of each other"
        lineages = {loss for file in self.files for loss in file.lineage}
        shares_a_loss = any(entry.metrics.get("loss") in lineages for entry in leg.entries)
        assert whole is not leg and shares_a_loss, f"{leg.name} is no leg of {whole.name}"

    def _was_rightly_adopted(self, run):
        fitting = [file for file in _furthest(self.files) if not _contradicts(run, file)]
        assert fitting, f"{run.name} was taken for a source that it contradicts"

    def _was_rightly_given(self, old, addition):
        self.oracle.nothing_is_invented(addition)
        trainings = self.oracle.trainings_that_produced(addition)
        last_step = max(entry.step for entry in addition.entries)
        slots = {slot: values for slot, values in _slots(old).items() if slot[0] == "loss" and slot[1] <= last_step}
        agreeing = [each for each in trainings if all(_has_any(each, slot, slots[slot]) for slot in slots)]
        assert agreeing, f"{old.name} was given the points of a training that it disagrees with"

        held, added = held_points(old), held_points(addition)
        if self.oracle.keeps_rows:  # once for each entry that logged it, and each row has its axes
            surpluses = (Counter(dict.fromkeys(held, 1)) + added - produced for produced in agreeing)
            judged = {each for each in added if each[0] not in AXES}
            doubled = min((judged & surplus.keys() for surplus in surpluses), key=len)
        else:
            doubled = [each for each, times in added.items() if times > 1 or each in held]
        assert not doubled, f"{old.name} was given points twice: {doubled}"


def _only_grew(old, new):
    assert (new.name, new.entries[: len(old.entries)]) == (old.name, old.entries), f"{old.name} lost something"
    assert old.details.params.items() <= new.details.params.items(), f"{old.name} lost params"
    assert old.family in ("", new.family) and old.leg_of in (None, new.leg_of), f"{old.name} changed hands"


def _slots(run):
    """The values of each series at each step, in the order of arrival."""
    slots = defaultdict(list)
    for name, step, value in (point(*each) for each in held_values(run)):
        slots[name, step].append(value)
    return slots


def _has_any(points, slot, values):
    return any((*slot, value) in points for value in values)


def _furthest(files):
    """Those that no state file of the same training outdoes."""
    states = [file for file in files if isinstance(file, State)]
    return [file for file in files if not any(_outdoes(state, file) for state in states)]


def _outdoes(state, file):
    return begins(file.lineage, state.lineage) and (isinstance(file, Log) or file.step < state.step)


def _contradicts(run, file):
    """Of a step that was trained again, only the last loss stands. Later evaluations of a model may differ."""
    slots = _slots(run)
    for entry in file.entries:
        if entry.closing and "train_runtime" not in entry.metrics:
            continue
        for name, step, value in (point(name, entry.step, value) for name, value in file.shown(entry).items()):
            standing = slots[name, step][-1:] if name == "loss" else slots[name, step]
            if standing and value not in standing:
                return True
    return False
