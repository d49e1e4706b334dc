import compileall
import os
import shutil
import sys
import tarfile
import uuid
from contextlib import closing, nullcontext
from pathlib import Path
from unittest import mock

import postgres
import pytest
from fork_server import ForkServer
from helpers import ROOT, TORCH_PYTHON
from hypothesis import settings
from loopback import dead_server, mlflow_server, mlflow_server_with_login
from trackers import Mlflow, TensorBoard, Trackio, Wandb
from wandb_server import WandbServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

SETTING_PREFIXES = (
    "MLFLOW_",
    "WANDB_",
    "AWS_",
    "SAGEMAKER_",
    "DATABRICKS_",
    "PG",
    "HF_",
    "XDG_",
    "TRACKIO_",
    "GRADIO_",
)
USER, PASSWORD = "tester", "made-up-password"
LOOPBACK_ONLY = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def pytest_sessionstart():
    """Where PYTHONDONTWRITEBYTECODE is set, each process that a test starts would compile the package anew."""
    compileall.compile_dir(ROOT / "exporters", quiet=2)


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """No credentials, proxies or tracker settings of whoever runs the tests, and no telemetry."""
    with pytest.MonkeyPatch.context() as patch, dead_server() as nowhere:
        for name in list(os.environ):
            if name.startswith(SETTING_PREFIXES) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name, value in {
            "HOME": tmp_path_factory.mktemp("home"),
            "TMPDIR": tmp_path_factory.mktemp("tmp"),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "OPENBLAS_NUM_THREADS": "1",  # numpy's other threads only spin
            "DO_NOT_TRACK": "true",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "WANDB_ERROR_REPORTING": "false",
            "WANDB_BASE_URL": nowhere,
            "WANDB__DISABLE_STATS": "true",
            "WANDB__STATS_COREWEAVE_METADATA_BASE_URL": nowhere,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL_STS": nowhere,
            "SAGEMAKER_MLFLOW_CUSTOM_ENDPOINT": nowhere,
            "DATABRICKS_HOST": nowhere,
            "DATABRICKS_AUTH_TYPE": "pat",  # or its SDK asks each cloud for credentials
            "HF_ENDPOINT": nowhere,
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }.items():
            patch.setenv(name, str(value))
        yield


@pytest.fixture(scope="session", autouse=True)
def fork_server(private_environment, tmp_path_factory):
    with closing(ForkServer(tmp_path_factory.mktemp("fork-server"), dict(os.environ))) as server:
        yield server


@pytest.fixture(autouse=True)
def forked_children(request, fork_server):
    is_fresh = request.node.get_closest_marker("fresh_children") or os.environ.get("FRESH_CHILDREN")
    with nullcontext() if is_fresh or sys.platform != "linux" else fork_server.starting_children():
        yield


@pytest.fixture(autouse=True)
def restored_environment():
    """A backend that a test makes in this process sets its client up through the environment."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(autouse=True)
def empty_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def mixed(tmp_path):
    """Twelve real trainings in runs/, their console output in slurm/, and their live logs in tb/ and mlflow.db."""
    with tarfile.open(ROOT / "examples" / "mixed.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "mixed"


@pytest.fixture(scope="session")
def mlflow_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("mlflow")


@pytest.fixture(scope="session")
def mlflow_url(mlflow_folder):
    with mlflow_server(mlflow_folder, "--workers", "1") as url:
        yield url


@pytest.fixture(scope="session")
def mlflow_with_login_url(tmp_path_factory):
    with mlflow_server_with_login(tmp_path_factory.mktemp("mlflow"), USER, PASSWORD) as url:
        yield url


@pytest.fixture
def mlflow_with_login(mlflow_with_login_url, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", USER)
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
    return Mlflow(mlflow_with_login_url, uuid.uuid4().hex)


@pytest.fixture(scope="session")
def postgres_uri():
    if not postgres.programs():
        (pytest.fail if os.environ.get("REQUIRE_POSTGRES") else pytest.skip)("PostgreSQL's initdb is not installed")
    with postgres.postgres_server() as uri:
        yield uri


@pytest.fixture(scope="session")
def mlflow_on_postgres_url(postgres_uri, tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("mlflow"), "--workers", "1", store=postgres_uri) as url:
        yield url


@pytest.fixture
def tensorboard(tmp_path):
    return TensorBoard(tmp_path / "logs")


@pytest.fixture
def mlflow(mlflow_url):
    return Mlflow(mlflow_url, uuid.uuid4().hex)


@pytest.fixture
def sqlite(tmp_path):
    return Mlflow(f"sqlite:///{tmp_path}/runs.db", "project")


@pytest.fixture
def file_store(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    return Mlflow((tmp_path / "mlruns").as_uri(), "project")


@pytest.fixture
def wandb(monkeypatch):
    with WandbServer() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield Wandb(server)


@pytest.fixture(scope="session")
def trackio_storage(tmp_path_factory):
    """Trackio's own reader. Its folder is fixed by the first import."""
    with mock.patch.dict(os.environ, TRACKIO_DIR=str(tmp_path_factory.mktemp("trackio"))):
        from trackio.sqlite_storage import SQLiteStorage
    return SQLiteStorage


@pytest.fixture
def real_trainer():
    if not TORCH_PYTHON.exists():
        (pytest.fail if os.environ.get("REQUIRE_TORCH") else pytest.skip)("no torch: .ci/run puts it in .venv-torch")


@pytest.fixture
def trackio(trackio_storage, monkeypatch):
    """A new project, written from this process, which saves importing Trackio for each export."""
    monkeypatch.setattr("exporters.backends.trackio.backend.TrackioBackend.isolated", False)
    return Trackio(trackio_storage, uuid.uuid4().hex)


@pytest.fixture(params=["tensorboard", "mlflow", "wandb"])
def tracker(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def page():
    from playwright.sync_api import expect, sync_playwright

    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        (pytest.fail if os.environ.get("REQUIRE_BROWSER") else pytest.skip)("no Chromium or Chrome on PATH")
    expect.set_options(timeout=90_000)
    # Chromium keeps a socket in TMPDIR, and the tests' own is too long a path for one.
    env = {name: value for name, value in os.environ.items() if name != "TMPDIR"}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=LOOPBACK_ONLY, env=env)
        yield browser.new_page(viewport={"width": 1500, "height": 1000})
        browser.close()
