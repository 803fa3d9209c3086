"""The log that the tracers write to and the findings are drawn from."""

from __future__ import annotations

import weakref
import zlib
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from .._spec.names import NOTEBOOK, task_of
from .._tf import devices, tensors
from .report import Certainty, Op, Reason, SourceLocation, Transfer

SIGNIFICANT_BYTES = 1000  # fewer are not worth a finding
FEED = "a feed"
READS = frozenset(
    {"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "VarIsInitializedOp", "VarHandleOp"}
)
_OPAQUE_OPS = {  # by the start of their type, with what the report can't see of them
    "Collective": "What collective ops exchange with other workers is not counted.",
    "EagerPyFunc": "The ops inside a `tf.py_function` may be missing: it runs on a thread of TensorFlow's.",
}
_SLICES = frozenset({"StridedSlice", "Slice", "Gather", "GatherV2", "GatherNd"})
_LOOKS_AT_SHAPE = frozenset({"Shape", "ShapeN", "Size", "Rank"})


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

    @property
    def nbytes(self) -> int | None:
        return tensors.size_of(self.shape, self.dtype)


@dataclass(frozen=True, slots=True)
class Payload:
    """A description of the data in one transfer."""

    what: str
    nbytes: int | None
    variable: TracedVariable | None = None  # if it is that variable's whole value
    identity: Hashable = None  # equal for two payloads only if their data is
    came_by: Route | None = None  # how it, or what it was computed from, reached this process
    producer: Op | None = None


@dataclass(eq=False)
class Route:
    """A transfer of the report, with what the findings need to know of it: who used the data, and how much."""

    transfer: Transfer
    variable: TracedVariable | None
    came_by: Route | None = None
    users: dict[Op, None] = field(default_factory=dict)  # in order
    sliced_bytes: int = 0
    is_used_whole: bool = False
    repeated_bytes: int = 0  # of data that had gone the same way before
    most_repeats: int = 1
    repeats_in_loop: bool = False

    def used_by(self, op: Op, output_bytes: int | None) -> None:
        if op.type in _LOOKS_AT_SHAPE:
            return
        self.users[op] = None
        self.transfer.ops.add(op)
        if op.type in _SLICES and output_bytes is not None:
            self.sliced_bytes += output_bytes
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
            self.unseen |= dict.fromkeys(note for prefix, note in _OPAQUE_OPS.items() if kind.startswith(prefix))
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

    def send(
        self,
        source: str,
        destination: str,
        location: SourceLocation,
        payload: Payload,
        certainty: Certainty = Certainty.EXACT,
        times: int = 1,
    ) -> Route:
        key = (source, destination, location, payload.variable or payload.what, certainty, payload.nbytes is None)
        if key not in self.routes:
            nbytes = None if payload.nbytes is None else 0
            transfer = Transfer(source, destination, payload.what, location, certainty, nbytes)
            self.routes[key] = Route(transfer, payload.variable)
        route = self.routes[key]
        route.transfer.count += times
        if payload.nbytes is not None and route.transfer.nbytes is not None:
            route.transfer.nbytes += payload.nbytes * times
        if payload.producer:
            route.transfer.ops.add(payload.producer)
        if payload.nbytes and payload.nbytes >= SIGNIFICANT_BYTES:
            if source == self.home:
                route.came_by = route.came_by or payload.came_by or self.fetched_arrays.get(payload.identity)
            if payload.identity is not None:
                crossing = (source, destination, payload.identity)
                route.repeated_bytes += payload.nbytes * (times if crossing in self._crossings else times - 1)
                self._crossings[crossing] += times
                route.most_repeats = max(route.most_repeats, self._crossings[crossing])
        return route


def identity_of(value: Any) -> Hashable:
    """A checksum of an array's contents, because Python code copies arrays freely. None if it is small or text."""
    array = np.asarray(value)
    if array.nbytes < SIGNIFICANT_BYTES or array.dtype.kind in "OSU":
        return None
    return array.nbytes, zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8))


def bytes_of(tensor: Any) -> int | None:
    return None if tensor.dtype == tf.resource else tensors.size_of(tensor.shape, tensor.dtype)
