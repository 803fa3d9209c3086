"""The functions that the notebook called during a profile, and what their placed graphs say of each transfer."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import psutil
import tensorflow as tf

from .._client.variables import named_variables
from .._placement import owners
from .._placement.measured_sizes import GATHERED, MeasuredSizes, RecordedCalls
from .._placement.placer import Placer, specs_of
from .._placement.tracelog import bytes_of, text_bytes
from .._spec.names import NOTEBOOK, task_of
from .._tf import devices, eager, instantiation, keras, tensors
from .._tf.partitions import Node, PlacedGraph, Send
from .._util.namespace import user_namespace
from .findings import TableUse

_COMPARED_CALLS = 4
_CALLS_A_READING = 8


@dataclass
class CalledFunction:
    """A function, with the inputs of its first call."""

    function: Any
    inputs: Sequence[Any]
    scope: str
    clocks: list[float] = field(default_factory=list)  # this process's CPU time at each call
    renewed: set[int] = field(default_factory=set)  # the inputs that a later call had another tensor for
    host_times: list[Any] = field(default_factory=lambda: [psutil.cpu_times()])  # at the first call and a late one

    @property
    def host_load(self) -> float:
        """The share of the time from the first call to the last in which this machine's cores were busy."""
        first, last = self.host_times[0], self.host_times[-1]
        return 1 - (last.idle - first.idle) / (sum(last) - sum(first)) if sum(last) > sum(first) else 0.0

    def argument_sizes(self) -> list[int]:
        """The bytes of those that go from the notebook to the caller at each call. It keeps a copy of the others."""
        renewed = (self.inputs[index] for index in self.renewed)
        own = [it for it in renewed if it.dtype != tf.resource and task_of(it.device) == NOTEBOOK]
        return [text_bytes(tensors.contents_of(it)) if it.dtype == tf.string else bytes_of(it) or 0 for it in own]


@dataclass
class Crossing:
    """A tensor that a function sends between tasks, with its means for one call."""

    send: Send
    source: str
    destination: str
    count: float
    nbytes: float
    owner: owners.Owner | None
    users: list[Node]


@dataclass
class PlacedFunction:
    """A called function, with its graph and what crossed in it."""

    called: CalledFunction
    graph: PlacedGraph
    caller: str
    calls: list[int]  # their numbers in the traces
    crossings: list[Crossing]
    measured: MeasuredSizes

    def handle_at(self, node: Node) -> Any:
        """The eager handle that a node stands for; that of its weight, for an optimizer's slot."""
        if node.argument is None:
            return None
        handle = self.called.inputs[node.argument]
        return handle if (weight := keras.maker_of(handle).slot_of) is None else weight

    def rewritten_bytes(self) -> Counter[int]:
        """How much of each weight and its slots a call writes whole, by the id of the weight's handle."""
        written: Counter[int] = Counter()
        for node in self.graph.nodes:
            handle = owners.handle_of(node) if node.type.startswith(owners.DENSE_WRITES) else None
            if handle and handle.argument is not None:
                written[id(self.handle_at(handle))] += size_of_variable(self.called.inputs[handle.argument])
        return written


def size_of_variable(handle: Any) -> int:
    spec = tensors.variable_behind(handle)
    return (tensors.size_of(*spec) or 0) if spec else 0


class CallRecorder:
    """The record of the functions that any thread of this process calls."""

    def __init__(self) -> None:
        self._called: dict[str, CalledFunction] = {}

    def recording(self) -> contextlib.AbstractContextManager[None]:
        return eager.watch_calls(self._note)

    def _note(self, function: Any, inputs: Sequence[Any]) -> None:
        if (name := function.name.decode()) not in self._called:
            self._called[name] = CalledFunction(function, inputs, devices.requested())
        called = self._called[name]
        called.clocks.append(time.process_time())
        if len(called.clocks) % _CALLS_A_READING == 1:
            called.host_times[1:] = [psutil.cpu_times()]
        if len(called.clocks) <= _COMPARED_CALLS:
            called.renewed.update(index for index, it in enumerate(inputs) if it is not called.inputs[index])

    def placed(self, recorded: RecordedCalls) -> list[PlacedFunction]:
        """Those that sent tensors between tasks. It also sets the sizes of their receives in the traces."""
        found = []
        for name, called in list(self._called.items()):
            if recorded.has_transfers(name) and not instantiation.is_compiled(called.function):
                with contextlib.suppress(tf.errors.OpError), eager.unwatched():
                    found.append(_place(called, name, recorded))
        return found


def _place(called: CalledFunction, name: str, recorded: RecordedCalls) -> PlacedFunction:
    caller = devices.resolve(called.scope)
    graph = Placer().place(called.function, called.inputs, caller, called.scope)
    size_of = graph.sizer(specs_of(called.inputs))
    measured = recorded.measure(name, graph, size_of).get(None, MeasuredSizes())
    crossings = []
    for send in graph.sends:
        source, destination, root = task_of(send.node.device), task_of(send.destination), owners.root_of(send.node)
        if source != destination and not root.is_handle and (count := measured.counts[send.key]):
            users = list(owners.users_of(send.consumers))
            means = count / measured.calls, measured.sizes[send.key] / measured.calls
            crossings.append(Crossing(send, source, destination, *means, owners.owner_of(root, users), users))
    return PlacedFunction(called, graph, task_of(caller), recorded.whole_calls(name), crossings, measured)


def table_uses(functions: Sequence[PlacedFunction]) -> Iterator[TableUse]:
    """The tables of which a few rows were used, and that were read or written whole all the same."""
    for function in functions:
        rewritten, calls = function.rewritten_bytes(), len(function.calls)
        for crossing in function.crossings:
            handle = function.handle_at(crossing.owner.handle) if crossing.owner else None
            if handle is None or not crossing.owner or not (used := _rows_used(function, crossing)):
                continue
            if used <= owners.SPARSE_SHARE * size_of_variable(handle) * crossing.count:
                read = crossing.nbytes if crossing.owner.role == owners.VALUE else 0
                name = named_variables(user_namespace()).get(id(handle), (tensors.name_of(handle),))[0]
                written = rewritten[id(handle)] * crossing.count
                yield TableUse(name, crossing.source, *(round(each * calls) for each in (used, read, written)))


def _rows_used(function: PlacedFunction, crossing: Crossing) -> float:
    """The bytes of rows that a call takes from the crossing's variable; 0 if it uses it in another way."""
    assert crossing.owner
    if crossing.owner.role == owners.PART:
        return crossing.nbytes
    users = {node.type for node in crossing.users} - owners.SHAPE_OPS
    if crossing.owner.role != owners.VALUE or users != {"GatherV2"}:
        return 0
    return function.measured.sizes[crossing.send.key, GATHERED] / function.measured.calls
