"""Hyper-parameters, results, and the secrets among them."""

import os
from pathlib import Path

import pytest
from helpers import history, noticed, read_one, save, save_arguments, save_log, series, statuses, write

import exporters
from exporters.support.redact import scrub, without_secrets


@pytest.mark.parametrize("protocol", range(2, 6))
def test_arguments_win_over_the_config_and_name_the_run(protocol):
    save("run", history(2), trial_params={"dropout": 0.1})
    write("run/config.json", {"seed": 1, "n_embd": 8})
    write("run/adapter_config.json", {"r": 16})
    save_arguments("run", protocol, seed=2, run_name="mine", output_dir="out", layers=[1, (2, None)])
    run = read_one("run")
    assert run.name == "mine"
    assert [run.params[key] for key in ("seed", "n_embd", "r", "dropout", "layers")] == [2, 8, 16, 0.1, [1, [2, None]]]


def test_a_pickle_that_names_a_callable_runs_nothing():
    class Call:
        def __reduce__(self):
            return os.mkdir, ("it-ran",)

    save("run", history(2))
    save_arguments("run", seed=3, hook=Call())
    assert read_one("run").params["seed"] == 3
    assert not Path("it-ran").exists()


def test_a_side_file_that_cannot_be_read_is_a_notice():
    cycle = []
    cycle.append(cycle)
    save("run", history(2))
    save_arguments("run", cycle=cycle)
    write("run/config.json", "{half")
    run = read_one("run")
    assert run.params == {} and noticed(run, "training_args.bin") and noticed(run, "config.json")


def test_final_results_come_from_all_results_too():
    save("run", history(2))
    write("run/all_results.json", {"eval_accuracy": 0.75})
    assert series(read_one("run"), "eval_accuracy") == [(2, 0.75)]


@pytest.mark.parametrize(
    ("planned", "epoch", "is_point"),
    [(4, 0.004, True), (4, 0.0, True), (9, 0.004, True), (9, 0.009, False), (9, 0.002, False), (9, None, False)],
)
def test_final_results_are_points_only_if_they_are_of_the_last_step(planned, epoch, is_point):
    save("run", [{"step": 4, "loss": 1, "epoch": 0.004}], global_step=4, epoch=0.004, max_steps=planned)
    write("run/all_results.json", {"epoch": epoch, "train_loss": 2, "eval_accuracy": 0.75})
    run = read_one("run")
    assert series(run, "eval_accuracy") == [(4, 0.75)] * is_point
    assert is_point != noticed(run, "all_results.json") and run.finished == (planned == 4)


def test_the_results_of_an_earlier_leg_are_not_those_of_the_run():
    save("run", [*history(2), {"step": 2, "train_loss": 2}])
    write("run/all_results.json", {"epoch": 1, "train_loss": 2, "eval_accuracy": 0.75})
    save("run/checkpoint-4", history(4))
    run = read_one("run")
    assert "eval_accuracy" not in {*run.results, *run.metrics} and noticed(run, "left out all_results.json")


def test_a_log_takes_nothing_from_the_run_whose_folder_it_reused():
    save("run", history(5))
    save_arguments("run", seed=1)
    write("run/all_results.json", {"train_loss": 2, "eval_accuracy": 0.75})
    log = save_log("run", history(3, parts_at=1))
    for run in (read_one(log), next(run for run in exporters.read("run") if run.source.endswith(".jsonl"))):
        assert (run.params, run.finished, series(run, "eval_accuracy")) == ({}, False, [])
        assert noticed(run, "training_args.bin")


def test_params_that_arrive_later_tell_runs_apart_too(tensorboard):
    tensorboard.export(save("llama", history(2)))
    write("llama/config.json", {"model_type": "llama"})
    assert statuses(tensorboard.export("llama")) == ["unchanged"]
    write("gpt2/config.json", {"model_type": "gpt2"})
    assert statuses(tensorboard.export(save("gpt2", history(4)))) == ["created"]


def test_side_files_never_come_from_another_run():
    save("run/checkpoint-3", history(3))
    save("run/checkpoint-4", history(4, parts_at=2))
    write("run/checkpoint-4/config.json", {"n_embd": 8})
    assert read_one("run/checkpoint-3").params == {}


@pytest.mark.parametrize(
    "name", ["hub_token", "use_auth_token", "token", "wandb_api_key", "dbPassword", "client_secret"]
)
def test_secrets_are_known_by_name(name):
    assert without_secrets({"nested": {name: "plain"}}, []) == {"nested": {}}


@pytest.mark.parametrize("text", ["https://host/x?private_token=", "--hub_token ", "--token=", "Bearer "])
def test_secrets_are_known_by_what_comes_before_them(text):
    assert scrub(f"{text}0123456789abcdef and more") == f"{text}*** and more"


def test_what_only_sounds_like_a_secret_stays():
    fields = {"pad_token_id": 0, "max_new_tokens": 9, "eos_token": "</s>", "tokenizer": "gpt2", "top_k_per_token": 2}
    assert without_secrets(fields, []) == fields
