"""The files of an output folder stay with its run when another source joins it."""

from helpers import read_one, series, write
from trainer_files import attempt, write_events, write_state


def test_an_event_file_does_not_hide_the_results_and_config_in_the_output_folder():
    write_state("out/checkpoint-100", attempt(0, 100))
    write("out/all_results.json", {"epoch": 1.0, "test_accuracy": 0.91})
    write("out/config.json", {"model_type": "gpt2"})
    write_events("out/runs/a", attempt(0, 100))
    run = read_one("out")
    assert (series(run, "test_accuracy"), run.params.get("model_type")) == ([(100, 0.91)], "gpt2")
