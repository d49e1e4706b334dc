"""A PostgreSQL server of the tests' own, on loopback."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from loopback import dead_server

PASSWORD = "made-up-word"


def programs():
    """The folder of the server's programs, or None. Debian keeps them off PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


@contextmanager
def postgres_server():
    # PostgreSQL refuses to run as root, and no other user can enter pytest's folders.
    user = "nobody" if os.name == "posix" and os.geteuid() == 0 else None
    with dead_server() as url:
        port = url.rpartition(":")[2]
    with tempfile.TemporaryDirectory(dir="/tmp" if user else None) as folder:

        def run(program, *arguments):
            subprocess.run([programs() / program, "--pgdata=data", *arguments], cwd=folder, user=user, check=True)

        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
            shutil.chown(Path(folder, "password"), user)
        run("initdb", "--username=tester", "--pwfile=password", "--auth=md5", "-EUTF8", "--no-locale", "--no-sync")
        with Path(folder, "data", "postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses='127.0.0.1'\nport={port}\nunix_socket_directories=''\nfsync=off\n")
        run("pg_ctl", "start", "--log=log")
        try:
            # MLflow 2 cannot use psycopg 3.
            yield f"postgresql+psycopg2://tester:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
