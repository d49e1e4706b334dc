"""A stand-in for W&B's server, on loopback, for the real SDK to talk to.

It shows what the SDK sends. It cannot show what W&B's cloud stores or draws. Unlike a real server it keeps every row
that it is sent, so a double is never hidden. Like the real one, by W&B's docs and bug reports, it alters the last digit
of numbers in a config or summary, counts rows before they can be read, limits queries, and archives rows as parquet.
It merges a new config into the old, can count rows that never become readable, and refuses a long group and
an edit of a teammate's run. A key may have no default entity.
"""

import base64
import hashlib
import io
import json
import math
import re
import threading
import time
from dataclasses import dataclass, field
from datetime import datetime, timezone
from decimal import Decimal
from urllib.parse import quote, unquote

from loopback import Loopback

ENTITY = "team"
KEY = "0123456789abcdef0123456789abcdef01234567"


@dataclass
class StoredRun:
    id: str
    project: str
    fields: dict = field(default_factory=dict)
    lines: list = field(default_factory=list)  # (time of arrival, _step, text)
    summary_text: str = "{}"
    state: str = "running"
    uploads: dict = field(default_factory=dict)
    unregistered: set = field(default_factory=set)  # uploads of which a self-hosted server has not been told
    archived: int = 0  # how many of the lines have moved to `parquet`
    parquet: bytes = b""
    never_readable: int = 0  # rows that are counted all the same
    read_only: bool = False
    artifact_types: list = field(default_factory=list)  # of those that were logged to it
    created: float = field(default_factory=time.time)

    @property
    def name(self):
        return self.fields.get("displayName")

    @property
    def rows(self):
        return [json.loads(text) for _, _, text in self.lines]

    @property
    def config(self):
        return {key: item["value"] for key, item in json.loads(self.fields.get("config") or "{}").items()}

    @property
    def summary(self):
        return json.loads(self.summary_text)

    def filtered_by(self, key):
        if key.startswith("config."):
            return self.config.get(key.removeprefix("config."))
        return {"name": self.id, "displayName": self.name}[key]


def drifted(text, non_finite):
    def drift(digits):
        number = float(digits)
        if number.is_integer():
            return int(Decimal(repr(number)))
        return math.nextafter(number, 0) if len(digits) > 16 else number

    return json.dumps(json.loads(text, parse_float=drift, parse_constant=non_finite))


def merged(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: merged(old.get(key), value) for key, value in new.items()}


def utc(seconds):
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


class WandbServer(Loopback):
    def __init__(self):
        self.runs = {}
        self.deleted = set()
        self.is_self_hosted = False
        self.default_entity = ENTITY
        self.lag = 0.0  # seconds before a row can be read
        self.non_finite = float  # or str: which form NaN takes in a summary is not documented
        self.query_limit, self.window_seconds = math.inf, 60
        self.served, self.refused = [], 0  # the times of recent queries, and how many were over the limit
        self.lock = threading.Lock()
        super().__init__()

    @property
    def environment(self):
        return {"WANDB_BASE_URL": self.url, "WANDB_API_KEY": KEY}

    def runs_in(self, project):
        return [run for run in list(self.runs.values()) if run.project == project]

    def delete(self, run):
        self.deleted.add((run.project, run.id))
        del self.runs[run.project, run.id]

    def queries(self):
        return [request for request in self.requests if request.path == "/graphql"]

    def archive(self, run):
        """What W&B does to a run's rows after some hours."""
        import pyarrow.parquet

        rows, file = run.rows, io.BytesIO()
        columns = {key: [row.get(key) for row in rows] for key in sorted({key for row in rows for key in row})}
        pyarrow.parquet.write_table(pyarrow.table(columns), file)
        run.archived, run.parquet = len(rows), file.getvalue()

    def _is_over_the_limit(self):
        now = time.monotonic()
        self.served = [each for each in self.served if each > now - self.window_seconds]
        if len(self.served) >= self.query_limit:
            self.refused += 1
            return True
        self.served.append(now)
        return False

    def _download(self, content, request):
        if not (span := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))):
            return 200, content, {"Accept-Ranges": "bytes"}
        start = int(span[1])
        part = content[start : int(span[2] or len(content)) + 1]
        return 206, part, {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(content)}"}

    def answer(self, request):
        body = request.body
        with self.lock:
            if request.path == "/graphql":
                if self._is_over_the_limit():
                    return 429, {"errors": [{"message": "rate limit exceeded"}]}
                message = json.loads(body)
                named = re.search(r"(?:query|mutation)\s+(\w+)", message["query"])
                operation = named[1] if named else "Viewer"  # older SDKs check the key with a nameless query
                variables = message.get("variables") or {}
                return self._delete(variables) if operation == "DeleteRun" else self._graphql(operation, variables)
            if stream := re.fullmatch(r"/files/[^/]+/([^/]+)/([^/]+)/file_stream", request.path):
                self._file_stream(self.runs[stream[1], stream[2]], json.loads(body))
                return 200, {"exitcode": None, "limits": {}}
            if upload := re.fullmatch(r"/upload/([^/]+)/([^/]+)/(.+)", request.path):
                return self._storage(self.runs[upload[1], upload[2]], unquote(upload[3]), request)
            if archive := re.fullmatch(r"/parquet/([^/]+)/([^/]+)", request.path):
                return self._download(self.runs[archive[1], archive[2]].parquet, request)
        return 404, {"error": "not part of the stand-in"}

    def _storage(self, run, name, request):
        if request.method != "PUT":
            return self._download(run.uploads[name], request)
        if "Content-Length" not in request.headers or request.headers.get("X-Signed") != "yes":
            return 403, {"error": "a signed URL needs a length, and the headers that came with it"}
        if self.is_self_hosted and name not in run.uploads:
            run.unregistered.add(name)
        run.uploads[name] = request.body
        return 200, {}

    def _file_url(self, run, name):
        return f"{self.url}/upload/{run.project}/{run.id}/{quote(name)}"

    def _file(self, run, name):
        """Also for a name that the run lacks."""
        content = None if name in run.unregistered else run.uploads.get(name)
        md5 = "0" if content is None else base64.b64encode(hashlib.md5(content).digest()).decode()
        return {
            "id": name,
            "name": name,
            "url": self._file_url(run, name),
            "sizeBytes": len(content or b""),
            "md5": md5,
        }

    def _files_query(self, operation, run, variables):
        if operation == "CreateRunFiles":
            files = [{"name": name, "uploadUrl": self._file_url(run, name)} for name in variables["files"]]
            return {"createRunFiles": {"runID": run.id, "uploadHeaders": ["X-Signed:yes"], "files": files}}
        if operation == "RunOutputArtifacts":
            types = [*run.artifact_types, *(["wandb-history"] if run.archived else [])]
            edges = [{"node": {"artifactType": {"name": name}}} for name in types]
            return {"project": {"run": {"artifacts": {"totalCount": len(edges), "edges": edges}}}}
        if operation == "MarkRunFilesUploaded":
            run.unregistered -= set(variables["files"])
            return {"markRunFilesUploaded": {"success": True}}
        edges = [{"node": self._file(run, name), "cursor": name} for name in variables["fileNames"] or run.uploads]
        files = {"edges": edges, "pageInfo": {"endCursor": None, "hasNextPage": False}}
        return {"project": {"internalId": "p", "run": {"fileCount": len(run.uploads), "files": files}}}

    def _file_stream(self, run, message):
        files = message.get("files") or {}
        for text in files.get("wandb-history.jsonl", {}).get("content", []):
            run.lines.append((time.monotonic(), int(re.search(r'"_step": ?(\d+)', text)[1]), text))
        for text in files.get("wandb-summary.json", {}).get("content", []):
            run.summary_text = text
        for name in files.keys() - {"wandb-history.jsonl", "wandb-summary.json"}:
            run.uploads[name] = json.dumps(files[name]).encode()
        if message.get("complete"):
            run.state = "failed" if message.get("exitcode") else "finished"

    def _readable(self, run):
        horizon = time.monotonic() - self.lag
        return [line for line in run.lines if line[0] <= horizon] if self.lag else run.lines

    def _upsert(self, project, run_id, variables):
        editable = {"id", "config", "summaryMetrics", "tags", "entity", "project", "name"}
        is_an_edit = variables.keys() <= editable and variables.get("id")
        if (project, run_id) in self.deleted:
            return 409, {"errors": [{"message": f"run {run_id} was previously created and deleted; try a new id"}]}
        if len(variables.get("groupName") or "") > 128:
            return 400, {"errors": [{"message": "invalid parameters: 128 limit exceeded for GroupName"}]}
        inserted = (project, run_id) not in self.runs
        run = self.runs.setdefault((project, run_id), StoredRun(run_id, project))
        if run.read_only:
            return 403, {"errors": [{"message": "permission denied"}]}
        if variables.get("config"):
            config = merged(json.loads(run.fields.get("config") or "{}"), json.loads(variables["config"]))
            variables = variables | {"config": json.dumps(config)}
        fields = {key: value for key, value in variables.items() if value is not None}
        run.summary_text = fields.pop("summaryMetrics", run.summary_text)
        run.fields.update(fields)
        run.state = run.state if is_an_edit else "running"  # as with the SDK's `Run.update`
        return 200, {"data": {"upsertBucket": {"bucket": self._describe(run), "inserted": inserted}}}

    def _delete(self, variables):
        run = self.runs[tuple(variables["id"].rsplit(":", 1))]
        if run.read_only:
            return 403, {"errors": [{"message": "permission denied"}]}
        self.delete(run)
        return 200, {"data": {"deleteRun": {"clientMutationId": None}}}

    def _graphql(self, operation, variables):
        project = next((variables[key] for key in ("project", "projectName") if variables.get(key)), None)
        run_id = next((variables[key] for key in ("name", "run", "runId", "runName") if variables.get(key)), None)
        run = self.runs.get((project, run_id))
        if "Viewer" in operation or operation == "GetDefaultEntity":
            person = {
                "id": "u",
                "entity": self.default_entity,
                "username": ENTITY,
                "name": ENTITY,
                "email": "team@example.invalid",
            }
            lists = {"teams": {"edges": []}, "apiKeys": {"edges": []}}
            data = {"viewer": {**person, **lists, "flags": "{}", "admin": False, "deletedAt": None}}
        elif operation in ("ServerFeaturesQuery", "ServerInfo"):
            data = {"serverInfo": {"features": [{"name": "MARK_RUN_FILES_UPLOADED", "isEnabled": self.is_self_hosted}]}}
        elif operation in ("UpsertBucket", "SetConfig", "SetSummary", "SetTags"):
            project, run_id = (project, run_id) if run_id else variables["id"].rsplit(":", 1)
            return self._upsert(project, run_id, variables)
        elif operation == "RunResumeStatus":
            data = {"model": {**self._project(project), "bucket": run and self._describe(run)}}
        elif operation in ("CreateRunFiles", "MarkRunFilesUploaded", "RunFiles", "RunOutputArtifacts"):
            data = self._files_query(operation, run, variables)
        elif operation == "Runs":
            data = {"project": self._search(project, variables)}
        elif operation == "RunParquetHistory":
            live = [{"_step": step} for _, step, _ in self._readable(run)[run.archived :]]
            urls = [f"{self.url}/parquet/{project}/{run_id}"] if run.archived else []
            data = {"project": {"run": {"parquetHistory": {"parquetUrls": urls, "liveData": live}}}}
        elif operation == "HistoryPage":
            live = self._readable(run)[run.archived :]
            page = [text for _, step, text in live if variables["minStep"] <= step < variables["maxStep"]]
            data = {"project": {"run": {"history": page}}}
        elif operation in ("Run", "RunConfig", "RunHistoryKeys", "RunStoppedStatus", "QueryRunInfo"):
            data = {"project": {"internalId": "p", "run": run and self._describe(run)}}
        else:
            return 400, {"errors": [{"message": f"{operation} is not part of the stand-in"}]}
        return 200, {"data": data}

    def _search(self, project, variables):
        if not (runs := self.runs_in(project)):
            return None  # a project comes into being with its first run
        for key, wanted in json.loads(variables.get("filters") or "{}").items():
            values = wanted["$in"] if isinstance(wanted, dict) else [wanted]
            runs = [run for run in runs if run.filtered_by(key) in values]
        start = int(variables.get("cursor") or 0)
        end = start + variables.get("perPage", 50)
        edges = [{"node": self._describe(run), "cursor": str(n)} for n, run in enumerate(runs[start:end], start + 1)]
        page = {"edges": edges, "pageInfo": {"endCursor": str(end), "hasNextPage": end < len(runs)}}
        return {"internalId": "p", "runCount": len(runs), "readOnly": False, "runs": page}

    def _project(self, name):
        return {"id": "p", "name": name, "entity": {"id": "e", "name": ENTITY}}

    def _describe(self, run):
        readable = self._readable(run)
        telemetry = run.config.get("_wandb", {}).get("t")
        return {
            **{key: run.fields.get(key) for key in ("description", "notes", "jobType", "sweepName", "commit")},
            "group": run.fields.get("groupName"),
            "createdAt": utc(run.created),
            "heartbeatAt": utc(time.time() if run.state == "running" else run.created),
            "id": f"{run.project}:{run.id}",
            "name": run.id,
            "displayName": run.name,
            "project": self._project(run.project),
            "projectId": "1",
            "user": {"name": ENTITY, "username": ENTITY},
            "state": run.state,
            "stopped": False,
            "readOnly": run.read_only,
            "tags": run.fields.get("tags") or [],
            "config": drifted(run.fields.get("config") or "{}", self.non_finite),
            "wandbConfig": json.dumps({"t": telemetry} if telemetry else {}),
            "summaryMetrics": drifted(run.summary_text, self.non_finite),
            "systemMetrics": "{}",
            "historyLineCount": len(run.lines) + run.never_readable,
            "historyTail": json.dumps([text for _, _, text in run.lines[-1:]]),
            "historyKeys": {"lastStep": readable[-1][1] if readable else -1, "keys": {}},
            "logLineCount": 0,
            "eventsLineCount": 0,
            "eventsTail": "[]",
        }
