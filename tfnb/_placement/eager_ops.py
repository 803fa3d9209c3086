"""Accounts for eager ops, and for the tensors that they and Python code pull between tasks."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .._tf import devices, tensors
from .._util.namespace import notebook_name
from .locations import Locator, is_in_keras
from .report import Certainty, Op, Reason, SourceLocation
from .tracelog import READS, WORTH_A_FINDING, Payload, Route, TracedVariable, TraceLog, bytes_of, identity_of

_SETTING = 64  # bytes; up to this size, Python numbers and integer arrays are taken for an axis, a shape or the like
_AT_THE_COLLECTORS_WHIM = frozenset({"DestroyResourceOp", "DeleteIterator", "DeleteMultiDeviceIterator"})


@dataclasses.dataclass(slots=True)
class _History:
    """Of one tensor, for as long as it lives."""

    alive: weakref.ref[Any]
    maker: Op | None = None
    variable: TracedVariable | None = None
    version: int = 0
    arrived_by: Route | None = None  # if it is an unchanged copy of what crossed
    came_by: Route | None = None
    mirrors: dict[str, Route] = dataclasses.field(default_factory=dict)  # by device


class EagerOps:
    def __init__(self, ledger: TraceLog, locator: Locator) -> None:
        self._ledger = ledger
        self._locator = locator
        self._histories: dict[int, _History] = {}
        self._first_serial = tensors.next_serial()

    def ran(self, op_type: str, scope: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        if op_type in _AT_THE_COLLECTORS_WHIM:
            return
        ledger, stack = self._ledger, self._locator.stack()
        site, requested = self._locator.locate(stack), devices.requested()
        handles = [tensor for tensor in inputs if tensor.dtype == tf.resource]
        device = next((tensor.device for tensor in (*handles, *outputs)), None) or self.resolve(requested)
        reason = ledger.reason(requested, device, Reason.WITH_VARIABLE if handles else Reason.MOVED)
        op = ledger.op(op_type, scope + op_type, requested, device, site, reason)
        op.count += 1
        variables = list(filter(None, (ledger.variable(handle, site) for handle in handles)))
        if op_type not in READS:
            for variable in variables:
                variable.writes += 1
            if variables and reason is Reason.WITH_VARIABLE and not is_in_keras(stack):
                ledger.held_by[op] = variables[0]

        values = [tensor for tensor in inputs if tensor.dtype != tf.resource]
        # This process runs each op as a small function, which keeps no copy of a remote input.
        routes = [self.bring(tensor, device, site, mirrored=op.task != ledger.home) for tensor in values]
        for output in outputs:
            self._history(output).maker = op
        if op_type == "ReadVariableOp" and variables:
            history = self._history(outputs[0])
            history.variable, history.version = variables[0], variables[0].writes
        elif op_type == "Identity" and values:
            self._pass_on(values[0], outputs[0], routes[0])
            if routes[0]:
                routes[0].transfer.ops.add(op)
        else:
            self._computed(op, values, routes, outputs)

    def _computed(self, op: Op, values: list[Any], routes: list[Route | None], outputs: Sequence[Any]) -> None:
        for route in filter(None, routes):
            route.used_by(op, bytes_of(outputs[0]) if outputs else None)
        if op.task == self._ledger.home:
            arrivals = [route for route in routes if route and not route.variable]
            sources = [*arrivals, *filter(None, (self._history(tensor).came_by for tensor in values))]
            for output in outputs if sources else ():
                self._history(output).came_by = max(sources, key=lambda route: route.transfer.nbytes or 0)

    def converted(self, value: Any, tensor: Any) -> None:
        ledger, nbytes = self._ledger, bytes_of(tensor)
        is_array = isinstance(value, np.ndarray)
        if nbytes is not None and nbytes <= _SETTING and not (is_array and tensor.dtype.is_floating):
            return
        task = ledger.task_of(tensor.device)
        if task != ledger.home:
            what = notebook_name(value) or ("an array" if is_array else "Python data")
            payload = Payload(what, nbytes, identity=identity_of(value))
            self._history(tensor).arrived_by = ledger.send(ledger.home, task, self._here(), payload)
        elif ledger.downloads and (route := ledger.downloads.get(identity_of(value))):
            self._history(tensor).came_by = route

    def copied(self, tensor: Any, copy: Any) -> None:
        if tensor.dtype != tf.resource:
            self._pass_on(tensor, copy, self.bring(tensor, copy.device, self._here(), mirrored=False))

    def fetched(self, tensor: Any, array: Any) -> None:
        ledger = self._ledger
        source = ledger.task_of(tensor.device)
        route = self._history(tensor).arrived_by
        if source != ledger.home:
            route = ledger.send(source, ledger.home, self._here(), self.payload(tensor))
        if route:
            route.is_used_whole = True
        if (route := route or self._history(tensor).came_by) and (identity := identity_of(array)):
            ledger.downloads[identity] = route

    def bring(self, tensor: Any, device: str, site: SourceLocation, mirrored: bool) -> Route | None:
        """The way by which the tensor reaches the device. A mirror is a copy that stays for later ops."""
        ledger, history = self._ledger, self._history(tensor)
        source, destination = ledger.task_of(tensor.device), ledger.task_of(device)
        if source == destination:
            return history.arrived_by
        if not mirrored:
            return ledger.send(source, destination, site, self.payload(tensor))
        if device not in history.mirrors:
            is_older = tensors.serial_of(tensor) < self._first_serial
            certainty = Certainty.AT_MOST if is_older else Certainty.EXACT
            history.mirrors[device] = ledger.send(source, destination, site, self.payload(tensor), certainty)
            if is_older:
                note = "A tensor from before this cell does not cross again if an earlier op took it to the same task."
                ledger.unseen[note] = None
        return history.mirrors[device]

    def payload(self, tensor: Any) -> Payload:
        history, nbytes = self._history(tensor), bytes_of(tensor)
        identity: Any = tensors.serial_of(tensor)
        if history.variable:
            identity = history.variable, history.version
        elif (nbytes or 0) >= WORTH_A_FINDING and self._ledger.task_of(tensor.device) == self._ledger.home:
            identity = identity_of(tensors.contents_of(tensor))
        what = notebook_name(tensor) or (f"result of {history.maker.type}" if history.maker else "a tensor")
        return Payload(what, nbytes, history.variable, identity, history.came_by, history.maker)

    def resolve(self, requested: str) -> str:
        """The device of an op or a call that has no tensor to show it."""
        existing = devices.existing()
        task = requested.partition("/device:")[0]
        fits = (device for wish in (requested, task, "") for device in existing if devices.satisfies(device, wish))
        return next(fits)

    def _pass_on(self, tensor: Any, copy: Any, route: Route | None) -> None:
        old, new = self._history(tensor), self._history(copy)
        new.variable, new.version, new.arrived_by = old.variable, old.version, route
        new.maker = old.maker or new.maker
        if self._ledger.task_of(copy.device) == self._ledger.home:
            new.came_by = old.came_by or route

    def _history(self, tensor: Any) -> _History:
        histories, serial = self._histories, tensors.serial_of(tensor)
        if serial not in histories:
            histories[serial] = _History(weakref.ref(tensor, lambda _: histories.pop(serial, None)))
        return histories[serial]

    def _here(self) -> SourceLocation:
        return self._locator.locate(self._locator.stack())
