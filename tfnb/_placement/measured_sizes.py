"""The sizes and counts that only a run decides, from the profiler's record of some calls of a function."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field

from .._spec.names import task_of
from .._tf.origins import without_serials
from .._tf.partitions import PlacedGraph, Send, Sizer
from .._tf.xplane import Event, Trace
from .._util import group_by
from .collectives import kind_of

GATHERED = "gathered"  # paired with the key of a send, it stands for the rows that its consumer picks

_SIGNAL = re.compile(r"/ctrl/_\d+$|^GroupCrossDeviceControlEdges|LoopCond")  # these only order ops


@dataclass
class MeasuredSizes:
    """The sums over some whole calls of one function, by `Send.key` or by the name of a collective."""

    calls: int = 0
    counts: Counter[Hashable] = field(default_factory=Counter)
    sizes: Counter[Hashable] = field(default_factory=Counter)
    unsized: set[Hashable] = field(default_factory=set)

    def add(self, key: Hashable, nbytes: int | None) -> None:
        self.counts[key] += 1
        self.sizes[key] += nbytes or 0
        if nbytes is None:
            self.unsized.add(key)

    def over(self, key: Hashable, calls: range) -> tuple[int, float | None]:
        """How often it happens in those calls, and its mean bytes. Ranges that follow each other lose nothing."""
        count = self.counts[key]
        times = round(count * calls.stop / self.calls) - round(count * calls.start / self.calls)
        return times, None if key in self.unsized else self.sizes[key] / max(count, 1)


class RecordedCalls:
    """The profiler's traces of several tasks, sorted by function and by call."""

    def __init__(self, traces: Mapping[str, Trace]) -> None:
        self._functions = {call: name for trace in traces.values() for call, name in trace.calls.items()}
        self.callers = {call.call: task for task, trace in traces.items() for call in trace.functions if call.call}
        self._ops: dict[str, dict[int, list[tuple[str, Event]]]] = defaultdict(lambda: defaultdict(list))
        for task, trace in traces.items():
            for op in trace.ops:
                if (op.shapes or op.type == "_Recv") and op.call in self._functions:
                    self._ops[self._functions[op.call]][op.call].append((task, op))

    def has_transfers(self, function: str) -> bool:
        return any(_crosses(task, op) for ops in self._ops[function].values() for task, op in ops)

    def whole_calls(self, function: str) -> list[int]:
        """Those whose caller recorded their start and their end."""
        return [call for call in self.callers if self._functions[call] == function]

    def measure(self, function: str, graph: PlacedGraph, size_of: Sizer) -> dict[str | None, MeasuredSizes]:
        """The sums by caller, and under None for all callers. It also sets the `nbytes` of every receive."""
        found: dict[str | None, MeasuredSizes] = defaultdict(MeasuredSizes)
        sends = group_by(graph.sends, lambda send: without_serials(send.node.name))
        for call in self.whole_calls(function):
            found[None].calls += 1
            found[self.callers[call]].calls += 1
        for call, ops in self._ops[function].items():
            for key, nbytes in [*_collectives(ops), *_receives(ops, sends, size_of)]:
                for caller in (None, self.callers[call]) if call in self.callers else ():
                    found[caller].add(key, nbytes)
        return dict(found)


def _gathered_bytes(gather: Event) -> int | None:
    """The size of a GatherV2's result, if it picks along the first axis, which the profiler does not tell."""
    table, rows = gather.inputs[:2]
    if not (table and rows and table.nbytes and table.shape):
        return None
    return table.nbytes // table.shape[0] * math.prod(rows.shape)


def _crosses(task: str, op: Event) -> bool:
    return op.type == "_Recv" and "job:" in op.key and task_of(op.key.partition(";")[0]) != task


def _collectives(ops: list[tuple[str, Event]]) -> Iterator[tuple[Hashable, int | None]]:
    for _, op in ops:
        if kind_of(op.type):
            yield without_serials(op.name), op.first_input_bytes


def _receives(
    ops: list[tuple[str, Event]], sends: Mapping[str, list[Send]], size_of: Sizer
) -> Iterator[tuple[Hashable, int | None]]:
    ordered = sorted(ops, key=lambda pair: pair[1].end)
    by_name = group_by(ordered, lambda pair: (pair[0], pair[1].name))
    for (task, _), pairs in by_name.items():
        first = pairs[0][1]
        if not _crosses(task, first):
            continue
        send = _send_of(first, sends.get(without_serials(first.producer), []))
        consumers = [consumer for _, consumer in by_name.get((task, first.consumer), ())]
        for (_, receive), consumer in itertools.zip_longest(pairs, consumers[: len(pairs)]):
            if not send:
                receive.nbytes = 0 if _SIGNAL.search(receive.producer) else None
            elif consumer:
                receive.nbytes = _bytes_of(send, consumer, size_of)
                yield send.key, receive.nbytes
                if consumer.type == "GatherV2" and (rows := _gathered_bytes(consumer)) is not None:
                    yield (send.key, GATHERED), rows
            elif send.node.in_loop or send.node.in_branch or send.node.type == "Switch":
                receive.nbytes = 0  # its branch was not taken, or its loop has ended, so that no consumer runs
            else:
                receive.nbytes = size_of(send.node, send.output)
                yield send.key, receive.nbytes


def _send_of(receive: Event, candidates: list[Send]) -> Send | None:
    consumer, destination = without_serials(receive.consumer), receive.key.split(";")[2]
    # In the real call, the consumer may be fused with the op after it, and have that one's name.
    return min(
        candidates,
        key=lambda send: (
            all(without_serials(node.name) != consumer for node in send.consumers),
            send.destination != destination,
        ),
        default=None,
    )


def _bytes_of(send: Send, consumer: Event, size_of: Sizer) -> int | None:
    traced = send.node.origin.op.outputs[send.output :][:1] if send.node.origin else ()
    if any(tensor.shape.is_fully_defined() for tensor in traced):
        return size_of(send.node, send.output)
    inputs = consumer.inputs
    for node in send.consumers:
        if without_serials(node.name) == without_serials(consumer.name) and len(node.inputs) == len(inputs):
            taken = inputs[node.inputs.index((send.node, send.output))]
            return taken and taken.nbytes
    shape, dtype = size_of.spec(send.node, send.output)
    sizes = {it.nbytes for it in inputs if it and it.dtype == dtype and shape.is_compatible_with(it.shape)}
    return sizes.pop() if len(sizes) == 1 else size_of(send.node, send.output)
