"""The signatures of the Python API, and what it makes of each argument."""

import dataclasses
import inspect
import multiprocessing
import os
import pydoc
import typing
from datetime import datetime, timezone
from pathlib import Path

import numpy
import pytest
from helpers import TOKEN, history, read_one, save, statuses

import exporters
from exporters.cli.commands import main
from exporters.options import Options

FUNCTIONS = [exporters.read, exporters.inspect, exporters.export, exporters.verify, exporters.watch]


@pytest.fixture(autouse=True)
def run():
    save("run", history(3))


def keywords(function):
    return {
        name: each for name, each in inspect.signature(function).parameters.items() if each.kind == each.KEYWORD_ONLY
    }


@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_keyword_is_spelled_out_documented_and_has_one_default(function):
    assert all(each.kind != each.VAR_KEYWORD for each in inspect.signature(function).parameters.values())
    assert "return" in typing.get_type_hints(function)
    for name, keyword in keywords(function).items():
        assert f" {name}: " in function.__doc__ + exporters.export.__doc__
        assert Options.checked({name: keyword.default}) == Options()


def test_the_functions_share_their_keywords():
    read, inspected, export, verify, watch = map(keywords, FUNCTIONS)
    ranking = {"metrics", "sort", "descending", "at"}
    assert inspected.keys() - read.keys() == {"require", "baseline", "ci", *ranking}
    assert read.keys() < inspected.keys() - ranking - {"ci"} < verify.keys() < export.keys()
    assert watch.keys() - export.keys() == {"stop", "interval"}
    assert all(watch[name] == each for some in (read, verify, export) for name, each in some.items())
    assert {each.name for each in dataclasses.fields(Options)} == {
        "sources",
        "to",
        "output",
        "smooth",
        *watch,
        *ranking,
    }


@pytest.mark.parametrize("name", ["export", "verify", "inspect", "remove", "plot"])
def test_each_flag_is_a_keyword(name):
    flags = {each.name for each in main.commands[name].params if each.expose_value} - {
        "yes",
        "as_json",
        "as_csv",
        "history",
        "quiet",
        "debug",
        "watch",
    }
    assert flags <= inspect.signature(getattr(exporters, name)).parameters.keys()


@pytest.mark.parametrize("function", FUNCTIONS)
def test_an_unknown_keyword_is_wrong_usage(function):
    with pytest.raises(exporters.UsageError, match=r"unknown option: exlude; did you mean exclude\?"):
        function("run", exlude="loss")


def test_a_keyword_of_another_function_is_unknown():
    with pytest.raises(exporters.UsageError, match="unknown option: new_run"):
        exporters.verify("run", new_run=True)


@pytest.mark.parametrize("name", ["to", *keywords(exporters.watch)])
def test_every_keyword_checks_its_type(name):
    with pytest.raises(exporters.UsageError, match=name.replace("x_axis", "x-axis")):
        exporters.watch("run", **{name: object()})


@pytest.mark.parametrize("name", ["new_run", "dry_run", "verify", "salvage"])
@pytest.mark.parametrize("value", ["false", "", 2, [], numpy.array([1, 0])], ids=repr)
def test_a_flag_is_never_guessed(name, value):
    with pytest.raises(exporters.UsageError, match=f"{name} must be True or False"):
        exporters.export("run", **{name: value})
    assert os.listdir() == ["run"]


@pytest.mark.parametrize("value", [True, False, 1, 0, numpy.True_, numpy.False_, None], ids=repr)
def test_a_flag_may_be_0_or_1(value):
    assert statuses(exporters.export("run", dry_run=value)) == ["created"]
    assert os.path.exists("tensorboard") == (not value)


def test_values_that_make_no_sense_are_wrong_usage():
    cycle = {}
    cycle["self"] = cycle
    for wrong in ({"params": cycle}, {"options": {1: 2}}, {"jobs": 0}, {"timeout": 10**400}, {"timeout": numpy.nan}):
        with pytest.raises(exporters.UsageError):
            exporters.export("run", **wrong)


def test_a_wrong_value_is_not_repeated():
    with pytest.raises(exporters.UsageError) as raised:
        exporters.export("run", options=f"wandb.key={TOKEN}")
    assert TOKEN not in str(raised.value)


def test_experiment_is_another_word_for_project():
    [result] = exporters.export("run", experiment="sweep")
    assert Path(result.location).parent.name == "sweep"
    assert statuses(exporters.verify("run", project="sweep", experiment="sweep")) == ["verified"]
    with pytest.raises(exporters.UsageError, match="only one"):
        exporters.export("run", project="a", experiment="b")


def test_the_calls_of_the_first_release_still_work():
    start = datetime(2025, 3, 1, tzinfo=timezone.utc)
    [run] = exporters.read(source=Path("run"), include=iter(["loss"]), start_time=start, params={1: Path("a")})
    assert (set(run.metrics), run.start_ms, run.params["1"]) == ({"loss", "epoch"}, start.timestamp() * 1000, "a")
    assert exporters.inspect(sources=iter(["run"]), progress=False, name="")[0].entries == 3
    loose = {"tags": {"seed": 1}, "timeout": 5, "jobs": True, "project": ""}
    assert statuses(exporters.export(sources={"run"}, to=iter(["tensorboard"]), **loose)) == ["created"]
    stop = multiprocessing.Event()
    stop.set()
    assert list(map(statuses, exporters.watch("run", "tensorboard", stop=stop, interval=0))) == [["unchanged"]]


def test_a_filter_matches_a_name_that_looks_like_a_glob_and_names_an_idle_pattern_once():
    save("odd", [{"step": 1, "acc[0]": 0.5, "loss": 1.0}])
    run = read_one("odd", include=["acc[0]", "gone"], exclude="gone")
    assert list(run.metrics) == ["acc[0]"]
    assert run.notices[-2:] == ("no metric matches gone", "left out loss, as asked")


def test_none_is_the_default_tracker():
    assert [result.backend for result in exporters.export("run", to=None)] == ["tensorboard"]
    assert statuses(exporters.verify("run", None)) == ["verified"]


def test_help_shows_each_keyword_with_its_type_and_default():
    assert "timeout: float = 60.0" in pydoc.render_doc(exporters.export)
    assert "dry_run: bool = False" in pydoc.render_doc(exporters.ReplayCallback)
