"""Accounts for TF1's ``Session.run``, which tells how often each op ran and how big its outputs were."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from typing import Any

import numpy as np

from .._tf.origins import Origins
from .._tf.partitions import Node, PlacedGraph, Send
from .._tf.session_runs import Run
from .graphs import Edge, Layout, variable_read_by
from .locations import Locator
from .report import Certainty
from .tracelog import FEED, Payload, TracedVariable, TraceLog, identity_of


class Sessions:
    def __init__(self, ledger: TraceLog, locator: Locator) -> None:
        self._ledger, self._locator = ledger, locator
        self._layouts: dict[Hashable, Layout] = {}

    def ran(self, run: Run) -> None:
        stack = self._locator.stack()
        key = (run.key, self._locator.locate(stack))
        if key not in self._layouts:
            graph = PlacedGraph(run.partitions, Origins(run.graph))
            self._ledger.devices |= dict.fromkeys(node.device for node in graph.nodes)
            self._layouts[key] = Layout(self._ledger, self._locator, graph, stack)
        _Step(self._ledger, self._layouts[key], run).record()


@dataclasses.dataclass
class _Step:
    ledger: TraceLog
    layout: Layout
    run: Run

    def record(self) -> None:
        layout = self.layout
        for node, op in layout.ops.items():
            op.count += len(self.run.executions.get(node.name, ()))
            self._variable_at(node)
        for op in layout.inner_ops:
            op.count += 1
        written = layout.note_writes(self._variable_at)
        clients = [node for node in layout.graph.nodes if node.client_tensor in self.run.client_values]
        for node in (node for node in clients if node.type == "Recv"):
            self._feed(node)
        for edge in layout.edges:
            self._send(edge, written)
        for node in (node for node in clients if node.type == "Send"):
            self._fetch(node)
        for variable in written:
            variable.writes += 1

    def _send(self, edge: Edge, written: set[TracedVariable]) -> None:
        if edge.root.is_handle:
            return
        handle = variable_read_by(edge.root)
        variable = self._variable_at(handle) if handle else None
        sizes = [outputs[edge.output] for outputs in self._outputs(edge.node) if edge.output in outputs]
        for nbytes in dict.fromkeys(sizes):
            payload = self.layout.payload(edge, nbytes, variable)
            if variable in written:
                payload = dataclasses.replace(payload, identity=None)
            elif edge.root.client_tensor:
                payload = dataclasses.replace(payload, what=FEED)
            self.layout.record(edge, payload, Certainty.EXACT, sizes.count(nbytes), self._size_of)

    def _outputs(self, node: Node) -> list[dict[int, int | None]]:
        if node.type == "Recv" and node.client_tensor in self.run.client_values:
            return [{0: _bytes_of(self.run.client_values[node.client_tensor])}]
        return self.run.executions.get(node.name, [])

    def _size_of(self, node: Node) -> int | None:
        return next((outputs.get(0) for outputs in self._outputs(node)), None)

    def _feed(self, node: Node) -> None:
        """Feeds and fetches enter and leave the graph on the session's master."""
        value, ledger = self.run.client_values[node.client_tensor or ""], self.ledger
        if (master := ledger.task_of(node.device)) != ledger.home:
            payload = Payload(FEED, _bytes_of(value), identity=identity_of(value))
            ledger.send(ledger.home, master, self.layout.site, payload)

    def _fetch(self, node: Node) -> None:
        value, ledger = self.run.client_values[node.client_tensor or ""], self.ledger
        if (master := ledger.task_of(node.device)) != ledger.home:
            edge = self.layout.edge(Send(*node.inputs[0], node.device))
            handle = variable_read_by(edge.root)
            payload = self.layout.payload(edge, _bytes_of(value), self._variable_at(handle) if handle else None)
            route = ledger.send(master, ledger.home, self.layout.site, payload)
            if identity := identity_of(value):
                ledger.downloads[identity] = route

    def _variable_at(self, node: Node) -> TracedVariable | None:
        if (spec := node.variable_spec) is None:
            return None
        key, ledger = (node.device, node.name), self.ledger
        if key not in ledger.variables:
            task, site = ledger.task_of(node.device), self.layout.site_of(node)
            ledger.variables[key] = TracedVariable(node.name, node.device, task, *spec, site)
        return ledger.variables[key]


def _bytes_of(value: Any) -> int | None:
    array = np.asarray(value)
    return None if array.dtype.kind in "OSU" else array.nbytes
