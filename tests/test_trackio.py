"""The Trackio backend, against Trackio's real store."""

import os
import uuid
from unittest import mock

import pytest

from exporters.backends.trackio.backend import TrackioBackend
from exporters.testing import BackendContract


@pytest.fixture(scope="session")
def storage(tmp_path_factory):
    """Trackio's own reader. Its folder is fixed by the first import."""
    with mock.patch.dict(os.environ, TRACKIO_DIR=str(tmp_path_factory.mktemp("trackio"))):
        from trackio.sqlite_storage import SQLiteStorage
    return SQLiteStorage


@pytest.fixture
def destination(storage, monkeypatch):
    """A new project, written from this process, which saves importing Trackio for each export."""
    monkeypatch.setattr(TrackioBackend, "isolated", False)
    project = uuid.uuid4().hex
    return {"to": f"trackio={storage.get_project_db_path(project).parent}", "project": project}


class TestContract(BackendContract):
    @pytest.fixture
    def delete_run(self, storage, destination):
        return lambda result: storage.delete_run(destination["project"], None, run_id=result.run_id)
