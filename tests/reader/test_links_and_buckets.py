"""Links from the Hub's web pages, and buckets that need no credentials."""

import shutil
import sys
from importlib.util import find_spec
from urllib.parse import parse_qs, unquote, urlparse

import fsspec
import pytest
from helpers import EXAMPLE, command, read_one, series
from loopback import Loopback, serving
from remote_sources import Hub, assert_exports_the_example

import exporters
from exporters.reader.sources import connections

HUB = "https://huggingface.co"


@pytest.mark.parametrize(
    ("link", "address"),
    [
        (f"{HUB}/o/m", "hf://o/m"),
        ("https://hf.co/o/m/?library=peft#use", "hf://o/m"),
        (f"{HUB}/o/m/tree/main", "hf://o/m"),
        (f"{HUB}/o/m/tree/v1.0/my%20run/", "hf://o/m@v1.0/my run"),
        (f"{HUB}/o/m/blob/main/a/trainer_state.json#L3", "hf://o/m/a/trainer_state.json"),
        (f"{HUB}/o/m/resolve/refs%2Fpr%2F1/s.json?download=true", "hf://o/m@refs%2Fpr%2F1/s.json"),
        (f"{HUB}/datasets/o/d", "hf://datasets/o/d"),
        (f"{HUB}/datasets/o/d/raw/main/s.json", "hf://datasets/o/d/s.json"),
        (f"{HUB}.example/o/m", f"{HUB}.example/o/m"),
    ],
)
def test_what_a_link_means(link, address):
    assert connections.behind_hub_link(link) == address


def test_a_files_link_needs_no_hub_client(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert connections.behind_hub_link(f"{HUB}/o/m/blob/main/s.json") == f"{HUB}/o/m/resolve/main/s.json"


@pytest.mark.parametrize("page", ["tree/main", "blob/main/trainer_state.json"])
def test_a_pasted_link_is_exported(page, tensorboard):
    with Hub(EXAMPLE) as hub:
        assert_exports_the_example(f"{hub.url}/owner/tiny-gpt2/{page}", tensorboard, {"HF_ENDPOINT": hub.url})


def test_a_public_s3_bucket_needs_no_credentials(tmp_path, monkeypatch):
    with serving([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", "{port}"], tmp_path) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        owner = fsspec.filesystem("s3", endpoint_url=url, key="test", secret="test")
        owner.mkdir("bucket", acl="public-read")
        archive = shutil.make_archive("run", "zip", EXAMPLE)
        owner.put_file(archive, "bucket/run.zip", ACL="public-read")
        owner.put_file(EXAMPLE / "trainer_state.json", "bucket/a/trainer_state.json", ACL="public-read")
        owner.put_file(archive, "bucket/private.zip", ACL="private")
        for path in "", "/a", "/a/trainer_state.json", "/*/*.json", "/run.zip":
            assert series(read_one(f"s3://bucket{path}"), "loss") == series(read_one(EXAMPLE), "loss")
        with pytest.raises(exporters.SourceError, match="credentials"):
            read_one("s3://bucket/private.zip")


class PublicGcsBucket(Loopback):
    """A stand-in for Google Cloud Storage, with one object: gs://bucket/run/trainer_state.json."""

    def answer(self, request):
        url, content = urlparse(request.path), (EXAMPLE / "trainer_state.json").read_bytes()
        item = {"kind": "storage#object", "bucket": "bucket", "name": "run/trainer_state.json", "size": len(content)}
        path, query = unquote(url.path).rstrip("/"), parse_qs(url.query)
        if path.endswith("/b/bucket/o"):
            return 200, {"kind": "storage#objects", "items": [item] if query.get("prefix") == ["run/"] else []}
        if not path.endswith(f"/b/bucket/o/{item['name']}"):
            return 404, {"error": {"code": 404, "message": "Not Found"}}
        if query.get("alt") != ["media"]:
            return 200, item
        first, _, last = request.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        return 200, content[int(first) : int(last or len(content)) + 1]


@pytest.mark.skipif(not find_spec("gcsfs"), reason="gcsfs is not installed")
def test_a_public_gcs_bucket_needs_no_credentials(monkeypatch):
    for name in "GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG":
        monkeypatch.delenv(name, raising=False)
    with PublicGcsBucket() as bucket:
        only_loopback = {
            "STORAGE_EMULATOR_HOST": bucket.url,
            "NO_GCE_CHECK": "true",
            "GCE_METADATA_HOST": urlparse(bucket.url).netloc,
            "GCE_METADATA_IP": urlparse(bucket.url).netloc,
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # it asks Google's gRPC service for the bucket's kind
        }
        done = command("inspect", "gs://bucket/run", env=only_loopback)
    assert done.returncode == 0 and "loss" in done.stdout, done.stderr
    assert all("/b/bucket/" in request.path and "Authorization" not in request.headers for request in bucket.requests)
