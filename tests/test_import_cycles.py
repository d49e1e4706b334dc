"""No module imports itself by way of others, even inside a function or under TYPE_CHECKING."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import exporters


def import_graph(package):
    files = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in package.rglob("*.py")
    }
    graph = {module: set() for module in files}
    for module, path in files.items():
        parent = ".".join(path.parent.relative_to(package.parent).parts)
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                graph[module].update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                origin = resolve_name("." * node.level + (node.module or ""), parent)
                names = (f"{origin}.{alias.name}" for alias in node.names)
                graph[module].update(name if name in files else origin for name in names)
    return graph


def test_the_package_has_no_import_cycle():
    graph = import_graph(Path(exporters.__file__).parent)
    assert "exporters.options" in graph["exporters.api"]
    TopologicalSorter(graph).prepare()  # raises CycleError, which names the modules


@pytest.mark.parametrize(
    "code", ["import pkg.a", "def f():\n    from pkg import a", "if TYPE_CHECKING:\n    from .a import Name"]
)
def test_a_cycle_is_found_wherever_the_import_stands(tmp_path, code):
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg/a.py").write_text("import pkg.b")
    (tmp_path / "pkg/b.py").write_text(code)
    with pytest.raises(CycleError):
        TopologicalSorter(import_graph(tmp_path / "pkg")).prepare()
