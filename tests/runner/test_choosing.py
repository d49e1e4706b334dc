"""Choosing runs, naming them and grouping them."""

import os

import pytest
from helpers import TOKEN, history, noticed, save, statuses, write
from loopback import FileServer

import exporters


def names(source="sweep", **options):
    return [run.name for run in exporters.read(source, **options)]


def unrelated(steps, seed):
    return [entry | {"loss": entry["loss"] + seed} for entry in history(steps)]


@pytest.fixture
def sweep():
    for seed, (name, planned, ended) in enumerate([("a", 4, 1.6e9), ("b[0]", 9, 1.7e9), ("c", 4, 1.7e9)]):
        params = {"lr": 0.001, "seed": seed, "lora.r": 8, "opt": {"beta": 0.9}, "hub_token": TOKEN, "note": TOKEN}
        params |= {"rank": 2} if name == "c" else {}
        path = save(f"sweep/{name}", unrelated(4, seed), max_steps=planned, trial_params=params)
        os.utime(path, (ended, ended))


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ({"select": ["a", "c*"]}, ["a", "c"]),
        ({"select": "b[0]"}, ["b[0]"]),
        ({"select": "*", "skip": "b*"}, ["a", "c"]),
        ({"since": "2023-01-01"}, ["b[0]", "c"]),
        ({"since": "2023-01-01", "skip_unfinished": True}, ["c"]),
        ({"skip": "a", "name": "x"}, ["x-b[0]", "x-c"]),
        ({"select": "a", "name": "{x}"}, ["{x}"]),
        ({"select": "c", "name_format": "{rank}"}, ["2"]),
        ({"select": "c", "name_format": "same"}, ["same-seed-2"]),
    ],
)
def test_choosing(sweep, options, chosen):
    assert names(**options) == chosen
    assert [each.run for each in exporters.inspect("sweep", **options)] == chosen
    assert [each.run for each in exporters.export("sweep", **options)] == chosen
    assert statuses(exporters.verify("sweep", **options)) == ["verified"] * len(chosen)


def test_what_concerns_no_run_is_still_said(sweep, caplog):
    write("sweep/empty/training_args.bin", b"")
    write("sweep/empty/config.json", {})
    [result] = exporters.export("sweep", select=["c", "typo"])
    assert noticed(result, "empty") and noticed(result, "no run matches --select typo")
    assert exporters.export("sweep", since="2100-01-01") == []
    assert "no run was chosen, of 3 runs found" in caplog.text and "empty" in caplog.text
    [result] = exporters.verify("sweep", select="typo")
    assert result.error == "--select typo: no run has such a name; there are a, b[0], c"


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("{parent}/{folder}-{name}-{step:03}", "sweep/a-a-004"),
        ("{date} {date:%y%m}", "2020-09-13 2009"),
        ("{{{lr:.0e}}} {lora.r} {opt.beta} {given}", "{1e-03} 8 0.9 yes"),
        ("{note:.12}", "***"),
    ],
)
def test_name_formats(sweep, text, name):
    assert names("sweep/a", name_format=text, params={"given": "yes"}) == [name]


@pytest.mark.parametrize("text", ["{", "{}", "{name[0]}", "{name!r}", "{step:999999999}", "{step:{seed}}"])
def test_a_format_is_only_data(text):
    with pytest.raises(exporters.UsageError, match="name format"):
        exporters.read("sweep", name_format=text)


@pytest.mark.parametrize("field", ["name.__class__", "hub_token", "name:d"])
def test_a_field_that_cannot_be_given_is_named(sweep, field):
    with pytest.raises(exporters.SourceError, match=field):
        names(name_format=f"{{{field}}}")


def test_the_password_of_a_url_reaches_no_name():
    save(".", history(3))
    with FileServer() as server:
        host = server.url.removeprefix("http://")
        source = f"http://me:hunter22@{host}/trainer_state.json"
        assert names(source) == names(source, name_format="{folder}") == [host]


def test_a_lacking_field_fails_only_its_run(sweep):
    created, *failed = exporters.export("sweep", name_format="r{rank}")
    assert (created.run, created.status) == ("r2", "created")
    assert ["it has no rank" in each.error for each in failed] == [True, True]


def test_sources_that_clash_differ_readably_and_say_so_once():
    save("out/checkpoint-3", unrelated(3, 0))
    save("out/checkpoint-4", unrelated(5, 1))
    save("out/checkpoint-5", unrelated(5, 2))
    expected = ["out-step-3", "out-step-5-loss-2.948", "out-step-5-loss-3.948"]
    assert names("out") == names("out", select="out") == expected
    assert names("out", select="out-step-3") == ["out-step-3"]
    results = exporters.export("out", x_axis="epoch")
    assert all(noticed(each, "several runs are called out, so each is named with a suffix") for each in results)
    assert sorted(os.listdir("tensorboard")) == sorted([*expected, *(f"{name}-by-epoch" for name in expected)])
    save("out/checkpoint-3", unrelated(4, 0))
    results = exporters.export("out")
    assert statuses(results) == ["appended", "unchanged", "unchanged"]
    assert not any(noticed(each, "named") for each in results)
    assert len(os.listdir("tensorboard")) == 6


def test_the_checksum_names_of_the_first_release_need_no_notice():
    save("out/checkpoint-3", unrelated(3, 0))
    save("out/checkpoint-5", unrelated(5, 1))
    for run in exporters.read("out"):
        exporters.export(run.source, name=f"out-{run.name_checksum}")
    results = exporters.export("out")
    assert statuses(results) == ["unchanged"] * 2 and not any(noticed(each, "named") for each in results)


def test_a_name_that_the_tracker_has_or_cannot_take():
    def export(seed, **options):
        [result] = exporters.export(save(f"{seed}/out", unrelated(3, seed)), **options)
        assert noticed(result, f"named {result.run}, since") == (result.run != "out")
        return result.run

    assert [export(0), export(1), export(0, new_run=True)] == ["out", "out-step-3", "out-copy-2"]
    assert len(export(2)) == len("out-123abc")
    assert export(3, name="a:b") == "a_b"


def test_the_group_is_a_tag(mlflow):
    save("run", history(3))
    [result] = mlflow.export("run", group="march")
    assert mlflow.client.get_run(result.run_id).data.tags["group"] == "march"
    with pytest.raises(exporters.UsageError, match="group"):
        mlflow.export("run", group="march", tags={"group": "april"})


def test_wandb_has_groups_of_its_own(wandb):
    def held():
        [run] = [run for run in wandb.server.runs.values() if run.project == wandb.project]
        return run.fields["groupName"], run.fields["tags"]

    save("run", history(3))
    assert statuses(wandb.export("run", group="m" * 70, tags={"a": "b"})) == ["created"]
    assert held() == ("m" * 70, ["a=b"])
    [result] = wandb.export("run", group="april")
    assert result.ok and noticed(result, "W&B group")
    assert held() == ("april", ["a=b"])
