"""Traces calls of ``tf.function``s, also of those whose graphs were built before the trace began."""

import dataclasses
import functools
import threading
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import tensorflow as tf

from .._client.client import client
from .._spec.names import NOTEBOOK
from .._tf import devices, instantiation
from .._util import group_by
from .calls import FunctionCalls
from .eager_ops import EagerTracer
from .entries import Certainty, Op
from .graphs import GraphPlacement, compiled_ops
from .locations import SourceLocator, StackEntry
from .measured_sizes import MeasuredSizes
from .placer import Placer, specs_of
from .reconciliation import TrafficMeter
from .sampling import Sampler
from .tracelog import TraceLog


@dataclasses.dataclass
class _CallGroup:
    """Calls that are alike in their function, line, caller, variables and shapes. It has the first one's inputs."""

    function: Any
    inputs: Sequence[Any]
    stack: list[StackEntry]
    scope: str
    caller: str
    is_scheduled: bool
    count: int = 0


class FunctionTracer:
    """The tracer of ``tf.function`` calls: it asks TensorFlow once how each is placed, and logs every call.

    Calls that a coordinator makes, and those that the profiler samples, are logged when the block ends.
    """

    def __init__(self, trace: TraceLog, locator: SourceLocator, eager: EagerTracer, meter: TrafficMeter) -> None:
        self.sampler = Sampler(trace.home)
        self.under_way: set[int] = set()  # the coordinator's threads that are in a call
        self._trace, self._locator, self._eager, self._meter = trace, locator, eager, meter
        self._placer = Placer()
        self._placements: dict[Hashable, GraphPlacement | None] = {}
        self._ops: dict[Hashable, list[Op]] = {}
        self._calls: Counter[Hashable] = Counter()
        self._groups: dict[Hashable, _CallGroup] = {}
        self._has_open_collectives: dict[str, bool] = {}

    def calling(self, function: Any) -> None:
        if self._locator.is_in_scheduled_call:
            self.under_way.add(threading.get_ident())
        if self._is_sampled(function):
            self.sampler.begin_call(function.name.decode())

    def call_ended(self, function: Any) -> None:
        self.under_way.discard(threading.get_ident())
        if self._is_sampled(function):
            self.sampler.end_call(function.name.decode())

    def called(self, function: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        trace, scope, name = self._trace, devices.requested(), function.graph.name
        self.call_ended(function)
        is_scheduled = self._locator.is_in_scheduled_call
        group = _CallGroup(function, inputs, self._locator.stack(), scope, devices.resolve(scope), is_scheduled, 1)
        trace.steps.calls[name] += 1
        trace.overhead.add_request(len(inputs), len(outputs))
        self._eager.note_results(outputs, name)
        if is_scheduled:
            trace.steps.set_function(name)  # the fetch of its results is a part of the step
        with trace.steps.counting_for(name):
            if instantiation.is_compiled(function):
                self._log_compiled(group, outputs[0].device if outputs else group.caller)
                return
            self._send_arguments(group)
            if self._is_sampled(function):
                arguments = (id(t) if t.dtype == tf.resource else (t.device, *t.shape) for t in inputs)
                key = (function.name, scope, self._locator.locate(group.stack), *arguments)
                self._groups.setdefault(key, dataclasses.replace(group, count=0)).count += 1
            elif calls := self._calls_of(group):
                calls.record()

    def finish(self, is_interrupted: bool) -> None:
        if not is_interrupted:
            self.sampler.stop()  # and wait for that, or a profile that follows at once would be refused
        if self._groups and not is_interrupted:
            with client.unslowed():
                self._log_groups()
        for key, ops in self._ops.items():
            for op in ops:
                op.count += self._calls[key]

    def _log_groups(self) -> None:
        recorded = functools.cache(self.sampler.recorded)
        measured: dict[str, dict[str | None, MeasuredSizes]] = {}
        by_caller = group_by(self._groups.values(), lambda group: (group.function.name.decode(), group.caller))
        for (name, caller), groups in by_caller.items():
            earlier, lines = 0, {self._locator.locate(group.stack) for group in groups}
            for group in groups:
                if not (calls := self._calls_of(group)):
                    continue
                if not calls.is_known:
                    if name not in measured:
                        graph = calls.placement.graph
                        measured[name] = recorded().measure(name, graph, graph.sizer(specs_of(group.inputs)))
                    own = measured[name].get(self._trace.task_of(caller))
                    calls.measured, calls.earlier_calls = own or measured[name].get(None), earlier
                    calls.is_estimate = not own or own.calls != sum(it.count for it in groups) or len(lines) > 1
                with self._trace.steps.counting_for(group.function.graph.name):
                    calls.record()
                earlier += group.count

    def _is_sampled(self, function: Any) -> bool:
        if self._locator.is_in_scheduled_call or self._trace.home == NOTEBOOK:
            return self._locator.is_in_scheduled_call
        if function.name not in self._has_open_collectives:
            origins = self._placer.origins_of(function).inside()
            collectives = [origin for origin in origins if origin.op.type.startswith("Collective")]
            self._has_open_collectives[function.name] = any(
                origin.caller or not origin.op.outputs[0].shape.is_fully_defined() for origin in collectives
            )
        return self._has_open_collectives[function.name]

    def _send_arguments(self, group: _CallGroup) -> None:
        trace, location = self._trace, self._locator.locate(group.stack)
        for tensor in group.inputs if trace.task_of(group.caller) != trace.home else ():
            if tensor.dtype != tf.resource and trace.task_of(tensor.device) == trace.home:
                self._eager.bring(tensor, group.caller, location, True, f"argument of {group.function.graph.name}()")

    def _key(self, group: _CallGroup) -> Hashable:
        placed = tuple(tensor.device for tensor in group.inputs)
        return group.function.name, group.scope, placed, self._locator.locate(group.stack)

    def _calls_of(self, group: _CallGroup) -> FunctionCalls | None:
        trace, key = self._trace, self._key(group)
        self._calls[key] += group.count
        if key not in self._placements:
            self._placements[key] = placement = self._place(group)
            self._ops[key] = [*placement.ops.values(), *placement.inner_ops] if placement else []
        if not (placement := self._placements[key]):
            return None
        return FunctionCalls(trace, self._eager, placement, group.inputs, group.count, group.is_scheduled)

    def _place(self, group: _CallGroup) -> GraphPlacement | None:
        trace = self._trace
        try:
            with self._meter.left_out(is_alone=not self.under_way):
                graph = self._placer.place(group.function, group.inputs, group.caller, group.scope)
        except tf.errors.OpError as error:
            why = error.message.splitlines()[0]
            trace.unseen[f"TensorFlow did not reveal how it placed `{group.function.graph.name}`: {why}"] = None
            return None
        trace.overhead.add_graph(graph.nbytes)
        placement = GraphPlacement(trace, self._locator, graph, group.stack, group.scope)
        for node, op in placement.ops.items():
            op.certainty = (
                Certainty.EACH_ITERATION if node.in_loop else Certainty.AT_MOST if node.in_branch else Certainty.EXACT
            )
        return placement

    def _log_compiled(self, group: _CallGroup, device: str) -> None:
        trace, locator, key = self._trace, self._locator, self._key(group)
        location = locator.locate(group.stack)
        self._calls[key] += 1
        if key not in self._ops:
            origins = self._placer.origins_of(group.function)
            self._ops[key] = compiled_ops(
                trace,
                origins.inside(),
                device,
                group.scope,
                lambda op: locator.locate([*group.stack, *origins.frames(op)]),
            )
        for tensor in group.inputs:
            if tensor.dtype != tf.resource:
                if route := self._eager.bring(tensor, device, location, mirrored=True):
                    route.is_used_whole = True
            elif variable := trace.variable(tensor, location):
                variable.writes += 1
