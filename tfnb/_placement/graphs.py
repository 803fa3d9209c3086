"""A placed graph in the report's terms: its ops, and the tensors that it sends between tasks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from .._tf import devices
from .._tf.origins import Origin
from .._tf.partitions import Node, PlacedGraph, Send
from .locations import Frame, Locator, is_in_keras
from .report import Certainty, Op, Reason, SourceLocation
from .tracelog import READS, WORTH_A_FINDING, Payload, Route, TracedVariable, TraceLog

COMPILED_NOTE = "XLA runs a compiled function as one op on one device: the ops inside are listed as they were traced."

# These hand their first input on unchanged.
_CARRIERS = frozenset({"Identity", "Enter", "RefEnter", "Switch", "RefSwitch", "NextIteration", "Exit", "Snapshot"})
_PLUMBING = _CARRIERS | {"Arg", "Retval", "Send", "Recv", "NoOp", "Const", "Merge", "LoopCond", "Placeholder"}


@dataclass(eq=False)
class Edge:
    """A tensor that leaves its task."""

    node: Node
    output: int
    root: Node  # what made it, before any carrier
    source: str
    destination: str
    site: SourceLocation
    users: list[Node]
    in_branch: bool = False
    after: Edge | None = None  # the edge that brought its ingredients to this process
    route: Route | None = field(default=None, repr=False)  # in the latest run


class Layout:
    """What is the same in every run of a graph from one line."""

    def __init__(
        self, ledger: TraceLog, locator: Locator, graph: PlacedGraph, stack: Sequence[Frame], scope: str = ""
    ) -> None:
        self.graph = graph
        self._ledger, self._locator, self._stack, self._scope = ledger, locator, list(stack), scope
        self.site = locator.locate(stack)
        self._sites: dict[Node, SourceLocation] = {}
        self.ops: dict[Node, Op] = {}
        self.inner_ops: list[Op] = []  # of compiled calls
        self.writers: list[tuple[Node, Node]] = []  # each with the handle that it writes to
        for node in graph.nodes:
            self._add(node)
        self.edges = [
            self.edge(send) for send in graph.sends if self._task(send.node) != ledger.task_of(send.destination)
        ]
        self._link_relays()

    def _task(self, node: Node) -> str:
        return self._ledger.task_of(node.device)

    def _frames(self, origin: Origin | None) -> list[Frame]:
        return [*self._stack, *(self.graph.origins.frames(origin) if origin else ())]

    def site_of(self, node: Node) -> SourceLocation:
        if node not in self._sites:
            self._sites[node] = self._locator.locate(self._frames(node.origin or self.graph.origins.nearest(node.name)))
        return self._sites[node]

    def _add(self, node: Node) -> None:
        ledger, origin = self._ledger, node.origin
        own = origin.requested if origin else ""
        requested = devices.merged(self._scope, own)
        handle = None if node.type in _PLUMBING else handle_of(node)
        # With no request of its own, an op may follow its neighbours away from the caller's device.
        otherwise = Reason.WITH_VARIABLE if handle else Reason.MOVED if own and origin else None
        reason = ledger.reason(requested, node.device, otherwise)
        if reason is Reason.MOVED and devices.satisfies(node.device, own):
            reason = None
        # A constant that was folded from other ops, or that missed its device, is all that is left of a line.
        shows_a_line = origin and (
            (node.type == "Const" and (origin.op.type != "Const" or (own and reason is Reason.NO_SUCH_DEVICE)))
            or (node.type == "Identity" and origin.op.device and not is_variable(root_of(node)))
        )
        if node.type in _PLUMBING and not shows_a_line:
            return
        named_after = origin or self.graph.origins.nearest(node.name)
        name = named_after.name if named_after else node.name
        self.ops[node] = ledger.op(node.type, name, requested, node.device, self.site_of(node), reason)
        if handle and is_write(node):
            self.writers.append((node, handle))
        if node.is_compiled and origin:
            inside = self.graph.origins.inside(origin)
            self.inner_ops += compiled_ops(ledger, inside, node.device, self._scope, self._site_of_origin)

    def _site_of_origin(self, origin: Origin) -> SourceLocation:
        return self._locator.locate(self._frames(origin))

    def edge(self, send: Send) -> Edge:
        users = sorted(users_of(send.consumers), key=self.graph.order)
        root = root_of(send.node)
        # The line that needed the tensor is the one to change.
        blamed = min(
            (node for node in users or send.consumers if node in self.ops),
            key=self.graph.order,
            default=send.node,
        )
        source, destination = self._task(send.node), self._ledger.task_of(send.destination)
        in_branch = send.node.in_branch or (send.node.type == "Switch" and not send.node.in_loop)
        return Edge(send.node, send.output, root, source, destination, self.site_of(blamed), users, in_branch)

    def _link_relays(self) -> None:
        home = self._ledger.home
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
        edge.route = route = self._ledger.send(edge.source, edge.destination, edge.site, payload, certainty, times)
        for user in edge.users:
            if op := self.ops.get(user):
                nbytes = size_of(user) if payload.variable else None
                route.used_by(op, None if nbytes is None else nbytes * times)
            else:
                route.is_used_whole = True
        return route

    def payload(self, edge: Edge, nbytes: int | None, variable: TracedVariable | None) -> Payload:
        earlier = edge.after and edge.after.route
        came_by = earlier if earlier and (earlier.transfer.nbytes or 0) >= WORTH_A_FINDING else None
        what = "a constant" if edge.root.type == "Const" else f"result of {edge.root.type}"
        identity = (variable, variable.writes) if variable else None
        return Payload(what, nbytes, variable, identity, came_by, self.ops.get(edge.root))

    def note_writes(self, variable_at: Callable[[Node], TracedVariable | None]) -> set[TracedVariable]:
        written = set()
        for node, handle in self.writers:
            if variable := variable_at(handle):
                written.add(variable)
                op = self.ops[node]
                if op.reason is Reason.WITH_VARIABLE and not is_in_keras(self._frames(node.origin)):
                    self._ledger.held_by[op] = variable
        return written


def compiled_ops(
    ledger: TraceLog, origins: Sequence[Origin], device: str, scope: str, site_of: Callable[[Origin], SourceLocation]
) -> list[Op]:
    ledger.unseen[COMPILED_NOTE] = None
    ops = []
    for origin in origins:
        if origin.op.type not in _PLUMBING and not origin.is_call:
            requested = devices.merged(scope, origin.requested)
            ignored = not devices.satisfies(device, origin.requested)
            reason = Reason.COMPILED if ignored else ledger.reason(requested, device, None)
            ops.append(ledger.op(origin.op.type, origin.name, requested, device, site_of(origin), reason))
    return ops


def root_of(node: Node) -> Node:
    """The node whose output reaches this one unchanged, also round a loop."""
    while True:
        node = _before_carriers(node)
        if node.type != "Merge" or len(node.inputs) != 2:
            return node
        outside = [source for source, _ in node.inputs if _before_carriers(source) is not node]
        if len(outside) != 1:
            return node
        node = outside[0]


def _before_carriers(node: Node) -> Node:
    while node.type in _CARRIERS and node.inputs:
        node = node.inputs[0][0]
    return node


def users_of(consumers: list[Node]) -> Iterator[Node]:
    """The nodes that do something with a tensor, past the carriers on the same device."""
    pending, seen = list(consumers), set(consumers)
    while pending:
        node = pending.pop(0)
        takers = [other for other in node.followers if any(source is node for source, _ in other.inputs)]
        if node.type not in _CARRIERS or any(other.device != node.device for other in takers):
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


def is_write(node: Node) -> bool:
    return node.type not in READS and node.type != "IsVariableInitialized"


def variable_read_by(root: Node) -> Node | None:
    """The argument or variable node whose whole value this is."""
    if root.type == "ReadVariableOp":
        return handle_of(root)
    return root if root.variable_spec is not None and not root.is_handle else None
