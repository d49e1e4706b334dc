"""Backends from other packages."""

import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import EXAMPLE, ROOT, command, strict_results, write

PLUGIN = ROOT / "examples" / "csv-plugin"


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    return tmp_path / "site"


@pytest.fixture
def installed(site):
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", site, PLUGIN], check=True)
    shutil.copy(PLUGIN / "test_csv_backend.py", ".")
    return site / "trainer_replay_csv.py"


def run_contract():
    return subprocess.run([sys.executable, "-m", "pytest", "test_csv_backend.py"], capture_output=True, text=True)


def test_the_example_plugin_is_listed_exports_and_passes_the_contract(installed):
    assert "Long-format CSV" in command("backends").stdout
    [result] = strict_results(command("export", EXAMPLE, "--to", "csv", "-o", "csv.delimiter=;", "--json").stdout)
    rows = list(csv.DictReader(Path(result["location"]).read_text().splitlines(), delimiter=";"))
    assert [int(row["step"]) for row in rows if row["metric"] == "loss"] == list(range(5, 65, 5))
    done = run_contract()
    assert done.returncode == 0 and "10 passed" in done.stdout, done.stdout


def test_a_backend_that_drops_one_point_fails_the_contract(installed):
    dropping = '(entry.step, metric) == (7, "loss") or writer.writerow([run.name'
    installed.write_text(installed.read_text().replace("writer.writerow([run.name", dropping))
    done = run_contract()
    assert done.returncode == 1 and "loss at step 7 is missing" in done.stdout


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
