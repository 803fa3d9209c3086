"""One task's time as a single row, in which every instant has one kind."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .spans import CALL, COMPUTE, KINDS, WAITING, Span


@dataclass(frozen=True)
class OpTotal:
    op: str
    seconds: float
    count: int


@dataclass(frozen=True)
class TaskTime:
    """Seconds, which add up to the length of the profile. `other` is Python, TensorFlow's runtime, or idleness."""

    compute: float
    transfer: float
    waiting: float
    other: float
    ops: tuple[OpTotal, ...]  # the longest first; ops that run at once each count in full
    waits: dict[str, float]  # seconds by what was waited for, the longest first


class Row:
    """Spans that don't overlap: where several ran at once, the most productive kind shows, then the latest."""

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


class Lane:
    def __init__(self, spans: Sequence[Span]) -> None:
        self.work = Row([span for span in spans if span.kind != CALL])
        self.calls = Row([span for span in spans if span.kind == CALL])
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
