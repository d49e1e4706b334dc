"""--attach against the real MLflow server and W&B's real SDK."""

import shutil
from pathlib import Path

from helpers import EXAMPLE, history, noticed, save, write
from loopback import Proxy

MANIFEST = "trainer-replay-files.json"


def busy_at_first():
    """Fails the first of each request about artifacts."""
    seen = set()

    def fault(request):
        is_new = (request.method, request.path) not in seen
        seen.add((request.method, request.path))
        return (503, {}) if is_new and "mlflow-artifacts" in request.path else None

    return fault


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
    with Proxy(mlflow.uri) as proxy:
        proxy.fault = busy_at_first()
        [second] = mlflow.export(out, attach=patterns, to=f"mlflow={proxy.url}")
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


def test_wandb_gets_each_file_once_and_finishes_a_refused_upload(wandb):
    server = wandb.server
    server.is_self_hosted = True
    save("out", history(3))
    files = {"a/loss #1 é.png": b"\0" * 200_000, "empty.txt": b"", "z.txt": b"last"}
    for name, content in {**files, "config.yaml": b"mine"}.items():
        write(f"out/{name}", content)
    server.fault = lambda request: request.path.endswith("z.txt") and (403, {})
    [first] = wandb.export("out", attach=["a", "*.txt"], timeout=20)
    assert first.error == "W&B's storage refused z.txt: HTTP 403 Forbidden"

    server.fault = None
    [second] = wandb.export("out", attach=["a", "*.txt", "*.yaml"], timeout=20)
    assert "attached z.txt" in second.notices
    assert "config.yaml: W&B keeps a file of its own" in second.error
    run = wandb.only_run().raw
    assert files.items() <= run.uploads.items()
    assert run.uploads.get("config.yaml") != b"mine"
    assert run.state == "finished"
