"""--attach against the real MLflow server and W&B's real SDK."""

import shutil
from pathlib import Path

from helpers import EXAMPLE, noticed

MANIFEST = "trainer-replay-files.json"


def test_mlflow_gets_each_file_once_from_an_archive_or_a_folder(mlflow, tmp_path):
    out = shutil.copytree(EXAMPLE, tmp_path / "out")
    (out / "plots").mkdir()
    (out / "plots" / "loss é.png").write_bytes(b"\0first")
    (out / "empty.txt").touch()
    patterns = ["config.json", "plots", "*.bin", "*.txt"]
    [first] = mlflow.export(shutil.make_archive("packed", "gztar", tmp_path, "out"), attach=patterns)
    assert (first.status, first.error) == ("created", None)

    (out / "plots" / "loss é.png").write_bytes(b"\0other")
    (out / "a#b.txt").touch()
    [second] = mlflow.export(out, attach=patterns)
    assert "attached plots/loss é.png" in second.notices
    assert "a#b.txt: MLflow's client would change" in second.error
    assert not noticed(second, "keeps")
    held = Path(mlflow.client.download_artifacts(first.run_id, ""))
    assert {each.name for each in held.iterdir()} == {
        MANIFEST,
        "config.json",
        "empty.txt",
        "plots",
        "training_args.bin",
    }
    assert (held / "plots" / "loss é.png").read_bytes() == b"\0other"
