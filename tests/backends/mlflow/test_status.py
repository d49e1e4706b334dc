"""A run's status in MLflow says how its training ended."""

import threading

from helpers import history, save, statuses

import exporters


def saved(step, planned=40):
    return save("run", history(step), global_step=step, max_steps=planned)


def status(mlflow):
    return mlflow.only_run().raw.info.status


def test_a_run_is_killed_until_it_reaches_max_steps(mlflow):
    mlflow.export(saved(20))
    assert status(mlflow) == "KILLED"
    mlflow.export(saved(40))
    assert status(mlflow) == "FINISHED"
    assert statuses(mlflow.export(saved(20))) == ["unchanged"] and status(mlflow) == "FINISHED"


def test_a_run_whose_end_is_unknown_is_finished(mlflow):
    [result] = mlflow.export(saved(20, planned=0))
    assert (result.finished, status(mlflow)) == (False, "FINISHED")


def test_a_run_is_running_until_its_watch_ends(mlflow):
    stop = threading.Event()
    batches = iter(exporters.watch(saved(20), stop=stop, **mlflow.destination))
    assert statuses(next(batches)) == ["created"] and status(mlflow) == "RUNNING"
    stop.set()
    assert not list(batches) and status(mlflow) == "KILLED"


def test_a_rerun_corrects_the_status_unless_a_person_marked_the_run_as_failed(mlflow):
    [result] = mlflow.export(saved(20))
    for held, expected in ("FINISHED", "KILLED"), ("RUNNING", "KILLED"), ("FAILED", "FAILED"):
        mlflow.client.update_run(result.run_id, held)
        assert statuses(mlflow.export("run")) == ["unchanged"] and status(mlflow) == expected
