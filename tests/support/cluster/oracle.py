"""Compares a TensorBoard folder with what the simulator knows to be true. It uses none of our code."""

import math
import struct
from collections import Counter, defaultdict
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from tensorboard.compat.proto.event_pb2 import Event
from trainer_files import tag_of

SECONDS_OFF = 60  # that a date may be
STEPS_TO_RECOGNISE = 3  # that a live run must share with a training before a repair has to fill it


class Symptom(Enum):
    NO_RUN = "it has no run"
    SEVERAL_RUNS = "it has several runs"
    NO_SOURCE = "it has a run, though no source holds it"
    BESIDE_LIVE_RUN = "it has a new run beside a whole live one"
    NOT_FILLED = "it has a new run beside a live one that could be filled"
    LOST_POINTS = "its run lacks points"
    DOUBLED_POINTS = "its run has points twice"
    ABANDONED_POINTS = "its run has points of steps that were trained again"
    FOREIGN_POINTS = "its run has points of another training"
    WRONG_DATE = "its run is not dated as its event files are"


class Point(NamedTuple):
    tag: str
    step: int
    value: float
    time: float


def points_of(entries):
    return [Point(tag_of(key), each.step, value, each.time) for each in entries for key, value in each.metrics.items()]


class Points:
    """Points to look others up in. Console output rounds to four digits, and an epoch to two decimals."""

    def __init__(self, points, is_rounded):
        self.is_rounded, self.by_place = is_rounded, defaultdict(list)
        for point in points:
            self.by_place[point.tag, point.step].append(point)

    def at(self, point):
        return self.by_place.get((point.tag, point.step), [])

    def __contains__(self, point):
        relative = 6e-4 if self.is_rounded else 3e-7
        absolute = 0.0051 if self.is_rounded and point.tag == "train/epoch" else 0
        return any(math.isclose(each.value, point.value, rel_tol=relative, abs_tol=absolute) for each in self.at(point))


def read_events(path):
    data, offset = path.read_bytes(), 0
    while offset < len(data):
        [size] = struct.unpack_from("<Q", data, offset)
        yield Event.FromString(data[offset + 12 : offset + 12 + size])
        offset += 16 + size


class TrackerRun:
    """One folder of the destination."""

    def __init__(self, folder, training_of_live_file, is_rounded):
        self.folder, self.exported, self.live, self.start = folder, [], [], math.inf
        self.live_trainings = set()
        for path in sorted(folder.glob("*tfevents*")):
            events, training = list(read_events(path)), training_of_live_file.get(path.name)
            self.start = min(self.start, events[0].wall_time)
            self.live_trainings |= {training} - {None}
            (self.live if training else self.exported).extend(
                Point(value.tag, event.step, value.simple_value, event.wall_time)
                for event in events
                for value in event.summary.value
                if value.HasField("simple_value")
            )
        self.points = Points(self.exported + self.live, is_rounded)
        self.last_live_step = max((point.step for point in self.live), default=0)

    def lacks(self, points):
        return [point for point in points if point not in self.points]


def runs_by_training(scenario):
    """A live run belongs to the trainings that logged to it, and another to the one that it has most points of."""
    trainings, runs = scenario.cluster.trainings, defaultdict(list)
    live_files = {one.event_file.name: each for each in trainings for one in each.attempts if one.event_file}
    logged = {training: points_of(training.all_entries) for training in trainings}

    def likeness(run, training):
        # Siblings whose loggers died early have the same points, and differ only in their dates.
        return sum(point in run.points for point in logged[training]), -abs(run.start - training.attempts[0].began)

    for folder in sorted({path.parent for path in scenario.destination.rglob("*tfevents*")}):
        run = TrackerRun(folder, live_files, scenario.names_console_output)
        for training in run.live_trainings or [max(trainings, key=lambda each: likeness(run, each))]:
            runs[training].append(run)
    return runs


def such_as(points):
    return f"{len(points)}, such as {points[0].tag} at step {points[0].step}"


class Expectation:
    """What the destination must hold of one training."""

    def __init__(self, scenario, training):
        self.scenario, self.training = scenario, training
        self.entries = self.promised_entries()
        never_printed = {"train/total_flos"} if scenario.names_console_output else set()
        self.points = [point for point in points_of(self.entries) if point.tag not in never_printed]

    def promised_entries(self):
        history, saved = self.training.history, self.scenario.cluster.saved_history(self.training)
        if self.scenario.names_console_output:
            return history
        if self.scenario.has_only_event_files:
            return [entry for entry in history if entry.is_in_event_file]
        if saved and self.training.is_finished and history[-1].is_in_event_file:
            return saved + [entry for entry in history[len(saved) :] if entry.is_in_event_file]
        return saved  # an event file that was found gives later steps only if it has the closing summary

    def allowed_entries(self):
        """The history, and abandoned entries at steps of which no source has newer values."""
        history, scenario = self.training.history, self.scenario
        if not (
            scenario.names_console_output or scenario.has_only_event_files or self.training.config.is_deterministic
        ):
            return history
        known = {entry.step for entry in (self.entries if scenario.has_only_event_files else history)}
        return history + [entry for entry in self.training.all_entries if entry.step not in known]

    def look_up(self, entries):
        return Points(points_of(entries), self.scenario.names_console_output)

    def symptoms(self, runs):
        """Yields each with a detail."""
        created = [run for run in runs if not run.live_trainings]
        for run in runs:
            yield from self.wrong_points(run)
        if not self.entries:
            if created and not self.scenario.was_exported_before:
                yield Symptom.NO_SOURCE, created[0].folder.name
            return
        whole = [run for run in runs if not run.lacks(self.points)]
        candidates = created or whole or [run for run in runs if run.exported]
        if len(created) > 1:
            yield Symptom.SEVERAL_RUNS, ", ".join(run.folder.name for run in created)
        elif not candidates:
            yield Symptom.NO_RUN, ""
        elif lost := candidates[0].lacks(self.points):
            yield Symptom.LOST_POINTS, such_as(lost)
        if len(created) == 1:
            yield from self.overlooked_live_runs(runs)
            yield from self.wrong_dates(created[0])

    def wrong_points(self, run):
        sharing_the_folder = [entry for other in run.live_trainings - {self.training} for entry in other.all_entries]
        allowed, own = (
            self.look_up(self.allowed_entries() + sharing_the_folder),
            self.look_up(self.training.all_entries),
        )
        wrong = [point for point in run.exported if point not in allowed]
        if abandoned := [point for point in wrong if point in own]:
            yield Symptom.ABANDONED_POINTS, such_as(abandoned)
        if foreign := [point for point in wrong if point not in own]:
            yield Symptom.FOREIGN_POINTS, such_as(foreign)
        counts = Counter(point[:3] for point in run.exported + run.live)
        if doubled := [point for point in run.exported if counts[point[:3]] > 1]:
            yield Symptom.DOUBLED_POINTS, such_as(doubled)

    def overlooked_live_runs(self, runs):
        furthest = max(run.last_live_step for run in runs)
        for run in (run for run in runs if run.live_trainings == {self.training}):
            if not run.lacks(self.points):
                yield Symptom.BESIDE_LIVE_RUN, run.folder.name
            elif run.last_live_step == furthest and self.can_be_filled(run):
                yield Symptom.NOT_FILLED, run.folder.name

    def can_be_filled(self, run):
        """TensorBoard draws in the order of arrival, so a run is filled only at its end."""
        history = self.look_up(self.training.history)
        agrees = all(point in history for point in run.live if history.at(point))
        shared_steps = {point.step for point in self.points if point in run.points}
        has_no_hole = all(point.step >= run.last_live_step for point in run.lacks(self.points))
        return agrees and has_no_hole and len(shared_steps) >= STEPS_TO_RECOGNISE

    def wrong_dates(self, run):
        first, last = self.training.history[0], self.training.history[-1]
        if first.is_in_event_file and abs(late := run.start - first.attempt.began) > SECONDS_OFF:
            yield Symptom.WRONG_DATE, f"it starts {late:+.0f} s off"
        elif all(point.step <= last.step for point in run.exported):  # or it rightly has an earlier attempt's times
            dated = points_of(entry for entry in self.entries if entry.is_in_event_file)
            off = [
                point
                for point in dated
                if point.tag == "train/loss"
                and any(abs(one.time - point.time) > SECONDS_OFF for one in run.points.at(point))
            ]
            if off:
                yield Symptom.WRONG_DATE, such_as(off)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
