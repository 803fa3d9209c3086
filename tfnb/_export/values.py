"""What the text of a statement shows of its values and its effects."""

import ast
from collections.abc import Collection

from .statements import Statement
from .syntax import DEFINITIONS, Imports, calls_in, is_literal, last_name, literal_value

FRAMEWORKS = ("tensorflow", "keras", "tf_keras")

# Their results are numbers, text or arrays.
_PLAIN_CALLS = (
    *("all", "any", "argmax", "bool", "count_params", "float", "get_weights", "int", "item", "len", "mean", "numpy"),
    *("repr", "round", "str", "tolist", "evaluate", "predict"),
)
_SHOWING_CALLS = ("print", "summary", "plot_model", "save", "save_weights", "export", "savez", "savetxt", "savefig")
# These use no file.
_HARMLESS_CALLS = {*_PLAIN_CALLS, "print", "summary", "range", "list", "dict", "set", "tuple", "min", "max", "sum"}
_HARMLESS_CALLS -= {"evaluate", "predict"}


def is_immutable(node: ast.AST | None) -> bool:
    """Whether a literal is."""
    try:
        hash(literal_value(node))
    except TypeError:
        return False
    return True


def is_plain(node: ast.AST | None) -> bool:
    """Whether the expression's value surely holds no variable or model."""
    if isinstance(node, ast.Call):
        return last_name(node) in _PLAIN_CALLS
    if isinstance(node, ast.ListComp | ast.SetComp):
        return is_plain(node.elt)
    if isinstance(node, ast.DictComp | ast.Subscript):
        return is_plain(node.value)
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        return all(map(is_plain, node.elts))
    if isinstance(node, ast.Dict):
        return all(map(is_plain, node.values))
    if isinstance(node, ast.Attribute):
        return node.attr in ("history", "shape", "index", "name", "device")
    if isinstance(node, ast.BinOp):
        return not isinstance(node.op, ast.Add | ast.Mult) or (is_plain(node.left) and is_plain(node.right))
    return isinstance(node, ast.Compare | ast.JoinedStr) or is_literal(node)


def makes_objects(statement: Statement, imports: Imports, classes: Collection[str]) -> bool:
    """Whether it calls a class of TensorFlow or Keras, or one of `classes`, or loads a model."""

    def makes(call: ast.Call) -> bool:
        name, is_framework = last_name(call), imports.dotted(call.func).partition(".")[0] in FRAMEWORKS
        return name in classes or (is_framework and (name[:1].isupper() or name.endswith("_model")))

    return any(map(makes, calls_in(statement.tree)))


def only_shows(statement: Statement, imports: Imports) -> bool:
    """Whether it prints, draws, checks or saves values, and so leaves them as they are."""

    def shows(node: ast.stmt) -> bool:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            return _draws(node.value, imports) or last_name(node.value) in _SHOWING_CALLS
        return isinstance(node, ast.Assert | ast.Expr)

    return all(map(shows, statement.tree.body))


def is_inert(statement: Statement, imports: Imports) -> bool:
    """Whether it uses no file and no random number, so that nothing can depend on when it runs."""
    running = (node for node in statement.tree.body if not isinstance(node, DEFINITIONS))
    return all(last_name(it) in _HARMLESS_CALLS or _draws(it, imports) for node in running for it in calls_in(node))


def shows_value(node: ast.AST) -> bool:
    """Whether a notebook would show something for this expression, as a cell's last."""
    if isinstance(node, ast.Call):
        return last_name(node) in _PLAIN_CALLS
    return not isinstance(node, ast.Constant | ast.NamedExpr)


def _draws(call: ast.Call, imports: Imports) -> bool:
    return imports.dotted(call.func).startswith("matplotlib.") and not last_name(call).startswith(("save", "imread"))
