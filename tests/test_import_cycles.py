"""No module or package imports itself by way of others, even inside a function or under TYPE_CHECKING."""

import ast
from collections import defaultdict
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


def between_siblings(graph):
    """Each import as one between two children of a package: pkg.a.x importing pkg.b.y is pkg.a importing pkg.b."""
    siblings = defaultdict(set)
    for module, imported in graph.items():
        for other in imported - {module}:
            ours, theirs = module.split("."), other.split(".")
            depth = next(count for count in range(1, len(ours) + 2) if ours[:count] != theirs[:count])
            siblings[".".join(ours[:depth])].add(".".join(theirs[:depth]))
    return siblings


def test_the_package_has_no_import_cycle():
    graph = import_graph(Path(exporters.__file__).parent)
    assert "exporters.options" in graph["exporters.api"]
    TopologicalSorter(graph).prepare()  # raises CycleError, which names the modules


def test_packages_import_one_way():
    TopologicalSorter(between_siblings(import_graph(Path(exporters.__file__).parent))).prepare()


def test_a_cycle_of_packages_is_found_though_their_modules_have_none():
    graph = {"pkg.a.x": {"pkg.b.x"}, "pkg.b.y": {"pkg.a.y"}}
    TopologicalSorter(graph).prepare()
    with pytest.raises(CycleError):
        TopologicalSorter(between_siblings(graph)).prepare()


@pytest.mark.parametrize(
    "code", ["import pkg.a", "def f():\n    from pkg import a", "if TYPE_CHECKING:\n    from .a import Name"]
)
def test_a_cycle_is_found_wherever_the_import_stands(tmp_path, code):
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg/a.py").write_text("import pkg.b")
    (tmp_path / "pkg/b.py").write_text(code)
    with pytest.raises(CycleError):
        TopologicalSorter(import_graph(tmp_path / "pkg")).prepare()
