"""Bytes to entries: everything that people save is read, and everything else is refused by its cause."""

import json
import math

import pytest
from helpers import EXAMPLE, ODD, history, read_one, save, series, write
from hypothesis import given
from hypothesis import strategies as st

import exporters
from exporters.reader.formats.state_file import StateParser
from exporters.reader.limits import CutShort

tricky_text = st.lists(st.sampled_from(["NaN", "-Infinity", '"', "\\", ",", "|", "1e999", "9" * 25, "损", "😀", "\n"]))
texts = st.text() | tricky_text.map("".join)
scalars = st.none() | st.booleans() | st.floats() | st.integers() | st.integers(-(10**30), 10**30) | texts
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=8)
histories = st.lists(st.dictionaries(texts, values, max_size=4), max_size=4)


def pieces(text, size):
    return (text[start : start + size] for start in range(0, len(text), size))


@given(histories, values, st.sampled_from([None, 2]), st.booleans(), st.integers(1, 40), st.booleans())
def test_the_parser_agrees_with_json_loads_across_chunk_borders(entries, other, indent, as_ascii, size, barred):
    text = json.dumps({"before": other, "log_history": entries, "after": other}, indent=indent, ensure_ascii=as_ascii)
    saved = "\n".join(f"| {line} |" for line in text.split("\n")) if barred else text
    parser = StateParser(pieces(saved, size))
    parsed, fields = [logged.item for logged in parser], parser.fields
    assert repr({"before": fields["before"], "log_history": parsed, "after": fields["after"]}) == repr(json.loads(text))


@given(histories, st.integers(1, 40), st.data())
def test_a_document_cut_anywhere_gives_only_whole_entries(entries, size, data):
    text = json.dumps({"log_history": entries})
    parsed = []
    with pytest.raises(CutShort):
        for logged in StateParser(pieces(text[: data.draw(st.integers(1, len(text) - 1))], size)):
            parsed.append(logged.item)
    assert repr(parsed) == repr(entries[: len(parsed)])


FORMS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n\n" + text.replace("\n", "\n\n"),
    "table": lambda text: "".join(f"| {line} |\n" for line in text.splitlines()) + "|\n|\n",
    "table of two columns": lambda text: "".join(f"| {line} | |\n" for line in text.splitlines()),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "clean", [EXAMPLE / "trainer_state.json", ODD / "swift-log/logging.jsonl"], ids=lambda p: p.name
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(clean, form):
    saved = write("saved as [1].TXT", FORMS[form](clean.read_text()))
    ours, theirs = (read_one(path, end_time="2025-01-01") for path in (saved, write("clean/a", clean.read_bytes())))
    assert repr(list(ours.entries)) == repr(list(theirs.entries))
    assert ours.fingerprint == theirs.fingerprint


def test_spelling_does_not_change_a_runs_identity():
    one = write("a", '{"log_history": [{"step": 1, "loss": 2.0, "lr": 1e-05}]}')
    other = write("b", '{"log_history":[{"lr":0.00001,"loss":2,"step":1.0}]}')
    assert read_one(one).fingerprint == read_one(other).fingerprint


@pytest.mark.parametrize("spell", [str, float])
def test_top_level_numbers_may_be_spelled_as_text_or_with_a_point(spell):
    fields = {"global_step": 6, "max_steps": 6, "num_input_tokens_seen": 70, "total_flos": 0.5}
    run = read_one(save("run", history(5), **{key: spell(value) for key, value in fields.items()}))
    assert [run.results[key] for key in ("finished", "final_step", "final_tokens", "total_flos")] == [True, 6, 70, 0.5]


BAD = {
    "it is empty": " \n",
    "cut short; --salvage": '{"log_history": [{"step": 1, "loss": 1.',
    "HTML": "<!DOCTYPE html><html></html>",
    "Git LFS pointer": "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
    "no log_history": '{"name": "another tool"}',
    "starts with '```json'": '```json\n{"log_history": []}\n```',
    "no JSON object": "[1, 2]",
    "log_history is not a list": '{"log_history": {}}',
    "entry 2 of its history is not an object": '{"log_history": [{"step": 1}, 5]}',
    "entry 1 of its history has no step": '{"log_history": [{"loss": 1}]}',
    "not a whole number": '{"log_history": [{"step": 1.5}]}',
    "not valid JSON": '{"log_history": [{"step": 1,, "loss": 2}]}',
    "more text follows": '{"log_history": []}{"log_history": []}',
    "compressed or binary": b"PK\x03\x04",
    "save it as UTF-8": '{"log_history": [{"step": 1, "précision": 2}]}'.encode("cp1252"),
    "line 2 is not valid JSON": '{"current_steps": 1, "loss": 1}\nnonsense\n{"current_steps": 2, "loss": 1}\n',
    "limit of 32 levels": '{"log_history": [{"step": 1, "a": ' + "[" * 100_000,
    "limit of 4 MB": '{"log_history": [{"step": 1, "a": "' + "x" * 5_000_000 + '"}]}',
    "limit of 20,000 series": json.dumps({"log_history": [{"step": 1, "a": [0] * 20_001}]}),
    "limit of 1,000 characters": json.dumps({"log_history": [{"step": 1, "a" * 1001: 0}]}),
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_input_is_named_with_its_cause_and_the_rest_goes_on(cause, tensorboard):
    bad = write("bad.json", BAD[cause])
    good, failed = tensorboard.export([bad, save("good", history(3))])
    assert (good.status, failed.status) == ("created", "failed")
    assert failed.error.startswith(f"{bad}: ") and cause in failed.error and "\n" not in failed.error
    assert list(tensorboard.runs()) == ["good"]


def test_another_tools_file_is_refused():
    with pytest.raises(exporters.SourceError, match="no log_history"):
        exporters.read(ODD / "other-tool")


def test_salvage_keeps_whole_entries_and_never_half_a_number():
    with pytest.raises(exporters.SourceError, match=r"cut short.*--salvage"):
        exporters.read(ODD / "cut-short")
    run = read_one(ODD / "cut-short", salvage=True)
    assert series(run, "loss") == [(10, 1.84375), (20, 1.6875)]
    assert run.results["final_step"] == 20


def test_non_finite_numbers_arrive_and_text_that_spells_them_is_untouched():
    run = read_one(ODD / "non-finite")
    assert repr(series(run, "grad_norm")) == "[(10, nan), (20, inf)]"
    assert series(run, "eval_logp") == [(20, -math.inf)]
    assert "NaN" in series(run, "note")[0][1]
    assert run.results["total_flos"] == 315 * 10**18


def test_a_nested_value_never_overwrites_a_flat_one():
    run = read_one(save("run", [{"step": 1, "a": {"b": 1}, "a/b": 2}]))
    assert [entry.metrics for entry in run.entries] == [{"a/b": 2, "a/b_nested": 1}]
    assert "_nested" in run.notices[0]
