"""Child processes that are forked from one which has imported the trackers' clients already.

An export to MLflow or W&B starts a Python process, which would spend seconds on imports. A forked one is as real:
it has its own pid, pipes, folder and environment, and can be killed. Only what a client does on import is shared.
"""

import gc
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from unittest import mock

# Not Trackio, which reads TRACKIO_DIR when it is imported.
PRELOADED = (
    "exporters.testing",
    "exporters.runner.child",
    "exporters.backends.mlflow.backend",
    "exporters.backends.wandb.backend",
    "filelock",
    "mlflow",
    "mlflow.store.tracking.sqlalchemy_store",
    "wandb",
    "wandb.apis.public",
)


class ForkServer:
    """Starts when it is first needed, in the folder and with the environment that it was given."""

    def __init__(self, folder, environment):
        self._folder, self._environment = folder, environment
        self._process, self._lock = None, threading.Lock()
        self._socket, self._servers_socket = socket.socketpair()

    def fork(self, descriptors):
        with self._lock, self._servers_socket:
            if self._process is None:
                command = [sys.executable, __file__, *sys.path]
                self._process = subprocess.Popen(
                    command, stdin=self._servers_socket, cwd=self._folder, env=self._environment
                )
            socket.send_fds(self._socket, [b"."], descriptors)

    def close(self):
        self._socket.shutdown(socket.SHUT_RDWR)  # which ends the server
        self._socket.close()
        self._servers_socket.close()
        if self._process:
            self._process.wait()

    @contextmanager
    def starting_children(self):
        """Those of a `Worker`, and those in which the contract tests make their faults."""
        usual_run = subprocess.run

        def run(command, *arguments, **options):
            match command:
                case [sys.executable, "-c", str(program), *_] if program.startswith("from exporters.testing"):
                    return self._run(command, options["env"])
            return usual_run(command, *arguments, **options)

        with mock.patch("exporters.runner.worker.Popen", self._popen), mock.patch("subprocess.run", run):
            yield

    def _popen(self, command, stdin, stdout, stderr, env):
        assert stdin == stdout == subprocess.PIPE
        return Forked(self, command, env, stderr)

    def _run(self, command, environment):
        child = Forked(self, command, environment)
        child.stdin.close()
        with child.stdout:
            output = child.stdout.read()
        return subprocess.CompletedProcess(command, child.wait(), output, output)


class Forked:
    """As much of `Popen` as the product uses, for `python -c`."""

    def __init__(self, server, command, environment, stderr=None):
        (its_input, our_input), (our_output, its_output) = os.pipe(), os.pipe()
        ours, its = socket.socketpair()
        with ours, its:
            server.fork([its.fileno(), its_input, its_output, stderr.fileno() if stderr else its_output])
            ours.sendall(json.dumps([command[1:], os.getcwd(), environment, sys.path]).encode() + b"\n")
            self._reports = ours.makefile("rb", buffering=0)
        os.close(its_input)
        os.close(its_output)
        self.stdin, self.stdout = os.fdopen(our_input, "wb"), os.fdopen(our_output, "rb")
        self.pid, self.returncode = int(self._reports.readline()), None

    def poll(self):
        if self.returncode is None and select.select([self._reports], [], [], 0)[0]:
            self.wait()
        return self.returncode

    def wait(self):
        if self.returncode is None:
            with self._reports:
                self.returncode = int(self._reports.readline())
        return self.returncode

    def kill(self):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


def serve():
    sys.path[:] = sys.argv[1:]
    gc.disable()
    for module in PRELOADED:
        importlib.import_module(module)
    gc.freeze()  # or each child's first collection copies every page
    gc.enable()
    requests = socket.socket(fileno=os.dup(0))
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if not os.fork():
            requests.close()
            return supervise(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        reap()
    reap()
    os._exit(0)


def reap():
    """Also makes the children's processor time count as the tests' own."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def supervise(channel, *streams):
    """Forks the child, and reports its pid and then its exit status, which only a parent can learn."""
    with open(channel, "rb", closefd=False) as orders:
        order = json.loads(orders.readline())
    pid = os.fork()
    for number, stream in enumerate(streams):
        if not pid:
            os.dup2(stream, number)
        os.close(stream)
    if not pid:
        os.close(channel)
        return run_python(*order)
    with suppress(OSError):
        os.write(channel, b"%d\n" % pid)
        os.write(channel, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def run_python(arguments, folder, environment, path):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    tempfile.tempdir = None
    flag, program, *rest = arguments
    sys.argv[:], sys.path[:] = [flag, *rest], path
    exec(program, {"__name__": "__main__"})


if __name__ == "__main__":
    serve()
