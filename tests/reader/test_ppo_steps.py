"""LLaMA-Factory's PPO trainer writes step - 1 into the state, and the step into the log beside it."""

import json

import pytest
from helpers import noticed, read_one, save, series, statuses, write

import exporters

STEPS = (10, 20, 30, 40)


def logged(step):
    return {"loss": round(1 / step + 0.0137, 4), "reward": round(step / 7, 4), "epoch": round((step - 1) / 42, 2)}


def save_ppo_log(steps=STEPS):
    lines = ({"current_steps": step, "total_steps": 42, "lr": 1e-5} | logged(step) for step in steps)
    return write("ppo/trainer_log.jsonl", "".join(json.dumps(line) + "\n" for line in lines))


def save_ppo_state(**changes):
    entries = [logged(step) | {"learning_rate": 1e-5, "step": step - 1} | changes for step in STEPS]
    return save("ppo", entries, global_step=42, max_steps=42)


def test_the_state_and_the_log_are_one_run_at_the_logs_steps():
    save_ppo_log(), save_ppo_state()
    write("ppo/adapter_config.json", '{"r": 8}')
    run = read_one("ppo")
    assert series(run, "reward") == [(step, logged(step)["reward"]) for step in STEPS]
    assert run.finished and run.params["r"] == 8 and noticed(run, "one step earlier")


def test_a_state_with_other_values_keeps_its_steps():
    save_ppo_log(), save_ppo_state(reward=0.123456)
    assert sorted(series(run, "reward")[0][0] for run in exporters.read("ppo")) == [9, 10]


@pytest.mark.parametrize(("exported_entries", "status"), [(2, "appended"), (4, "unchanged")])
def test_a_run_from_the_log_goes_on_once_the_state_is_saved(tensorboard, exported_entries, status):
    save_ppo_log(STEPS[:exported_entries])
    tensorboard.export("ppo")
    save_ppo_log(), save_ppo_state()
    assert statuses(tensorboard.export("ppo", verify=True)) == [status]
    assert [step for step, _ in tensorboard.only_run().series["train/reward"]] == list(STEPS)


def test_a_run_that_was_stored_from_the_state_alone_is_found_again(tensorboard):
    state = save_ppo_state()
    tensorboard.export(state)
    save_ppo_log()
    assert statuses(tensorboard.export(state, verify=True)) == ["unchanged"]
