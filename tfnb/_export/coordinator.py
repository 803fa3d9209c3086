"""The program of a notebook that is its cluster's client: it becomes the chief, and the other tasks serve it."""

import ast
import re
from collections.abc import Collection, Sequence

from . import keras_use, settings
from .cluster import CLUSTER, Start
from .namespaces import Namespaces
from .notebook import Report
from .program import Block, Program, block_of
from .reader import Reader
from .statements import Copy, Statement, free_name, statements_in
from .syntax import assignment, calls_in, text_of
from .usage import usage_of

_SUMMARY = "The chief runs the notebook's code. The other tasks run the ops that it sends, and exit when it does."
_TASK_IN_DEVICE = re.compile(r"/?job:(\w+)(?:/replica:0)?/task:(\d+)(?:/[\w:*]*)?")


def program_of(reader: Reader, start: Start, modules: Collection[ast.AST], report: Report) -> Program:
    program = Program("coordinator", _SUMMARY, settings.take_environment(reader, start, report))
    statements = statements_in(reader.steps)
    first = settings.take_runtime_settings(statements, report, has_coordinator=True)
    cluster = program.instance = _name_the_cluster(statements)
    Namespaces([], ["tf", cluster], reader.lost, reader.imports, report).follow(reader.steps)

    trees = [*(statement.tree for statement in statements), *modules]
    has_strategy = any(next(calls_in(tree, "ParameterServerStrategy"), None) for tree in trees)
    texts = [*(text_of(node) or "" for tree in trees for node in ast.walk(tree)), *(it.scope for it in statements)]
    named = {f"{found[1]}:{found[2]}" for found in map(_TASK_IN_DEVICE.fullmatch, texts) if found}
    reader.cluster.needs |= (named & {*start.shape.names}) | ({"worker:0", "ps:0"} if has_strategy else set())
    places_ops = any("job:worker" in text for text in texts)
    options = {"cpus": start.options.cpus if start.options.cpus > 1 else None, "threads": start.options.threads}
    program.beginning = [
        f"{cluster} = Cluster({reader.cluster.needs_argument()})",
        f'if {cluster}.job != "chief":',
        f"    {cluster}.serve({', '.join(f'{name}={value}' for name, value in options.items() if value)})",
        *first,
        f"{cluster}.{'connect_for_strategy' if has_strategy and not places_ops else 'connect'}()",
    ]
    blocks = (block_of(step) for step in reader.steps if not isinstance(step, Copy))
    program.body = [*filter(None, blocks), Block(f"{cluster}.finish()\n")]
    # Here a custom loop needs the repair too, or its metrics and optimizer lose updates.
    is_keras = keras_use.uses_keras(trees) or keras_use.calls_loops(trees)
    is_keras_3 = not start.options.legacy_keras or keras_use.imports_keras(trees)
    program.patches_keras = is_keras_3 and (is_keras if has_strategy else keras_use.uses_keras(trees))
    return program


def _name_the_cluster(statements: Sequence[Statement]) -> str:
    """Calls it ``cluster``, unless the notebook has another use for that name."""

    def is_alias(node: ast.stmt) -> bool:
        name, value = assignment(node)
        return name == "cluster" and getattr(value, "id", "") == CLUSTER

    def binds_it(node: ast.stmt) -> bool:
        inner = (
            it for it in ast.walk(node) if isinstance(it, ast.arg) or isinstance(getattr(it, "ctx", None), ast.Store)
        )
        is_local = any("cluster" in (getattr(it, "arg", ""), getattr(it, "id", "")) for it in inner)
        return is_local or "cluster" in usage_of(ast.Module([node], [])).binds

    is_taken = any(binds_it(node) and not is_alias(node) for it in statements for node in it.tree.body)
    name = free_name("tf_cluster", statements) if is_taken else "cluster"
    for statement in statements:
        edits: dict[ast.AST, str] = {node: name for node in statement.nodes() if getattr(node, "id", "") == CLUSTER}
        statement.edit(edits | ({} if is_taken else dict.fromkeys(filter(is_alias, statement.tree.body), "pass")))
        statement.scope = statement.scope.replace(CLUSTER, name)
    return name
