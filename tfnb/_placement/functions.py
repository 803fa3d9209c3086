"""Accounts for calls of ``tf.function``s, whenever they were traced."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import tensorflow as tf

from .._tf import devices, instantiation
from .._tf.origins import Origins
from .._tf.partitions import Node, PlacedGraph, Spec
from .eager_ops import EagerOps
from .graphs import Edge, Layout, compiled_ops, variable_read_by
from .locations import Frame, Locator
from .report import Certainty, Op, SourceLocation
from .tracelog import WORTH_A_FINDING, Payload, TracedVariable, TraceLog


class Functions:
    def __init__(self, ledger: TraceLog, locator: Locator, eager: EagerOps) -> None:
        self._ledger, self._locator, self._eager = ledger, locator, eager
        self._graphs: dict[Hashable, PlacedGraph | None] = {}
        self._layouts: dict[Hashable, Layout] = {}
        self._ops: dict[Hashable, list[Op]] = {}
        self._calls: Counter[Hashable] = Counter()

    def called(self, function: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        ledger, stack, scope = self._ledger, self._locator.stack(), devices.requested()
        site, caller = self._locator.locate(stack), self._eager.resolve(scope)
        variables = [ledger.variable(tensor, site) if tensor.dtype == tf.resource else None for tensor in inputs]
        placing = (function.name, scope, tuple(tensor.device for tensor in inputs))
        key = (placing, site)
        self._calls[key] += 1
        if instantiation.is_compiled(function):
            device = outputs[0].device if outputs else caller
            if key not in self._ops:
                self._ops[key] = self._compiled(function, device, scope, stack)
            for tensor, variable in zip(inputs, variables, strict=True):
                if variable:
                    variable.writes += 1
                elif tensor.dtype != tf.resource and (route := self._eager.bring(tensor, device, site, mirrored=True)):
                    route.is_used_whole = True
            return

        for tensor in inputs if ledger.task_of(caller) != ledger.home else ():
            if tensor.dtype != tf.resource and ledger.task_of(tensor.device) == ledger.home:
                self._eager.bring(tensor, caller, site, mirrored=True)
        if placing not in self._graphs:
            self._graphs[placing] = self._place(function, inputs, caller)
        if graph := self._graphs[placing]:
            if key not in self._layouts:
                layout = self._layouts[key] = Layout(ledger, self._locator, graph, stack, scope)
                self._ops[key] = [*layout.ops.values(), *layout.inner_ops]
                for node, op in layout.ops.items():
                    op.certainty = _certainty(ledger, node.in_loop, node.in_branch)
            _Call(ledger, self._eager, self._layouts[key], inputs, variables).record()

    def finish(self) -> None:
        for key, ops in self._ops.items():
            for op in ops:
                op.count += self._calls[key]

    def _compiled(self, function: Any, device: str, scope: str, stack: list[Frame]) -> list[Op]:
        origins = Origins(function.graph)

        def site_of(origin: Any) -> SourceLocation:
            return self._locator.locate([*stack, *origins.frames(origin)])

        return compiled_ops(self._ledger, origins.inside(), device, scope, site_of)

    def _place(self, function: Any, inputs: Sequence[Any], caller: str) -> PlacedGraph | None:
        try:
            partitions = instantiation.partitions(function, inputs, instantiation.Swap(caller, devices.existing()[0]))
        except tf.errors.OpError as error:
            partitions, why = [], f": {error.message.splitlines()[0]}"
        else:
            why = "."
        if not partitions:
            self._ledger.unseen[f"TensorFlow did not reveal how it placed `{function.graph.name}`{why}"] = None
            return None
        return PlacedGraph(partitions, Origins(function.graph))


@dataclasses.dataclass
class _Call:
    ledger: TraceLog
    eager: EagerOps
    layout: Layout
    inputs: Sequence[Any]
    variables: list[TracedVariable | None]

    def record(self) -> None:
        layout = self.layout
        written = layout.note_writes(self._variable_at)
        arguments = list(map(self._spec, self.inputs, self.variables)) if layout.edges else []
        size_of = layout.graph.sizer(arguments)
        for edge in layout.edges:
            if edge.root.is_handle:
                continue  # a few bytes that name a variable
            payload = self._cargo(edge, size_of(edge.node, edge.output))
            if payload.variable in written:
                payload = dataclasses.replace(payload, identity=None)
            certainty = _certainty(self.ledger, edge.node.in_loop, edge.in_branch)
            route = layout.record(edge, payload, certainty, 1, lambda node: size_of(node, 0))
            if edge.node.in_loop and payload.identity is not None and (payload.nbytes or 0) >= WORTH_A_FINDING:
                route.repeats_in_loop = True
        for variable in written:
            variable.writes += 1

    def _cargo(self, edge: Edge, nbytes: int | None) -> Payload:
        index = edge.root.argument
        if index is not None and index < len(self.inputs):
            return self.eager.payload(self.inputs[index])
        handle = variable_read_by(edge.root)
        return self.layout.payload(edge, nbytes, self._variable_at(handle) if handle else None)

    def _variable_at(self, node: Node) -> TracedVariable | None:
        return None if node.argument is None else self.variables[node.argument]

    @staticmethod
    def _spec(tensor: Any, variable: TracedVariable | None) -> Spec:
        return (variable.shape, variable.dtype, True) if variable else (tensor.shape, tensor.dtype, False)


def _certainty(ledger: TraceLog, in_loop: bool, in_branch: bool) -> Certainty:
    if in_loop:
        ledger.unseen["TensorFlow does not tell how often a graph's loop ran: one iteration is counted."] = None
        return Certainty.EACH_ITERATION
    if in_branch:
        ledger.unseen["TensorFlow does not tell which branch of a graph ran: all are listed."] = None
        return Certainty.AT_MOST
    return Certainty.EXACT
