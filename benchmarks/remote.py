"""Reads runs from a web server and from an S3 stand-in, both on loopback and 50 ms away."""

import http.client
import itertools
import os
import shutil
import sys
import time
import zipfile
from pathlib import Path
from unittest import mock

import fsspec
from inputs import write_state
from loopback import FileServer, Proxy, serving

from exporters.reader.runs.clock import Anchor
from exporters.reader.scanner import Scanner

RUNS, DELAY = 20, 0.05
EXAMPLE = Path(__file__).parent.parent / "examples" / "tiny-gpt2"


class RememberingProxy(Proxy):
    """Asks the stand-in only once, or its own CPU time would be what is measured."""

    def __init__(self, upstream):
        self.answers = {}
        super().__init__(upstream)

    def answer(self, request):
        key = request.method, request.path, request.headers["Range"], request.headers["If-Match"]
        if key not in self.answers:
            connection = http.client.HTTPConnection(self.upstream)
            connection.request(request.method, request.path, headers=dict(request.headers))
            response = connection.getresponse()
            self.answers[key] = response.status, response.read(), {k.title(): v for k, v in response.getheaders()}
            connection.close()
        return self.answers[key]


def remote(bench):
    root = bench.folder / "served" / "runs"
    for seed, step in itertools.product(range(RUNS), (10, 20, 30)):
        state = write_state(root / f"run-{seed}" / f"checkpoint-{step}" / "trainer_state.json", step, seed=seed)
        # The same in each checkpoint of a run, but not in two runs.
        state.with_name("config.json").write_text((EXAMPLE / "config.json").read_text() + " " * seed)
        with zipfile.ZipFile(shutil.copy(EXAMPLE / "training_args.bin", state.parent), "a") as arguments:
            arguments.comment = b"%d" % seed
    with FileServer(root.parent) as server:
        _measure(bench, "HTTP", server, f"{server.url}/runs/")
    moto = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", "{port}"]
    settings = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true"}
    with serving(moto, bench.folder) as url, RememberingProxy(url) as proxy, mock.patch.dict(os.environ, settings):
        os.environ["AWS_ENDPOINT_URL_S3"] = proxy.url
        bucket = fsspec.filesystem("s3", endpoint_url=url)
        bucket.mkdir("bucket")
        bucket.put(str(root), "bucket/runs", recursive=True)
        _measure(bench, "S3", proxy, "s3://bucket/runs")


def _measure(bench, kind, server, source):
    def look(scanner, quick=False):
        server.requests.clear()
        start = time.perf_counter()
        runs, errors = scanner.scan(quick=quick)
        assert len(runs) == RUNS and not errors, errors
        return time.perf_counter() - start, len(server.requests)

    watch = Scanner([source], None, Anchor(), salvage=False)
    _, _, (_, thorough), (_, idle) = (look(watch, quick=True) for _ in range(4))
    server.delay = DELAY
    seconds, requests = bench.median(lambda: look(Scanner([source], None, Anchor(), salvage=False)))
    print(
        f"{kind}, {RUNS} runs of 3 checkpoints: {requests / RUNS:.1f} requests a run, "
        f"in the time of {seconds / DELAY / RUNS:.1f}; an idle look makes {idle} in all, a thorough one {thorough}"
    )
