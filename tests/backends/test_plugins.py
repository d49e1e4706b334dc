"""Backends from other packages."""

import ast
import csv
import os
import re
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest
from helpers import EXAMPLE, ROOT, command, save, strict_results, write

import exporters.backends
from exporters.backends import Backend, Capabilities, Oddities

PLUGIN = ROOT / "examples" / "csv-plugin"
BUILT_IN = {path.parent.name: path.parent for path in Path(exporters.backends.__file__).parent.glob("*/backend.py")}


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    return tmp_path / "site"


@pytest.fixture
def installed(site):
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", site, PLUGIN], check=True)
    shutil.copy(PLUGIN / "test_csv_backend.py", ".")


def test_the_example_plugin_is_listed_exports_and_passes_the_contract(installed):
    assert "Long-format CSV" in command("backends").stdout
    [result] = strict_results(command("export", EXAMPLE, "--to", "csv", "-o", "csv.delimiter=;", "--json").stdout)
    rows = list(csv.DictReader(Path(result["location"]).read_text().splitlines(), delimiter=";"))
    assert [int(row["step"]) for row in rows if row["metric"] == "loss"] == list(range(5, 65, 5))
    done = subprocess.run([sys.executable, "-m", "pytest", "test_csv_backend.py"], capture_output=True, text=True)
    assert done.returncode == 0 and "22 passed in" in done.stdout, done.stdout


def test_the_example_plugin_writes_no_formula_and_reads_back_every_text(installed):
    texts = ["=1+1", "+a", "-a", "@SUM(A1)", "\t=1", "\r=1", "'=1", "'plain", "a=b", "x" * 200_000]
    entries = [{"step": step, "=note": text, "loss": -0.5} for step, text in enumerate(texts)]
    done = command("export", save("run", entries), "--to", "csv", "--name", "=run", "--verify", "--json")
    [result] = strict_results(done.stdout)
    assert (result["status"], result["points"]) == ("created", 20)
    with open(result["location"], newline="") as file:
        rows = list(islice(csv.DictReader(file), 18))
    assert {(row["run"], row["metric"], row["value"]) for row in rows} == {
        ("'=run", "'=note", ""),
        ("'=run", "loss", "-0.5"),
    }
    cells = [row["text"] for row in rows if row["text"]]
    assert cells == ["'=1+1", "'+a", "'-a", "'@SUM(A1)", "'\t=1", "'\r=1", "''=1", "'plain", "a=b"]


def imports_of(path):
    """Each name that a module imports, in full."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("name", sorted(BUILT_IN))
def test_a_built_in_backend_imports_only_what_a_plugin_can(name):
    files = BUILT_IN[name].rglob("*.py")
    ours = {each for file in files for each in imports_of(file) if each.partition(".")[0] == "exporters"}
    public = {f"exporters.backends.{each}" for each in exporters.backends.__all__}
    assert "exporters.backends.Backend" in ours
    own = (f"exporters.backends.{name}.", "exporters.support.transaction_log.")  # W&B's format, which the reader shares
    assert {each for each in ours - public if not each.startswith(own)} == set()


def test_the_guide_names_all_that_is_public():
    guide = (ROOT / "docs/internals/writing-a-backend.md").read_text()
    abilities = [each for name, each in vars(exporters.backends.abilities).items() if name.startswith("With")]
    members = [name for owner in (Backend, *abilities) for name in vars(owner) if not name.startswith("_")]
    names = [*exporters.backends.__all__, *members, *Capabilities.__annotations__, *Oddities.__annotations__]
    assert [name for name in names if not re.search(rf"`[\w.]*\b{name}\b", guide)] == []


def test_a_plugin_that_fails_to_import_breaks_only_itself(site):
    write(site / "broken.py", "raise RuntimeError('no driver')")
    write(site / "broken-1.dist-info/METADATA", "Name: broken\nVersion: 1\n")
    write(site / "broken-1.dist-info/entry_points.txt", "[trainer_replay.backends]\nbroken = broken:Backend\n")
    assert "RuntimeError: no driver" in command("backends").stdout
    done = command("export", EXAMPLE, "--to", "broken", "--to", "tensorboard", "--json")
    assert [each["status"] for each in strict_results(done.stdout)] == ["failed", "created"]


@pytest.mark.parametrize("name", ["mlflow", "wandb"])
def test_a_missing_extra_is_named(site, name):
    write(site / "sitecustomize.py", f"import sys; sys.modules[{name!r}] = None")
    done = command("export", EXAMPLE, "--to", name)
    assert done.returncode == 1 and f"trainer-replay[{name}]" in done.stderr and os.listdir() == ["site"]
