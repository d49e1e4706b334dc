"""What keeps a plain export quick to start."""

import subprocess
import sys

from exporters.backends.registry import BUILT_IN, installed


def test_the_built_in_backends_are_our_entry_points():
    ours = {name: point.value for name, point in installed().items() if point.dist.name == "trainer-replay"}
    assert ours == BUILT_IN


def test_a_plain_export_leaves_the_slow_modules_alone(tmp_path):
    state = tmp_path / "trainer_state.json"
    state.write_text('{"log_history": [{"step": 1, "loss": 2.0}]}')
    code = (
        "import sys; at_start = set(sys.modules); import exporters; "  # a .pth file may have imported anything
        "print(exporters.export(sys.argv[1], to='memory')[0].status, *set(sys.modules) - at_start)"
    )
    printed = subprocess.run([sys.executable, "-c", code, state], capture_output=True, text=True, check=True).stdout
    status, *modules = printed.split()
    assert status == "created"
    assert not {"importlib.metadata", "tarfile", "zipfile", "statistics", "difflib", "email", "fsspec"} & set(modules)
