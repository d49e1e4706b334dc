"""HTTP servers on loopback that can be told to misbehave."""

import gzip
import http.client
import json
import os
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes

    def __post_init__(self):
        if self.headers.get("Content-Encoding") == "gzip":
            self.body = gzip.decompress(self.body)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """Clients are killed on purpose here."""


class Loopback:
    """`fault` sees each request first; if it returns (status, body), that is the answer."""

    def __init__(self):
        self.fault = None
        self.delay = 0.0
        self.requests = []
        self.busy = set()  # the threads that are answering
        owner = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def respond(self):
                request = Request(self.command, self.path, self.headers, self.read_body())
                owner.requests.append(request)
                owner.busy.add(threading.get_ident())
                try:
                    time.sleep(owner.delay)
                    status, body, *extra = (owner.fault and owner.fault(request)) or owner.answer(request)
                finally:
                    owner.busy.discard(threading.get_ident())
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in {
                    "Content-Type": "application/json",
                    "Content-Length": len(body),
                    **dict(*extra),
                }.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else body)

            def read_body(self):
                if self.headers.get("Transfer-Encoding") != "chunked":
                    length = int(self.headers.get("Content-Length", 0))
                    if len(body := self.rfile.read(length)) < length:
                        raise ConnectionError
                    return body
                sizes = iter(lambda: int(self.rfile.readline(), 16), 0)
                body = b"".join(self.rfile.read(size + 2)[:size] for size in sizes)
                self.rfile.readline()
                return body

            do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = respond

            def log_message(self, *arguments):
                pass

        self._server = _Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def answer(self, request):
        raise NotImplementedError

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()


class FileServer(Loopback):
    """Serves a folder, with a page of links for each folder in it."""

    def __init__(self, root="."):
        self.root = Path(root)
        super().__init__()

    def answer(self, request):
        path = self.root / request.path.partition("?")[0].strip("/")
        if path.is_dir():
            names = [child.name + "/" * child.is_dir() for child in path.iterdir()]
            return 200, "".join(f'<a href="{name}">x</a>' for name in names).encode(), {"Content-Type": "text/html"}
        return (200, path.read_bytes()) if path.exists() else (404, b"")


class Proxy(Loopback):
    """Stands in front of a real server of the tests' own."""

    def __init__(self, upstream):
        self.upstream = upstream.removeprefix("http://")
        super().__init__()

    def answer(self, request):
        connection = http.client.HTTPConnection(self.upstream)
        try:
            connection.request(request.method, request.path, request.body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()


@contextmanager
def dead_server():
    """A port that is ours, and refuses connections."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"


@contextmanager
def serving(command, folder, probe="/", env=None):
    """Runs a server whose command has {port} in it."""
    with dead_server() as url:
        port = url.rpartition(":")[2]
    with open(folder / f"server-{port}.log", "w+") as log:
        arguments = [str(part).replace("{port}", port) for part in command]
        process = subprocess.Popen(arguments, cwd=folder, stdout=log, stderr=log, env=env)
        try:
            wait_for(lambda: process.poll() is not None or _answers(url + probe), 120)
            log.seek(0)
            assert process.poll() is None, log.read()
            yield url
        finally:
            with suppress(psutil.Error):
                for each in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
                    with suppress(psutil.Error):
                        each.kill()
            process.wait()


def mlflow_server(folder, *options, store=None, env=None):
    store = store or f"sqlite:///{folder}/server.db"
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", store]
    # The background job runner is for GenAI features, and would start a dozen more processes.
    env = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"} | (env or {})
    return serving([*command, "--host", "127.0.0.1", "--port", "{port}", *options], folder, "/health", env)


def mlflow_server_with_login(folder, user, password):
    settings = folder / "auth.ini"
    settings.write_text(
        f"[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///{folder}/users.db\n"
        f"admin_username = {user}\nadmin_password = {password}\n"
        "auth_cache_ttl_seconds = 600\n"  # or each request hashes the password
    )
    env = {"MLFLOW_AUTH_CONFIG_PATH": str(settings), "MLFLOW_FLASK_SERVER_SECRET_KEY": "made-up"}
    return mlflow_server(folder, "--workers", "1", "--app-name", "basic-auth", env=env)


def tensorboard_server(logdir, folder, *options):
    address = ["--host", "127.0.0.1", "--port", "{port}"]
    return serving([sys.executable, "-m", "tensorboard.main", "--logdir", logdir, *address, *options], folder)


def get_json(url):
    with urllib.request.urlopen(url, timeout=30) as response:
        return json.load(response)


def _answers(url):
    with suppress(OSError):
        urllib.request.urlopen(url, timeout=5).close()
        return True
    return False


def wait_for(condition, seconds=60, pause=0.1):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return result
