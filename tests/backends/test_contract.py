import shutil

import pytest
from mlflow_proxy import Azure, GitLab, add_a_strangers_run, backend_in_this_process

from exporters.testing import BackendContract, RemovalContract


class TestBuiltInBackends(BackendContract, RemovalContract):
    @pytest.fixture
    def destination(self, tracker):
        return tracker.destination

    @pytest.fixture
    def delete_run(self, tracker):
        return {
            "tensorboard": lambda result: shutil.rmtree(result.location),
            "mlflow": lambda result: tracker.client.delete_run(result.run_id),
            "wandb": lambda result: tracker.server.delete(tracker.only_run().raw),
        }[tracker.kind]


class TestMlflowServices(BackendContract):
    """In an experiment that holds someone else's run."""

    @pytest.fixture(params=[Azure, GitLab])
    def destination(self, request, mlflow):
        strangers = add_a_strangers_run(mlflow)
        with request.param(mlflow.uri) as service, backend_in_this_process():
            options = {"mlflow.service": "azure", "mlflow.lag": "0.2"} if request.param is Azure else {}
            yield {"to": f"mlflow={service.uri}", "project": mlflow.project, "options": options}
        assert mlflow.client.get_run(strangers.info.run_id).to_dictionary() == strangers.to_dictionary()

    @pytest.fixture
    def delete_run(self, mlflow):
        return lambda result: mlflow.client.delete_run(result.run_id)
