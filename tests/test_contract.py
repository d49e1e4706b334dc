import pytest

from exporters.testing import BackendContract


class TestBuiltInBackends(BackendContract):
    @pytest.fixture
    def destination(self, tracker):
        return tracker.destination
