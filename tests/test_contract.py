import shutil

import pytest

from exporters.testing import BackendContract


class TestBuiltInBackends(BackendContract):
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
