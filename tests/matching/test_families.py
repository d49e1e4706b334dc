"""Trainings that share a seed and a beginning give the same runs however they are exported, and keep them.

FAMILIES=1000 tries that many.
"""

import os
import random
import uuid

import pytest
from families import family, is_ambiguous, may_be_an_earlier_attempt, show_two_trainings

import exporters
from exporters.backends import InMemoryBackend, Target

SEEDS = range(int(os.environ.get("FAMILIES", 60)))
TWICE = "the tracker has this training twice"  # which a later file can show of two runs that were kept apart


def losses(entries):
    return sorted((entry.step, round(entry.metrics["loss"], 4)) for entry in entries if "loss" in entry.keys)


def runs_in(to):
    return InMemoryBackend(Target(to.partition("=")[2])).runs


def exported(calls):
    to = f"memory={uuid.uuid4().hex}"
    for sources in calls:
        assert [result.error for result in exporters.export(sources, to) if not result.ok] == []
    return to


def verifies(source, to, files):
    [result] = exporters.verify(source, to)
    return result.ok or (is_ambiguous(files) and result.error.startswith(TWICE))


def orders(sources, seed):
    rng = random.Random(seed)
    return [sources, sources[::-1], *(rng.sample(sources, len(sources)) for _ in range(2 * (len(sources) > 2)))]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_runs_do_not_depend_on_the_order_of_export(seed):
    files = family(seed)
    sources = [file.write("all") for file in files]
    wanted = sorted(losses(run.entries) for run in exporters.read(sources))
    assert len(exporters.inspect(sources)) == len(wanted)
    for calls in ([sources], *orders(sources, seed)):
        to = exported(calls)
        if not is_ambiguous(files):
            assert sorted(losses(run.entries) for run in runs_in(to).values()) == wanted, (calls, files)
        for file, source in zip(files, sources):
            if not (calls == [sources] and may_be_an_earlier_attempt(file, files)):
                assert verifies(source, to, files), (source, calls, files)


@pytest.mark.parametrize("seed", SEEDS)
def test_deleting_takes_nothing_from_another_training(seed):
    sources = {file: file.write("all") for file in family(seed)}
    for number, (file, source) in enumerate(sources.items()):
        order = orders(list(sources.values()), seed)[number % 2]
        apart = (other for other in sources if show_two_trainings(file, other, among=sources))
        others = [sources[other] for other in apart if not may_be_an_earlier_attempt(other, sources)]
        for delete in (exporters.remove, lambda source, to: exporters.export(source, to, replace=True)):
            to = exported(order)
            delete(source, to)
            for other in others:
                assert verifies(other, to, list(sources)), (source, order, sources)
