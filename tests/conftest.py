import os
import sys
import uuid
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings
from loopback import dead_server, mlflow_server
from trackers import Mlflow, TensorBoard, Wandb
from wandb_server import WandbServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """No credentials, proxies or tracker settings of whoever runs the tests, and no telemetry."""
    with pytest.MonkeyPatch.context() as patch, dead_server() as nowhere:
        for name in list(os.environ):
            if name.startswith(("MLFLOW_", "WANDB_", "AWS_", "HF_", "XDG_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name, value in {
            "HOME": tmp_path_factory.mktemp("home"),
            "TMPDIR": tmp_path_factory.mktemp("tmp"),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "DO_NOT_TRACK": "true",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "WANDB_ERROR_REPORTING": "false",
            "WANDB_BASE_URL": nowhere,
            "WANDB__DISABLE_STATS": "true",
            "WANDB__STATS_COREWEAVE_METADATA_BASE_URL": nowhere,
            "AWS_EC2_METADATA_DISABLED": "true",
            "HF_ENDPOINT": nowhere,
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }.items():
            patch.setenv(name, str(value))
        yield


@pytest.fixture(autouse=True)
def restored_environment():
    """A backend that a test makes in this process sets its client up through the environment."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(autouse=True)
def empty_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def mlflow_url(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("mlflow"), "--workers", "1") as url:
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


@pytest.fixture(params=["tensorboard", "mlflow", "wandb"])
def tracker(request):
    return request.getfixturevalue(request.param)
