"""Only what a checkpoint adds to the one before is parsed, and the result is that of parsing each whole."""

import gc
import gzip
import json

import psutil
import pytest
from helpers import TOKEN, history, losses, save, series, write
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import exporters
from exporters.entries.spool import Spool
from exporters.reader.discover import SourceFile
from exporters.reader.formats.normalize import Normalizer
from exporters.reader.histories import Histories
from exporters.reader.loading import load_history
from exporters.reader.runs.clock import Anchor
from exporters.reader.scanner import Scanner
from exporters.reader.sources.locations import Location

ODD = [
    {"loss": 0.5},
    {"loss": float("nan"), "big": 10**30},
    {"eval_f1": [{"a": 1}, {"a": 2}], "note": '},\n  ]{ "\\'},
    {"train_loss": 1.0, "train_runtime": 2.0},
    {"eval_loss": 0.25, TOKEN: 1, "wide": "x" * 30_000},
]


def loaded(path, earlier=None):
    return load_history(Location(str(path), str(path)), Spool(), False, earlier)


def everything(history):
    described = {key: value for key, value in vars(history).items() if key not in ("entries", "resumable")}
    return repr((described, list(history.in_order())))


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(ODD), min_size=1, max_size=12), st.data(), st.sampled_from(["\n", "\r\n"]))
def test_going_on_from_an_earlier_checkpoint_changes_nothing(kinds, data, newline):
    entries = [kind | {"step": position // 2} for position, kind in enumerate(kinds)]
    earlier = None
    for length in data.draw(st.lists(st.integers(0, len(entries)), min_size=2, max_size=4)):
        state = {"global_step": length, "log_history": entries[:length], "max_steps": length + 1}
        path = write("trainer_state.json", json.dumps(state, indent=2).replace("\n", newline))
        earlier = loaded(path, earlier)
        assert everything(earlier) == everything(loaded(path))


@pytest.fixture
def parsed(monkeypatch):
    entries, normalize = [], Normalizer.__call__
    monkeypatch.setattr(Normalizer, "__call__", lambda self, item: entries.append(item) or normalize(self, item))
    return entries


def test_each_entry_of_many_checkpoints_is_parsed_once(parsed):
    for step in range(300, 3001, 300):
        path = save(f"run/checkpoint-{step}", history(step))
    write("run/trainer_state.json.gz", gzip.compress(path.read_bytes()))
    [run] = exporters.read("run")
    assert series(run, "loss") == losses(history(3000)) and len(parsed) == 3000


def test_a_checkpoint_of_another_branch_and_a_damaged_one_are_parsed_whole():
    save("run/checkpoint-5", history(5))
    save("run/checkpoint-8", history(8, parts_at=5))
    damaged = save("run/checkpoint-9", history(9, parts_at=5))
    write(damaged, damaged.read_text().replace('"step": 9', '"step" 9'))
    runs = exporters.read("run")
    assert [series(run, "loss") for run in runs] == [losses(history(5)), losses(history(8, parts_at=5))]
    assert "line 44 is not valid JSON" in str(runs[1].notices)


@pytest.mark.skipif(psutil.WINDOWS, reason="counts descriptors")
@pytest.mark.parametrize("indent", [2, None])
def test_a_watch_keeps_no_descriptor_for_each_checkpoint(indent, monkeypatch):
    monkeypatch.setattr("exporters.entries.spool._BYTES_IN_MEMORY", 0)
    scanner = Scanner(["run"], None, Anchor(), salvage=False)
    gc.collect()
    before = psutil.Process().num_fds()
    for step in range(1, 21):
        write(f"run/checkpoint-{step}/trainer_state.json", json.dumps({"log_history": history(step)}, indent=indent))
        [run], _ = scanner.scan()
    assert run.stats.entries == 20 and psutil.Process().num_fds() <= before + 1


def test_checkpoints_share_their_checksums_and_each_keeps_its_own_end():
    paths = [save(f"run/checkpoint-{step}", history(step)) for step in (2, 4, 6)]
    paths.append(save("run/checkpoint-7", history(7, parts_at=5)))
    files = [SourceFile(Location(str(path), str(path)), None) for path in paths]
    shared = [parsed.content.checksums for _, parsed in Histories(salvage=False).load(files, ())]
    alone = [loaded(path).checksums for path in paths]
    assert len({id(each._entries) for each in shared}) == 2

    def answers(checksums):
        return [(each.copy(), each.entry_count, each.of_entries.packed, each.of_losses.packed) for each in checksums]

    assert answers(shared) == answers(alone)
