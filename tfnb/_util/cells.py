"""Runs the body of a cell magic as IPython runs an ordinary cell."""

import ast
import inspect
from collections.abc import Callable
from typing import Any

_VALUE = "_tfnb_last_value"


def execute(
    shell: Any,
    body: str,
    first_line: str | None,
    register: Callable[[str], str],
    run_coroutine: Callable[[Any], Any] | None = None,
) -> Any:
    """Runs `body` in the shell's namespace, and returns its last value.

    `first_line` is the magic's own line, which line numbers count. `register` files the source for
    tracebacks and AutoGraph, and returns its file name. Top-level ``await`` needs `run_coroutine`.
    """
    __tracebackhide__ = True
    header = "" if first_line is None else f"# {first_line}\n"
    # transform_cell drops leading blank lines.
    blank_lines = body[: len(body) - len(body.lstrip())].count("\n")
    source = header + "\n" * blank_lines + shell.transform_cell(body)
    filename = register(source)
    tree = shell.transform_ast(shell.compile.ast_parse(source, filename))
    last: Any = tree.body[-1] if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    if last:  # one code object, so that a debugger steps from the line before to this one
        target = ast.copy_location(ast.Name(_VALUE, ast.Store()), last)
        tree.body[-1] = ast.copy_location(ast.Assign([target], last.value), last)
    with shell.compile.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if run_coroutine else 0):
        code = shell.compile(tree, filename, "exec")
    coroutine = eval(code, shell.user_global_ns, shell.user_ns)
    if run_coroutine and code.co_flags & inspect.CO_COROUTINE:
        run_coroutine(coroutine)
    if not last:
        return None
    value = shell.user_ns.pop(_VALUE)
    after_last = source.encode().splitlines()[last.end_lineno - 1][last.end_col_offset :]
    return None if after_last.lstrip().startswith(b";") else value
