"""Stand-ins for hosted MLflow services: a real server behind each service's known rules."""

import json
import logging
import os
import re
import threading
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

from loopback import Proxy

from exporters.backends.mlflow.backend import MlflowBackend


class ServiceProxy(Proxy):
    """`rule` sees the method's name and the body, which it may change. It may answer in the server's place."""

    prefix = ""

    def __init__(self, upstream):
        self.lock = threading.Lock()
        self.keys = defaultdict(set)  # by run and kind, those that were accepted
        super().__init__(upstream)
        self.uri = self.url + self.prefix

    def answer(self, request):
        request = replace(request, path=request.path[request.path.index("/api/2.0") :], headers={})
        if request.method != "POST":
            return refusal("no experiment 0") if request.path.endswith("experiment_id=0") else super().answer(request)
        method, body = request.path.partition("/mlflow/")[2], json.loads(request.body)
        with self.lock:
            if answer := self.rule(method, body):
                return answer
            self.note(body.get("run_id"), body)
        status, answer = self.forward(method, replace(request, body=json.dumps(body).encode()))
        if method == "runs/create" and status == 200:
            run = json.loads(answer)["run"]
            self.note(run["info"]["run_id"], run["data"])
        return status, answer

    def note(self, run_id, body):
        for kind in ("metrics", "params", "tags") if run_id else ():
            self.keys[run_id, kind] = self.keys_with(run_id, kind, body)

    def keys_with(self, run_id, kind, body):
        return self.keys[run_id, kind] | {each["key"] for each in body.get(kind, ())}

    def forward(self, method, request):
        return super().answer(request)


class Azure(ServiceProxy):
    """A batch is acknowledged at once and stored `lag` seconds later. A new run takes as long to be found."""

    lag = 0.1

    def __init__(self, upstream):
        self.created_at = {}
        self.pending = []
        super().__init__(upstream)

    def rule(self, method, body):
        run_id, tags = body.get("run_id"), body.get("tags", ())
        points = Counter(each["key"] for each in body.get("metrics", ()))
        for what, limit, size in (
            ("Tag key", 100, max((len(tag["key"]) for tag in tags), default=0)),
            ("Tag value", 1000, max((len(tag["value"]) for tag in tags), default=0)),
            ("Tags", 50, len(self.keys_with(run_id, "tags", body))),
            ("Parameters", 200, len(self.keys_with(run_id, "params", body))),
            ("Metric names", 50, len(self.keys_with(run_id, "metrics", body))),
            ("Metric values", 250, max(points.values(), default=0)),
        ):
            if size > limit:
                return refusal(f"over the size limit. FieldName={what}, Limit={limit}, Size={size}")

    def forward(self, method, request):
        if method == "runs/log-batch":
            self.pending.append(timer := threading.Timer(self.lag, super().forward, (method, request)))
            timer.start()
            return 200, b"{}"
        status, answer = super().forward(method, request)
        if method == "runs/create":
            self.created_at[json.loads(answer)["run"]["info"]["run_id"]] = time.monotonic()
        if method == "runs/search":
            page, horizon = json.loads(answer), time.monotonic() - self.lag
            runs = [run for run in page.get("runs", ()) if self.created_at.get(run["info"]["run_id"], 0) < horizon]
            return status, page | {"runs": runs}
        return status, answer

    def catch_up(self):
        for timer in self.pending:
            timer.join()


class GitLab(ServiceProxy):
    """A run's files are in a package of its own, where they can be put and fetched, but not listed."""

    prefix = "/api/v4/projects/group%2Fproject/ml/mlflow"
    has_history = True

    def __init__(self, upstream):
        self.files = {}
        super().__init__(upstream)

    def answer(self, request):
        if "/packages/ml_models/" in request.path:
            if request.method == "PUT":
                self.files[request.path] = request.body
                return 201, {"message": "201 Created"}
            return (
                (200, self.files[request.path]) if request.path in self.files else (404, {"message": "404 Not found"})
            )
        if "/api/2.0/mlflow/" not in request.path or ("get-history" in request.path and not self.has_history):
            return 404, {"error": "404 Not Found"}
        status, answer = super().answer(request)
        package = rf"{self.url}/api/v4/projects/7/packages/ml_models/candidate:\1/files/".encode()
        is_forwarded = isinstance(answer, bytes)
        return status, re.sub(rb"mlflow-artifacts:/\w+/(\w+)/artifacts", package, answer) if is_forwarded else answer

    def rule(self, method, body):
        if method == "runs/search":
            body.pop("filter", None)
        if any(len(param["value"]) > 250 for param in body.get("params", ())):
            return 500, {"message": "500 Internal Server Error"}
        taken = self.keys[body.get("run_id"), "tags"]
        if method == "runs/set-tag" and body["key"] in taken:
            return 400, {"message": "400 Bad request"}
        if method == "runs/log-batch":
            body["tags"] = [tag for tag in body.get("tags", ()) if tag["key"] not in taken]


class WithoutColons(ServiceProxy):
    """MLflow 2.15, or any MLflow on Windows."""

    def rule(self, method, body):
        if any(":" in each["key"] for kind in ("metrics", "params", "tags") for each in body.get(kind, ())):
            return refusal("Names may only contain alphanumerics, underscores, dashes, periods, spaces and slashes.")


def refusal(message):
    return 400, {"error_code": "INVALID_PARAMETER_VALUE", "message": message}


@contextmanager
def backend_in_this_process():
    """Saves seconds for each export. What the backend changes in its process is put back."""
    import mlflow

    with patch.object(MlflowBackend, "isolated", False), patch.dict(os.environ):
        try:
            yield
        finally:
            logging.disable(logging.NOTSET)
            mlflow.set_tracking_uri(None)


def add_a_strangers_run(tracker):
    client = tracker.client
    run = client.create_run(client.create_experiment(tracker.project), run_name="a stranger's")
    client.log_metric(run.info.run_id, "loss", 1.0, step=1)
    return client.get_run(run.info.run_id)
