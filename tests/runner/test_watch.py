"""Following a folder while training goes on."""

import os
import shutil
import signal
import threading
import time
from itertools import islice

import pytest
from helpers import history, losses, save, start, statuses, strict_results, write
from loopback import wait_for

import exporters
from exporters.reader import histories
from exporters.runner.watch import LatestResults


def test_a_growing_folder_ends_as_one_whole_run(tracker):
    def arrives(steps):
        wait_for(
            lambda: [run.series.get(tracker.name("loss")) for run in tracker.runs().values()] == [steps], pause=0.5
        )

    os.mkdir("run")
    process = start("export", "run", "--watch", "--json", *tracker.arguments)
    try:
        save("run/checkpoint-10", history(10))
        arrives(losses(history(10)))
        write("run/checkpoint-20/trainer_state.json", save("whole", history(20)).read_text()[:700])
        time.sleep(2.5)  # longer than one poll
        save("run/checkpoint-20", history(20))
        shutil.rmtree("run/checkpoint-10")
        arrives(losses(history(20)))
        save("run", history(30))
        arrives(losses(history(30)))
    finally:
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate()
    assert (process.returncode, len(strict_results(output))) == (0, 1), errors
    assert statuses(tracker.verify("run")) == ["verified"]


def test_an_unchanged_file_is_not_parsed_again(tensorboard, monkeypatch):
    parsed, load = [], histories.load_history
    monkeypatch.setattr(
        histories, "load_history", lambda place, **rest: parsed.append(place.label) or load(place, **rest)
    )
    save("run/checkpoint-1", history(1))
    stop = threading.Event()
    passes = exporters.watch("run", stop=stop, interval=0, **tensorboard.destination)
    assert statuses(next(passes)) == ["created"]
    save("run/checkpoint-2", history(2))
    stop.set()
    assert [statuses(results) for results in passes] == [["appended"]]
    assert parsed == ["run/checkpoint-1/trainer_state.json", "run/checkpoint-2/trainer_state.json"]


def test_a_new_run_that_fails_ends_the_watch_instead_of_going_on_with_the_old_copy(tensorboard):
    [first] = tensorboard.export(save("run", history(1)))
    write(f"{first.location}/trainer-replay.json", "damaged")
    passes = exporters.watch("run", interval=0, new_run=True, **tensorboard.destination)
    assert [results[0].status for results in islice(passes, 2)] == ["failed"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_what_was_written_just_before_the_signal_arrives(tensorboard, ending):
    save("run/checkpoint-1", history(1))
    process = start("export", "run", "--watch", *tensorboard.arguments)
    wait_for(tensorboard.runs)
    save("run", history(3))
    os.killpg(process.pid, ending)
    process.communicate()
    assert process.returncode == 0 and tensorboard.only_run().series["train/loss"] == losses(history(3))


def test_the_last_look_reports_an_error_however_young():
    stop = threading.Event()
    stop.set()
    assert list(map(statuses, exporters.watch("gone", stop=stop))) == [["failed: gone: no such file or folder"]]


def test_a_side_file_that_is_rewritten_is_read_again(tensorboard):
    save("run", history(2))
    write("run/all_results.json", {"eval_f1": 0.5})
    stop = threading.Event()
    passes = exporters.watch("run", stop=stop, interval=0, **tensorboard.destination)
    for more in ({"eval_recall": 0.25}, {"eval_recall": 0.25, "eval_accuracy": 0.75}):
        next(passes)
        write("run/all_results.json", {"eval_f1": 0.5, **more})
    stop.set()
    assert list(map(statuses, passes)) == [["appended"]]
    series = tensorboard.only_run().series
    assert [series[f"eval/{key}"] for key in ("f1", "recall", "accuracy")] == [[(2, 0.5)], [(2, 0.25)], [(2, 0.75)]]


@pytest.mark.parametrize(
    ("searched", "is_mended"), [("run1", False), ("run10", True), ("./run10/", True), ("run*", True), ("ru", False)]
)
@pytest.mark.parametrize("spelled", [str, os.path.abspath])
def test_a_run_makes_good_only_the_source_that_it_was_found_in(searched, is_mended, spelled):
    latest = LatestResults()
    latest.update([exporters.Result(None, spelled(searched), "tensorboard", "failed")])
    latest.update([exporters.Result("run10", "run10/checkpoint-1/trainer_state.json", "tensorboard", "created")])
    assert all(result.ok for result in latest.results) == is_mended


def test_a_run_that_recovers_is_no_failure_though_the_tracker_has_another_name_for_it(tensorboard):
    tensorboard.export(save("other/run", [{"step": 1, "loss": 77.0}]))
    entries = [{"step": step, "loss": 3.0 / step} for step in range(1, 5)]
    save("run/checkpoint-2", entries[:2])
    stop, latest = threading.Event(), LatestResults()
    passes = exporters.watch("run", stop=stop, interval=0, require="loss<1", **tensorboard.destination)
    latest.update(next(passes))
    assert [(each.run, each.status) for each in latest.results] == [("run", "failed")]
    save("run/checkpoint-4", entries)
    stop.set()
    latest.update(next(passes))
    assert [(each.run, each.status) for each in latest.results] == [("run-step-4", "created")]


def test_a_failure_is_not_made_good_by_another_run_that_the_tracker_has_under_its_name(tensorboard):
    tensorboard.export(save("runs/good", [{"step": 1, "loss": 0.5}]), name="bad")
    save("runs/bad", [{"step": 1, "loss": 7.0}])
    latest = LatestResults()
    latest.update(tensorboard.export("runs", require="loss<1"))
    assert sorted(each.status for each in latest.results) == ["failed", "unchanged"]
