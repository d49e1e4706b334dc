"""Which run an event file or console output is of, and what it adds to it."""

import json

import pytest
from helpers import losses, noticed, read_one, save, series, statuses, write
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

import exporters
from exporters.matching.compare import compare
from exporters.reader.runs import attempts, chain

BEGAN = 1_700_000_000


def job(first, last, pace=1.0, shift=0.0, ends=False):
    """A loss every 5 steps and an evaluation every 20. `pace` changes the timings, and `shift` the losses."""
    entries = []
    for step in range(first, last + 1, 5):
        loss = 30 / (step + 7) + shift
        entries.append({"loss": loss, "epoch": step / 30, "step": step})
        if step % 20 == 0:
            entries.append(
                {"eval_loss": loss + 0.1, "eval_runtime": pace + step / 70, "epoch": step / 30, "step": step}
            )
    if ends:
        summary = {"train_runtime": 60.1 * pace, "train_samples_per_second": 3 / pace, "train_loss": 1.1 + shift}
        entries.append(summary | {"epoch": last / 30, "step": last})
    return entries


def save_events(folder, entries, hour=0, serial=0, **arguments):
    """As the Trainer's callback writes them. The jobs of one hour are one process."""
    began = BEGAN + 3600 * hour + 600 * serial
    events = [Event(wall_time=began, file_version="brain.Event:2")]
    if arguments:
        text = text_pb("args/text_summary", json.dumps(arguments)).SerializeToString()
        events.append(Event(wall_time=began))
        events[-1].summary.ParseFromString(text)
    for entry in entries:
        for key in (key for key in entry if key != "step"):
            events.append(Event(wall_time=began + entry["step"], step=entry["step"]))
            tag = key.replace("_", "/", 1) if key.startswith("eval_") else f"train/{key}"
            events[-1].summary.value.add(tag=tag, simple_value=entry[key])
    path = write(folder / f"events.out.tfevents.{began}.node.{100 + hour}.{serial}", b"")
    with path.open("wb") as file:
        for event in events:
            RecordWriter(file).write(event.SerializeToString())
    return path


def assert_losses(run, entries, rel=1e-6):
    assert [step for step, _ in series(run, "loss")] == [step for step, _ in losses(entries)]
    assert dict(series(run, "loss")) == pytest.approx(dict(losses(entries)), rel=rel)


@pytest.mark.parametrize("shift", [0, 0.01], ids=["same losses", "other losses"])
def test_a_crashed_run_that_is_resumed_stays_one_run(tmp_path, shift):
    out = tmp_path / "out"
    save(out / "checkpoint-40", job(5, 40))
    save_events(out / "runs" / "first", job(5, 55), output_dir="out")
    [crashed] = exporters.export(out)
    assert noticed(crashed, "left out 3 entries after step 40")

    resumed = job(45, 80, pace=2, shift=shift, ends=True)
    save(out / "checkpoint-80", job(5, 40) + resumed[:-1])
    save_events(out / "runs" / "second", resumed, hour=1, output_dir="out")
    [finished] = exporters.export(out)
    assert statuses([crashed, finished]) == ["created", "appended"]
    assert finished.finished and finished.run_id == crashed.run_id
    assert_losses(read_one(out), job(5, 40) + resumed)


def test_named_legs_are_chained_and_the_last_branch_wins(tmp_path):
    state = save(tmp_path / "out" / "checkpoint-20", job(5, 20))
    first = save_events(tmp_path / "tb", job(5, 55), output_dir="out")
    second = save_events(tmp_path / "tb", job(45, 50, pace=2, shift=0.01), hour=1, output_dir="out")
    for sources in ([state, second, first], [second, first]):
        run = read_one(sources)
        assert_losses(run, job(5, 40) + job(45, 50, shift=0.01))
        assert noticed(run, f"{first.name} that were trained again")
    assert (run.name, run.params["output_dir"]) == ("out", "out")

    joined, saved = read_one([state, first]), read_one(state)
    assert (joined.precision.from_step, joined.precision.has_few_digits) == (21, True)
    assert joined.fingerprint.loss_checksums == saved.fingerprint.loss_checksums


@pytest.mark.parametrize(
    "other",
    [
        job(5, 60, pace=2),
        job(5, 60, pace=2, ends=True),
        job(5, 15) + job(20, 60, pace=2, shift=0.01),
        job(45, 60),
    ],
    ids=["repeat", "finished repeat", "sibling", "nothing in common"],
)
def test_another_training_never_belongs(tmp_path, other):
    save(tmp_path / "all" / "out" / "checkpoint-40", job(5, 40))
    events = save_events(tmp_path / "all" / "tb" / "other", other)
    assert_losses(read_one(tmp_path / "all"), job(5, 40))
    saved, alone = exporters.read([tmp_path / "all", events])
    assert_losses(saved, job(5, 40))
    assert_losses(alone, other)
    assert alone.name == "other"


def test_a_file_that_is_only_the_beginning_of_a_run_makes_no_second_one(tmp_path):
    save(tmp_path / "all" / "out" / "checkpoint-40", job(5, 40))
    events = save_events(tmp_path / "all" / "tb" / "other", job(5, 10))
    assert_losses(read_one([tmp_path / "all", events]), job(5, 40))


def test_a_found_file_lends_its_ending_and_its_last_evaluation(tmp_path):
    whole = job(5, 50, ends=True)
    save(tmp_path / "out" / "checkpoint-40", job(5, 40))
    save_events(tmp_path / "tb", whole)
    save_events(tmp_path / "tb", [{"eval_loss": 0.25, "epoch": 50 / 30, "step": 50}], serial=1)
    save_events(tmp_path / "tb", [{"eval_loss": 0.75, "epoch": 50 / 30, "step": 50}], hour=1)
    run = read_one(tmp_path)
    assert_losses(run, whole)
    assert run.finished and series(run, "eval_loss")[2:] == [(50, 0.25)]


def test_no_coarse_value_stands_beside_a_finer_one(tmp_path):
    whole = job(5, 40, ends=True)
    save_events(tmp_path / "out" / "runs", whole)
    save(tmp_path / "out", whole[:-1])
    run = read_one(tmp_path / "out")
    assert run.finished and {epoch for step, epoch in series(run, "epoch") if step == 40} == {40 / 30}

    write(tmp_path / "out" / "all_results.json", {"train_loss": 1.1, "train_runtime": 60.1, "epoch": 40 / 30})
    assert series(read_one(tmp_path / "out"), "train_loss") == [(40, 1.1)]

    save(tmp_path / "out", whole)
    run = read_one(tmp_path / "out")
    assert run.precision.is_exact and series(run, "train_loss") == [(40, 1.1)]


def test_a_sweep_is_not_compared_in_pairs(tmp_path, monkeypatch):
    compared = []
    for module in (attempts, chain):
        monkeypatch.setattr(module, "compare", lambda *sides: compared.append(1) or compare(*sides))
    for trial in range(60):
        entries = job(5, 5) + job(10, 30, shift=trial / 10, ends=True)
        save(tmp_path / f"trial-{trial}", entries[:4])
        save_events(tmp_path / "tb" / str(trial), entries)
    runs = exporters.read(tmp_path)
    assert [run.finished for run in runs] == [True] * 60
    assert len(compared) <= 60 * 10


def test_an_archive_with_its_console_output(mixed):
    runs = {run.name: run for run in exporters.read([mixed / "runs", mixed / "slurm" / "*.out"])}
    assert len(runs) == 12
    runs["no-state"] = runs.pop("slurm-1008")
    assert series(runs["killed-after-ckpt"], "loss")[-1][0] == 55
    assert [len(series(runs[name], "loss")) for name in ("no-state", "live-resumed")] == [12, 16]
    for truth in (mixed / "truth").iterdir():
        [run] = [run for name, run in runs.items() if truth.stem.endswith(name.replace("/", "_"))]
        logged = [json.loads(line) for line in truth.read_text().splitlines()]
        for key in ("loss", "eval_loss"):
            expected = {entry["step"]: entry[key] for entry in logged if key in entry}
            assert dict(series(run, key)) == pytest.approx(expected, rel=6e-4, nan_ok=True)


def test_an_event_file_beats_console_output_in_every_leg(mixed):
    events = mixed / "tb" / "live-resumed" / "events*"
    both = read_one([events, mixed / "slurm" / "slurm-100[246].out"])
    assert series(both, "loss") == series(read_one(events), "loss")
