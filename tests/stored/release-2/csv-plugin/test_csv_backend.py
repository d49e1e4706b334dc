from pathlib import Path

import pytest

from exporters.testing import BackendContract


class TestCsv(BackendContract):
    @pytest.fixture
    def destination(self, tmp_path):
        return {"to": f"csv={tmp_path}/tables", "options": {"csv.delimiter": ";"}}

    @pytest.fixture
    def delete_run(self):
        def delete(result):
            Path(result.location).unlink()
            Path(result.location).with_suffix(".json").unlink()

        return delete
