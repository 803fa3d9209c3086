"""Finds in a placed graph which variable a tensor belongs to: as its value, its rows, its gradient or its update."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._tf.partitions import Node

READS = frozenset(
    {"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "VarIsInitializedOp", "VarHandleOp"}
)
# These hand their first input on unchanged.
PASSING_OPS = frozenset({"Identity", "Enter", "RefEnter", "Switch", "RefSwitch", "NextIteration", "Exit", "Snapshot"})
GATHERS = frozenset({"ResourceGather", "ResourceGatherNd"})
SLICES = frozenset({"StridedSlice", "Slice", "Gather", "GatherV2", "GatherNd"})
SHAPE_OPS = frozenset({"Shape", "ShapeN", "Size", "Rank"})  # these look only at the shape
LAYER_OPS = ("MatMul", "Conv", "Einsum")  # as parts of their types
DENSE_WRITES = ("Assign", "ResourceApply")  # by the start of their types
SPARSE_SHARE = 0.1  # a gather is sparse if it takes no more of a table than this

VALUE, PART, ROW_NUMBERS, GRADIENT, UPDATE = "", "part of", "row numbers for", "gradient of", "update of"

_LONGEST_UPDATE = 30  # ops from a gradient to the variable


class Owner(NamedTuple):
    """The variable that a tensor belongs to, and as what."""

    handle: Node
    role: str

    @property
    def is_update(self) -> bool:
        return self.role in (GRADIENT, UPDATE)


def owner_of(root: Node, users: list[Node]) -> Owner | None:
    """The owner of a tensor that crosses, given the node that made it and those that use it."""
    if handle := variable_read_by(root):
        return Owner(handle, VALUE)
    if root.type in GATHERS and (handle := handle_of(root)):
        return Owner(handle, PART)
    if root.type in SLICES and (handle := variable_read_by(root_of(root.inputs[0][0]))):
        return Owner(handle, PART)
    return first_variable_after(users)


def first_variable_after(users: list[Node]) -> Owner | None:
    """The first variable on the users' device that they lead to. None if a layer's own work comes first."""
    level, seen = users, set(users)
    for distance in range(_LONGEST_UPDATE):
        if any(word in node.type for node in level for word in LAYER_OPS):
            return None
        for node in level:
            if (handle := handle_of(node)) and node.type not in PASSING_OPS:
                role = ROW_NUMBERS if node.type in READS else GRADIENT if distance else UPDATE
                return Owner(handle, role)
        following = (other for node in level for other in node.takers() if other.device == node.device)
        level = [node for node in dict.fromkeys(following) if node not in seen]
        seen.update(level)
    return None


def takes_rows(op_type: str, given: Callable[[int], Any], attribute: Callable[[str], int]) -> bool:
    """Whether a slice picks along the first axis only. `given` has its inputs' values, or None for those not known."""
    if op_type == "GatherV2":
        return given(2) == 0
    if op_type == "StridedSlice":
        return (begin := given(1)) is not None and len(begin) == 1 and not attribute("ellipsis_mask")
    return op_type == "Gather"


def root_of(node: Node) -> Node:
    """The node whose output reaches this one unchanged, also around a loop."""
    while True:
        node = _skip_passing_ops(node)
        if node.type != "Merge" or len(node.inputs) != 2:
            return node
        outside = [source for source, _ in node.inputs if _skip_passing_ops(source) is not node]
        if len(outside) != 1:
            return node
        node = outside[0]


def _skip_passing_ops(node: Node) -> Node:
    while node.type in PASSING_OPS and node.inputs:
        node = node.inputs[0][0]
    return node


def users_of(consumers: list[Node]) -> Iterator[Node]:
    """The nodes that do something with a tensor, looking past those that only pass it on within the device."""
    pending, seen = list(consumers), set(consumers)
    while pending:
        node = pending.pop(0)
        takers = node.takers()
        if node.type not in PASSING_OPS or any(other.device != node.device for other in takers):
            yield node
        else:
            pending += [other for other in takers if other not in seen]
            seen.update(takers)


def is_variable(node: Node) -> bool:
    return node.is_handle or node.variable_spec is not None


def handle_of(node: Node) -> Node | None:
    """The argument or variable node on which an op works in place."""
    root = root_of(node.inputs[0][0]) if node.inputs else None
    if root is None or not is_variable(root):
        return None
    return root if root.is_handle or node.takes_reference else None


def variable_read_by(root: Node) -> Node | None:
    """The argument or variable node whose whole value `root` outputs, if any."""
    if root.type == "ReadVariableOp":
        return handle_of(root)
    return root if root.variable_spec is not None and not root.is_handle else None
