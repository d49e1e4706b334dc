"""W&B gets no row twice, whatever the order of offline exports, online exports and syncs."""

import math
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import history, losses, noticed, save, statuses

import exporters

SEQUENCES = int(os.environ.get("TRAINER_REPLAY_TEST_SEQUENCES", "2"))


@pytest.fixture
def export(wandb, monkeypatch):
    def export(steps, mode="online", **options):
        with monkeypatch.context() as patch:
            patch.setenv("WANDB_MODE", mode)
            [result] = wandb.export(save("run", history(steps), max_steps=1000), **options)
        return result

    return export


def sync(folder="wandb"):
    """Starts the SDK only if it would find something to do."""
    if any(not path.with_suffix(".wandb.synced").exists() for path in Path(folder).glob("offline-run-*/*.wandb")):
        subprocess.run(["wandb", "sync", *Path(folder).glob("offline-run-*")], check=True, capture_output=True)


def assert_each_row_once(wandb, steps):
    [run] = wandb.server.runs.values()
    assert [(row["train/global_step"], row["train/loss"]) for row in run.rows] == losses(history(steps))
    assert [row["_step"] for row in run.rows] == list(range(steps))


@pytest.mark.parametrize("seed", range(SEQUENCES))
def test_random_sequences(wandb, export, seed):
    chance, steps, played = random.Random(seed), 2, []
    for action in chance.choices(["offline", "online", "sync", "lag"], [4, 2, 2, 1], k=6):
        steps += chance.choice([0, 1, 3])
        played.append((action, steps))
        if action == "sync":
            sync()
        elif action == "lag":
            wandb.server.lag = math.inf
            result = export(steps, timeout=3)
            wandb.server.lag = 0
            assert result.ok or "did not store" in result.error, played
        else:
            result = export(steps, action)
            may_refuse = action == "offline" and any(each == "lag" for each, _ in played)
            assert result.ok or (may_refuse and "do this online" in result.error), (played, result.error)
    assert export(steps, verify=True).ok, played
    sync()
    assert_each_row_once(wandb, steps)


def test_a_rerun_waits_for_its_own_rows_however_old_the_run_and_then_fails(wandb, export):
    wandb.server.lag = math.inf
    assert "did not store 3 rows" in export(3, timeout=3).error
    wandb.only_run().raw.created -= 86_400
    assert "did not store 3 rows of an earlier upload" in export(6, timeout=3).error
    assert "do this online" in export(6, "offline").error
    wandb.server.lag = 0
    assert export(6).status == "appended"
    assert_each_row_once(wandb, 6)


def test_unreadable_rows_that_others_added_to_our_run_are_passed_over(wandb, export):
    export(3)
    run = wandb.only_run().raw
    run.never_readable, run.created = 2, run.created - 86_400
    assert statuses([export(5, verify=True, timeout=8)]) == ["appended"]
    assert [row["_step"] for row in run.rows] == [0, 1, 2, 5, 6]


def test_an_online_export_syncs_the_offline_folders_of_its_run_and_no_others(wandb, export, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("WANDB_MODE", "offline")
        exporters.export(save("run", history(3), max_steps=1000), "wandb", project=wandb.project)  # no entity
        [other] = wandb.export(save("other", history(3, parts_at=1)))
    assert noticed(export(5, dry_run=True), "would be synced first") and not wandb.server.runs
    result = export(5)
    assert (result.status, result.points) == ("appended", 4) and noticed(result, "was synced first")
    shutil.rmtree(other.location)
    assert len(list(Path("wandb").glob("*/*.wandb.synced"))) == 1
    assert_each_row_once(wandb, 5)


def test_a_folder_whose_copy_was_synced_is_not_sent_again(wandb, export):
    export(3, "offline")
    sync(shutil.copytree("wandb", "elsewhere"))
    assert export(5).status == "appended"
    sync()
    assert_each_row_once(wandb, 5)


def test_an_offline_export_goes_on_from_an_online_one_and_keeps_what_people_wrote(wandb, export):
    export(3, "offline", tags={"a": "1"}, group="g")
    export(5, tags={"a": "1"})
    run = wandb.only_run().raw
    run.fields.update(notes="Shipped", tags=["a=1", "stage=prod"])
    assert export(5, "offline").status == "unchanged" and len(list(Path("wandb").glob("offline-run-*"))) == 1
    assert [export(steps, "offline", tags={"a": "1", "b": "2"}).points for steps in (6, 8)] == [2, 4]
    sync()
    assert_each_row_once(wandb, 8)
    assert [run.fields[key] for key in ("notes", "tags", "groupName")] == ["Shipped", ["a=1", "stage=prod"], "g"]
    assert export(8, tags={"b": "2"}).ok and set(run.fields["tags"]) == {"a=1", "stage=prod", "b=2"}


def test_verify_names_a_second_run_of_one_training(wandb, export):
    first = export(3)
    shutil.rmtree("wandb")  # as on another machine
    export(5, "offline")
    sync()
    result = export(5, verify=True)
    assert result.status == "differs" and "twice" in result.error and first.run_id in result.error
    assert export(5, replace=True, verify=True).status == "replaced"
    assert_each_row_once(wandb, 5)


def test_a_long_group_is_cut(wandb, export):
    assert noticed(export(2, group="g" * 200), "a group at 128")
    assert wandb.only_run().raw.fields["groupName"] == "g" * 128


def test_a_project_called_runs_while_the_search_lags(wandb):
    def search_finds_nothing(request):
        return b"query Runs" in request.body and (200, {"data": {"project": None}})

    wandb.server.fault = search_finds_nothing
    assert statuses(wandb.export(save("run", history(2)), project="runs")) == ["created"]
    assert [len(run.rows) for run in wandb.server.runs_in("runs")] == [2]


def test_a_key_without_a_default_entity(wandb):
    wandb.server.default_entity = None
    [result] = exporters.export(save("run", history(2)), "wandb")
    assert "give --to wandb=ENTITY" in result.error and not wandb.server.runs
