"""The .wandb files that trainings leave, as evidence and as sources."""

import gzip
import io
import json
import random
import shutil
import subprocess
import sys
import tracemalloc

import pytest
from helpers import ROOT, RUNS, noticed, read_one, series, statuses
from trainer_files import (
    START,
    attempt,
    curve,
    days_late,
    grpo,
    summary,
    tag_of,
    timed,
    training_args,
    unrelated,
    write_events,
    write_file,
    write_state,
)
from wandb.proto.wandb_internal_pb2 import Record

import exporters
from exporters.reader.formats.wandb_file import FORMAT
from exporters.support.transaction_log import framed, records_in
from exporters.trainer import SUMMARY_KEYS

RECORDED = RUNS / "wandb-folder"  # by support/record_wandb_folder.py
[REAL] = RECORDED.glob("wandb/*/*.wandb")
SECRET = "hf_" + "aB3dE5gH7j" * 4


def items(values):
    """A tuple is a nested key."""
    return [
        {"nested_key" if isinstance(key, tuple) else "key": key, "value_json": json.dumps(value)}
        for key, value in values.items()
    ]


def row(values):
    return Record(history={"item": items(values)})


def logged(history, began=START, **args):
    """As the Trainer's callback does."""
    yield Record(config={"update": items(training_args(**args))})
    for time, step, metrics in timed(history, began):
        yield from (Record(summary={"update": items({key: metrics[key]})}) for key in SUMMARY_KEYS if key in metrics)
        tagged = {tag_of(key): value for key, value in metrics.items() if key not in SUMMARY_KEYS}
        yield row(tagged | {"train/global_step": step, "_timestamp": time})


def write_wandb(folder, records, began=START, name="from-wandb"):
    run = Record(run={"display_name": name, "start_time": {"seconds": began}})
    content = b"".join(framed(each.SerializeToString() for each in (run, *records)))
    return write_file(folder / f"wandb/offline-run-{began}/run-{name}.wandb", content)


def points(run):
    return [(entry.step, dict(entry.metrics)) for entry in run.entries]


@pytest.mark.parametrize("has_ended", [True, False])
def test_an_old_sdk_has_the_summary_in_its_last_record(tmp_path, has_ended):
    """The records are in the order in which wandb 0.17.9 writes them."""
    rows = [{"train/loss": 0.5}, {"train/epoch": 1.0}, {"train/epoch": 1.0, "eval/loss": 0.4}]
    closing = {"train_runtime": 1.5, "train_loss": 0.6}
    records = [row(each | {"train/global_step": 3, "_timestamp": START + 1}) for each in rows]
    records += [Record(summary={"update": items(rows[0] | rows[2] | closing)})] * has_ended
    run = read_one(write_wandb(tmp_path, records))
    ending = {"epoch": 1.0} | (closing if has_ended else {})
    assert points(run) == [(3, {"loss": 0.5}), (3, ending), (3, {"epoch": 1.0, "eval_loss": 0.4})]
    assert run.finished == has_ended


def test_a_real_file_gives_the_same_run_as_its_state(tmp_path):
    ours, saved = read_one(REAL), read_one(RECORDED / "out")
    assert points(ours) == points(saved) and len(points(ours)) == 14
    assert {**ours.results, "clock": ""} == {**saved.results, "clock": ""}
    assert (ours.name, ours.params["learning_rate"], ours.params["n_embd"], ours.notices) == ("tiny", 0.01, 8, ())
    for number, sources in enumerate([(REAL, RECORDED / "out"), (RECORDED / "out", REAL)]):
        results = [exporters.export(each, to=f"tensorboard={tmp_path}/{number}") for each in sources]
        assert [statuses(each) for each in results] == [["created"], ["unchanged"]]


@pytest.mark.parametrize("state", ["out", "out/checkpoint-10"])
def test_a_real_file_lends_its_times_ending_and_arguments(state):
    run = read_one([RECORDED / state / "trainer_state.json", RECORDED / "wandb"])
    true = json.loads((RECORDED / "times.json").read_text())
    assert [entry.time_ms / 1000 for entry in run.entries] == pytest.approx(true["logged"], abs=0.1, rel=0)
    assert run.start_ms / 1000 == pytest.approx(true["began"], abs=1, rel=0)
    assert points(run) == points(read_one(RECORDED / "out"))
    assert (run.results["clock"], run.finished, run.params["seed"]) == ("from .wandb files", True, 42)


def test_it_is_read_without_the_wandb_package():
    code = "import sys; sys.modules['wandb'] = None; import exporters; print(exporters.read(sys.argv[1])[0].name)"
    assert subprocess.check_output([sys.executable, "-c", code, REAL], text=True) == "tiny\n"


def test_a_wandb_folder_beside_a_run_dates_it(tmp_path):
    write_state(tmp_path / "out/checkpoint-100", attempt(0, 100, grpo))
    profiling = [row({"profiling/Time taken": 0.1, "train/global_step": 0})] * 2500
    write_wandb(tmp_path, [*profiling, *logged(attempt(0, 100, grpo))])
    write_wandb(tmp_path, logged(attempt(0, 100, unrelated(1)), START + 9, seed=1), START + 9, "other")
    runs = exporters.read(tmp_path)
    assert days_late(runs) == [0] and noticed(runs[0], ".wandb files that are of none of these runs")


def test_a_wandb_file_is_a_source(tmp_path):
    history = attempt(0, 100, grpo)
    path = write_wandb(tmp_path, logged(history))
    for source in (path, write_file(tmp_path / "copy.gz", gzip.compress(path.read_bytes()))):
        run = read_one(source)
        assert (run.name, run.params["seed"], series(run, "reward")) == ("from-wandb", 42, curve(history, "reward"))
    assert read_one(tmp_path).name == "from-wandb"


def test_the_jobs_of_a_resumed_training_are_one_run(tmp_path):
    first = write_wandb(tmp_path, logged(attempt(0, 60)), name="z")
    second = write_wandb(tmp_path, logged(attempt(50, 100) + summary(100), START + 5000), START + 5000, "a")
    write_state(tmp_path / "out/checkpoint-50", attempt(0, 50))
    for sources in ([second, first], tmp_path):
        run = read_one(sources)
        assert (series(run, "loss"), run.finished) == (curve(attempt(0, 100), "loss"), True)


def test_with_an_event_file_of_the_same_job_nothing_doubles_and_every_digit_stays(tmp_path):
    history = attempt(0, 100) + summary(100)
    write_state(tmp_path / "out/checkpoint-50", attempt(0, 50))
    write_events(tmp_path / "out/runs/a", history)
    write_wandb(tmp_path, logged(history))
    assert points(read_one(tmp_path)) == history


def test_two_trainers_in_one_wandb_run_keep_their_own_arguments(tmp_path):
    first = logged(attempt(0, 100, unrelated(1)) + summary(100), seed=1)
    second = logged(attempt(0, 100, unrelated(2)) + summary(100, 700.5), START + 5000, seed=2)
    assert [run.params["seed"] for run in exporters.read(write_wandb(tmp_path, [*first, *second]))] == [1, 2]


def test_the_link_to_the_latest_run_doubles_nothing(tmp_path):
    path = write_wandb(tmp_path, logged([(10, {"loss": 0.0, "epoch": 1.0})]))
    (tmp_path / "wandb/latest-run").symlink_to(path.parent.name)
    assert len(exporters.read(f"{tmp_path}/wandb/*/*.wandb")) == 1


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_our_own_files_are_passed_over(release, tmp_path):
    ours = next((ROOT / "tests/stored" / release).rglob("*.wandb"))
    for each in (ours, REAL):
        shutil.copy(each, tmp_path)
    assert read_one(f"{tmp_path}/*.wandb").name == "tiny"
    for named in (ours, shutil.copy(ours, tmp_path / "renamed")):
        with pytest.raises(exporters.SourceError, match="trainer-replay wrote"):
            exporters.read(named)


def test_our_own_estimates_are_no_evidence(tmp_path):
    write_state(tmp_path / "out", attempt(0, 100))
    records = [Record(run={"config": {"update": items({"trainer_replay_family": "0"})}}), *logged(attempt(0, 100))]
    write_file(tmp_path / "wandb/a/run-a.wandb", b"".join(framed(each.SerializeToString() for each in records)))
    run = read_one(tmp_path)
    assert (run.dating, run.notices) == ("estimated", ())


def test_only_what_the_trainer_logged_is_taken(tmp_path):
    config = {"_wandb": {"host": "private"}, ("_wandb", "a"): "private", "api_key": "private", "note": SECRET}
    others = [
        Record(config={"update": items(config)}),
        Record(output_raw={"line": "{'loss': 9.0, 'epoch': 1.0} private"}),
        Record(stats={"item": items({"gpu.0.private": 1})}),
        Record(environment={"host": "private"}),
        row({("train/completions", "_type"): "table-file", ("train/completions", "size"): 9, "train/global_step": 30}),
        row({"train/completions": {"_type": "table-file", "path": "private"}, "train/global_step": 30}),
        row({"profiling/Time taken": 0.1, "train/global_step": 30}),
    ]
    run = read_one(write_wandb(tmp_path, [*logged(attempt(0, 30)), *others]))
    assert points(run) == attempt(0, 30)
    assert run.params == training_args(note="***")
    assert noticed(run, "passed over (3)") and noticed(run, "secret in api_key")


@pytest.mark.parametrize("content", [b"", b":W&", b":W&B\xe1\xbe\0", bytes(100)])
def test_an_empty_file_is_ordinary(content, tmp_path):
    empty = write_file(tmp_path / "wandb/a/run-a.wandb", content)
    write_state(tmp_path / "out", attempt(0, 30))
    assert read_one(tmp_path).notices == ()
    assert points(read_one(empty)) == []


def test_a_cut_off_file_is_ordinary_and_a_damaged_one_can_be_salvaged(tmp_path):
    path = write_wandb(tmp_path, logged(attempt(0, 100)))
    data = path.read_bytes()
    assert points(read_one(write_file(path, data[:-5]))) == attempt(0, 90)
    write_file(path, data.replace(b"\x82\x01\x0250", b"\x82\x01\x0251"))  # the step of a row
    with pytest.raises(exporters.SourceError, match="--salvage"):
        exporters.read(path)
    assert points(read_one(path, salvage=True)) == attempt(0, 40)


def test_memory_does_not_grow_with_the_file():
    records = [
        each.SerializeToString() for each in (*logged(attempt(0, 10)), Record(output_raw={"line": "x" * 50_000}))
    ]
    list(FORMAT.parse(framed(records)))
    tracemalloc.start()
    entries = sum(1 for _ in FORMAT.parse(framed(records[:1] + records[1:] * 400)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert entries == 400 and peak < 1 << 20


def test_any_damage_ends_in_a_result_or_a_clear_error(tmp_path):
    chance, outcomes = random.Random(0), set()
    originals = list(records_in(io.BytesIO(REAL.read_bytes()), 1 << 20))
    odd = ["NaN", "-1", "1e999", "null", "true", '"x"', "[]", '{"a": {}}', "[" * 5000, "9" * 5000, "9" * 400, "", "1.5"]
    shutil.copytree(RECORDED / "out/checkpoint-10", tmp_path / "out")

    def changed(data):
        start = chance.randrange(len(data))
        return data[:start] + chance.randbytes(chance.randrange(4)) + data[start + chance.choice([0, 1, 3, 500]) :]

    def with_odd_value(data):
        record = Record.FromString(data)
        if values := [*record.history.item, *record.summary.update, *record.config.update]:
            chance.choice(values).value_json = chance.choice(odd)
        return record.SerializeToString()

    for number in range(90):
        records = chance.sample(originals, len(originals)) if number % 10 == 0 else originals
        change = (changed, with_odd_value, bytes)[number % 3]
        data = b"".join(framed(change(each) if chance.random() < 0.2 else each for each in records))
        path = write_file(tmp_path / "run-a.wandb", changed(data) if change is bytes else data)
        assert len(exporters.read(tmp_path)) == 1  # a file that was found makes no run and no error
        try:
            outcomes |= {bool(points(run)) for run in exporters.read(path)}
        except exporters.SourceError as error:
            assert "run-a.wandb" in str(error)
            outcomes.add("error")
    assert outcomes >= {True, "error"}
