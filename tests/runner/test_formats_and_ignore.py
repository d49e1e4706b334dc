"""Groups and tags that follow the folders, and paths that a search leaves out."""

import pytest
from helpers import history, noticed, read_one, save, statuses, write

import exporters


def test_groups_and_tags_follow_each_run(tensorboard):
    save("team/ada/sft", history(3))
    write(save("team/bo/dpo", history(3, parts_at=1)).parent / "config.json", {"beta": 0.1})
    formats = {"kind": "{folder}", "beta": "{beta|none}", "optional": "{beta|}"}
    for status in ("created", "unchanged"):
        assert statuses(tensorboard.export("team", group_format="{parent}", tag_formats=formats)) == [status] * 2
    assert {name: run.tags for name, run in tensorboard.runs().items()} == {
        "ada/sft": {"group": "ada", "kind": "sft", "beta": "none"},
        "bo/dpo": {"group": "bo", "kind": "dpo", "beta": "0.1", "optional": "0.1"},
    }
    good, bad = tensorboard.export("team", tag_formats={"beta": "{beta}"})
    assert good.run == "bo/dpo" and good.ok and "write {beta|TEXT}" in bad.error


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("{seed|no seed}-{rate|x}", "no seed-0.001"),
        ("{seed:.0e|none}-{rate:.0e|none}", "none-1e-03"),
        ("{seed|none:.0e}-{rate|none:.0e}", "none-1e-03"),
        ("{rate:|>7}", "||0.001"),
        ("{a|b}", "barred"),
    ],
)
def test_a_field_may_have_a_fallback(text, name):
    assert read_one(save("run", history(3)), name_format=text, params={"rate": 0.001, "a|b": "barred"}).name == name


def test_a_literal_that_looks_like_a_format_gets_a_notice(tensorboard):
    source = save("run", history(3))
    [result] = tensorboard.export(source, group="{parent}", tags={"lr": "{lr:.0e}"}, project="{folder}")
    assert all(noticed(result, f"{flag} is taken as it is") for flag in ("--group", "--tag", "--project"))
    assert not noticed(tensorboard.export(source, tags={"json": '{"a": 1}'})[0], "taken as it is")


@pytest.mark.parametrize(
    "options", [{"group": "a", "group_format": "b"}, {"tags": {"a": ""}, "tag_formats": {"a": ""}}]
)
def test_a_text_and_a_format_for_one_thing_is_wrong_usage(options):
    with pytest.raises(exporters.UsageError, match="both a text and a format"):
        exporters.export("run", **options)


@pytest.mark.parametrize("pattern", ["broken", "bo/broken", "team/bo/broken/", "./team/bo/*", "*/broken/*.json"])
def test_an_ignored_path_is_not_read(pattern):
    save("team/ada/run", history(3))
    write("team/bo/broken/trainer_state.json", "{")
    assert [each.ok for each in exporters.export("team", dry_run=True)] == [True, False]
    assert statuses(exporters.export("team", ignore=pattern)) == ["created"]


@pytest.mark.parametrize("pattern", ["broken", "bo", "bo/broken", "team/bo/", "*/broken", "*/broken/*.json"])
@pytest.mark.parametrize("source", ["team/*", "./team/*/*", "team/**/trainer_state.json"])
def test_an_ignored_path_is_not_read_though_a_glob_matches_it(source, pattern):
    save("team/ada/run", history(3))
    write("team/bo/broken/trainer_state.json", "{")
    assert not all(each.ok for each in exporters.export(source, dry_run=True))
    assert statuses(exporters.export(source, ignore=pattern)) == ["created"]


@pytest.mark.parametrize("source", ["runs", "runs/*"])
def test_a_folder_that_was_named_is_read_whatever_is_ignored(source):
    save("runs/a", history(3))
    assert statuses(exporters.export(source, ignore="runs")) == ["created"]


def test_an_ignored_side_file_is_not_read():
    write(save("team/run", history(3)).parent / "config.json", {"n_layer": 2})
    assert "n_layer" not in read_one("team", ignore="config.json").params
