"""Each check of `exporters.testing` fails a backend that has the fault which it looks for."""

import inspect
from pathlib import Path

import pytest
from helpers import ROOT, write

from exporters.testing import BackendContract

CASES = [
    ("DropsOnePoint", "test_round_trip", None, "1 difference: .* at step 7 is missing"),
    ("MakesItsFolderAtOnce", "test_dry_run_and_verify_create_nothing", None, "created .*tables"),
    ("LogsToTheWorkingFolder", "test_dry_run_and_verify_create_nothing", None, "created .*client.log"),
    ("TakesTheAxisForAMetric", "test_other_axes", None, "is missing"),
    ("HasStepsOf32Bits", "test_other_axes", None, "its companion"),
    ("FindsRunsInTheBin", "test_a_deleted_run", None, "got unchanged"),
    ("SavesOnlyAtCommit", "test_killed_while_appending", None, "got (differs|failed)"),
    ("StaysLockedUntilCommit", "test_a_lost_reply", "create", "File exists"),
    ("StaysLockedUntilCommit", "test_a_lost_reply", "save", "File exists"),
    ("StaysLockedUntilCommit", "test_a_lost_reply", "write", "File exists"),
    ("NeverCommits", "test_a_lost_reply", "commit", "got appended"),
    ("RewritesItsNoteInPlace", "test_a_full_disk", "create", "Expecting value"),
    ("HidesAFailedSave", "test_a_full_disk", "save", "got (differs|failed)"),
    ("HidesAFailedWrite", "test_a_full_disk", "write", "got (appended|differs)"),
    ("HidesAFailedSave", "test_a_full_disk", "commit", "got appended"),
    ("HidesAFailedWrite", "test_an_error_from_the_entries_is_passed_on", None, "not passed on"),
]


def move_to_bin(result):
    table = Path(result.location)
    for path in (table, table.with_suffix(".json")):
        write(table.parent / "bin" / path.name, path.read_bytes())
        path.unlink()


@pytest.mark.parametrize(("backend", "check", "method", "symptom"), CASES)
def test_a_faulty_backend_fails(backend, check, method, symptom, tmp_path, monkeypatch):
    write("site/faulty-1.dist-info/METADATA", "Name: faulty\nVersion: 1\n")
    write("site/faulty-1.dist-info/entry_points.txt", f"[trainer_replay.backends]\n{backend}=faulty_backends:{backend}")
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.syspath_prepend(ROOT / "examples" / "csv-plugin")
    fixtures = {
        "destination": {"to": f"{backend}={tmp_path}/tables"},
        "tmp_path": tmp_path,
        "monkeypatch": monkeypatch,
        "delete_run": move_to_bin,
        "method": method,
    }
    test = getattr(BackendContract(), check)
    with pytest.raises(AssertionError, match=symptom):
        test(**{name: fixtures[name] for name in inspect.signature(test).parameters})
