"""Tells compute, transfers and waiting apart, which takes the traces of both ends of each exchange."""

from __future__ import annotations

import bisect
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._spec.names import NOTEBOOK, task_of

if TYPE_CHECKING:
    from .._tf.xplane import Event, Trace

COMPUTE, TRANSFER, WAITING = KINDS = ("compute", "transfer", "waiting")
CALL = "call"
INPUT, QUEUE, TASKS = "input", "a queue", "tasks"  # what is waited for, when that is no one task

_BLOCKING = {
    INPUT: re.compile(r"(?:MultiDevice)?IteratorGetNext.*"),
    QUEUE: re.compile(r"Queue(?:De|En)queue.*|.*AccumulatorTakeGradient|BarrierTakeMany|MutexLock|.*Unstage.*"),
}
# These only run other ops, which are reported too.
_ENCLOSING = re.compile(r"(?:Stateful)?PartitionedCall|(?:Stateless)?(?:While|If|Case)|RemoteCall|_Arg|_Retval|NoOp")
_COLLECTIVE = re.compile(r"Collective(?:Reduce|Gather|Bcast|AllToAll).*")


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch of one task's time, in seconds from the start of the profile."""

    task: str
    kind: str  # compute, transfer, waiting, or call: a whole tf.function
    op: str  # the op's type, or the function's name
    name: str  # the op's name in its graph
    start: float
    end: float
    peer: str = ""  # the other end of a transfer, or what is waited for

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def label(self) -> str:
        if self.kind == WAITING:
            return f"waits for {self.peer}"
        return {"_Recv": f"from {self.peer}", "_Send": f"to {self.peer}"}.get(self.op, self.op)

    @property
    def in_collective(self) -> bool:
        return bool(_COLLECTIVE.fullmatch(self.op))


def spans_of(traces: Mapping[str, Trace], start: int, end: int) -> list[Span]:
    """In order of their starts, cut to the window, which is in nanoseconds on the traces' common clock."""
    spans = [
        Span(task, kind, op, name, (max(first, start) - start) / 1e9, (min(last, end) - start) / 1e9, peer)
        for task, kind, op, name, first, last, peer in _Attribution(traces).pieces()
        if max(first, start) < min(last, end)
    ]
    return sorted(spans, key=lambda span: span.start)


_Piece = tuple[str, str, str, str, int, int, str]  # a span's fields, with raw times


class _Attribution:
    def __init__(self, traces: Mapping[str, Trace]) -> None:
        self._traces = traces
        self._sends: dict[str, list[int]] = defaultdict(list)
        self._collectives: dict[str, dict[str, list[Event]]] = defaultdict(lambda: defaultdict(list))
        types = {op.type for trace in traces.values() for op in trace.ops}
        self._awaited = {kind: what for kind in types for what, ops in _BLOCKING.items() if ops.fullmatch(kind)}
        self._ignored = {"_Send", *filter(_ENCLOSING.fullmatch, types)}
        self._collective_types = set(filter(_COLLECTIVE.fullmatch, types))
        for task, trace in traces.items():
            for op in sorted(trace.ops, key=lambda op: op.end):
                if op.type == "_Send":
                    bisect.insort(self._sends[op.key], op.start)
                elif op.type in self._collective_types:
                    self._collectives[op.name][task].append(op)

    def pieces(self) -> Iterator[_Piece]:
        partly_remote = {name for trace in self._traces.values() for name in trace.parts}
        for task, trace in self._traces.items():
            for call in trace.functions:
                yield task, CALL, call.name, call.name, call.start, call.end, ""
            split = [call for call in trace.functions if call.name in partly_remote]
            for call in (*trace.remote_calls, *split) if task == NOTEBOOK else ():
                yield task, WAITING, call.name, call.name, call.start, call.end, TASKS
            for op in trace.ops:
                if op.type == "_Recv":
                    yield from self._receive(task, op)
                elif op.type in self._collective_types:
                    yield from self._collective(task, op)
                elif op.type in self._awaited:
                    yield task, WAITING, op.type, op.name, op.start, op.end, self._awaited[op.type]
                elif op.type not in self._ignored:
                    yield task, COMPUTE, op.type, op.name, op.start, op.end, ""

    def _receive(self, task: str, op: Event) -> Iterator[_Piece]:
        """The receiver waits until the value is sent. From then on, both ends work on its transfer."""
        parts = op.key.split(";")
        if len(parts) < 4 or (source := task_of(parts[0])) == task:
            return
        # An edge is named edge_NUMBER_NODE, after the node whose value it carries.
        name = parts[3].split("_", 2)[-1] if parts[3].startswith("edge_") else "a tensor"
        sends = self._sends.get(op.key, [])
        earlier = bisect.bisect_right(sends, op.end)
        # With no send on record, the value was ready before the profile began, or its task is not in the profile.
        sent = max(op.start, sends[earlier - 1]) if earlier else op.start if source in self._traces else op.end
        if not earlier and op.end >= self._traces[task].stop:
            sent = op.end  # it never came
        yield task, WAITING, op.type, name, op.start, sent, source
        yield task, TRANSFER, op.type, name, sent, op.end, source
        if source in self._traces:
            yield source, TRANSFER, "_Send", name, sent, op.end, task

    def _collective(self, task: str, op: Event) -> Iterator[_Piece]:
        """A collective can't get going before its last member joins, and its members end at about one time."""
        joined, last = op.start, task
        for peer, ops in self._collectives[op.name].items():
            position = bisect.bisect_left(ops, op.end, key=lambda other: other.end)
            twin = min(ops[max(0, position - 1) : position + 1], key=lambda other: abs(other.end - op.end))
            if joined < twin.start < op.end:
                joined, last = twin.start, peer
        if last == task and op.end >= self._traces[task].stop:
            joined, last = op.end, TASKS
        yield task, WAITING, op.type, op.name, op.start, joined, last
        yield task, TRANSFER, op.type, op.name, joined, op.end, ""
