"""Traces eager ops, and the tensors that they and Python code move between tasks."""

import dataclasses
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .._tf import devices, tensors
from .._util.namespace import notebook_name
from . import collectives
from .collective_transfers import log_collective
from .entries import Certainty, Op, Reason, SourceLocation
from .locations import SourceLocator, is_in_keras
from .owners import GATHERS, PART, READS, ROW_NUMBERS, UPDATE, VALUE, takes_rows
from .tracelog import SIGNIFICANT_BYTES, Payload, Route, TracedVariable, TraceLog, bytes_of, identity_of, text_bytes

Use = tuple[TracedVariable, str]

_MOST_PARAMETER_BYTES = 64  # up to this, Python numbers and integer arrays are taken for an axis, a shape or the like
# These run whenever the garbage collector does, so they belong to no line.
_DESTRUCTOR_OPS = frozenset({"DestroyResourceOp", "DeleteIterator", "DeleteMultiDeviceIterator"})


@dataclasses.dataclass(slots=True)
class _TensorRecord:
    """What the trace knows of one eager tensor, for as long as the tensor lives."""

    alive: weakref.ref[Any]
    producer: Op | None = None
    variable: TracedVariable | None = None
    part_of: TracedVariable | None = None
    what: str = ""  # if it is a function's result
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
        self._new_handles: set[int] = set()  # of variables that have no value yet
        self._first_serial = tensors.next_serial()

    def ran(
        self, op_type: str, scope: str, inputs: Sequence[Any], outputs: Sequence[Any], attributes: Sequence[Any]
    ) -> None:
        if any(self._trace.task_of(tensor.device) != self._trace.home for tensor in (*inputs, *outputs)):
            self._trace.overhead.add_request(len(inputs), len(outputs))
        if op_type in _DESTRUCTOR_OPS:
            return
        trace, stack = self._trace, self._locator.stack()
        location, requested = self._locator.locate(stack), devices.requested()
        handles = [tensor for tensor in inputs if tensor.dtype == tf.resource]
        device = next((tensor.device for tensor in (*handles, *outputs)), None) or devices.resolve(requested)
        reason = trace.reason(requested, device, Reason.WITH_VARIABLE if handles else Reason.MOVED)
        op = trace.op(op_type, scope + op_type, requested, device, location, reason)
        op.count += 1
        variables = list(filter(None, (trace.variable(handle, location) for handle in handles)))
        if op.count == 1 and is_in_keras(stack):
            trace.keras_ops.add(op)
        self._note_writes(op, handles, variables, outputs)

        values = [tensor for tensor in inputs if tensor.dtype != tf.resource]
        use = (variables[0], ROW_NUMBERS if op_type in READS else UPDATE) if variables else None
        # This process runs each op as a small function, which keeps no copy of a remote input.
        routes = [self.bring(tensor, device, location, op.task != trace.home, use) for tensor in values]
        read = filter(None, (self._record_of(tensor).variable for tensor in values if outputs))
        for variable in variables if op_type in GATHERS else read:
            variable.read_by(op_type, lambda: bytes_of(outputs[0]))
        given = dict(zip(attributes[::2], attributes[1::2], strict=True))
        if collectives.kind_of(op_type):
            self._note_collective(op, inputs, outputs, given)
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
            for route in filter(None, routes):
                # Asked only once, since the slice's bounds may have to be fetched.
                is_known = op in route.users or not route.variable
                rows = is_known or takes_rows(op_type, lambda at: inputs[at].numpy(), given.__getitem__)
                route.used_by(op, bytes_of(outputs[0]) if outputs else None, rows)
            self._note_computation(op, values, routes, outputs)
            if op_type in GATHERS and variables:
                self._record_of(outputs[0]).part_of = variables[0]

    def _note_writes(self, op: Op, handles: list[Any], variables: list[TracedVariable], outputs: Sequence[Any]) -> None:
        if op.type == "VarHandleOp":
            self._new_handles.add(tensors.serial_of(outputs[0]))
        elif op.type not in READS and variables:
            is_initial = tensors.serial_of(handles[0]) in self._new_handles
            self._new_handles.discard(tensors.serial_of(handles[0]))
            for variable in variables:
                variable.writes += 1
                variable.written_by(op.type, 0 if is_initial else 1)
            if op.reason is Reason.WITH_VARIABLE and op not in self._trace.keras_ops:
                self._trace.colocated_updates[op] = variables[0]

    def _note_collective(self, op: Op, inputs: Sequence[Any], outputs: Sequence[Any], given: dict[str, Any]) -> None:
        index = collectives.size_input(op.type)
        size = given["group_size"] if index is None else int(inputs[index])
        nbytes = bytes_of((outputs if "Recv" in op.type else inputs)[0])
        log_collective(self._trace, op, size, nbytes, [(1, None)], Certainty.EXACT, 1)

    def note_results(self, outputs: Sequence[Any], function: str) -> None:
        for output in outputs:
            self._record_of(output).what = f"result of {function}()"

    def _note_computation(self, op: Op, values: list[Any], routes: list[Route | None], outputs: Sequence[Any]) -> None:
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
            payload = self.payload(tensor)
            if tensor.dtype == tf.string:
                payload = dataclasses.replace(payload, nbytes=text_bytes(array))
            route = trace.send(source, trace.home, self._here(), payload)
        if route:
            route.is_used_whole = True
        if (route := route or self._record_of(tensor).came_by) and (identity := identity_of(array)):
            trace.fetched_arrays[identity] = route

    def bring(
        self, tensor: Any, device: str, location: SourceLocation, mirrored: bool, use: Use | str | None = None
    ) -> Route | None:
        """Logs the tensor's transfer to the device, and returns its route; None if it never crossed.

        With `mirrored`, the device keeps its copy for later ops, so the tensor crosses only once. `use` is
        the variable that it is for, with its role, or else what to call a tensor that has no name.
        """
        trace, record = self._trace, self._record_of(tensor)
        source, destination = trace.task_of(tensor.device), trace.task_of(device)
        if source == destination:
            return record.arrived_by
        if not mirrored:
            return trace.send(source, destination, location, self.payload(tensor, use))
        if device not in record.mirrors:
            is_older = tensors.serial_of(tensor) < self._first_serial
            certainty = Certainty.AT_MOST if is_older else Certainty.EXACT
            record.mirrors[device] = trace.send(source, destination, location, self.payload(tensor, use), certainty)
            if is_older:
                note = "A tensor from before this cell does not cross again if an earlier op took it to the same task."
                trace.unseen[note] = None
        return record.mirrors[device]

    def payload(self, tensor: Any, use: Use | str | None = None) -> Payload:
        record, nbytes = self._record_of(tensor), bytes_of(tensor)
        identity: Any = tensors.serial_of(tensor)
        is_here = self._trace.task_of(tensor.device) == self._trace.home
        if record.variable:
            identity = record.variable, record.version
        elif tensor.dtype == tf.string and is_here:
            nbytes = text_bytes(tensors.contents_of(tensor))
        elif (nbytes or 0) >= SIGNIFICANT_BYTES and is_here:
            identity = identity_of(tensors.contents_of(tensor))
        made = f"result of {record.producer.type}" if record.producer else record.what or "a tensor"
        what = notebook_name(tensor) or (use if isinstance(use, str) else made)
        owner, role = use if isinstance(use, tuple) else (record.part_of, PART)
        if record.variable or not owner:
            owner, role = record.variable, VALUE
        return Payload(what, nbytes, record.variable, identity, record.came_by, record.producer, owner, role)

    def _note_copy(self, tensor: Any, copy: Any, route: Route | None) -> None:
        old, new = self._record_of(tensor), self._record_of(copy)
        new.variable, new.version, new.arrived_by = old.variable, old.version, route
        new.producer, new.part_of = old.producer or new.producer, old.part_of
        if self._trace.task_of(copy.device) == self._trace.home:
            new.came_by = old.came_by or route

    def _record_of(self, tensor: Any) -> _TensorRecord:
        records, serial = self._records, tensors.serial_of(tensor)
        if serial not in records:
            records[serial] = _TensorRecord(weakref.ref(tensor, lambda _: records.pop(serial, None)))
        return records[serial]

    def _here(self) -> SourceLocation:
        return self._locator.locate(self._locator.stack())
