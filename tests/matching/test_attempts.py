"""A training is a chain of attempts, and a later one overrides the earlier ones from its first step."""

from helpers import series, statuses
from trainer_files import (
    DAY,
    START,
    approximate_curve,
    attempt,
    curve,
    days_late,
    summary,
    unrelated,
    write_console,
    write_events,
    write_state,
)

import exporters


def assert_exported_as_one_run(tensorboard, sources, history):
    assert statuses(tensorboard.export(sources)) == ["created"]
    assert tensorboard.only_run().series["train/loss"] == approximate_curve(history, "loss")


def test_a_preempted_job_whose_last_steps_were_trained_again(tensorboard):
    first, second = attempt(0, 70), attempt(50, 100, variant=1) + summary(100)
    write_state("out", first[:5] + second)
    outputs = [write_console("slurm-1.out", first), write_console("slurm-2.out", second)]
    assert_exported_as_one_run(tensorboard, ["out", *outputs], first[:5] + second)


def test_a_job_that_begins_after_the_last_checkpoint(tensorboard):
    write_state("out/checkpoint-50", attempt(0, 50))
    outputs = [write_console("slurm-1.out", attempt(0, 50)), write_console("slurm-2.out", attempt(50, 90))]
    assert_exported_as_one_run(tensorboard, ["out", *outputs], attempt(0, 90))


def test_two_resumes_from_one_checkpoint(tensorboard):
    attempts = [attempt(0, 50), attempt(50, 80, variant=1), attempt(50, 100, variant=2) + summary(100)]
    files = [write_events(f"out/runs/{number}", each, START + number * DAY) for number, each in enumerate(attempts)]
    assert_exported_as_one_run(tensorboard, files, attempts[0] + attempts[2])


def test_a_last_job_with_one_entry(tensorboard):
    first, second = attempt(0, 90), attempt(90, 100) + summary(100)
    write_state("out/checkpoint-100", first + second[:1])
    files = [write_events("out/runs/a", first), write_events("out/runs/b", second, START + DAY)]
    assert_exported_as_one_run(tensorboard, ["out", *files], first + second)


def test_a_run_from_console_output_is_dated_by_its_event_file():
    write_state("all/other", attempt(0, 30, variant=99), output_dir="other")
    write_events("all/out/runs/a", attempt(0, 70))
    runs = exporters.read(["all", write_console("slurm-1.out", attempt(0, 70))])
    assert days_late(run for run in runs if len(series(run, "loss")) == 7) == [0]


# After a pruned trial, a hyper-parameter search logs the next one to the same event file.
PRUNED_TRIAL, WHOLE_TRIAL = attempt(0, 50, unrelated(1)), attempt(0, 100, unrelated(2))


def test_two_trials_in_one_event_file_are_two_runs():
    runs = exporters.read(write_events("out/runs/a", PRUNED_TRIAL + WHOLE_TRIAL + summary(100)))
    curves = sorted((series(run, "loss") for run in runs), key=len)
    assert curves == [approximate_curve(trial, "loss") for trial in (PRUNED_TRIAL, WHOLE_TRIAL)]


def test_one_event_file_dates_two_trials():
    write_events("out/runs/a", PRUNED_TRIAL + WHOLE_TRIAL + summary(100))
    write_state("out/run-0/checkpoint-50", PRUNED_TRIAL)
    write_state("out/run-1/checkpoint-100", WHOLE_TRIAL)
    assert days_late(exporters.read("out")) == [0, 0]


def test_event_files_join_across_the_steps_that_a_dead_logger_lost():
    first, second = attempt(0, 20), attempt(50, 100) + summary(100)
    [run] = exporters.read([write_events("out/runs/a", first), write_events("out/runs/b", second, START + DAY)])
    assert series(run, "loss") == approximate_curve(first + second, "loss")
    assert "no file has its entries between steps 20 and 60" in run.notices


def test_a_job_that_fits_two_trainings_joins_neither_and_says_so():
    for number in (1, 2):
        write_state(f"all/{number}/checkpoint-50", attempt(0, 50, unrelated(number)))
    *_, alone = exporters.read(["all", write_console("slurm/job.out", attempt(50, 90))])
    assert series(alone, "loss") == curve(attempt(50, 90), "loss")
    assert any("fits several trainings" in notice and "all/2" in notice for notice in alone.notices)


def test_a_found_file_that_shows_too_little_is_left_out_with_the_reason():
    write_state("all/out", attempt(0, 90))
    write_events("all/tb", attempt(0, 90), output_dir="elsewhere")
    [run] = exporters.read("all")
    assert run.dating == "estimated" and any("another output_dir" in notice for notice in run.notices)


def test_states_that_finished_in_two_folders_are_two_trainings():
    for number in (1, 2):
        write_state(f"all/{number}", attempt(0, 100) + summary(100, 60.5 + number), output_dir=str(number))
    for expected in ("created", "unchanged"):
        assert [each.status for each in exporters.export("all")] == [expected] * 2


def test_a_resume_goes_to_the_training_in_its_folder_that_has_its_arguments():
    files = [
        write_events("out/runs/a", attempt(0, 50), neftune_noise_alpha=None),
        write_events("out/runs/b", attempt(0, 50, unrelated(1)), START + 9000, neftune_noise_alpha=5),
        write_events("out/runs/c", attempt(50, 90), START + 18000, neftune_noise_alpha=None),
    ]
    assert sorted(run.results["final_step"] for run in exporters.read(files)) == [50, 90]


def test_console_output_that_fits_two_trainings_follows_its_jobs_event_file():
    write_state("all/one/checkpoint-50", attempt(0, 50), output_dir="one")
    write_state("all/two/checkpoint-50", attempt(0, 50, unrelated(1)), output_dir="two")
    write_events("all/one/runs/second", attempt(50, 90), output_dir="one")
    runs = exporters.read(["all", write_console("slurm/job.out", attempt(50, 90))])
    assert [(run.name, run.results["final_step"]) for run in runs] == [("one", 90), ("two", 50)]
