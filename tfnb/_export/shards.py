"""Keeps the strategy from sharding again what ``task.shard`` gave, where the code shows plainly which data that is."""

import ast
from collections.abc import Iterator, Sequence

from .statements import Statement
from .syntax import calls_in, last_name

DISTRIBUTE = "experimental_distribute_dataset"


def takes_shards(tree: ast.AST) -> bool:
    """Whether it uses ``task.shard``, also under another name for the task. A dataset's own takes two arguments."""
    has_one_argument = (len(call.args) + len(call.keywords) == 1 for call in calls_in(tree, "shard"))
    return any(has_one_argument) or any(map(_is_shard_method, ast.walk(tree)))


def _is_shard_method(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == "shard" and last_name(node.value) == "task"


def mark_shards(statements: Sequence[Statement]) -> bool:
    """Marks every dataset that is distributed as a shard, if each surely is one. Returns whether it did so."""
    values: dict[str, list[ast.AST | None]] = {}  # all that each name is ever given; None for what is not known
    for statement in statements:
        known = dict(pair for node in statement.nodes() if isinstance(node, ast.Assign) for pair in _pairs(node))
        for node in statement.nodes():
            if isinstance(node, ast.arg):
                values.setdefault(node.arg, []).append(None)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                values.setdefault(node.id, []).append(known.get(node))

    def is_shard(node: ast.AST | None, assumed: frozenset[str] = frozenset()) -> bool:
        if isinstance(node, ast.Name):
            given = values.get(node.id, [None])
            return node.id in assumed or all(is_shard(value, assumed | {node.id}) for value in given)
        if isinstance(node, ast.Tuple | ast.Dict):
            members = node.elts if isinstance(node, ast.Tuple) else node.values
            return bool(members) and all(is_shard(member, assumed) for member in members)
        if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
            return False
        if node.func.attr == "from_tensor_slices":
            return bool(node.args) and is_shard(node.args[0], assumed)
        return _is_shard_method(node.func) or is_shard(node.func.value, assumed)

    calls = {statement: list(calls_in(statement.tree, DISTRIBUTE)) for statement in statements}
    if not all(call.args and is_shard(call.args[0]) for found in calls.values() for call in found):
        return False
    for statement, found in calls.items():
        statement.edit({call.args[0]: f"task.as_shard({statement.text_of(call.args[0])})" for call in found})
    return True


def _pairs(node: ast.Assign) -> Iterator[tuple[ast.AST, ast.AST]]:
    """Each target, with its value or with the tuple that this is taken from."""
    for target in node.targets:
        targets = target.elts if isinstance(target, ast.Tuple) else [target]
        if isinstance(node.value, ast.Tuple) and len(node.value.elts) == len(targets) > 1:
            yield from zip(targets, node.value.elts, strict=True)
        else:
            yield from ((each, node.value) for each in targets)
