"""Runs the profiler during the first calls of a function whose sizes or counts the graph leaves open."""

import contextlib
import math
import threading
import time
import weakref
from collections import Counter
from functools import partial

from .._client.client import client
from .._cluster import api
from .._engine.this_task import this_task
from .._spec.names import NOTEBOOK, device_of, is_ps
from .._tf import profiler, xplane
from .._util import threads
from .measured_sizes import RecordedCalls

_SAMPLED_CALLS, _SAMPLED_SECONDS = 32, 5.0  # of each function; the seconds count from the end of its first call
_LONGEST = 60.0  # seconds; each op's record stays in its task's memory until the end
_TIMEOUT = 5.0

_samplers: weakref.WeakSet["Sampler"] = weakref.WeakSet()


class Sampler:
    """The profiler's sessions of one trace: on all tasks if `home` is the notebook, and else on that task."""

    def __init__(self, home: str) -> None:
        self.fetched: Counter[str] = Counter()  # bytes of records, by task
        self._home = home
        self._calls: Counter[str] = Counter()
        self._deadlines: dict[str, float] = {}
        self._under_way: set[int] = set()  # the threads that are in a sampled call
        self._sessions: dict[str, profiler.RemoteSession] | None = None
        self._records: list[dict[str, bytes]] = []
        self._lock = threading.RLock()
        _samplers.add(self)

    def begin_call(self, function: str) -> None:
        if self._wants(function):
            self._calls[function] += 1
            with self._lock:
                self._under_way.add(threading.get_ident())
                if self._sessions is None:
                    self._start()

    def end_call(self, function: str) -> None:
        self._under_way.discard(threading.get_ident())
        self._deadlines.setdefault(function, time.monotonic() + _SAMPLED_SECONDS)
        if not self._wants(function) and not self._under_way:
            self.stop()

    def _wants(self, function: str) -> bool:
        return self._calls[function] < _SAMPLED_CALLS and time.monotonic() < self._deadlines.get(function, math.inf)

    def stop(self) -> None:
        with self._lock:
            if not (sessions := self._sessions):
                return
            records = {}
            with client.unslowed(), contextlib.closing(self), contextlib.suppress(profiler.NotRecorded):
                # The servers come last, so that they have all of any call that its worker has.
                for task in sorted(sessions, key=is_ps):
                    records[task] = sessions[task].stop(_TIMEOUT)
                    self.fetched[task] += len(records[task])
                self._records.append(records)

    def close(self) -> None:
        """Ends the sessions without waiting for their records."""
        sessions, self._sessions = self._sessions or {}, None
        for session in sessions.values():
            session.close()

    def recorded(self) -> RecordedCalls:
        self.stop()
        traces: dict[str, xplane.Trace] = {}
        for task, record in (pair for records in self._records for pair in records.items()):
            trace, whole = xplane.read(record), traces.setdefault(task, xplane.Trace())
            whole.ops += trace.ops
            whole.functions += trace.functions
            whole.calls |= trace.calls
        return RecordedCalls(traces)

    def _start(self) -> None:
        self._sessions = {task: profiler.RemoteSession(at, device_of(task)) for task, at in self._addresses().items()}
        with client.unslowed():
            calls = [partial(session.start, _LONGEST, _TIMEOUT) for session in self._sessions.values()]
            for started in [threads.in_background("sample", call) for call in calls]:
                started.exception()
        time.sleep(profiler.START_DELAY)

    def _addresses(self) -> dict[str, str]:
        if self._home == NOTEBOOK:
            cluster = api.running_cluster()
            return {it.name: it.address for it in (cluster.tasks if cluster else ()) if it.state in ("idle", "busy")}
        # Through its server, because only that takes the option that records shapes.
        return {} if profiler.warnings_about_collectives() else {self._home: this_task().target.removeprefix("grpc://")}


def stop_all() -> None:
    """Frees the profiler, which records one session at a time."""
    for sampler in list(_samplers):
        sampler.stop()
