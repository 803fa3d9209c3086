"""What the text of a statement shows of its values and its effects."""

import ast
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from .statements import Statement, Step
from .syntax import DEFINITIONS, FUNCTIONS, Imports, assignment, calls_in, is_literal, last_name, literal_value

_FRAMEWORKS = ("tensorflow", "keras", "tf_keras")

# Their results are numbers, text or arrays.
_PLAIN_CALLS = (
    *("all", "any", "argmax", "bool", "count_params", "float", "get_weights", "int", "item", "len", "mean", "numpy"),
    *("repr", "round", "str", "tolist", "evaluate", "predict"),
)
_SHOWING_CALLS = ("print", "summary", "plot_model", "save", "save_weights", "export", "savez", "savetxt", "savefig")
# These use no file.
_HARMLESS_CALLS = {*_PLAIN_CALLS, "print", "summary", "range", "list", "dict", "set", "tuple", "min", "max", "sum"}
_HARMLESS_CALLS -= {"evaluate", "predict"}


@dataclass(frozen=True, eq=False)
class Value:
    """What a name stands for, from the step that bound or changed it until the next."""

    step: Step | None
    imported: str = ""
    is_fixed: bool = False  # every process makes the same: code, or a constant
    is_class: bool = False
    is_object: bool = False  # of TensorFlow, Keras or the user's classes, which any use may change
    is_plain: bool = False  # it holds no variable
    holds_functions: bool = False  # such as a lambda, which pickle refuses
    functions: frozenset[Statement] = frozenset()  # those whose code may run when it is used
    passes_functions_on: bool = True  # whether they may also run when the result of its call is used
    returns_function: bool = False

    def is_same(self, other: "Value | None") -> bool:
        return other is self or bool(other and self.imported and self.imported == other.imported)


def value_of(statement: Statement, read: Mapping[str, Value], called: Collection[Statement], imports: Imports) -> Value:
    """What the statement binds. It has `read` those names, and may have `called` the functions of those statements."""
    node = statement.tree.body[-1]
    inner = [each for each in statement.nodes() if isinstance(each, (*FUNCTIONS, ast.ClassDef))]
    callees = {call.func.id for call in calls_in(statement.tree) if isinstance(call.func, ast.Name)}
    inherited = [value.functions for name, value in read.items() if value.passes_functions_on or name not in callees]
    functions = frozenset([statement] if inner else []).union(*inherited)
    classes = {it.name for each in called for it in each.tree.body if isinstance(it, ast.ClassDef)}
    makes = any(_makes_object(call, imports, classes) for each in [statement, *called] for call in calls_in(each.tree))
    if isinstance(node, DEFINITIONS):
        results = [each.value for each in statement.nodes() if isinstance(each, ast.Return) and each.value]
        local = {getattr(each, "name", None) for each in inner[1:]}
        return Value(
            statement,
            is_fixed=True,
            is_class=isinstance(node, ast.ClassDef),
            functions=functions,
            passes_functions_on=len(inner) > 1 or makes,
            returns_function=any(it in inner or getattr(it, "id", "") in local for it in results),
        )
    value = assignment(node)[1]
    maker = last_name(value) if isinstance(value, ast.Call) else ""
    is_function = isinstance(value, ast.Lambda) or maker == "function"
    is_container = isinstance(value, ast.Dict | ast.List | ast.Tuple) or maker == "dict"
    has_lambda = is_container and any(isinstance(each, ast.Lambda) for each in inner)
    return Value(
        statement,
        is_fixed=is_function or is_constant(node),
        is_object=makes and not is_plain(value) and not is_function,
        is_plain=is_plain(value),
        holds_functions=has_lambda or (maker in read and read[maker].returns_function),
        functions=frozenset() if is_plain(value) else functions,
    )


def _makes_object(call: ast.Call, imports: Imports, classes: Collection[str]) -> bool:
    """Whether it calls a class of TensorFlow or Keras, or one of `classes`, or loads a model."""
    name, is_framework = last_name(call), imports.dotted(call.func).partition(".")[0] in _FRAMEWORKS
    return name in classes or (is_framework and (name[:1].isupper() or name.endswith("_model")))


def is_constant(node: ast.stmt) -> bool:
    """Whether it assigns a literal that can't change in place."""
    try:
        hash(literal_value(node.value if isinstance(node, ast.Assign | ast.AnnAssign) else None))
    except (TypeError, ValueError):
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
