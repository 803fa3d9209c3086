"""The variables that a script sets for TensorFlow before it imports it.

A forked task has imported TensorFlow before the script's first line, which is too late for them.
"""

from __future__ import annotations

import ast
import warnings
from collections.abc import Mapping

from .._launch.environment import is_read_at_import

_LIBRARIES = ("tensorflow", "keras", "tf_keras")
# Often set for each task, and read only when the runtime starts.
_READ_LATER = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "GRPC_FAIL_FAST")
_ENVIRON = ("os.environ", "environ")


def settings_before_import(source: bytes, environment: Mapping[str, str]) -> dict[str, str] | None:
    """Those that the script sets to plain text; None if only running it would tell."""
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(source).body
    except (SyntaxError, ValueError):
        return {}  # the tasks will say so, as Python does
    found: dict[str, str] = {}
    for statement in statements:
        if _imports_tensorflow(statement):
            break
        match statement:
            case ast.Assign([ast.Subscript(owner, ast.Constant(str(name)))], ast.Constant(str(value))) if (
                ast.unparse(owner) in _ENVIRON
            ):
                found[name] = value
            case ast.Expr(
                ast.Call(ast.Attribute(owner, "setdefault"), [ast.Constant(str(name)), ast.Constant(str(value))])
            ) if ast.unparse(owner) in _ENVIRON:
                found.setdefault(name, environment.get(name, value))
            case _ if _may_set_one(statement):
                return None
    return {name: value for name, value in found.items() if _matters(name)}


def _matters(name: str) -> bool:
    # Python and the linker have read theirs before any script runs.
    return is_read_at_import(name) and name not in _READ_LATER and not name.startswith(("PYTHON", "LD_", "MALLOC_"))


def _imports_tensorflow(statement: ast.stmt) -> bool:
    match statement:
        case ast.Import(aliases):
            return any(alias.name.partition(".")[0] in _LIBRARIES for alias in aliases)
        case ast.ImportFrom(str(module)):
            return module.partition(".")[0] in _LIBRARIES
    return False


def _may_set_one(statement: ast.stmt) -> bool:
    nodes = list(ast.walk(statement))
    words = [node.value for node in nodes if isinstance(node, ast.Constant)]
    words += [node.arg for node in nodes if isinstance(node, ast.keyword)]
    return any(isinstance(word, str) and word.isidentifier() and _matters(word) for word in words)
