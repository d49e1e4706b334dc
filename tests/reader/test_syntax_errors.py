"""A JSON syntax error names its line, wherever it is and however the file was saved."""

import json

import pytest
from helpers import history, write

import exporters

DAMAGE = {
    "two commas": lambda line: line + ",",
    "a bare word": lambda line: line.replace(":", ": oops"),
    "no colon": lambda line: line.replace(":", ""),
    "no comma": lambda line: line.replace(":", ': "损" '),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("step", [1, 700, 2000])
@pytest.mark.parametrize(("line_end", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-16"), ("\r", "utf-8-sig")])
def test_in_a_state_file(damage, step, line_end, encoding):
    entries = [entry | {"grad_norm": float("nan")} for entry in history(2000)]
    lines = ["", *json.dumps({"log_history": entries}, indent=2).splitlines()]
    index = lines.index(f'      "step": {step},')
    lines[index] = DAMAGE[damage](lines[index])
    with pytest.raises(exporters.SourceError, match=f"line {index + 1} is not valid JSON"):
        exporters.read(write("trainer_state.json", line_end.join(lines).encode(encoding)))


def test_after_the_end_of_a_state_file():
    with pytest.raises(exporters.SourceError, match=r"more text follows .* line 3"):
        exporters.read(write("trainer_state.json", '{"log_history": []}\n\n{"log_history": []}'))


def test_in_a_log_with_a_line_end_across_two_reads():
    first = '{"current_steps": 1, "loss": 1}'.ljust(2**16 - 1)
    with pytest.raises(exporters.SourceError, match=r"line 2 is not valid JSON \(Expecting value\)"):
        exporters.read(write("trainer_log.jsonl", f"{first}\r\noops\r\n"))
