"""Traces TF1's ``Session.run``, which tells how often each op ran and how big its outputs were."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import numpy as np

from .._tf.origins import Origins
from .._tf.partitions import Node, PlacedGraph, Send
from .._tf.sessions import SessionRun
from .entries import Certainty
from .graphs import Edge, GraphPlacement
from .locations import SourceLocator
from .tracelog import FEED, Payload, TracedVariable, TraceLog, identity_of


class SessionTracer:
    """The tracer of ``Session.run``: it reads each graph's placement once, and logs every run."""

    def __init__(self, trace: TraceLog, locator: SourceLocator) -> None:
        self._trace, self._locator = trace, locator
        self._placements: dict[Hashable, GraphPlacement] = {}

    def ran(self, run: SessionRun) -> None:
        stack = self._locator.stack()
        key = (run.key, self._locator.locate(stack))
        if key not in self._placements:
            graph = PlacedGraph(run.trace.partition_graphs, Origins(run.graph))
            self._trace.devices |= dict.fromkeys(node.device for node in graph.nodes)
            self._placements[key] = GraphPlacement(self._trace, self._locator, graph, stack)
        self._trace.overhead.add_session_run(run.trace.ByteSize())
        _SessionRun(self._trace, self._placements[key], run).record()


@dataclasses.dataclass
class _SessionRun:
    """One run of a placed graph, whose statistics give the counts of its ops and the sizes of its transfers."""

    trace: TraceLog
    placement: GraphPlacement
    run: SessionRun

    def record(self) -> None:
        placement = self.placement
        for node, op in placement.ops.items():
            op.count += len(self.run.executions.get(node.name, ()))
            self._variable_at(node)
        for op in placement.inner_ops:
            op.count += 1
        written = placement.note_writes(self._variable_at)
        clients = [node for node in placement.graph.nodes if node.client_tensor in self.run.client_values]
        for node in (node for node in clients if node.type == "Recv"):
            self._feed(node)
        for edge in placement.edges:
            self._send(edge, written)
        for node in (node for node in clients if node.type == "Send"):
            self._fetch(node)
        for variable in written:
            variable.writes += 1

    def _send(self, edge: Edge, written: set[TracedVariable]) -> None:
        if edge.root.is_handle:
            return
        sizes = [outputs[edge.output] for outputs in self._outputs(edge.node) if edge.output in outputs]
        for nbytes in dict.fromkeys(sizes):
            payload = self.placement.payload(edge, nbytes, self._variable_at)
            if payload.variable in written:
                payload = dataclasses.replace(payload, identity=None)
            elif edge.root.client_tensor:
                payload = dataclasses.replace(payload, what=FEED)
            self.placement.record(edge, payload, Certainty.EXACT, sizes.count(nbytes), self._size_of)

    def _outputs(self, node: Node) -> list[dict[int, int | None]]:
        if node.type == "Recv" and node.client_tensor in self.run.client_values:
            return [{0: _bytes_of(self.run.client_values[node.client_tensor])}]
        return self.run.executions.get(node.name, [])

    def _size_of(self, node: Node) -> int | None:
        return next((outputs.get(0) for outputs in self._outputs(node)), None)

    def _feed(self, node: Node) -> None:
        """Logs a feed's transfer to the session's master, where feeds and fetches enter and leave the graph."""
        value, trace = self.run.client_values[node.client_tensor or ""], self.trace
        if (master := trace.task_of(node.device)) != trace.home:
            payload = Payload(FEED, _bytes_of(value), identity=identity_of(value))
            trace.send(trace.home, master, self.placement.location, payload)

    def _fetch(self, node: Node) -> None:
        value, trace = self.run.client_values[node.client_tensor or ""], self.trace
        if (master := trace.task_of(node.device)) != trace.home:
            edge = self.placement.edge(Send(*node.inputs[0], node.device))
            payload = self.placement.payload(edge, _bytes_of(value), self._variable_at)
            route = trace.send(master, trace.home, self.placement.location, payload)
            if identity := identity_of(value):
                trace.fetched_arrays[identity] = route

    def _variable_at(self, node: Node) -> TracedVariable | None:
        if (spec := node.variable_spec) is None:
            return None
        key, trace = (node.device, node.name), self.trace
        if key not in trace.variables:
            task, location = trace.task_of(node.device), self.placement.location_of(node)
            trace.variables[key] = TracedVariable(node.name, node.device, task, *spec, location)
        return trace.variables[key]


def _bytes_of(value: Any) -> int | None:
    array = np.asarray(value)
    return None if array.dtype.kind in "OSU" else array.nbytes
