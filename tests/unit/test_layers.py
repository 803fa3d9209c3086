"""The package's structure, as docs/architecture.md describes it."""

import ast
import graphlib
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tfnb
from tfnb._remote.preflight import Preflight
from tfnb._remote.service import AgentService

PACKAGE = Path(tfnb.__file__).parent
PAGE = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text()
# The rows of the page's table of parts. A part may import only from those before it.
LAYERS = re.findall(r"^\| `(\w+?)(?:/|\.py)` \|", PAGE.partition("## Parts")[2].partition("\n## ")[0], re.MULTILINE)
TREES = {
    ".".join(["tfnb", *path.relative_to(PACKAGE).with_suffix("").parts]).removesuffix(".__init__"): ast.parse(
        path.read_text(), path
    )
    for path in PACKAGE.rglob("*.py")
}


def imports_of(module):
    """Every name that it imports: also inside a function, and under TYPE_CHECKING."""
    is_package = any(other.startswith(f"{module}.") for other in TREES)
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = module if is_package else module.rpartition(".")[0]
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


def module_of(name):
    return name if name in TREES else name.rpartition(".")[0]


def part_of(name):
    return [*name.split("."), ""][1]


def modules_in(*parts):
    found = [module for module in TREES if part_of(module) in parts]
    assert found
    return found


def offenders(parts, forbidden):
    return [f"{m}: {name}" for m in modules_in(*parts) for name in imports_of(m) if name.startswith(forbidden)]


def nodes(modules, kind):
    return [(module, node) for module in modules for node in ast.walk(TREES[module]) if isinstance(node, kind)]


def test_the_manual_lists_every_part_and_all_but_the_plugin_look_private():
    assert sorted(LAYERS) == sorted(set(map(part_of, TREES)) - {""})
    assert [part for part in LAYERS if not part.startswith("_")] == ["pytest_plugin"]


@pytest.mark.parametrize("part", LAYERS)
def test_a_part_imports_only_from_those_before_it(part):
    later = LAYERS[LAYERS.index(part) + 1 :]
    assert not [f"{m}: {name}" for m in modules_in(part) for name in imports_of(m) if is_in(name, later)]


def is_in(name, parts):
    return name.startswith("tfnb.") and part_of(name) in parts


def test_there_is_no_import_circle():
    graph = {module: {module_of(name) for name in imports_of(module)} & TREES.keys() for module in TREES}
    assert "tfnb._cluster.request" in graph["tfnb._cluster.router"]
    graphlib.TopologicalSorter(graph).prepare()


def test_private_tensorflow_is_imported_only_by_tf():
    assert not offenders(set(LAYERS) - {"_tf"}, ("tensorflow.python", "tensorflow.core", "tensorflow.tsl"))


def test_the_parts_below_tf_need_no_tensorflow():
    assert not offenders(LAYERS[: LAYERS.index("_tf")], "tensorflow")


def test_only_engines_views_and_magics_know_ipython_or_widgets():
    others = set(LAYERS) - {"_engine", "_views", "_magics", "_ipython"}
    assert not offenders(others, ("IPython", "ipywidgets", "anywidget"))


def test_magics_use_only_the_public_api():
    """They may also read constants, declare and parse their commands, and hand results to views."""
    helpers = ("_errors", "_util", "_spec", "_launchers", "_views", "_magics")
    used = {name for module in modules_in("_magics") for name in imports_of(module) if name.startswith("tfnb.")}
    from_the_api = {name.rpartition(".")[2] for name in used if part_of(name) not in helpers}
    assert {"start", "run_script", "logs"} <= from_the_api
    assert {name for name in from_the_api if not name.isupper()} <= set(tfnb.__all__)
    private = [
        (m, ast.unparse(n)) for m, n in nodes(modules_in("_magics"), ast.Attribute) if re.match("_[a-z]", n.attr)
    ]
    assert private == [("tfnb._magics.base", "sys._getframe")]


def test_every_class_has_a_docstring():
    assert not [f"{module}.{node.name}" for module, node in nodes(TREES, ast.ClassDef) if not ast.get_docstring(node)]


def test_module_names_in_strings_exist():
    strings = [node.value for _, node in nodes(TREES, ast.Constant) if isinstance(node.value, str)]
    named = {name.removesuffix(".main") for text in strings for name in re.findall(r"\btfnb\._[a-z][\w.]*\w", text)}
    assert "tfnb._scripts.script_main" in named
    assert not named - TREES.keys()


def test_every_call_to_an_agent_names_one_of_its_methods():
    calls = [node for _, node in nodes(modules_in("_remote"), ast.Call) if node.args]
    names = [node.args[0] for node in calls if ast.unparse(node.func).endswith((".call", "._ask_all"))]
    called = {name.value for name in names if isinstance(name, ast.Constant)}
    assert {"start", "open_probe"} <= called
    assert called - {*dir(AgentService), *dir(Preflight)} == {"configure", "leave"}  # the agent's loop takes these


def test_the_files_that_the_manual_names_exist():
    named = re.findall(r"`(_\w+(?:/\w+)*\.py)`", PAGE)
    assert len(named) > 30
    assert not [name for name in named if not (PACKAGE / name).is_file()]


def test_type_checkers_see_the_same_public_names():
    declared = {name.rpartition(".")[2] for name in imports_of("tfnb") if name.startswith("tfnb.")}
    assert declared - {"__version__", "require_supported_platform", "extension"} == set(tfnb.__all__)


def test_every_public_name_and_the_magics_load_without_tensorflow():
    code = (
        "from tfnb import *; from tfnb._magics import cluster, device, measure, placement, scripts, tasks; import sys"
    )
    subprocess.run([sys.executable, "-c", f"{code}; assert 'tensorflow' not in sys.modules"], check=True)
