"""What a collective op sends and receives. It has no edges in the graph, so this follows from its algorithm."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._engine.this_task import this_task
from .._tf.partitions import Node, Sizer
from .owners import Owner, first_variable_after, root_of, users_of

ALL_REDUCE, ALL_GATHER, BROADCAST = "all-reduce", "all-gather", "broadcast"

_TYPES = re.compile(r"Collective(?P<kind>Reduce|Gather|BcastSend|BcastRecv)(?P<version>V2)?")
_KINDS = {"Reduce": ALL_REDUCE, "Gather": ALL_GATHER, "BcastSend": BROADCAST, "BcastRecv": BROADCAST}


class Leg(NamedTuple):
    """What one task sends another in a collective, as a multiple of the tensor that each device puts in."""

    source: str
    destination: str
    factor: float


class Piece(NamedTuple):
    """One of the tensors that were packed for a collective."""

    share: float
    owner: Owner | None


def kind_of(op_type: str) -> str | None:
    match = _TYPES.fullmatch(op_type)
    return _KINDS[match["kind"]] if match else None


def size_input(op_type: str) -> int | None:
    """Which input gives the size of the op's group; None if an attribute does."""
    return None if not op_type.endswith("V2") else 0 if "BcastRecv" in op_type else 1


def group_size(node: Node) -> int:
    index = size_input(node.type)
    size = node.attribute("group_size") if index is None else root_of(node.inputs[index][0]).constant
    return 0 if size is None else int(size)


def members() -> list[str]:
    """The tasks that this task's collectives span, in the order of their ranks."""
    return this_task()._trainers


def legs(kind: str, tasks: Sequence[str], devices: int) -> list[Leg]:
    """The legs of a collective of that many devices, which the tasks share equally."""
    if kind == BROADCAST:  # down a binary tree, from the chief
        return [Leg(tasks[(rank - 1) // 2], tasks[rank], 1) for rank in range(1, len(tasks))]
    # Around a ring. A reduction passes on all pieces but one twice: to add them up, and to hand out the sums.
    factor = 2 * (devices - 1) / devices if kind == ALL_REDUCE else devices - 1
    return [Leg(task, tasks[(rank + 1) % len(tasks)], factor) for rank, task in enumerate(tasks)]


def pieces_of(node: Node, size_of: Sizer) -> Iterator[Piece]:
    """A strategy packs many gradients into one tensor, and splits the sum."""
    users = list(users_of(node.takers(0)))
    if len(users) == 1 and (split := users[0]).type == "SplitV":
        sizes = [size_of(split, output) or 0 for output in range(split.attribute("num_split"))]
        if all(sizes):
            for output, size in enumerate(sizes):
                yield Piece(size / sum(sizes), first_variable_after(split.takers(output)))
            return
    yield Piece(1, first_variable_after(users))
