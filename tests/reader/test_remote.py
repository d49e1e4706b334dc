"""Sources that are not plain local files."""

import shutil
import sys
import tarfile
from pathlib import Path

import fsspec
import pytest
from helpers import EXAMPLE, command, read_one, write
from loopback import serving
from remote_sources import Hub, assert_exports_the_example

import exporters


@pytest.fixture
def model():
    shutil.copytree(EXAMPLE, "store/tiny-gpt2")
    return write("store/tiny-gpt2/model.safetensors", b"weights").parent


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive(model, tensorboard, kind):
    assert_exports_the_example(shutil.make_archive("runs", kind, model.parent), tensorboard)


@pytest.mark.parametrize(
    ("name", "inside"),
    [("tiny-gpt2.tgz", "."), ("tiny-gpt2.tar.bz2", ""), ("a.tar.xz", "./tiny-gpt2"), ("a.tar", "tiny-gpt2")],
)
def test_a_tar_however_it_was_packed(model, tensorboard, name, inside):
    with tarfile.open(name, "w:" + {"tgz": "gz", "bz2": "bz2", "xz": "xz", "tar": ""}[name.split(".")[-1]]) as tar:
        tar.add(model, inside)
    assert_exports_the_example(name, tensorboard)


@pytest.mark.parametrize("path", ["tiny-gpt2/trainer_state.json", "tiny-gpt2/", ""])
def test_http(model, tensorboard, tmp_path, path):
    server = [sys.executable, "-u", "-m", "http.server", "{port}", "--bind", "127.0.0.1", "-d", model.parent]
    with serving(server, tmp_path) as url:
        assert_exports_the_example(f"{url}/{path}", tensorboard)
        with pytest.raises(exporters.SourceError, match="404"):
            read_one(f"{url}/gone.json")
    assert "safetensors" not in next(tmp_path.glob("server-*.log")).read_text()


def test_s3(model, tensorboard, tmp_path):
    with serving([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", "{port}"], tmp_path) as url:
        bucket = fsspec.filesystem("s3", endpoint_url=url, key="test", secret="test")
        bucket.mkdir("bucket")
        bucket.put(str(model), "bucket/tiny-gpt2", recursive=True)
        env = {"AWS_ENDPOINT_URL": url, "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
        assert_exports_the_example("s3://bucket", tensorboard, env)
    assert "GET /bucket/tiny-gpt2/model" not in next(tmp_path.glob("server-*.log")).read_text()


def test_the_hub(model, tensorboard):
    with Hub(model) as hub:
        assert_exports_the_example("hf://owner/tiny-gpt2", tensorboard, {"HF_ENDPOINT": hub.url})
    assert not any("safetensors" in request.path for request in hub.requests)


def test_a_missing_filesystem_package_is_named():
    write("hidden/gcsfs.py", "raise ImportError('gcsfs')")
    done = command("export", "gs://bucket/runs", env={"PYTHONPATH": str(Path("hidden").absolute())})
    assert done.returncode == 1 and "gcsfs" in done.stderr and "trainer-replay[gcs]" in done.stderr
