"""`inspect --history`."""

import csv
import io
import json

import pandas
import pytest
from helpers import EXAMPLE, ROOT, command, save


def test_pandas_finds_every_value_of_the_sources():
    states = [EXAMPLE / "trainer_state.json", *(ROOT / "examples" / "grpo-sweep").glob("*/trainer_state.json")]
    table = pandas.read_csv(io.StringIO(command("inspect", *states, "--history").stdout), parse_dates=["time"])
    assert table["run"].nunique() == len(states) > 2 and str(table["time"].dt.tz) == "UTC"
    for state in states:
        rows = table[table["run"].str.endswith(state.parent.name)].to_dict("records")
        for entry, row in zip(json.loads(state.read_text())["log_history"], rows, strict=True):
            numbers = {key: value for key, value in entry.items() if isinstance(value, int | float)}
            assert {key: row[key] for key in numbers} == pytest.approx(numbers, rel=1e-15, abs=0, nan_ok=True)


def test_no_cell_is_a_formula_and_no_column_hides_another():
    save("=run", [{"step": 1, "loss": -0.1 - 0.2, "time": 5, "@note": "=1+1, as text"}])
    header, row = csv.reader(io.StringIO(command("inspect", "=run", "--history").stdout))
    cells = dict(zip(header, row, strict=True))
    assert header[:3] == ["run", "step", "time"] and cells.pop("time").endswith("+00:00")
    assert cells == {
        "run": "'=run",
        "step": "1",
        "loss": "-0.30000000000000004",
        "time_2": "5",
        "'@note": "'=1+1, as text",
    }


@pytest.mark.parametrize("other", [["--json"], ["--sort", "loss"], ["--require", "finished"]])
def test_it_goes_with_no_other_output_and_no_rule(other):
    assert command("inspect", EXAMPLE, "--history", *other).returncode == 2
