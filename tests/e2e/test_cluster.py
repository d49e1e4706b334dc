"""Simulated clusters, exported as users do: each training gets one run, with all of its points and no others.

CLUSTER_SEEDS=400 tries more seeds, and CLUSTER_SEEDS=400:800 others.
"""

import os
from pathlib import Path

import pytest
from cluster import scenarios
from cluster.limits import limit_behind, outputs_without_steps
from cluster.oracle import Expectation, contents, runs_by_training

SEEDS = range(*map(int, os.environ.get("CLUSTER_SEEDS", "36").split(":")))
FOR_EVERY_SEED = [scenarios.folder, scenarios.repair]
IN_TURN = [scenarios.console_output, scenarios.only_event_files, scenarios.after_each_job]


def is_about(result, training, runs):
    if result.ok:
        return result.location and Path(result.location).resolve() in [run.folder.resolve() for run in runs]
    return any(attempt.console.name in result.source for attempt in training.attempts)


def faults(scenario, results):
    runs = runs_by_training(scenario)
    for number, training in enumerate(scenario.cluster.trainings):
        was_told = any(each.notices or each.error for each in results if is_about(each, training, runs[training]))
        for symptom, detail in Expectation(scenario, training).symptoms(runs[training]):
            fault = f"training {number} ({training.config.kind} in {training.config.folder}): {symptom.value}: {detail}"
            if not (limit := limit_behind(symptom, scenario, training)):
                yield fault
            elif not was_told:
                yield f"{fault}; {limit}, but there is no notice"


def needless_errors(scenario, results):
    refusable = [path.name for each in scenario.cluster.trainings for path in outputs_without_steps(scenario, each)]
    return [each.error for each in results if not each.ok and not any(name in each.source for name in refusable)]


@pytest.mark.parametrize(
    ("seed", "prepare"), [(seed, each) for seed in SEEDS for each in (*FOR_EVERY_SEED, IN_TURN[seed % len(IN_TURN)])]
)
def test_each_training_gets_one_true_run(seed, prepare):
    scenario = prepare(seed)
    if not scenario.sources:
        assert not any(entry.is_in_event_file for each in scenario.cluster.trainings for entry in each.all_entries)
        return
    live_files = contents(scenario.destination) if "repair" in scenario.options else {}

    results = scenario.export()
    found = [*faults(scenario, results), *needless_errors(scenario, results)]
    assert not found, "\n".join(found)
    exported = contents(scenario.destination)
    assert [path for path, content in live_files.items() if exported[path] != content] == []

    idle = {each.console.stem for one in scenario.cluster.trainings for each in one.attempts if not each.entries}
    again = [(each.run, each.status) for each in scenario.export() if each.ok and each.status != "unchanged"]
    assert [(name, status) for name, status in again if status != "skipped" or name not in idle] == []
    assert contents(scenario.destination) == exported
    assert needless_errors(scenario, scenario.verify()) == []
