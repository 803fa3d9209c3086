"""Questions about syntax trees: what a dotted name stands for, and what a call calls."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)


def imported_by(node: ast.Import | ast.ImportFrom) -> dict[str, str]:
    """The dotted name that each of the statement's new names stands for."""
    if isinstance(node, ast.ImportFrom):
        return {alias.asname or alias.name: f"{'.' * node.level}{node.module}.{alias.name}" for alias in node.names}
    tops = {alias: alias.name if alias.asname else alias.name.partition(".")[0] for alias in node.names}
    return {alias.asname or top: top for alias, top in tops.items()}


class Imports:
    """The names that some code imports, anywhere in it. Task cells have ``tf`` without an import."""

    def __init__(self, trees: Iterable[ast.AST] = ()) -> None:
        self.names = {"tf": "tensorflow"}
        for tree in trees:
            self.add(tree)

    def add(self, tree: ast.AST) -> None:
        for node in ast.walk(tree):
            if isinstance(node, IMPORTS):
                self.names |= imported_by(node)

    def dotted(self, node: ast.AST | None) -> str:
        """Such as ``tensorflow.device`` for ``tf.device``; empty unless it begins with an imported name."""
        if isinstance(node, ast.Attribute):
            return (owner := self.dotted(node.value)) and f"{owner}.{node.attr}"
        return self.names.get(node.id, "") if isinstance(node, ast.Name) else ""


def last_name(node: ast.AST) -> str:
    """``fit`` for ``model.fit``, and for a call of that."""
    if isinstance(node, ast.Call):
        node = node.func
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def root_name(node: ast.AST) -> str:
    """``a`` for ``a.b[0].c``."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def calls_in(tree: ast.AST, *names: str) -> Iterator[ast.Call]:
    """The calls whose last name is one of those; all, if none is given."""
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return (call for call in calls if not names or last_name(call) in names)


def text_of(node: ast.AST | None) -> str | None:
    """The value of a string literal."""
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def assignment(node: ast.AST) -> tuple[str, ast.expr | None]:
    """The name and the value of ``a = ...`` and ``a: int = ...``; of anything else, an empty name."""
    match node:
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
            return name, value
    return "", None


def literal_value(node: Any) -> Any:
    """Raises ValueError unless the node is a literal."""
    try:
        return ast.literal_eval(node)
    except (TypeError, SyntaxError, MemoryError, RecursionError) as error:
        raise ValueError(error) from None


def is_literal(node: Any) -> bool:
    try:
        literal_value(node)
    except ValueError:
        return False
    return True
