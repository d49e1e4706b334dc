"""Cases on the border between one training and two. Each gives the same runs in any order of export."""

import json

import pytest
from helpers import read_one, series, statuses, write
from trainer_files import START, attempt, summary, write_console, write_events, write_state

import exporters


def zeros(runtime):
    return [(step, {"loss": 0.0, "reward": 0.0, "epoch": step / 40}) for step in (10, 20, 30, 40)] + [
        (40, summary(40, runtime)[0][1] | {"epoch": 1.0})
    ]


def two_schedulers_that_share_their_warm_up():
    return [
        write_state(name, attempt(0, last), lr_scheduler_type=name) for name, last in (("cosine", 20), ("linear", 60))
    ]


def a_sweep_over_epochs():
    return [
        write_state(f"{last}", attempt(0, last) + summary(last, last * 2.5), output_dir=f"{last}", max_steps=last)
        for last in (50, 100)
    ]


def two_collapsed_jobs():
    return [write_console(f"{runtime}.log", zeros(runtime), max_steps=40) for runtime in (400.1, 412.7)]


def a_history_with_one_more_field():
    lines = [json.dumps(metrics | {"step": step, "timestamp": START + step}) for step, metrics in attempt(0, 40)]
    return [write_state("out", attempt(0, 40)), write("metrics.jsonl", "\n".join(lines))]


def a_state_saved_on_each_node():
    folders = []
    for node in (0, 1):
        evaluation = [(20, {"eval_loss": 0.8125, "eval_runtime": 3.21 + node / 50})]
        folders.append(write_state(f"node{node}/out", attempt(0, 20) + evaluation + attempt(20, 40)))
        path = folders[-1] / "trainer_state.json"
        write(path, json.loads(path.read_text()) | {"is_world_process_zero": not node})
    return folders


@pytest.mark.parametrize(
    ("prepare", "count"),
    [
        (two_schedulers_that_share_their_warm_up, 2),
        (a_sweep_over_epochs, 2),
        (two_collapsed_jobs, 2),
        (a_history_with_one_more_field, 1),
        (a_state_saved_on_each_node, 1),
    ],
)
def test_the_runs_are_the_same_in_any_order(prepare, count):
    sources = prepare()
    assert len(exporters.inspect(sources)) == count
    for number, calls in enumerate(([sources], sources, sources[::-1])):
        to = f"tensorboard=logs-{number}"
        results = [result for call in calls for result in exporters.export(call, to)]
        assert all(result.ok for result in results) and len({result.run_id for result in results}) == count
        assert statuses(exporters.verify(sources, to)) == ["verified"] * count


def test_an_argument_that_is_null_is_unknown():
    write_state("project/out", attempt(0, 60))
    write("project/out/adapter_config.json", {"r": 8, "hidden_size": None})
    write_events("project/runs/x", attempt(0, 60), hidden_size=2304)
    assert read_one("project").dating == "true"


def test_steps_that_were_trained_again_with_the_same_values_stay_one_run(tensorboard):
    def timed(last, pace):
        return [(step, each | {"step_time": 1 + step / 97 + pace * (step > 20)}) for step, each in attempt(0, last)]

    sources = ["out", write_console("first.out", timed(40, 0))]
    write_state("out/checkpoint-20", timed(20, 0))
    [first] = tensorboard.export(sources)
    write_state("out/checkpoint-100", timed(100, 0.25))
    [second] = tensorboard.export(sources, verify=True)
    assert (second.status, second.run_id) == ("appended", first.run_id)
    assert len(series(read_one(sources), "loss")) == 10
