"""The package's structure."""

import ast
import importlib.util
from pathlib import Path

import pytest

import tfnb

PACKAGE = Path(tfnb.__file__).parent
# A part may import only from those before it.
LAYERS = [
    *("errors", "events", "settings", "threads", "net", "processes", "gate", "exposure", "noise", "hints"),
    *("spec", "guardian", "tfcompat", "task", "launch", "remote", "link", "cluster", "programs", "placement"),
    *("measure", "views", "magics", "cli", "pytest_plugin", "__main__"),
]
MODULES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py")


def imports_of(module):
    package = ".".join(["tfnb", *module.parent.parts])
    for node in ast.walk(ast.parse((PACKAGE / module).read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


def part_of(module):
    return module.parts[0].removesuffix(".py")


def offenders(parts, forbidden):
    modules = [module for module in MODULES if part_of(module) in parts]
    assert modules
    return [f"{module}: {name}" for module in modules for name in imports_of(module) if name.startswith(forbidden)]


@pytest.mark.parametrize("part", sorted(set(map(part_of, MODULES))))
def test_a_part_imports_only_from_those_before_it(part):
    assert not offenders([part], tuple(f"tfnb.{later}" for later in LAYERS[LAYERS.index(part) + 1 :]))


def test_private_tensorflow_is_imported_only_by_tfcompat():
    assert not offenders(set(LAYERS) - {"tfcompat"}, ("tensorflow.python", "tensorflow.core", "tensorflow.tsl"))


def test_the_pure_parts_need_no_tensorflow():
    assert not offenders(LAYERS[: LAYERS.index("tfcompat")], "tensorflow")


def test_cluster_and_placement_know_nothing_of_ipython_or_widgets():
    assert not offenders(["cluster", "placement"], ("IPython", "ipywidgets", "anywidget"))
