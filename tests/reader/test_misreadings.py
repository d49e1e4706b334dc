"""Files that are easy to misread, and runs that were exported while they were."""

import gzip
import json
import shutil

import pytest
from helpers import read_one, series, statuses
from trainer_files import (
    attempt,
    curve,
    days_late,
    printed,
    progress_bar,
    sft,
    summary,
    unrelated,
    write_console,
    write_events,
    write_file,
    write_state,
)

import exporters
from exporters.reader.formats import log_file, normalize
from exporters.reader.runs import tokens

TO = "tensorboard=tb"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_lines(path, lines):
    return write_file(path, "".join(line.strip("\r") + "\n" for line in lines))


def test_a_training_that_left_only_an_event_file_is_mentioned():
    write_state("sweep/kept/checkpoint-100", attempt(0, 100))
    write_events("sweep/nosave/runs/a", attempt(0, 100, unrelated(1)), output_dir="sweep/nosave")
    assert [each for each in read_one("sweep").notices if "nosave" in each and "name them" in each]


@pytest.mark.parametrize("text", ["", "Loading the model\n", "Loading the model\n" + progress_bar(3, 100)])
def test_a_job_killed_before_its_first_entry_is_skipped_beside_others_and_an_error_alone(text):
    killed = write_file("slurm-2.out", text)
    results = exporters.export([write_state("out", attempt(0, 100)), killed], to=TO)
    assert sorted(statuses(results)) == ["created", "skipped"]
    with pytest.raises(exporters.SourceError, match="may have ended before its first"):
        exporters.read(killed)


def test_a_gzipped_event_file_is_found_and_can_be_named():
    write_state("out/checkpoint-100", attempt(0, 100))
    file = write_events("out/runs/a", attempt(0, 100))
    packed = write_file(f"{file}.gz", gzip.compress(file.read_bytes()))
    file.unlink()
    assert days_late(exporters.read("out")) == days_late(exporters.read(packed)) == [0]


@pytest.mark.parametrize(
    "kept",
    [
        [(11, 100), (50, 100), (13, 18), 50, (62, 100), (89, 100), 90],
        [(11, 100), (13, 18), (50, 100), 50, (17, 18), (62, 100), (89, 100), 90],
        [(49, 100), 50, (62, 100), (89, 100), (13, 18), 90],
        [(49, 100), 50, (62, 100), (89, 100), (130, 180), 90, (170, 180), (95, 100)],
    ],
)
def test_an_evaluations_bar_is_not_the_trainings(kept):
    output = write_lines("output.log", (printed(sft(x)) if isinstance(x, int) else progress_bar(*x) for x in kept))
    run = read_one(output, params={"logging_steps": 10})
    assert series(run, "loss") == [(step, sft(step)["loss"]) for step in (50, 90)]
    assert len(exporters.read([write_state("out/checkpoint-100", attempt(0, 100)), output])) == 1


def test_a_bar_that_may_be_an_evaluations_gives_no_step():
    output = write_lines("output.log", [progress_bar(50, 100), progress_bar(13, 18), printed(sft(50))])
    with pytest.raises(exporters.SourceError, match="steps cannot be known"):
        exporters.read(output, params={"logging_steps": 10})


@pytest.mark.parametrize("hosts", [["node01"], ["localhost"], ["gpu-a", "gpu-b"], ["n1.example.org", "10.0.0.2"]])
def test_a_host_before_each_line(hosts):
    lines = [f"{host}: {printed(metrics, has_bars=False)}" for _, metrics in attempt(0, 50) for host in hosts]
    lines.append(f"{hosts[0]}: metrics: {printed(sft(60))}")
    run = read_one(write_lines("job.out", lines), params={"logging_steps": 10})
    assert series(run, "loss") == curve(attempt(0, 50), "loss")


def swift_lines(history, version):
    for step, metrics in history:
        progress = {"global_step/max_steps": f"{step}/100", "percentage": f"{step}.00%", "elapsed_time": "1m 3s"}
        rounded = {key: round(value, 8) for key, value in metrics.items()}
        yield "Train: " + progress_bar(step - 1, 100).strip("\r") + printed(rounded | progress, version)


@pytest.mark.parametrize("version", [4, 5])
def test_ms_swift_prints_its_steps(version):
    def metrics(step, variant):
        return sft(step, variant) | {"learning_rate": 1e-6 / 3}

    history = [(1, metrics(1, 0)), *attempt(0, 100, metrics), (100, {"eval_loss": 1.5, "epoch": 1.0}), *summary(100)]
    output = write_lines("job.out", [*swift_lines(history, version), str({"eval_loss": 9.0, "epoch": 1.0})])
    run = read_one(output)
    assert [entry.step for entry in run.entries] == [step for step, _ in history]
    assert set(run.metrics) == {key for _, each in history for key in each} - {"total_flos"}
    assert (run.results["max_steps"], run.finished) == (100, True)
    assert len(series(read_one([write_state("out/checkpoint-50", history[:6]), output]), "loss")) == 11


def test_ms_swift_resumed_into_the_same_file():
    first, second = attempt(0, 70), attempt(50, 100, variant=1)
    output = write_lines("job.out", swift_lines(first + second, 4))
    run = read_one([write_state("out/checkpoint-50", first[:5]), output])
    assert series(run, "loss") == curve(first[:5] + second, "loss")


def write_rounded_token_counts(restarts=False):
    def metrics(step, _):
        return sft(step) | {"num_tokens": (0 if restarts and step > 50 else 100_020_000.0) + 100 * step}

    history = attempt(0, 100, metrics)
    return [write_state("out/checkpoint-50", history[:5]), write_console("job.out", history, version=5)]


@pytest.mark.parametrize(("restarts", "total"), [(False, 100_025_000), (True, 100_035_000)])
def test_a_token_count_restarts_only_if_it_falls_by_more_than_its_rounding(restarts, total):
    run = read_one(write_rounded_token_counts(restarts))
    assert run.results["final_tokens"] == total
    assert any("starts again" in each for each in run.notices) == restarts


def preferences(step, _=0):
    return sft(step) | {"rewards/accuracies": 0.5 + step / 256, "num_input_tokens_seen": 64 * step}


def write_llama_factory_log(last_step=100):
    in_log = {"rewards/accuracies": "accuracy", "num_input_tokens_seen": "total_tokens", "learning_rate": "lr"}
    lines = (
        {"current_steps": step, "total_steps": 100} | {in_log.get(key, key): value for key, value in metrics.items()}
        for step, metrics in attempt(0, last_step, preferences)
    )
    return write_lines("out/trainer_log.jsonl", map(json.dumps, lines))


def test_llama_factorys_log_continues_the_series_of_the_state():
    write_state("out/checkpoint-50", attempt(0, 50, preferences))
    write_llama_factory_log()
    run = read_one("out")
    assert set(run.metrics) == {*preferences(1), "tokens_seen"}
    assert all(series(run, key) == curve(attempt(0, 100, preferences), key) for key in preferences(1))


def test_a_filter_still_knows_llama_factorys_series_by_the_logs_name():
    assert "rewards/accuracies" in read_one(write_llama_factory_log(), include="accuracy").metrics
    assert "learning_rate" not in read_one(write_llama_factory_log(), exclude="lr").metrics


def test_another_log_keeps_its_accuracy():
    line = {"loss": 1.5, "accuracy": 0.5, "global_step/max_steps": "1/9"}
    assert "accuracy" in read_one(write_lines("logging.jsonl", [json.dumps(line)])).metrics


def write_answers(answers, key="answer"):
    return write_state("out", [(step, sft(step) | {key: each}) for step, each in enumerate(answers, 1)])


@pytest.mark.parametrize(
    ("logged", "key", "read"),
    [
        (["No idea.", "7", "007"], "answer", ["No idea.", "7", "007"]),
        ([["7", "Seven."], ["8", "9"]], "answer/0", ["7", "8"]),
        (["nan", "n/a", "20.5"], "answer", ["nan", "n/a", 20.5]),
        ([["0.5", "0.25"]], "answer/0", [0.5]),
        ([{"verdict": "good", "speed": "20.5"}], "answer/speed", [20.5]),
    ],
)
def test_digits_among_texts_stay_text(logged, key, read):
    assert [value for _, value in series(read_one(write_answers(logged)), key)] == read


@pytest.mark.parametrize("form", ["zip", "gztar"])
def test_an_archive_loses_only_its_extension(form):
    archive = shutil.make_archive("qwen2.5-7b-sft", form, write_state("out", attempt(0, 50)))
    assert read_one(archive).name == "qwen2.5-7b-sft"


def test_no_run_is_called_none():
    assert read_one(write_events("setfit/runs/a", attempt(0, 50), run_name="None")).name == "out"


def export_as_earlier_releases(sources, to=TO, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_file, "LLAMA_FACTORY_NAMES", {})
        patch.setattr(normalize, "_is_words", lambda value: False)
        patch.setattr(tokens, "agree", lambda *values: False)
        assert statuses(exporters.export(sources, to=to, **options)) == ["created"]


@pytest.mark.parametrize(
    "write", [write_rounded_token_counts, write_llama_factory_log, lambda: write_answers(["6", "No idea.", "7", "0.1"])]
)
def test_a_run_that_was_misread_verifies_and_is_not_doubled(write):
    sources = write()
    export_as_earlier_releases(sources)
    assert statuses(exporters.verify(sources, to=TO)) == ["verified"]
    assert [exporters.export(sources, to=TO)[0].status for _ in range(2)] == ["unchanged"] * 2
    assert statuses(exporters.verify(sources, to=TO)) == ["verified"]


def test_a_log_that_was_misread_can_grow():
    export_as_earlier_releases(write_llama_factory_log(50))
    assert statuses(exporters.export("out/trainer_log.jsonl", to=TO)) == ["unchanged"]
    log = write_llama_factory_log(100)
    assert statuses(exporters.export(log, to=TO) + exporters.verify(log, to=TO)) == ["appended", "verified"]


def test_an_offline_run_that_was_misread_is_unchanged(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    log = write_llama_factory_log()
    export_as_earlier_releases(log, to="wandb")
    assert statuses(exporters.export(log, to="wandb")) == ["unchanged"]


def test_a_run_that_had_a_wrong_name_is_found():
    archive = shutil.make_archive("qwen2.5-7b-sft", "zip", write_state("out", attempt(0, 50)))
    exporters.export(archive, to=TO, name="qwen2")
    assert statuses(exporters.export(archive, to=TO)) == ["unchanged"]
