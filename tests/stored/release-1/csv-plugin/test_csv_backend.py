import pytest

from exporters.testing import BackendContract


class TestCsv(BackendContract):
    @pytest.fixture
    def destination(self, tmp_path):
        return {"to": f"csv={tmp_path}/tables", "options": {"csv.delimiter": ";"}}
