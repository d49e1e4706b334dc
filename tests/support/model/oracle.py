"""What a tracker must hold, judged by what the simulated Trainer did. It uses none of the product's code."""

from collections import Counter
from dataclasses import replace
from fnmatch import fnmatchcase

from model.trainer import TOKENS_PER_STEP, Log, State, begins, rounded

AXES = ("epoch", "tokens_seen")  # no filter removes them, and each row repeats them
COUNTER = "num_input_tokens_seen"


def point(name, step, value):
    """The same for a state's value and for a log's rounding of it."""
    return name, step, rounded(name, value)


def is_companion(run):
    return "-by-tokens" in run.name


def held_values(run):
    """By the Trainer's steps, in a companion too."""
    unit = TOKENS_PER_STEP if is_companion(run) else 1
    return [(name, entry.step / unit, value) for entry in run.entries for name, value in entry.metrics.items()]


def held_points(run):
    return Counter(point(*each) for each in held_values(run))


def series(metrics, exclude=None):
    """What a tracker should get for an entry."""
    wanted = {name: value for name, value in metrics.items() if not (exclude and fnmatchcase(name, exclude))}
    return wanted | {"tokens_seen": metrics[COUNTER]}


def series_in(file, entry, exclude):
    return series(file.shown(entry), exclude)


class Oracle:
    def __init__(self, trainer, runs, keeps_rows):
        self.trainer, self.runs, self.keeps_rows = trainer, runs, keeps_rows
        self.offered_values = set()
        self.offered_histories = set()

    def offer(self, files, exclude):
        """Notes what an export is given, whether or not it gets through."""
        for file in files:
            entries = [entry for entry, _ in file.lines] if isinstance(file, Log) else file.entries
            for entry in entries:
                wanted = series_in(file, entry, exclude)
                self.offered_values.update((name, entry.step, value) for name, value in wanted.items())
            self.offered_histories.update(_histories(file, files))

    def check_always(self):
        """True even after a crash."""
        for run in self._our_runs():
            self.nothing_is_invented(run)
            self._each_point_is_held_once(run, self.trainings_that_produced(run))
            self._each_row_has_its_axes(run)
        self._no_run_is_needless()

    def check_exported(self, files, exclude, companions):
        """Each file is whole in some one run."""
        runs = [run for run in self.runs.values() if is_companion(run) == companions]
        for file in files:
            due = _due(file, files, exclude)
            missing = min((_missing(run, due) for run in runs), key=len, default=due)
            assert not missing, f"points of a {file.name} are missing: {sorted(missing)}"

    def _our_runs(self):
        return [run for run in self.runs.values() if run.created_by_us]

    def nothing_is_invented(self, run):
        invented = set(held_values(run)) - self.offered_values
        assert not invented, f"{run.name} has values that no export was to send: {sorted(invented)}"

    def trainings_that_produced(self, run):
        """For each, how often it logged each point. A run that ends before branches part has several."""
        held = held_points(run)
        trainings = map(self._points_of, _longest({entry.lineage for entry in self.trainer.logged}))
        fitting = [produced for produced in trainings if held.keys() <= produced.keys()]
        curves = [each for each in held if each[0] in ("loss", "grad_norm", "eval_loss", "train_loss")]
        assert fitting, f"no one training produced the curves of {run.name}: {curves}"
        return fitting

    def _points_of(self, lineage):
        return Counter(
            point(name, entry.step, value)
            for entry in self.trainer.logged
            if begins(entry.lineage, lineage)
            for name, value in series(entry.metrics).items()
        )

    def _each_point_is_held_once(self, run, trainings):
        """Rows hold a point once for each entry that logged it."""
        held = held_points(run)
        if self.keeps_rows:
            surpluses = ([each for each in held - produced if each[0] not in AXES] for produced in trainings)
            doubled = min(surpluses, key=len)
        else:
            doubled = [each for each, times in held.items() if times > 1]
        assert not doubled, f"{run.name} has points doubled: {doubled}"

    def _each_row_has_its_axes(self, run):
        bare = [entry for entry in run.entries if self.keeps_rows and not set(AXES) <= set(entry.keys)]
        assert not bare, f"{run.name} has rows without their axes: {bare}"

    def _no_run_is_needless(self):
        needed = len(_longest(self.offered_histories))
        for companions in (False, True):
            names = [run.name for run in self._our_runs() if is_companion(run) == companions]
            assert len(names) <= needed, f"a needless run: {needed} would do, and there are {names}"


def check_nothing_is_lost(before, after, files, exclude):
    """A run that is gone was ours. What it held is in the files and, unless it was excluded, in one other run.

    Excepted are an earlier job's summary and, if the run is removed, all that we wrote of a job's ending.
    """
    in_files = {point(n, e.step, v) for f in files for e in f.entries for n, v in series_in(f, e, None).items()}
    for run in (run for run_id, run in before.items() if run_id not in after):
        may_go = [e for e in run.entries if (e.closing if exclude == "*" else e.summary and _is_outdone(run, e, files))]
        held = held_points(run).keys() - (held_points(replace(run, entries=may_go)).keys() - in_files)
        assert run.created_by_us, f"{run.name} was logged live, and is gone"
        assert held <= in_files, f"{run.name} is gone, with points that the source lacks: {sorted(held - in_files)}"
        if exclude != "*" and not is_companion(run):
            due = {each for each in held if not (exclude and fnmatchcase(each[0], exclude))}
            assert any(due <= held_points(other).keys() for other in after.values()), f"no whole copy of {run.name}"
    assert all(run.leg_of in (None, *after) for run in after.values()), "a run is filed under one that is gone"


def _is_outdone(run, summary, files):
    """Whether the files go on after this summary, or end a job at its step."""
    step = summary.step / (TOKENS_PER_STEP if is_companion(run) else 1)
    return any(e.step > step or (e.step == step and "train_runtime" in e.metrics) for f in files for e in f.entries)


def _missing(run, due):
    """A live run that was only pointed at may lack what callbacks drop, and what followed its logger's end."""
    missing = due.keys() - held_points(run).keys()
    if run.family:
        return missing
    return {each for each in missing if each[0] != "tokens_seen" and not due[each].closing}


def _longest(histories):
    return [one for one in histories if not any(one != other and begins(one, other) for other in histories)]


def _losses(file):
    return tuple(entry.metrics["loss"] for entry in file.entries if "loss" in entry.metrics)


def _states_of(log, files):
    """Those of the log's own training."""
    states = [file for file in files if isinstance(file, State)]
    return [state for state in states if begins(state.lineage, log.lineage) or begins(log.lineage, state.lineage)]


def _histories(file, files):
    """The losses of the runs that a file may make.

    A log that begins late is tied to its beginning by a loss that it shares with a state. With none, it may be a run
    by itself, or be taken for the continuation that it is.
    """
    states = _states_of(file, files) if isinstance(file, Log) else [file]
    if any(_losses(file)[0] in state.lineage for state in states):
        return [file.lineage]
    return [_losses(file), file.lineage] if states else [_losses(file)]


def _due(file, files, exclude):
    """Where a state file describes the same run, it is used, and the log adds only the later steps."""
    entries = file.entries
    if isinstance(file, Log) and (states := _states_of(file, files)):
        last_step = max(state.step for state in states)
        entries = [entry for entry in entries if entry.step > last_step]
    return {
        point(name, entry.step, value): entry
        for entry in entries
        for name, value in series_in(file, entry, exclude).items()
    }
