"""eval_results.json and its like, where there is no all_results.json."""

from helpers import history, noticed, read_one, save, series, statuses, write

from exporters.reader.sources.locations import Location

EVAL, TEST, PREDICT = {"epoch": 4 / 64, "eval_loss": 0.5}, {"test_f1": 0.25}, {"predict_bleu": 8.0}


def test_they_become_points_that_all_results_does_not_double(tensorboard):
    save("out/checkpoint-4", history(4), max_steps=4)
    for split, results in {"eval": EVAL, "test": TEST, "predict": PREDICT}.items():
        write(f"out/{split}_results.json", results)
    run = read_one("out")
    assert [series(run, key) for key in ("eval_loss", "test_f1", "predict_bleu")] == [[(4, 0.5)], [(4, 0.25)], [(4, 8)]]
    assert statuses(tensorboard.export("out")) == ["created"]
    write("out/all_results.json", EVAL | TEST | PREDICT)
    assert statuses([*tensorboard.export("out"), *tensorboard.verify("out")]) == ["unchanged", "verified"]


def test_all_results_wins_wherever_it_lies():
    save("out/checkpoint-4", history(4))
    write("out/checkpoint-4/test_results.json", TEST)
    write("out/all_results.json", EVAL)
    assert set(read_one("out").metrics) == {"loss", "epoch", "eval_loss"}


def test_each_file_is_judged_by_itself():
    save("out", history(4))
    write("out/eval_results.json", EVAL | {"epoch": 0.01})
    write("out/test_results.json", TEST)
    write("out/predict_results.json", {"answers": ["another", "tool"]})
    run = read_one("out")
    assert set(run.metrics) == {"loss", "epoch", "test_f1"}
    assert noticed(run, "left out eval_results.json") and noticed(run, "none of a Trainer's metrics")


def test_a_listed_folder_is_asked_for_no_absent_file(monkeypatch):
    save("out/checkpoint-4", history(4))
    write("out/eval_results.json", EVAL)
    asked, version = set(), Location.version
    monkeypatch.setattr(Location, "version", lambda location: asked.add(location.name) or version(location))
    assert series(read_one("out"), "eval_loss") == [(4, 0.5)]
    assert asked == {"trainer_state.json", "eval_results.json"}
