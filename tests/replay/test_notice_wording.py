"""Notices name the true cause, and say a thing once."""

from helpers import history, noticed, save, write
from trainer_files import attempt, write_console, write_state

import exporters


def test_a_name_inside_another_run_names_that_run(tensorboard):
    tensorboard.export(save("one", history(4)), name="a")
    [inside] = tensorboard.export(save("two", history(4, parts_at=1)), name="a/b")
    assert "named a_b, since a is there already, and a/b would lie inside it" in inside.notices


def test_a_changed_tag_is_said_once(tensorboard):
    tensorboard.export(save("run", history(4)), tags={"team": "a"})
    [again] = tensorboard.export("run", tags={"team": "b", "new": "c"})
    assert again.notices == ("changed the tag team", "added or updated new")


def test_a_narrower_filter_says_that_the_metric_stays(tensorboard):
    source = save("run", [each | {"noise": 1.0} for each in history(4)])
    tensorboard.export(source)
    [narrower] = tensorboard.export(source, exclude="noise")
    assert noticed(narrower, "what the tracker has of noise stays there; --replace removes it")
    assert noticed(tensorboard.export(source, rename="noise=signal", include="*")[0], "has of noise stays there")
    for _ in range(2):
        [without] = tensorboard.export(source, exclude="noise", project="other")
        assert noticed(without, "left out noise") and not noticed(without, "stays")


def test_a_source_with_other_digits_names_no_kind_of_file(tensorboard):
    tensorboard.export(write_console("job.out", attempt(0, 50), version=5))
    [exact] = tensorboard.export(write_state("out", attempt(0, 100)))
    assert exact.status == "appended" and noticed(exact, "from a file with more or fewer digits")


def test_a_text_file_is_told_how_to_be_read_as_console_output():
    [failed] = exporters.inspect(write("train.txt", "Loading the model\n"))
    assert failed.error.endswith("give it a name that ends in .log")


def test_inspect_mentions_trls_completions():
    save("out/checkpoint-4", history(4))
    assert not noticed(exporters.inspect("out")[0], "completions/")
    write("out/completions/completions_00004.parquet", "")
    assert noticed(exporters.inspect("out")[0], "completions/ is sent only with export --completions")
