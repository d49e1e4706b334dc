"""Logs: which run they belong to, which of their lines count, and what else lies under their name."""

import json

import pytest
from helpers import history, losses, noticed, read_one, save, save_log, series, statuses, write

import exporters
from exporters.precision import EXACT

BRANCH = history(6, parts_at=3)


def write_log(folder, *lines, total=8, name="trainer_log.jsonl"):
    spelled = ({"current_steps": step, "total_steps": total, "elapsed_time": "0:00:01"} | rest for step, rest in lines)
    return write(f"{folder}/{name}", "".join(json.dumps(line) + "\n" for line in spelled))


def curves(source):
    return sorted(series(run, "loss") for run in exporters.read(source))


def test_a_log_that_holds_a_retraining_is_its_last_branch():
    run = read_one(save_log("resumed", history(5) + BRANCH[2:]))
    assert series(run, "loss") == losses(BRANCH) and noticed(run, "left out 3 lines")
    assert run.fingerprint == read_one(save_log("straight", BRANCH)).fingerprint


@pytest.mark.parametrize(
    ("steps", "kept"),
    [([1, 2, 2], [0, 2]), ([1, 2, 3, 4, 3, 4, 2], [0, 6]), ([1, 2, 3, 2, 3, 4, 4], [0, 3, 4, 6]), ([1, 2, 1], [2])],
)
def test_each_restart_abandons_the_steps_from_its_own_on(steps, kept):
    run = read_one(write_log("run", *((step, {"loss": line}) for line, step in enumerate(steps))))
    assert series(run, "loss") == [(steps[line], line) for line in kept]


def test_evaluations_and_summaries_go_with_their_branch():
    first = [(2, {"loss": 4}), (2, {"eval_loss": 4}), (3, {"eval_loss": 3}), (4, {"loss": 2}), (4, {"train_loss": 3})]
    run = read_one(write_log("run", *first, (3, {"eval_loss": 3.5}), (4, {"loss": 2.5})))
    assert series(run, "eval_loss") == [(2, 4), (3, 3.5)]
    assert "train_loss" not in run.metrics and not run.finished


def test_the_lines_of_a_step_that_was_trained_again_are_not_taken_for_another_ranks():
    evaluation = (2, {"eval_accuracy": 1})
    run = read_one(write_log("run", (2, {"loss": 4}), evaluation, (2, {"loss": 3}), (2, {"loss": 3}), evaluation))
    assert [entry.metrics for entry in run.entries] == [{"loss": 3}, {"eval_accuracy": 1}]


def test_an_evaluation_job_in_the_same_log_abandons_nothing():
    run = read_one(write_log("run", (1, {"loss": 3}), (2, {"loss": 2}), (0, {"eval_loss": 1}), (3, {"loss": 1})))
    assert (series(run, "loss"), series(run, "eval_loss")) == ([(1, 3), (2, 2), (3, 1)], [(0, 1)])


def test_a_log_continues_only_the_state_of_its_last_branch():
    save("run/checkpoint-2", history(2))
    save("run", history(4))
    save("run/checkpoint-3", BRANCH[:3])
    save_log("run", history(4) + BRANCH[2:])
    assert curves("run") == [losses(history(4)), losses(BRANCH)]


def test_a_retraining_with_no_checkpoint_yet_is_not_joined_to_the_old_branch():
    save("run/checkpoint-4", history(4))
    save_log("run", history(4) + BRANCH[2:])
    assert curves("run") == [losses(history(4)), losses(BRANCH)]


@pytest.mark.parametrize("last", [4, 7])
def test_a_resume_into_another_folder_is_one_run(last):
    save("runs/a/checkpoint-3", history(3))
    save_log("runs/a", history(3))
    save("runs/b/checkpoint-4", history(4))
    save_log("runs/b", history(last)[3:])
    run = read_one("runs")
    assert series(run, "loss") == losses(history(last))
    assert [entry.time_ms - run.start_ms for entry in run.entries] == [10_000 * step for step in range(1, last + 1)]


def test_two_logs_that_part_ways_after_one_checkpoint_are_two_runs():
    for folder, entries in (("a", history(5)), ("b", BRANCH)):
        save(f"runs/{folder}/checkpoint-2", history(2))
        save_log(f"runs/{folder}", entries)
    assert curves("runs") == [losses(history(5)), losses(BRANCH)]


@pytest.mark.parametrize("save_longer", [save, save_log])
@pytest.mark.parametrize(("shared", "runs"), [(1, 2), (2, 1)])
def test_shared_losses_outweigh_the_spelling_of_the_base_model(save_longer, shared, runs):
    save("runs/a", history(shared))
    write("runs/a/adapter_config.json", {"base_model_name_or_path": "/models/small"})
    save_longer("runs/b", history(4))
    write("runs/b/adapter_config.json", {"base_model_name_or_path": "lab/small"})
    assert len(exporters.read("runs")) == runs


@pytest.mark.parametrize("summary", [{}, {"train_loss": 0.33333333}])
@pytest.mark.parametrize("with_checkpoint", [False, True])
def test_a_log_keeps_the_results_that_its_summary_lacks_or_rounds(summary, with_checkpoint):
    trained = {"loss": 0.5, "epoch": 1.0}
    write_log("run", (1, trained), (2, trained), (2, {"epoch": 1.0} | summary), total=2)
    if with_checkpoint:
        save("run/checkpoint-2", [{"step": 1} | trained, {"step": 2} | trained])
    write("run/all_results.json", {"epoch": 1.0, "train_loss": 1 / 3, "eval_accuracy": 0.5})
    run = read_one("run")
    assert series(run, "eval_accuracy") == [(2, 0.5)]
    assert series(run, "train_loss") == [(2, summary.get("train_loss", 1 / 3))]


def test_a_summary_without_values_is_known_by_its_step_however_that_is_written():
    run = read_one(write_log("run", (1.0, {"loss": 1}), (2.0, {"epoch": 1}), total=2.0))
    assert [entry.summary for entry in run.entries] == [False, True]


def test_a_log_that_is_cut_inside_a_character_keeps_its_whole_lines():
    log = save_log("run", history(2))
    log.write_bytes(log.read_bytes() + '{"current_steps": 3, "note": "损'.encode()[:-1])
    run = read_one(log)
    assert series(run, "loss") == losses(history(2)) and noticed(run, "cut short")


def test_entries_without_a_value_make_no_run():
    write_log("runs/prediction", (5, {}), (10, {}), total=10)
    save("runs/state", [{"step": 1}, {"step": 2, "loss": None}])
    assert statuses(exporters.export("runs")) == ["skipped", "skipped"]


def test_a_prediction_job_adds_no_steps_to_the_training_in_its_log():
    run = read_one(write_log("run", (1, {"loss": 2}), (5, {}), (8, {})))
    assert (run.results["final_step"], run.finished) == (1, False)


@pytest.mark.parametrize("content", ['{"event": "up"}\n{"event": "down"}\n', '{"event": "up"}', "INFO up\n", ""])
def test_another_programs_log_is_passed_over_unless_it_is_all_there_is(content):
    save("project/run", history(2))
    other = write("project/server/logging.jsonl", content)
    assert series(read_one("project"), "loss") == losses(history(2))
    for source in (other, other.parent):
        with pytest.raises(exporters.SourceError, match=r"nothing of a training|it is empty"):
            exporters.read(source)


@pytest.mark.parametrize("content", ['{"loss": 1, "tick": 1}\n' * 2, "version https://git-lfs", "\0" * 8])
def test_a_log_that_may_be_a_trainings_is_not_passed_over(content):
    save("project/run", history(2))
    write("project/other/logging.jsonl", content)
    with pytest.raises(exporters.SourceError, match=r"logging\.jsonl"):
        exporters.read("project")


def test_a_log_of_nonsense_beside_a_run_is_mentioned():
    save("run", history(2))
    write("run/trainer_log.jsonl", "nonsense")
    assert noticed(read_one("run"), "trainer_log.jsonl")


def test_a_logs_entry_without_a_count_is_not_on_the_token_axis():
    save("run/checkpoint-2", [{"step": 1, "loss": 3, "total_tokens": 10}, {"step": 2, "eval_loss": 3}])
    counted = [(4, {"loss": 1, "total_tokens": 40}), (4, {"eval_loss": 1})]
    write_log("run", (1, {"loss": 3}), (3, {"loss": 2}), *counted, (5, {"eval_loss": 1}))
    assert series(read_one("run"), "tokens_seen") == [(1, 10), (2, 10), (4, 40), (4, 40)]


def test_a_run_is_exact_as_far_as_its_state_file_goes():
    log = save_log("run", history(4))
    assert read_one(log).precision.is_rounded_at(0)
    save("run/checkpoint-2", history(2))
    assert [read_one("run").precision.is_rounded_at(step) for step in (2, 3)] == [False, True]
    save("run/checkpoint-4", history(4))
    assert read_one("run").precision == EXACT
