"""Logs the transfers of some calls of a placed function."""

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import Any

import tensorflow as tf

from .._tf.origins import without_serials
from .._tf.partitions import Node, Sizer
from . import collectives
from .collective_transfers import log_collective
from .eager_ops import EagerTracer
from .entries import Certainty
from .graphs import Edge, GraphPlacement
from .measured_sizes import GATHERED, MeasuredSizes
from .placer import specs_of
from .tracelog import SIGNIFICANT_BYTES, Payload, TracedVariable, TraceLog

_NOTES = {
    Certainty.EACH_ITERATION: "TensorFlow does not tell how often a graph's loop ran: one iteration is counted.",
    Certainty.AT_MOST: "TensorFlow does not tell which branch of a graph ran: all are listed.",
    Certainty.ESTIMATED: "Sizes that depend on the data are estimated from a function's first calls.",
}


@dataclasses.dataclass
class FunctionCalls:
    """Calls with like arguments. Those give the variables and sizes, and `measured` what only the run decides."""

    trace: TraceLog
    eager: EagerTracer
    placement: GraphPlacement
    inputs: Sequence[Any]
    count: int
    is_scheduled: bool
    measured: MeasuredSizes | None = None
    earlier_calls: int = 0  # that `measured` has stood for
    is_estimate: bool = False

    @property
    def is_known(self) -> bool:
        """Whether the graph alone tells every size and count."""
        sizes = (self._fixed_size(edge.node, edge.output, edge.in_branch) for edge in self._edges)
        inputs = (self._fixed_size(*_input_of(node), node.in_branch) for node in self.placement.collectives)
        return None not in (*sizes, *inputs)

    def record(self) -> None:
        placement, count = self.placement, self.count
        written = placement.note_writes(self._variable_at, device_was_asked_for=not self.is_scheduled)
        for node, handle in placement.readers:
            if variable := self._variable_at(handle):
                variable.read_by(node.type, functools.partial(self._size_of, node, 0), count)
        for node, handle in placement.writers:
            if variable := self._variable_at(handle):
                variable.written_by(node.type, count)
        for edge in self._edges:
            self._send(edge, written)
        for node in placement.collectives:
            self._run_collective(node)
        for variable in written:
            variable.writes += 1
        for certainty in {op.certainty for op in placement.ops.values()} - {Certainty.EXACT}:
            self.trace.unseen |= {} if self.measured else {_NOTES[certainty]: None}

    @property
    def _calls(self) -> range:
        return range(self.earlier_calls, self.earlier_calls + self.count)

    @property
    def _edges(self) -> list[Edge]:
        return [edge for edge in self.placement.edges if not edge.root.is_handle]  # a handle only names a variable

    @functools.cached_property
    def _size_of(self) -> Sizer:
        return self.placement.graph.sizer(specs_of(self.inputs))

    @functools.cached_property
    def _variables(self) -> list[TracedVariable | None]:
        location = self.placement.location
        return [self.trace.variable(it, location) if it.dtype == tf.resource else None for it in self.inputs]

    def _variable_at(self, node: Node) -> TracedVariable | None:
        return None if node.argument is None else self._variables[node.argument]

    def _fixed_size(self, node: Node, output: int, in_branch: bool) -> int | None:
        return None if node.in_loop or in_branch else self._size_of(node, output)

    def _amount(self, key: Hashable, node: Node, output: int, in_branch: bool) -> tuple[int, float | None, Certainty]:
        """How often a tensor crossed, its mean bytes, and how sure that is."""
        if self.measured and self._fixed_size(node, output, in_branch) is None:
            amount = (
                *self.measured.over(key, self._calls),
                Certainty.ESTIMATED if self.is_estimate else Certainty.EXACT,
            )
        else:
            unsure = Certainty.EACH_ITERATION if node.in_loop else Certainty.AT_MOST
            amount = self.count, self._size_of(node, output), unsure if node.in_loop or in_branch else Certainty.EXACT
        if amount[2] in _NOTES:
            self.trace.unseen[_NOTES[amount[2]]] = None
        return amount

    def _send(self, edge: Edge, written: set[TracedVariable]) -> None:
        times, nbytes, certainty = self._amount(edge.key, edge.node, edge.output, edge.in_branch)
        if not times:
            return
        payload = self._payload(edge, nbytes)
        # A scheduled function can keep no copy from one call to the next.
        if payload.variable in written or self.is_scheduled:
            payload = dataclasses.replace(payload, identity=None)
        route = self.placement.record(edge, payload, certainty, times, lambda node: self._sliced_bytes(node, edge))
        if edge.owner and edge.owner.is_update:
            self.trace.steps.add_update(edge.key, times, nbytes)
        if edge.node.in_loop and payload.identity is not None and (payload.nbytes or 0) >= SIGNIFICANT_BYTES:
            route.repeats_in_loop = True

    def _sliced_bytes(self, node: Node, edge: Edge) -> int | None:
        known = self._size_of(node, 0)
        if known is None and self.measured and (mean := self.measured.over((edge.key, GATHERED), self._calls))[0]:
            return round(mean[1] or 0)
        return known

    def _payload(self, edge: Edge, nbytes: float | None) -> Payload:
        index = edge.root.argument
        if index is not None and index < len(self.inputs):
            owner = edge.owner and self._variable_at(edge.owner.handle)
            return self.eager.payload(self.inputs[index], (owner, edge.owner.role) if owner and edge.owner else None)
        return self.placement.payload(edge, nbytes, self._variable_at)

    def _run_collective(self, node: Node) -> None:
        times, nbytes, certainty = self._amount(without_serials(node.name), *_input_of(node), node.in_branch)
        if node not in self.placement.pieces:
            self.placement.pieces[node] = list(collectives.pieces_of(node, self._size_of))
        shares = [(share, owner and self._variable_at(owner.handle)) for share, owner in self.placement.pieces[node]]
        if times:
            op, size = self.placement.ops[node], collectives.group_size(node)
            log_collective(self.trace, op, size, nbytes, shares, certainty, times)


def _input_of(collective: Node) -> tuple[Node, int]:
    """The tensor whose size a collective works on. Only a gather's output has another."""
    return collective.inputs[0] if "Gather" in collective.type else (collective, 0)
