"""A timeline in the Trace Event format, which Perfetto and chrome://tracing open."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from .spans import CALL, KINDS, Span

_ORDER = (CALL, *KINDS)
_TRACKS_A_KIND = 100_000


def export(tasks: Sequence[str], spans: Sequence[Span]) -> bytes:
    """A task is a process. Slices on one track must not cross, so each kind gets as many tracks as it needs."""
    processes = {task: number for number, task in enumerate(tasks, 1)}
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "pid": number, "args": {"name": task}} for task, number in processes.items()
    ]
    tracks: dict[tuple[str, str], list[float]] = {}  # when each is free again
    for span in spans:
        ends = tracks.setdefault((span.task, span.kind), [])
        track = next((number for number, end in enumerate(ends) if end <= span.start), len(ends))
        process = processes[span.task]
        # Perfetto takes a thread's number for unique across processes.
        place = {"pid": process, "tid": (process * len(_ORDER) + _ORDER.index(span.kind)) * _TRACKS_A_KIND + track}
        if track == len(ends):
            ends.append(0)
            events.append({"ph": "M", "name": "thread_name", **place, "args": {"name": span.kind}})
        ends[track] = span.end
        times = {"ts": round(span.start * 1e6, 3), "dur": round(span.seconds * 1e6, 3)}
        details = {"op": span.op, "name": span.name}
        events.append({"ph": "X", "name": span.label, "cat": span.kind, **place, **times, "args": details})
    return json.dumps({"traceEvents": events}, separators=(",", ":")).encode()
