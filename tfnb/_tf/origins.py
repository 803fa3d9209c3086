"""Traces a node of an optimised graph back to the op that the user's code made."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tensorflow.python.autograph.impl import api

from .devices import merged

Frames = tuple[tuple[str, int, str], ...]  # file, line and function; outermost first

# Inlining puts a function's nodes under the caller's name, one of these, and a serial number.
_BODIES = {"f": "", "body": "body/", "cond": "cond/", "then_branch": "then/", "else_branch": "else/"}
_CALLS = {
    **dict.fromkeys(("PartitionedCall", "StatefulPartitionedCall"), ("f",)),
    **dict.fromkeys(("While", "StatelessWhile"), ("cond", "body")),
    **dict.fromkeys(("If", "StatelessIf"), ("then_branch", "else_branch")),
    **dict.fromkeys(("Case", "StatelessCase"), ("branches",)),
}
_SERIAL = re.compile(r"/_\d+(?=/|$)")
_OPTIMISER = re.compile(r"^(?:Func/|ConstantFolding(?:Ctrl)?/)|ArithmeticOptimizer/(?:[A-Z][A-Za-z]+_)+(?:\d+_)?")


class Origin(NamedTuple):
    """An op as the user's code made it, before TensorFlow optimised the graph."""

    op: Any
    name: str  # with those of the calls around it
    requested: str
    caller: Origin | None
    position: int  # in the order of tracing

    @property
    def is_call(self) -> bool:
        return self.op.type in _CALLS


def without_serials(node_name: str) -> str:
    """A node's name, less the numbers that differ between two instantiations of its function."""
    return _SERIAL.sub("", node_name)


class Origins:
    """An index of the ops in a graph and in the functions that it calls, by their names after inlining."""

    def __init__(self, graph: Any) -> None:
        self._graph = graph
        self._by_name: dict[str, Origin] = {}
        self._frames: dict[Any, Frames] = {}
        for origin in self._walk(graph, "", None):
            self._by_name[origin.name] = origin

    def _walk(self, graph: Any, prefix: str, caller: Origin | None) -> Iterator[Origin]:
        for op in graph.get_operations():
            requested = merged(caller.requested if caller else "", op.device)
            origin = Origin(op, prefix + op.name, requested, caller, len(self._by_name))
            yield origin
            for infix, name in _bodies(op):
                if function := graph._get_function(name) or self._graph._get_function(name):
                    yield from self._walk(function.graph, f"{origin.name}/{infix}", origin)

    def exactly(self, node_name: str) -> Origin | None:
        origin = self._by_name.get(node_name)
        return origin or (None if re.search(r"/_\d+$", node_name) else self._by_name.get(_SERIAL.sub("", node_name)))

    def nearest(self, node_name: str) -> Origin | None:
        """The op that a node is named after, for a node that TensorFlow added."""
        name = _OPTIMISER.sub("", _SERIAL.sub("", node_name))
        while name and name not in self._by_name:
            name = name.rpartition("/")[0]
        return self._by_name.get(name)

    def inside(self, call: Origin | None = None) -> list[Origin]:
        """The ops of the whole graph, or of the functions that `call` runs."""
        prefix = f"{call.name}/" if call else ""
        return [origin for name, origin in self._by_name.items() if name.startswith(prefix)]

    def colocated_with(self, origin: Origin) -> list[Origin]:
        """The ops whose device it must share: by request, or because it works on their variable."""
        names = [group.decode().removeprefix("loc:@") for group in origin.op.colocation_groups()]
        names += [
            tensor.op.name for tensor in origin.op.inputs if tensor.dtype == "resource" or tensor.dtype._is_ref_dtype
        ]
        prefix = origin.name.removesuffix(origin.op.name)
        return [
            self._by_name[prefix + name] for name in names if name != origin.op.name and prefix + name in self._by_name
        ]

    def frames(self, origin: Origin) -> Frames:
        """The stack that made the op, under those that made the calls around it."""
        stack = origin.op.traceback
        if stack is not None and stack not in self._frames:
            self._frames[stack] = _within_the_trace(stack)
        return (self.frames(origin.caller) if origin.caller else ()) + self._frames.get(stack, ())


def _within_the_trace(stack: Any) -> Frames:
    """The frames inside a function's body. Those around it belong to whichever call first traced it."""
    frames = []
    for index in reversed(range(len(stack))):
        frame = stack[index]
        if frame.name == "func_graph_from_py_func":
            break
        frames.append(_unconverted(frame.filename, frame.lineno, frame.name))
    return tuple(reversed(frames))


def _unconverted(file: str, line: int, function: str) -> tuple[str, int, str]:
    """The user's line for one that AutoGraph made. TensorFlow maps those back, except on a replica's own thread."""
    origin = _source_map(file).get((file, line)) if "__autograph_generated_file" in file else None
    return (origin.loc.filename, origin.loc.lineno, function) if origin else (file, line, function)


@functools.lru_cache(maxsize=256)
def _source_map(file: str) -> dict[Any, Any]:
    factories = (
        factory for by_options in list(api._TRANSPILER._cache._cache.values()) for factory in by_options.values()
    )
    return next((factory.source_map for factory in factories if factory.module.__file__ == file), {})


def _bodies(op: Any) -> Iterator[tuple[str, str]]:
    for attribute in _CALLS.get(op.type, ()):
        if attribute == "branches":
            yield from ((f"branch{index}/", branch.name) for index, branch in enumerate(op.get_attr(attribute)))
        else:
            yield _BODIES[attribute], op.get_attr(attribute).name
