"""Turns the profiler's traces into spans of compute, transfer and waiting, and adds them up for each task."""

from __future__ import annotations

import bisect
import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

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
    nbytes: int | None = None  # of a transfer; of a collective, those that this task sends
    is_estimate: bool = False  # whether they are only its share of its link's traffic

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
    """The traces' spans in order of their starts, cut to the window, which is in nanoseconds on their common clock."""
    spans = [
        Span(task, kind, op, name, (max(first, start) - start) / 1e9, (min(last, end) - start) / 1e9, *rest)
        for task, kind, op, name, first, last, *rest in _SpanClassifier(traces).raw_spans()
        if max(first, start) < min(last, end)
    ]
    return sorted(spans, key=lambda span: span.start)


_RawSpan = tuple[str, str, str, str, int, int, *tuple[Any, ...]]  # a span's fields, with raw times


class _SpanClassifier:
    """The classifier of ops as compute, transfer or waiting. It needs the traces of both ends of each exchange."""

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

    def raw_spans(self) -> Iterator[_RawSpan]:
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

    def _receive(self, task: str, op: Event) -> Iterator[_RawSpan]:
        """Splits a receive into waiting, until the value is sent, and then a transfer on both ends."""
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
        yield task, TRANSFER, op.type, name, sent, op.end, source, op.nbytes
        if source in self._traces:
            yield source, TRANSFER, "_Send", name, sent, op.end, task, op.nbytes

    def _collective(self, task: str, op: Event) -> Iterator[_RawSpan]:
        """Splits a collective into waiting, until its last member joins, and then a transfer."""
        joined, last = op.start, task
        for peer, ops in self._collectives[op.name].items():
            # The members of one collective end at about the same time.
            position = bisect.bisect_left(ops, op.end, key=lambda other: other.end)
            counterpart = min(ops[max(0, position - 1) : position + 1], key=lambda other: abs(other.end - op.end))
            if joined < counterpart.start < op.end:
                joined, last = counterpart.start, peer
        if last == task and op.end >= self._traces[task].stop:
            joined, last = op.end, TASKS
        yield task, WAITING, op.type, op.name, op.start, joined, last
        yield task, TRANSFER, op.type, op.name, joined, op.end, "", op.nbytes


@dataclass(frozen=True)
class OpTotal:
    """The time that one type of op took on a task, and how often it ran."""

    op: str
    seconds: float
    count: int


@dataclass(frozen=True)
class TaskTime:
    """One task's seconds by kind, adding up to the profile's length. `other` is Python, the runtime, or idleness."""

    compute: float
    transfer: float
    waiting: float
    other: float
    ops: tuple[OpTotal, ...]  # the longest first; ops that run at once each count in full
    waits: dict[str, float]  # seconds by what was waited for, the longest first


class Track:
    """A row of spans that don't overlap: where several ran at once, the most productive kind shows, then the latest."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self.spans: list[Span] = []
        bounds: list[tuple[float, float]] = []
        running: list[tuple[int, int, Span]] = []
        now = 0.0
        for position, arrival in enumerate([*spans, None]):
            until = arrival.start if arrival else float("inf")
            while running and now < until:
                top = running[0][2]
                if top.end <= now:
                    heapq.heappop(running)
                    continue
                start, now = now, min(top.end, until)
                if self.spans and self.spans[-1] is top:
                    start = bounds.pop()[0]
                else:
                    self.spans.append(top)
                bounds.append((start, now))
            if arrival:
                now = arrival.start
                heapq.heappush(running, (KINDS.index(arrival.kind) if arrival.kind != CALL else 0, -position, arrival))
        self.starts, self.ends = np.array(bounds, float).reshape(-1, 2).T
        self._kinds = np.array([span.kind for span in self.spans], str)

    def seconds_between(self, kind: str, edges: Any) -> Any:
        """The time spent on `kind` between each pair of neighbouring `edges`."""
        chosen = self._kinds == kind
        starts, ends = self.starts[chosen], self.ends[chosen]
        if not len(starts):
            return np.zeros(len(edges) - 1)
        after = np.cumsum(ends - starts)
        times, totals = np.column_stack([starts, ends]), np.column_stack([after - (ends - starts), after])
        return np.diff(np.interp(edges, times.ravel(), totals.ravel())).clip(min=0)

    def visible(self, start: float, end: float, shortest: float = 0.0) -> list[tuple[Span, float, float]]:
        """Each span that shows for longer than `shortest` within the window, with when it does."""
        starts, ends = self.starts.clip(min=start), self.ends.clip(max=end)
        return [(self.spans[i], float(starts[i]), float(ends[i])) for i in np.flatnonzero(ends - starts > shortest)]


class TaskTracks:
    """One task's two tracks: `work` has its ops, and `calls` its ``tf.function`` calls."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self.work = Track([span for span in spans if span.kind != CALL])
        self.calls = Track([span for span in spans if span.kind == CALL])
        self._ops = [span for span in spans if span.kind == COMPUTE]

    def time_within(self, start: float, end: float) -> TaskTime:
        compute, transfer, waiting = (float(self.work.seconds_between(kind, [start, end])[0]) for kind in KINDS)
        seconds: dict[str, float] = {}
        counts: Counter[str] = Counter()
        for span in self._ops:
            if span.start < end and span.end > start:
                seconds[span.op] = seconds.get(span.op, 0) + min(span.end, end) - max(span.start, start)
                counts[span.op] += 1
        waits: dict[str, float] = {}
        for span, first, last in self.work.visible(start, end):
            if span.kind == WAITING:
                waits[span.peer] = waits.get(span.peer, 0) + last - first
        ops = tuple(OpTotal(op, total, counts[op]) for op, total in _longest_first(seconds).items())
        other = max(0.0, end - start - compute - transfer - waiting)
        return TaskTime(compute, transfer, waiting, other, ops, _longest_first(waits))


def _longest_first(seconds: dict[str, float]) -> dict[str, float]:
    return dict(sorted(seconds.items(), key=lambda item: -item[1]))
