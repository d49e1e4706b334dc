"""The same history in other forms: alone, compressed, or in a newer trainer's log."""

import gzip
import json

import pytest
from helpers import EXAMPLE, history, losses, read_one, save, save_log, series, statuses, write

import exporters

STATE = (EXAMPLE / "trainer_state.json").read_bytes()
ENTRIES = json.loads(STATE)["log_history"]


def logged(source):
    return [repr((entry.step, entry.metrics)) for entry in read_one(source).entries]


def lines(entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries)


FORMS = {
    "log_history.json": json.dumps(ENTRIES, indent=1),
    "history.jsonl": lines(ENTRIES),
    "windows.jsonl": ("\n" + lines(ENTRIES)).replace("\n", "\r\n\r\n").encode("utf-16"),
    "history.jsonl.gz": gzip.compress(lines(ENTRIES).encode()),
    "trainer_state.json.gz": gzip.compress(STATE[:100]) + gzip.compress(STATE[100:]),
    "unpacked-by-a-browser.json.gz": STATE,
}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("name", FORMS)
def test_a_form_is_the_same_run_as_its_state_file(name, order, tensorboard):
    form, state = write(f"form/{name}", FORMS[name]), write("out/trainer_state.json", STATE)
    assert logged(form) == logged(state)
    assert read_one(form).precision.is_exact
    first, second = [form, state][::order]
    assert statuses([*tensorboard.export(first), *tensorboard.export(second)]) == ["created", "unchanged"]
    assert statuses(tensorboard.verify([form, state])) == ["verified"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[{"step": 1, "loss": 2}, {"step": 2, "loss": 1}', "cut short"),
        ('[{"step": 1,, "loss": 2}]', "line 1 is not valid JSON"),
        ('[{"step": 1, "loss": 2}] []', "more text follows"),
        ('[{"prompt": "a data set"}]', "has no step"),
        ('{"step": 1, "loss": 2}\nnonsense\n', "line 2 is not valid JSON"),
        ('{"step": 1, "tool": "another"}', "no log_history"),
    ],
)
def test_a_bad_history_alone_is_refused(content, cause):
    with pytest.raises(exporters.SourceError, match=cause):
        read_one(write("history.json", content))


def test_a_search_finds_compressed_states_and_logs():
    for path in save("runs/a/checkpoint-3", history(3)), save_log("runs/b", history(5, parts_at=1)):
        write(f"{path}.gz", gzip.compress(path.read_bytes()))
        path.unlink()
    assert [(run.name, len(series(run, "loss"))) for run in exporters.read("runs")] == [("a", 3), ("b", 5)]


def test_a_cut_gzip_file_is_refused_or_salvaged():
    packed = gzip.compress(save("out", history(300)).read_bytes())
    for length in 3, len(packed) - 2, len(packed) // 2:
        with pytest.raises(exporters.SourceError, match="cut short"):
            read_one(write("cut.json.gz", packed[:length]))
    salvaged = series(read_one("cut.json.gz", salvage=True), "loss")
    assert len(salvaged) > 50 and salvaged == losses(history(len(salvaged)))


@pytest.mark.parametrize("position", [2, 20, 5000, -6])
def test_a_damaged_gzip_file_is_never_used(position):
    packed = bytearray(gzip.compress(save("out", history(3000)).read_bytes()))
    packed[position] ^= 0xFF
    with pytest.raises(exporters.SourceError, match="gzip data is damaged"):
        read_one(write("bad.json.gz", bytes(packed)), salvage=True)


def test_megatron_swifts_log():
    written = [{"loss": 1 / step, "iteration": f"{step}/9", "elapsed_time": f"{step}m 0s"} for step in (1, 2)]
    run = read_one(write("out/logging.jsonl", lines([*written, {"eval_loss": 3.0, "iteration": "2/9"}])).parent)
    assert (series(run, "loss"), series(run, "eval_loss")) == ([(1, 1), (2, 0.5)], [(2, 3)])
    assert (set(run.metrics), run.results["max_steps"]) == ({"loss", "eval_loss"}, 9)
    first, second, _ = run.entries
    assert second.time_ms - first.time_ms == 60_000


def test_llama_factory_v1s_log_with_a_resume():
    written = [(1, 4), (2, 3), (3, 2), (2, 1)]
    entries = [{"epoch": 0, "step": step, "loss": loss, "total_steps": 9} for step, loss in written]
    run = read_one(write("out/trainer_log.jsonl", lines(entries)).parent)
    assert series(run, "loss") == [(1, 4), (2, 1)]
    assert (set(run.metrics), run.results["max_steps"]) == ({"loss", "epoch"}, 9)


def test_an_iteration_beside_a_step_stays_a_metric():
    run = read_one(write("logging.jsonl", lines([{"global_step": 5, "iteration": 2, "loss": 1}])))
    assert series(run, "iteration") == [(5, 2)]
