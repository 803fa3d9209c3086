"""The log that the tracers write to and the findings are drawn from."""

from __future__ import annotations

import weakref
import zlib
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from .._spec.names import NOTEBOOK, task_of
from .._tf import devices, keras, tensors
from .entries import Certainty, Op, Reason, SourceLocation, Transfer
from .owners import DENSE_WRITES, GATHERS, GRADIENT, LAYER_OPS, SHAPE_OPS, SLICES, VALUE
from .reconciliation import Overhead
from .steps import StepCounter, StepFunction

SIGNIFICANT_BYTES = 1000  # fewer are not worth a finding
FEED = "a feed"
_PY_FUNCTION_NOTE = "The ops inside a `tf.py_function` may be missing: it runs on a thread of TensorFlow's."
_DENSE_USES = (*LAYER_OPS, "Transpose", "Square", "Abs", "L2Loss")  # whose gradient is dense


@dataclass(eq=False)
class TracedVariable:
    """A variable that the cell made or used."""

    name: str
    device: str
    task: str
    shape: Any
    dtype: Any
    location: SourceLocation  # of its first use
    handle: weakref.ref[Any] | None = None  # a TF1 graph's variable has none
    writes: int = 0
    value: Any = None  # the user's object, once the block has ended
    gathered_bytes: int = 0
    gathers: int = 0
    rewrites: int = 0  # of all of it
    is_used_densely: bool = False

    @property
    def nbytes(self) -> int | None:
        return tensors.size_of(self.shape, self.dtype)

    @property
    def maker(self) -> keras.Maker:
        return keras.maker_of(self.handle()) if self.handle else keras.Maker()

    def read_by(self, op_type: str, output_bytes: Callable[[], int | None], times: int = 1) -> None:
        if op_type in GATHERS or op_type == "GatherV2":
            self.gathers += times
            self.gathered_bytes += (output_bytes() or 0) * times
        elif any(word in op_type for word in _DENSE_USES):
            self.is_used_densely = True

    def written_by(self, op_type: str, times: int = 1) -> None:
        self.rewrites += times if op_type.startswith(DENSE_WRITES) else 0


@dataclass(frozen=True, slots=True)
class Payload:
    """A description of the data in one transfer."""

    what: str
    nbytes: float | None
    variable: TracedVariable | None = None  # if it is that variable's whole value
    identity: Hashable = None  # equal for two payloads only if their data is
    came_by: Route | None = None  # how it, or what it was computed from, reached this process
    producer: Op | None = None
    owner: TracedVariable | None = None  # the variable that it belongs to, in that `role`
    role: str = VALUE


@dataclass(eq=False)
class Route:
    """A transfer of the report, with what the findings need to know of it: who used the data, and how much."""

    transfer: Transfer
    variable: TracedVariable | None
    owner: TracedVariable | None
    role: str
    collective: str = ""  # its kind, if it is a leg of one
    came_by: Route | None = None
    by_function: Counter[str] = field(default_factory=Counter)  # bytes, by the user's name of the function
    counts_by_function: Counter[str] = field(default_factory=Counter)
    users: dict[Op, None] = field(default_factory=dict)  # in order
    sliced_bytes: int = 0
    is_used_whole: bool = False
    is_only_rows: bool = True  # that the slices take
    repeated_bytes: int = 0  # of data that had gone the same way before
    most_repeats: int = 1
    repeats_in_loop: bool = False

    def used_by(self, op: Op, output_bytes: int | None, takes_rows: bool = False) -> None:
        if op.type in SHAPE_OPS:
            return
        self.users[op] = None
        self.transfer.ops.add(op)
        if op.type in SLICES and output_bytes is not None:
            self.sliced_bytes += output_bytes
            self.is_only_rows &= takes_rows
        else:
            self.is_used_whole = True


class TraceLog:
    """The ops, transfers and variables seen so far. Repeats are counted, not stored, and no tensor is kept alive."""

    def __init__(self, home: str) -> None:
        self.home = home  # the process that is traced
        self.ops: dict[Hashable, Op] = {}
        self.routes: dict[Hashable, Route] = {}
        self.variables: dict[Hashable, TracedVariable] = {}
        self.unseen: dict[str, None] = {}  # the report's notes on what it can't tell, in order
        self.colocated_updates: dict[Op, TracedVariable] = {}  # the user's own updates that ran with their variable
        self.fetched_arrays: dict[Hashable, Route] = {}  # by `identity_of` the array
        self.devices: dict[str, None] = {}  # those of TF1 sessions' graphs
        self.collectives: Counter[tuple[str, Op]] = Counter()  # runs, by function; eager ones are under ""
        self.keras_ops: set[Op] = set()  # those slices and collectives, at least, that Keras asked for
        self.steps = StepCounter()
        self.step: StepFunction | None = None  # once the block has ended
        self.overhead = Overhead()
        self._crossings: Counter[Hashable] = Counter()

    def task_of(self, device: str) -> str:
        task = task_of(device)
        return self.home if task == NOTEBOOK else task

    def op(
        self, kind: str, name: str, requested: str, device: str, location: SourceLocation, reason: Reason | None
    ) -> Op:
        key = (kind, name, requested, device, location)
        if key not in self.ops:
            self.ops[key] = Op(kind, name, requested, device, self.task_of(device), location, reason)
            if kind.startswith("EagerPyFunc"):
                self.unseen[_PY_FUNCTION_NOTE] = None
        return self.ops[key]

    def existing_devices(self) -> list[str]:
        return list(dict.fromkeys([*devices.existing(), *self.devices]))

    def reason(self, requested: str, device: str, otherwise: Reason | None) -> Reason | None:
        if not requested or devices.satisfies(device, requested):
            return None
        exists = any(devices.satisfies(other, requested) for other in self.existing_devices())
        return otherwise if exists else Reason.NO_SUCH_DEVICE

    def variable(self, handle: Any, location: SourceLocation) -> TracedVariable | None:
        """The variable behind a resource handle; None for a resource of another kind."""
        key = tensors.serial_of(handle)
        if key not in self.variables and (spec := tensors.variable_behind(handle)):
            device = handle.device
            self.variables[key] = TracedVariable("", device, self.task_of(device), *spec, location, weakref.ref(handle))
        variable = self.variables.get(key)
        if variable and not variable.name:
            variable.name = tensors.name_of(handle)
        return variable

    def weight_of(self, variable: TracedVariable) -> TracedVariable:
        """The weight that an optimizer's slot is for; any other variable itself."""
        weight = variable.maker.slot_of
        return variable if weight is None else self.variable(weight, variable.location) or variable

    def send(
        self,
        source: str,
        destination: str,
        location: SourceLocation,
        payload: Payload,
        certainty: Certainty = Certainty.EXACT,
        times: int = 1,
    ) -> Route:
        owner = payload.owner
        if owner and payload.role == GRADIENT:  # it reaches a slot first
            owner = self.weight_of(owner)
        key = (source, destination, location, owner or payload.what, payload.role, certainty, payload.nbytes is None)
        if key not in self.routes:
            nbytes = None if payload.nbytes is None else 0
            transfer = Transfer(source, destination, payload.what, location, certainty, nbytes)
            self.routes[key] = Route(transfer, payload.variable, owner, payload.role)
        route = self.routes[key]
        route.transfer.count += times
        if payload.nbytes is not None and route.transfer.nbytes is not None:
            route.transfer.nbytes += round(payload.nbytes * times)
            route.by_function[self.steps.function] += round(payload.nbytes * times)
        route.counts_by_function[self.steps.function] += times
        if payload.producer:
            route.transfer.ops.add(payload.producer)
        if payload.nbytes and payload.nbytes >= SIGNIFICANT_BYTES:
            if source == self.home:
                route.came_by = route.came_by or payload.came_by or self.fetched_arrays.get(payload.identity)
            if payload.identity is not None:
                crossing = (source, destination, payload.identity)
                route.repeated_bytes += round(payload.nbytes * (times if crossing in self._crossings else times - 1))
                self._crossings[crossing] += times
                route.most_repeats = max(route.most_repeats, self._crossings[crossing])
        return route


def identity_of(value: Any) -> Hashable:
    """A checksum of an array's contents, because Python code copies arrays freely. None if it is small or text."""
    array = np.asarray(value)
    if array.nbytes < SIGNIFICANT_BYTES or array.dtype.kind in "OSU":
        return None
    return array.nbytes, zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8))


def text_bytes(value: Any) -> int:
    """The size of a string, or of an array of them."""
    return sum(map(len, np.asarray(value, object).flat))


def bytes_of(tensor: Any) -> int | None:
    return None if tensor.dtype == tf.resource else tensors.size_of(tensor.shape, tensor.dtype)
