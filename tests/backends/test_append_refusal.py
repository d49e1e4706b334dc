from dataclasses import replace

import pytest

from exporters.backends import InMemoryBackend
from exporters.testing import AppendRefusalContract


class TestWriteOnceTracker(AppendRefusalContract):
    @pytest.fixture
    def destination(self, tmp_path, monkeypatch):
        write, written = InMemoryBackend.write, set()

        def open_write_once(target):
            backend = InMemoryBackend(target)
            backend.capabilities = replace(backend.capabilities, append_refusal="the archive is sealed")
            return backend

        def write_once(backend, run, *arguments):
            assert run.id not in written, "a run was written to again"
            written.add(run.id)
            write(backend, run, *arguments)

        monkeypatch.setattr(InMemoryBackend, "open", open_write_once)
        monkeypatch.setattr(InMemoryBackend, "write", write_once)
        monkeypatch.setattr(InMemoryBackend, "read", lambda backend, run: pytest.fail("a run was read back"))
        return {"to": f"memory={tmp_path}"}
