"""Packages import in the order of docs/architecture.md, and no files import each other in a cycle."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    ["errors"],
    ["options", "memory"],
    ["files"],
    ["ops"],
    ["data", "text"],
    ["evidence"],
    ["nn", "entity_text"],
    ["training", "reranking"],
    ["predictor"],
    ["embedding", "tensor", "quality"],
    ["cli"],
]
LAYER_INDEX = {f"kge_pyg.{name}": index for index, names in enumerate(LAYERS) for name in names}


def iterate_imports(path):
    """Yield (module, name) for each import, also inside functions and under TYPE_CHECKING."""
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((module, alias.name) for alias in node.names)


@pytest.fixture(scope="module")
def import_graph():
    """The modules that each module imports. A package's lazy export counts as the module that defines it."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for package in ("kge_pyg", "relext")
        for path in (ROOT / package).rglob("*.py")
    }
    exports = {
        (package, name): module
        for package, path in paths.items()
        if path.with_suffix(".pyi").exists()
        for module, name in iterate_imports(path.with_suffix(".pyi"))
    }

    def resolve_import(module, name):
        return exports.get((module, name)) or (f"{module}.{name}" if f"{module}.{name}" in paths else module)

    return {
        module: {resolve_import(*item) for item in iterate_imports(path)} & paths.keys() - {module}
        for module, path in paths.items()
    }


def test_no_files_import_each_other_in_a_cycle(import_graph):
    # A cycle raises CycleError, which lists its files.
    assert len(list(TopologicalSorter(import_graph).static_order())) == len(import_graph)


def test_packages_import_only_earlier_layers(import_graph):
    def get_package(module):
        return ".".join(module.split(".")[:2])

    violations = [
        f"{module} imports {imported}"
        for module, imports in import_graph.items()
        if module.startswith("kge_pyg.") and module != "kge_pyg.__main__"
        for imported in imports
        if get_package(imported) != get_package(module)
        and (imported, get_package(module)) != ("kge_pyg", "kge_pyg.cli")
        and LAYER_INDEX.get(get_package(imported), len(LAYERS)) >= LAYER_INDEX[get_package(module)]
    ]
    assert violations == []


def test_default_model_imports_no_pyg_compiler_or_sklearn(planted, tmp_path):
    planted.write_splits(tmp_path / "graph")
    script = """
import sys, kge_pyg
kge_pyg.fit("graph", dim=16, epochs=1, out="model")
model = kge_pyg.load("model")
kge_pyg.evaluate(model), model.predict("e1", "r0")
print(*{"torch_geometric", "torch._dynamo", "sklearn"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split() == []


def test_command_silences_import_warning_of_pyg():
    script = """
import contextlib, kge_pyg.cli
with contextlib.suppress(SystemExit):
    kge_pyg.cli.main()
import torch_geometric.nn
print(torch_geometric.__name__)
"""
    result = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True)
    assert result.stdout.split()[-1] == "torch_geometric" and result.stderr == ""
