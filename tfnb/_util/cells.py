"""Runs the body of a cell magic as IPython runs an ordinary cell."""

import ast
from collections.abc import Callable
from typing import Any


def execute(shell: Any, body: str, first_line: str | None, register: Callable[[str], str]) -> Any:
    """Runs `body` in the shell's namespace, and returns its last value.

    `first_line` is the magic's own line, which line numbers count. `register` files the source for
    tracebacks and AutoGraph, and returns its file name.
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
    statements = shell.compile(tree, filename, "exec")
    expression = shell.compile(ast.Expression(last.value), filename, "eval") if last else None
    exec(statements, shell.user_global_ns, shell.user_ns)
    if not last or not expression:
        return None
    value = eval(expression, shell.user_global_ns, shell.user_ns)
    after_last = source.encode().splitlines()[last.end_lineno - 1][last.end_col_offset :]
    return None if after_last.lstrip().startswith(b";") else value
