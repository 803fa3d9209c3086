"""Runs the body of a cell magic as IPython runs an ordinary cell."""

import ast
import inspect
from collections.abc import Callable
from typing import Any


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
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    # Both are compiled first, so that a syntax error anywhere stops the cell before it has any effect.
    with shell.compile.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if run_coroutine else 0):
        parts = [shell.compile(tree, filename, "exec")]
        parts += [shell.compile(ast.Expression(last.value), filename, "eval")] if last else []
    for code in parts:
        value = eval(code, shell.user_global_ns, shell.user_ns)
        if run_coroutine and code.co_flags & inspect.CO_COROUTINE:
            value = run_coroutine(value)
    if not last:
        return None
    after_last = source.encode().splitlines()[last.end_lineno - 1][last.end_col_offset :]
    return None if after_last.lstrip().startswith(b";") else value
