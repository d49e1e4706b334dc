"""The callback's own logic, under a stand-in for the Trainer."""

import json
import os
import pickle
import shutil
import socket
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import TOKEN, history, losses, save, statuses, write

import exporters
from exporters.callback import hooks, snapshot
from exporters.callback.process import export_snapshot

BEGAN = 1_700_000_000


@dataclass
class State:
    log_history: list = field(default_factory=list)
    global_step: int = 0
    max_steps: int = 6
    is_world_process_zero: bool = True
    is_hyper_param_search: bool = False


def model_with(name="", **attributes):
    config = SimpleNamespace(to_json_string=lambda: '{"n_layer": 2}', _name_or_path=name)
    return SimpleNamespace(config=config, **attributes)


class Job:
    def __init__(self, callback, arguments=(), model=None, **state):
        self.callback, self.state = callback, State(**state)
        self.args = SimpleNamespace(output_dir="out [1]", learning_rate=0.5, hub_token=TOKEN, **dict(arguments))
        self.model, self.control = model or model_with(), SimpleNamespace(should_training_stop=False)
        self.tell("on_init_end")
        self.tell("on_train_begin")

    def tell(self, event):
        assert getattr(self.callback, event)(self.args, self.state, self.control, model=self.model) is None

    def log(self, *entries):
        for entry in entries:
            self.state.global_step = entry["step"]
            self.state.log_history.append(entry)
            self.tell("on_log")

    def save(self, *logged_by_another_callback):
        """The checkpoint is rotated away at once."""
        folder = Path(self.args.output_dir, f"checkpoint-{self.state.global_step}")
        save(folder, self.state.log_history, global_step=self.state.global_step)
        self.log(*logged_by_another_callback)
        self.tell("on_save")
        shutil.rmtree(folder)

    def save_unannounced(self):
        stopping = {"TrainerControl": {"args": {"should_training_stop": self.control.should_training_stop}}}
        folder = Path(self.args.output_dir, f"checkpoint-{self.state.global_step}")
        save(
            folder, self.state.log_history, global_step=self.state.global_step, max_steps=6, stateful_callbacks=stopping
        )


@pytest.fixture
def gate(monkeypatch):
    """Exports run in this process, each when the test lets it."""
    gate = SimpleNamespace(reached=threading.Semaphore(0), open=threading.Event(), histories=[])

    def export(taken, options, abandoned):
        gate.reached.release()
        assert gate.open.wait(60)
        gate.histories.append(json.loads(taken.files["trainer_state.json"])["log_history"])
        return export_snapshot(taken, options)

    monkeypatch.setattr(hooks, "export_in_child", export)
    return gate


def test_training_goes_on_during_an_export_and_the_newest_waiting_one_wins(gate, tensorboard):
    entries, job = history(6), Job(exporters.ReplayCallback(**tensorboard.destination))
    job.log(*entries[:2])
    job.save({"step": 2, "unsaved": 1.0})
    assert gate.reached.acquire(timeout=60)
    for entry in entries[2:5]:
        job.log(entry)
        job.save()
    job.log(entries[5])
    gate.open.set()
    assert gate.reached.acquire(timeout=60)
    job.tell("on_train_end")
    assert [losses(each)[-1][0] for each in gate.histories] == [2, 5, 6] and gate.histories[0] == entries[:2]
    assert tensorboard.only_run().series["train/loss"] == losses(entries)


def test_it_renames_series(gate, tensorboard):
    gate.open.set()
    job = Job(exporters.ReplayCallback(**tensorboard.destination, rename={"loss": "objective"}))
    job.log(*history(3))
    job.tell("on_train_end")
    held = tensorboard.only_run().series
    assert held["train/objective"] == losses(history(3)) and "train/loss" not in held


def test_a_resumed_job_has_true_times_and_no_secret_and_is_the_run_of_its_files(gate, tensorboard, monkeypatch):
    gate.open.set()
    seconds = [0, 1, 2, 50, 1003, 1004, 1100]  # the beginning, and each log call
    times_ms = iter((BEGAN + second) * 1000 for second in seconds)
    monkeypatch.setattr(snapshot, "_now_ms", lambda: next(times_ms))
    entries = history(6)
    for done in 0, 3:
        callback = exporters.ReplayCallback(**tensorboard.destination, exclude="noise")
        job = Job(callback, log_history=entries[:done], global_step=done)
        job.log(*entries[done : done + 3])
        job.tell("on_train_end")
    assert statuses(pickle.loads(pickle.dumps(callback)).results) == ["appended"]
    [(name, run)] = tensorboard.runs().items()
    assert [event.wall_time - BEGAN for event in run.raw.Scalars("train/loss")] == [1, 2, 50, 1003, 1004, 1100]
    assert (name, run.params["learning_rate"], run.params["n_layer"]) == ("out [1]", 0.5, 2)
    assert not any(TOKEN.encode() in path.read_bytes() for path in tensorboard.folder.rglob("*.*"))
    assert statuses(tensorboard.export(save("copy", entries))) == ["unchanged"]


def test_what_an_earlier_job_did_not_send_is_dated_by_its_checkpoint(gate, tensorboard, monkeypatch):
    gate.open.set()
    times_ms = iter((BEGAN + second) * 1000 for second in (1000, 1002, 1004))
    monkeypatch.setattr(snapshot, "_now_ms", lambda: next(times_ms))
    entries = history(6)
    os.utime(save("out [1]/checkpoint-3", entries[:3]), (BEGAN + 10, BEGAN + 10))
    job = Job(exporters.ReplayCallback(**tensorboard.destination), log_history=entries[:3], global_step=3)
    job.log(*entries[3:])
    job.tell("on_train_end")
    events = tensorboard.only_run().raw.Scalars("train/loss")
    assert [event.wall_time - BEGAN for event in events] == [6, 8, 10, 1000, 1002, 1004]


JIT = {"enable_jit_checkpoint": True}


def summary_at(step):
    return {"step": step, "train_runtime": 9.0, "train_loss": 1.5}


@pytest.mark.parametrize("saves_again", [False, True])
def test_after_a_sigterm_only_the_checkpoint_is_sent(gate, tensorboard, saves_again):
    gate.open.set()
    entries, job = history(6), Job(exporters.ReplayCallback(**tensorboard.destination), JIT)
    job.log(*entries[:3])
    job.control.should_training_stop = True
    job.save_unannounced()
    job.state.global_step = 4
    job.tell("on_step_end")
    job.log(entries[3] if saves_again else entries[3] | {"loss": 77.0})
    if saves_again:
        job.save_unannounced()
        job.tell("on_save")
    job.tell("on_epoch_end")
    job.log(summary_at(4))
    job.tell("on_train_end")
    done = 3 + saves_again
    assert gate.histories[-1] == entries[:done]
    [stored] = tensorboard.folder.rglob("trainer-replay.json")
    assert json.loads(stored.read_text())["details"]["results"]["finished"] is False
    job = Job(exporters.ReplayCallback(**tensorboard.destination), JIT, log_history=entries[:done], global_step=done)
    job.log(*entries[done:])
    job.tell("on_train_end")
    assert tensorboard.only_run().series["train/loss"] == losses(entries)


def test_in_mlflow_a_run_is_running_until_the_training_is_stopped(gate, mlflow):
    gate.open.set()
    job = Job(exporters.ReplayCallback(**mlflow.destination))
    job.log(*history(3))
    job.save_unannounced()
    job.tell("on_save")
    assert job.callback._training.background.finish(60)
    assert mlflow.only_run().raw.info.status == "RUNNING"
    job.tell("on_train_end")
    assert mlflow.only_run().raw.info.status == "KILLED"


def test_early_stopping_is_not_taken_for_a_sigterm(gate):
    gate.open.set()
    save("out [1]/checkpoint-5", history(5))  # of an earlier training
    job = Job(exporters.ReplayCallback(), JIT)
    job.log(*history(3))
    job.control.should_training_stop = True
    job.tell("on_step_end")
    job.save_unannounced()
    job.tell("on_save")
    job.tell("on_epoch_end")
    job.log(summary_at(3))
    job.tell("on_train_end")
    assert gate.histories[-1] == [*history(3), summary_at(3)]


def test_what_cannot_be_copied_costs_only_itself(gate, tensorboard, caplog):
    gate.open.set()
    model = SimpleNamespace(config=SimpleNamespace(to_json_string=lambda: json.dumps(object())))
    arguments = {"reward": lambda: 0, "lock": threading.Lock(), "schedule": {"cycles": 3, "shapes": [lambda: 0]}}
    job = Job(exporters.ReplayCallback(**tensorboard.destination), arguments, model)
    job.log(*history(2))
    job.tell("on_train_end")
    params = tensorboard.only_run().params
    assert (params["learning_rate"], params["reward"], params["lock"]) == (0.5, "<function>", "<lock>")
    assert params["schedule"] == str({"cycles": 3, "shapes": ["<function>"]}) and TOKEN not in str(params)
    assert "left out the hyper-parameters of config.json" in caplog.text


def test_the_model_is_described_though_nothing_is_saved(gate, tensorboard):
    gate.open.set()
    lora = {"r": 8, "target_modules": {"q"}, "base_model_name_or_path": "org/base", "inference_mode": False}
    adapters = {"default": SimpleNamespace(to_dict=lambda: lora)}
    model = model_with("org/base", num_parameters=lambda: 1234, peft_config=adapters)
    job = Job(exporters.ReplayCallback(**tensorboard.destination), model=model)
    job.log(*history(2))
    job.tell("on_train_end")
    params = tensorboard.only_run().params
    assert (params["_name_or_path"], params["model/num_parameters"], params["r"]) == ("org/base", 1234, 8)
    write("saved/adapter_config.json", json.dumps(lora | {"target_modules": ["q"], "inference_mode": True}))
    [result] = tensorboard.export(save("saved", history(3)))
    assert result.status == "appended" and not any("cannot change" in notice for notice in result.notices)


def test_another_path_to_the_model_makes_no_other_run(gate, tensorboard):
    gate.open.set()
    entries = history(3)
    for done, name in enumerate(["/node-1/base", "/node-2/base", "out/checkpoint-2"]):
        callback = exporters.ReplayCallback(**tensorboard.destination)
        job = Job(callback, model=model_with(name), log_history=entries[:done], global_step=done)
        job.log(entries[done])
        job.tell("on_train_end")
    assert tensorboard.only_run().params["_name_or_path"] == "/node-1/base"
    assert not any("cannot change" in notice for notice in callback.results[0].notices)


def test_only_the_main_process_exports(gate):
    gate.open.set()
    job = Job(exporters.ReplayCallback(), is_world_process_zero=False)
    job.log(*history(2))
    job.save()
    job.tell("on_train_end")
    assert gate.histories == []


def test_failures_are_warnings(tensorboard, caplog):
    Path("taken").touch()
    job = Job(exporters.ReplayCallback(["tensorboard=taken", tensorboard.to], project=tensorboard.project))
    job.log(*history(2))
    job.tell("on_save")  # of a checkpoint that is not there
    job.tell("on_train_end")
    assert [result.status for result in job.callback.results] == ["failed", "created"]
    assert "could not export step 2: " in caplog.text and "could not export step 2 to tensorboard: " in caplog.text


def test_the_end_does_not_wait_long_for_a_silent_server(caplog):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        job = Job(exporters.ReplayCallback(f"mlflow=http://127.0.0.1:{silent.getsockname()[1]}", wait=0.5))
        job.log(*history(2))
        job.tell("on_train_end")
    assert "gave up on the last export after 0.5 s" in caplog.text and job.callback.results == []


@pytest.mark.parametrize(
    "wrong",
    [{"to": "mlfow"}, {"projct": "a"}, {"new_run": True}, {"wait": -1}, {"tags": 3}, {"options": {"wandb.a": "b"}}],
)
def test_wrong_options_raise_at_once(wrong):
    with pytest.raises(exporters.UsageError):
        exporters.ReplayCallback(**wrong)


def test_it_needs_neither_transformers_nor_torch():
    code = "import sys; sys.modules.update(transformers=None, torch=None); import exporters; exporters.ReplayCallback()"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_it_attaches_from_the_output_folder_and_tells_the_ci_job_once(gate, mlflow, monkeypatch):
    gate.open.set()
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_OUTPUT", "outputs")
    job = Job(exporters.ReplayCallback(**mlflow.destination, attach="*.md", ci=True))
    write(Path(job.args.output_dir, "README.md"), "A model card")
    job.log(*history(2))
    job.save()
    job.tell("on_train_end")
    run_id = mlflow.only_run().raw.info.run_id
    assert "README.md" in [file.path for file in mlflow.client.list_artifacts(run_id)]
    assert Path("outputs").read_text().count(f"run_id={run_id}") == 1


def test_a_name_format_sees_the_real_output_folder(gate):
    gate.open.set()
    callback = exporters.ReplayCallback(name_format="{parent}-{folder}-{learning_rate}")
    job = Job(callback)
    job.log(*history(2))
    job.tell("on_train_end")
    assert [result.run for result in callback.results] == [f"{Path.cwd().name}-out [1]-0.5"]
