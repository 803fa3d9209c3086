"""A placed graph in the report's terms: its ops, and the tensors that it sends between tasks."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._tf import devices
from .._tf.origins import Origin
from .._tf.partitions import Node, PlacedGraph, Send
from .collectives import Piece, kind_of
from .entries import Certainty, Op, Reason, SourceLocation
from .locations import SourceLocator, StackEntry, is_in_keras
from .owners import (
    GATHERS,
    PASSING_OPS,
    READS,
    SLICES,
    VALUE,
    Owner,
    handle_of,
    is_variable,
    owner_of,
    root_of,
    takes_rows,
    users_of,
    variable_read_by,
)
from .tracelog import SIGNIFICANT_BYTES, Payload, Route, TracedVariable, TraceLog

VariableAt = Callable[[Node], TracedVariable | None]  # the variable that a node stands for in one run

_COMPILED_NOTE = "XLA runs a compiled function as one op on one device: the ops inside are listed as they were traced."

# These only hold a graph together, so the report leaves them out.
_STRUCTURAL_OPS = PASSING_OPS | {"Arg", "Retval", "Send", "Recv", "NoOp", "Const", "Merge", "LoopCond", "Placeholder"}


@dataclass(eq=False)
class Edge:
    """An edge of a placed graph that carries a tensor from one task to another."""

    node: Node
    output: int
    root: Node  # what made it, before any op that only passes it on
    source: str
    destination: str
    location: SourceLocation
    users: list[Node]
    key: Hashable
    owner: Owner | None
    in_branch: bool = False
    after: Edge | None = None  # the edge that brought what it is computed from to this process
    route: Route | None = field(default=None, repr=False)  # in the latest run


class GraphPlacement:
    """The ops and edges of a placed graph: all that is the same in every run of it from one line."""

    def __init__(
        self, trace: TraceLog, locator: SourceLocator, graph: PlacedGraph, stack: Sequence[StackEntry], scope: str = ""
    ) -> None:
        self.graph = graph
        self._trace, self._locator, self._stack, self._scope = trace, locator, list(stack), scope
        self.location = locator.locate(stack)
        self._locations: dict[Node, SourceLocation] = {}
        self.ops: dict[Node, Op] = {}
        self.inner_ops: list[Op] = []  # of compiled calls
        self.writers: list[tuple[Node, Node]] = []  # each with the handle that it writes to
        self.readers: list[tuple[Node, Node]] = []  # each with the handle whose rows or whole value it takes
        self.collectives = [node for node in graph.nodes if kind_of(node.type)]
        self.pieces: dict[Node, list[Piece]] = {}  # of those collectives that have been logged
        for node in graph.nodes:
            self._add(node)
        self.edges = [
            self.edge(send) for send in graph.sends if self._task(send.node) != trace.task_of(send.destination)
        ]
        self._link_edges_through_home()

    def _task(self, node: Node) -> str:
        return self._trace.task_of(node.device)

    def _frames(self, origin: Origin | None) -> list[StackEntry]:
        return [*self._stack, *(self.graph.origins.frames(origin) if origin else ())]

    def location_of(self, node: Node) -> SourceLocation:
        if node not in self._locations:
            self._locations[node] = self._locate(node.origin or self.graph.origins.nearest(node.name))
        return self._locations[node]

    def _add(self, node: Node) -> None:
        trace, origin = self._trace, node.origin
        own = origin.requested if origin else ""
        requested = devices.merged(self._scope, own)
        handle = None if node.type in _STRUCTURAL_OPS else handle_of(node)
        # With no request of its own, an op may follow its neighbours away from the caller's device.
        otherwise = Reason.WITH_VARIABLE if handle else Reason.MOVED if own and origin else None
        reason = trace.reason(requested, node.device, otherwise)
        if reason is Reason.MOVED and devices.satisfies(node.device, own):
            reason = None
        # A constant that was folded from other ops, or that missed its device, is all that is left of a line.
        shows_a_line = origin and (
            (node.type == "Const" and (origin.op.type != "Const" or (own and reason is Reason.NO_SUCH_DEVICE)))
            or (node.type == "Identity" and origin.op.device and not is_variable(root_of(node)))
        )
        if node.type in _STRUCTURAL_OPS and not shows_a_line:
            return
        named_after = origin or self.graph.origins.nearest(node.name)
        name = named_after.name if named_after else node.name
        self.ops[node] = trace.op(node.type, name, requested, node.device, self.location_of(node), reason)
        if (node.type in SLICES or kind_of(node.type)) and is_in_keras(self._frames(named_after)):
            trace.keras_ops.add(self.ops[node])
        if handle and node.type not in READS and node.type != "IsVariableInitialized":
            self.writers.append((node, handle))
        sources = (variable_read_by(root_of(source)) for source, _ in node.inputs)
        self.readers += [(node, read) for read in ([handle] if node.type in GATHERS else sources) if read]
        if node.is_compiled and origin:
            inside = self.graph.origins.inside(origin)
            self.inner_ops += compiled_ops(trace, inside, node.device, self._scope, self._locate)

    def _locate(self, origin: Origin | None) -> SourceLocation:
        return self._locator.locate(self._frames(origin))

    def edge(self, send: Send) -> Edge:
        users = sorted(users_of(send.consumers), key=self.graph.order)
        root = root_of(send.node)
        # The line that needed the tensor is the one to change.
        reported = (node for node in users or send.consumers if node in self.ops)
        blamed = min(reported, key=self.graph.order, default=send.node)
        source, destination = self._task(send.node), self._trace.task_of(send.destination)
        in_branch = send.node.in_branch or (send.node.type == "Switch" and not send.node.in_loop)
        location, owner = self.location_of(blamed), owner_of(root, users)
        return Edge(send.node, send.output, root, source, destination, location, users, send.key, owner, in_branch)

    def _link_edges_through_home(self) -> None:
        home = self._trace.home
        reached: dict[Node, Edge] = {}
        for edge in self.edges:
            if edge.destination == home and not variable_read_by(edge.root):
                pending = list(edge.users)
                while pending:
                    node = pending.pop()
                    if node not in reached and self._task(node) == home:
                        reached[node] = edge
                        pending += node.followers
        for edge in self.edges:
            edge.after = reached.get(edge.node)
        self.edges.sort(key=lambda edge: edge.after is not None)

    def record(
        self, edge: Edge, payload: Payload, certainty: Certainty, times: int, size_of: Callable[[Node], int | None]
    ) -> Route:
        edge.route = route = self._trace.send(edge.source, edge.destination, edge.location, payload, certainty, times)
        for user in edge.users:
            if op := self.ops.get(user):
                nbytes = size_of(user) if payload.variable and user.type in SLICES else None
                route.used_by(op, None if nbytes is None else nbytes * times, _takes_rows(user))
            else:
                route.is_used_whole = True
        return route

    def payload(self, edge: Edge, nbytes: float | None, variable_at: VariableAt) -> Payload:
        owner, role = (variable_at(edge.owner.handle), edge.owner.role) if edge.owner else (None, VALUE)
        variable = owner if role == VALUE else None
        earlier = edge.after and edge.after.route
        came_by = earlier if earlier and (earlier.transfer.nbytes or 0) >= SIGNIFICANT_BYTES else None
        what = "a constant" if edge.root.type == "Const" else f"result of {edge.root.type}"
        identity = (variable, variable.writes) if variable else None
        return Payload(what, nbytes, variable, identity, came_by, self.ops.get(edge.root), owner, role)

    def note_writes(self, variable_at: VariableAt, device_was_asked_for: bool = True) -> set[TracedVariable]:
        written = set()
        for node, handle in self.writers:
            if variable := variable_at(handle):
                written.add(variable)
                op = self.ops[node]
                is_away = device_was_asked_for and op.reason is Reason.WITH_VARIABLE
                if is_away and not is_in_keras(self._frames(node.origin)):
                    self._trace.colocated_updates[op] = variable
        return written


def _takes_rows(node: Node) -> bool:
    def given(index: int) -> Any:
        return root_of(node.inputs[index][0]).constant

    return takes_rows(node.type, given, node.attribute)


def compiled_ops(
    trace: TraceLog, origins: Sequence[Origin], device: str, scope: str, location_of: Callable[[Origin], SourceLocation]
) -> list[Op]:
    trace.unseen[_COMPILED_NOTE] = None
    ops = []
    for origin in origins:
        if origin.op.type not in _STRUCTURAL_OPS and not origin.is_call:
            requested = devices.merged(scope, origin.requested)
            ignored = not devices.satisfies(device, origin.requested)
            reason = Reason.COMPILED if ignored else trace.reason(requested, device, None)
            ops.append(trace.op(origin.op.type, origin.name, requested, device, location_of(origin), reason))
    return ops
