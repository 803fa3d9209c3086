"""Traces calls of ``tf.function``s, also of those whose graphs were built before the trace began."""

import dataclasses
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import tensorflow as tf

from .._tf import devices, instantiation
from .._tf.origins import Origins
from .._tf.partitions import Node, PlacedGraph, Spec
from .eager_ops import EagerTracer
from .graphs import Edge, GraphPlacement, compiled_ops
from .locations import SourceLocator, StackEntry
from .report import Certainty, Op
from .tracelog import SIGNIFICANT_BYTES, Payload, TracedVariable, TraceLog


class FunctionTracer:
    """The tracer of ``tf.function`` calls: it asks TensorFlow once how each is placed, and logs every call."""

    def __init__(self, trace: TraceLog, locator: SourceLocator, eager: EagerTracer) -> None:
        self._trace, self._locator, self._eager = trace, locator, eager
        self._graphs: dict[Hashable, PlacedGraph | None] = {}
        self._placements: dict[Hashable, GraphPlacement] = {}
        self._ops: dict[Hashable, list[Op]] = {}
        self._calls: Counter[Hashable] = Counter()

    def called(self, function: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        trace, eager, stack, scope = self._trace, self._eager, self._locator.stack(), devices.requested()
        location, caller = self._locator.locate(stack), eager.resolve(scope)
        variables = [trace.variable(tensor, location) if tensor.dtype == tf.resource else None for tensor in inputs]
        signature = (function.name, scope, tuple(tensor.device for tensor in inputs))
        key = (signature, location)
        self._calls[key] += 1
        if instantiation.is_compiled(function):
            device = outputs[0].device if outputs else caller
            if key not in self._ops:
                self._ops[key] = self._compiled_ops(function, device, scope, stack)
            for tensor, variable in zip(inputs, variables, strict=True):
                if variable:
                    variable.writes += 1
                elif tensor.dtype != tf.resource and (route := eager.bring(tensor, device, location, mirrored=True)):
                    route.is_used_whole = True
            return

        for tensor in inputs if trace.task_of(caller) != trace.home else ():
            if tensor.dtype != tf.resource and trace.task_of(tensor.device) == trace.home:
                eager.bring(tensor, caller, location, mirrored=True)
        if signature not in self._graphs:
            self._graphs[signature] = self._place(function, inputs, caller)
        if graph := self._graphs[signature]:
            if key not in self._placements:
                placement = self._placements[key] = GraphPlacement(trace, self._locator, graph, stack, scope)
                self._ops[key] = [*placement.ops.values(), *placement.inner_ops]
                for node, op in placement.ops.items():
                    op.certainty = _certainty(trace, node.in_loop, node.in_branch)
            _FunctionCall(trace, eager, self._placements[key], inputs, variables).record()

    def finish(self) -> None:
        for key, ops in self._ops.items():
            for op in ops:
                op.count += self._calls[key]

    def _compiled_ops(self, function: Any, device: str, scope: str, stack: list[StackEntry]) -> list[Op]:
        origins = Origins(function.graph)
        return compiled_ops(
            self._trace, origins.inside(), device, scope, lambda op: self._locator.locate([*stack, *origins.frames(op)])
        )

    def _place(self, function: Any, inputs: Sequence[Any], caller: str) -> PlacedGraph | None:
        why = "."
        try:
            partitions = instantiation.partitions(function, inputs, instantiation.Swap(caller, devices.existing()[0]))
        except tf.errors.OpError as error:
            partitions, why = [], f": {error.message.splitlines()[0]}"
        if not partitions:
            self._trace.unseen[f"TensorFlow did not reveal how it placed `{function.graph.name}`{why}"] = None
            return None
        return PlacedGraph(partitions, Origins(function.graph))


@dataclasses.dataclass
class _FunctionCall:
    """One call of a placed function, whose arguments give the sizes and variables of its transfers."""

    trace: TraceLog
    eager: EagerTracer
    placement: GraphPlacement
    inputs: Sequence[Any]
    variables: list[TracedVariable | None]

    def record(self) -> None:
        placement = self.placement
        written = placement.note_writes(self._variable_at)
        arguments = list(map(_spec, self.inputs, self.variables)) if placement.edges else []
        size_of = placement.graph.sizer(arguments)
        for edge in placement.edges:
            if edge.root.is_handle:
                continue  # a few bytes that name a variable
            payload = self._payload(edge, size_of(edge.node, edge.output))
            if payload.variable in written:
                payload = dataclasses.replace(payload, identity=None)
            certainty = _certainty(self.trace, edge.node.in_loop, edge.in_branch)
            route = placement.record(edge, payload, certainty, 1, lambda node: size_of(node, 0))
            if edge.node.in_loop and payload.identity is not None and (payload.nbytes or 0) >= SIGNIFICANT_BYTES:
                route.repeats_in_loop = True
        for variable in written:
            variable.writes += 1

    def _payload(self, edge: Edge, nbytes: int | None) -> Payload:
        index = edge.root.argument
        if index is not None and index < len(self.inputs):
            return self.eager.payload(self.inputs[index])
        return self.placement.payload(edge, nbytes, self._variable_at)

    def _variable_at(self, node: Node) -> TracedVariable | None:
        return None if node.argument is None else self.variables[node.argument]


def _spec(tensor: Any, variable: TracedVariable | None) -> Spec:
    return (variable.shape, variable.dtype, True) if variable else (tensor.shape, tensor.dtype, False)


def _certainty(trace: TraceLog, in_loop: bool, in_branch: bool) -> Certainty:
    if in_loop:
        trace.unseen["TensorFlow does not tell how often a graph's loop ran: one iteration is counted."] = None
        return Certainty.EACH_ITERATION
    if in_branch:
        trace.unseen["TensorFlow does not tell which branch of a graph ran: all are listed."] = None
        return Certainty.AT_MOST
    return Certainty.EXACT
