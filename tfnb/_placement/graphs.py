"""A placed graph in the report's terms: its ops, and the tensors that it sends between tasks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from .._tf import devices
from .._tf.origins import Origin
from .._tf.partitions import Node, PlacedGraph, Send
from .locations import SourceLocator, StackEntry, is_in_keras
from .report import Certainty, Op, Reason, SourceLocation
from .tracelog import READS, SIGNIFICANT_BYTES, Payload, Route, TracedVariable, TraceLog

VariableAt = Callable[[Node], TracedVariable | None]  # the variable that a node stands for in one run

_COMPILED_NOTE = "XLA runs a compiled function as one op on one device: the ops inside are listed as they were traced."

# These hand their first input on unchanged.
_PASSING_OPS = {"Identity", "Enter", "RefEnter", "Switch", "RefSwitch", "NextIteration", "Exit", "Snapshot"}
# These only hold a graph together, so the report leaves them out.
_STRUCTURAL_OPS = _PASSING_OPS | {"Arg", "Retval", "Send", "Recv", "NoOp", "Const", "Merge", "LoopCond", "Placeholder"}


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
        if handle and node.type not in READS and node.type != "IsVariableInitialized":
            self.writers.append((node, handle))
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
        return Edge(send.node, send.output, root, source, destination, self.location_of(blamed), users, in_branch)

    def _link_edges_through_home(self) -> None:
        home = self._trace.home
        reached: dict[Node, Edge] = {}
        for edge in self.edges:
            if edge.destination == home and not _variable_read_by(edge.root):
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
                nbytes = size_of(user) if payload.variable else None
                route.used_by(op, None if nbytes is None else nbytes * times)
            else:
                route.is_used_whole = True
        return route

    def payload(self, edge: Edge, nbytes: int | None, variable_at: VariableAt) -> Payload:
        variable = variable_at(handle) if (handle := _variable_read_by(edge.root)) else None
        earlier = edge.after and edge.after.route
        came_by = earlier if earlier and (earlier.transfer.nbytes or 0) >= SIGNIFICANT_BYTES else None
        what = "a constant" if edge.root.type == "Const" else f"result of {edge.root.type}"
        identity = (variable, variable.writes) if variable else None
        return Payload(what, nbytes, variable, identity, came_by, self.ops.get(edge.root))

    def note_writes(self, variable_at: VariableAt) -> set[TracedVariable]:
        written = set()
        for node, handle in self.writers:
            if variable := variable_at(handle):
                written.add(variable)
                op = self.ops[node]
                if op.reason is Reason.WITH_VARIABLE and not is_in_keras(self._frames(node.origin)):
                    self._trace.colocated_updates[op] = variable
        return written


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
    while node.type in _PASSING_OPS and node.inputs:
        node = node.inputs[0][0]
    return node


def users_of(consumers: list[Node]) -> Iterator[Node]:
    """The nodes that do something with a tensor, looking past those that only pass it on within the device."""
    pending, seen = list(consumers), set(consumers)
    while pending:
        node = pending.pop(0)
        takers = [other for other in node.followers if any(source is node for source, _ in other.inputs)]
        if node.type not in _PASSING_OPS or any(other.device != node.device for other in takers):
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


def _variable_read_by(root: Node) -> Node | None:
    """The argument or variable node whose whole value `root` outputs, if any."""
    if root.type == "ReadVariableOp":
        return handle_of(root)
    return root if root.variable_spec is not None and not root.is_handle else None
