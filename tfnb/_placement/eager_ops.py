"""Traces eager ops, and the tensors that they and Python code move between tasks."""

import dataclasses
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .._tf import devices, tensors
from .._util.namespace import notebook_name
from .locations import SourceLocator, is_in_keras
from .report import Certainty, Op, Reason, SourceLocation
from .tracelog import READS, SIGNIFICANT_BYTES, Payload, Route, TracedVariable, TraceLog, bytes_of, identity_of

_MOST_PARAMETER_BYTES = 64  # up to this, Python numbers and integer arrays are taken for an axis, a shape or the like
# These run whenever the garbage collector does, so they belong to no line.
_DESTRUCTOR_OPS = frozenset({"DestroyResourceOp", "DeleteIterator", "DeleteMultiDeviceIterator"})


@dataclasses.dataclass(slots=True)
class _TensorRecord:
    """What the trace knows of one eager tensor, for as long as the tensor lives."""

    alive: weakref.ref[Any]
    producer: Op | None = None
    variable: TracedVariable | None = None
    version: int = 0  # the variable's count of writes when it was read
    arrived_by: Route | None = None  # if it is an unchanged copy of what crossed
    came_by: Route | None = None  # how it, or what it was computed from, reached this process
    mirrors: dict[str, Route] = dataclasses.field(default_factory=dict)  # by device


class EagerTracer:
    """The tracer of eager code: it adds each op, conversion, copy and fetch to the trace log."""

    def __init__(self, trace: TraceLog, locator: SourceLocator) -> None:
        self._trace = trace
        self._locator = locator
        self._records: dict[int, _TensorRecord] = {}
        self._first_serial = tensors.next_serial()

    def ran(self, op_type: str, scope: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        if op_type in _DESTRUCTOR_OPS:
            return
        trace, stack = self._trace, self._locator.stack()
        location, requested = self._locator.locate(stack), devices.requested()
        handles = [tensor for tensor in inputs if tensor.dtype == tf.resource]
        device = next((tensor.device for tensor in (*handles, *outputs)), None) or self.resolve(requested)
        reason = trace.reason(requested, device, Reason.WITH_VARIABLE if handles else Reason.MOVED)
        op = trace.op(op_type, scope + op_type, requested, device, location, reason)
        op.count += 1
        variables = list(filter(None, (trace.variable(handle, location) for handle in handles)))
        if op_type not in READS:
            for variable in variables:
                variable.writes += 1
            if variables and reason is Reason.WITH_VARIABLE and not is_in_keras(stack):
                trace.colocated_updates[op] = variables[0]

        values = [tensor for tensor in inputs if tensor.dtype != tf.resource]
        # This process runs each op as a small function, which keeps no copy of a remote input.
        routes = [self.bring(tensor, device, location, mirrored=op.task != trace.home) for tensor in values]
        for output in outputs:
            self._record_of(output).producer = op
        if op_type == "ReadVariableOp" and variables:
            record = self._record_of(outputs[0])
            record.variable, record.version = variables[0], variables[0].writes
        elif op_type == "Identity" and values:
            self._note_copy(values[0], outputs[0], routes[0])
            if routes[0]:
                routes[0].transfer.ops.add(op)
        else:
            self._note_computation(op, values, routes, outputs)

    def _note_computation(self, op: Op, values: list[Any], routes: list[Route | None], outputs: Sequence[Any]) -> None:
        for route in filter(None, routes):
            route.used_by(op, bytes_of(outputs[0]) if outputs else None)
        if op.task == self._trace.home:
            arrivals = [route for route in routes if route and not route.variable]
            sources = [*arrivals, *filter(None, (self._record_of(tensor).came_by for tensor in values))]
            for output in outputs if sources else ():
                self._record_of(output).came_by = max(sources, key=lambda route: route.transfer.nbytes or 0)

    def converted(self, value: Any, tensor: Any) -> None:
        trace, nbytes = self._trace, bytes_of(tensor)
        is_array = isinstance(value, np.ndarray)
        if nbytes is not None and nbytes <= _MOST_PARAMETER_BYTES and not (is_array and tensor.dtype.is_floating):
            return
        task = trace.task_of(tensor.device)
        if task != trace.home:
            what = notebook_name(value) or ("an array" if is_array else "Python data")
            payload = Payload(what, nbytes, identity=identity_of(value))
            self._record_of(tensor).arrived_by = trace.send(trace.home, task, self._here(), payload)
        elif trace.fetched_arrays and (route := trace.fetched_arrays.get(identity_of(value))):
            self._record_of(tensor).came_by = route

    def copied(self, tensor: Any, copy: Any) -> None:
        if tensor.dtype != tf.resource:
            self._note_copy(tensor, copy, self.bring(tensor, copy.device, self._here(), mirrored=False))

    def fetched(self, tensor: Any, array: Any) -> None:
        trace = self._trace
        source = trace.task_of(tensor.device)
        route = self._record_of(tensor).arrived_by
        if source != trace.home:
            route = trace.send(source, trace.home, self._here(), self.payload(tensor))
        if route:
            route.is_used_whole = True
        if (route := route or self._record_of(tensor).came_by) and (identity := identity_of(array)):
            trace.fetched_arrays[identity] = route

    def bring(self, tensor: Any, device: str, location: SourceLocation, mirrored: bool) -> Route | None:
        """Logs the tensor's transfer to the device, and returns its route; None if it never crossed.

        With `mirrored`, the device keeps its copy for later ops, so the tensor crosses only once.
        """
        trace, record = self._trace, self._record_of(tensor)
        source, destination = trace.task_of(tensor.device), trace.task_of(device)
        if source == destination:
            return record.arrived_by
        if not mirrored:
            return trace.send(source, destination, location, self.payload(tensor))
        if device not in record.mirrors:
            is_older = tensors.serial_of(tensor) < self._first_serial
            certainty = Certainty.AT_MOST if is_older else Certainty.EXACT
            record.mirrors[device] = trace.send(source, destination, location, self.payload(tensor), certainty)
            if is_older:
                note = "A tensor from before this cell does not cross again if an earlier op took it to the same task."
                trace.unseen[note] = None
        return record.mirrors[device]

    def payload(self, tensor: Any) -> Payload:
        record, nbytes = self._record_of(tensor), bytes_of(tensor)
        identity: Any = tensors.serial_of(tensor)
        if record.variable:
            identity = record.variable, record.version
        elif (nbytes or 0) >= SIGNIFICANT_BYTES and self._trace.task_of(tensor.device) == self._trace.home:
            identity = identity_of(tensors.contents_of(tensor))
        what = notebook_name(tensor) or (f"result of {record.producer.type}" if record.producer else "a tensor")
        return Payload(what, nbytes, record.variable, identity, record.came_by, record.producer)

    def resolve(self, requested: str) -> str:
        """The device that a request leads to, for an op or a call that has no tensor to show it."""
        existing = devices.existing()
        task = requested.partition("/device:")[0]
        fits = (device for wish in (requested, task, "") for device in existing if devices.satisfies(device, wish))
        return next(fits)

    def _note_copy(self, tensor: Any, copy: Any, route: Route | None) -> None:
        old, new = self._record_of(tensor), self._record_of(copy)
        new.variable, new.version, new.arrived_by = old.variable, old.version, route
        new.producer = old.producer or new.producer
        if self._trace.task_of(copy.device) == self._trace.home:
            new.came_by = old.came_by or route

    def _record_of(self, tensor: Any) -> _TensorRecord:
        records, serial = self._records, tensors.serial_of(tensor)
        if serial not in records:
            records[serial] = _TensorRecord(weakref.ref(tensor, lambda _: records.pop(serial, None)))
        return records[serial]

    def _here(self) -> SourceLocation:
        return self._locator.locate(self._locator.stack())
