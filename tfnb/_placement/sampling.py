"""Runs the profiler during the first calls of a function whose sizes or counts the graph leaves open."""

import contextlib
import threading
import weakref
from collections import Counter
from functools import partial

from .._client.client import client
from .._cluster import api
from .._errors import Error
from .._spec.names import NOTEBOOK, split_name
from .._tf import profiler, xplane
from .._util import logfilter, threads
from .measured_sizes import RecordedCalls

SAMPLED_CALLS = 32

_LONGEST = 60.0  # seconds; each op's record stays in its task's memory until the end
_TIMEOUT = 5.0

_samplers: weakref.WeakSet["Sampler"] = weakref.WeakSet()


class Sampler:
    """The profiler's sessions of one trace: on the tasks if `home` is the notebook, and else in this process."""

    def __init__(self, home: str) -> None:
        self.fetched: Counter[str] = Counter()  # bytes of records, by task
        self._home = home
        self._calls: Counter[str] = Counter()
        self._under_way: set[int] = set()  # the threads that are in a sampled call
        self._sessions: dict[str, profiler.LocalSession | profiler.RemoteSession] | None = None
        self._records: list[dict[str, bytes]] = []
        self._lock = threading.RLock()
        _samplers.add(self)

    def begin_call(self, function: str) -> None:
        self._calls[function] += 1
        if self._calls[function] <= SAMPLED_CALLS:
            with self._lock:
                self._under_way.add(threading.get_ident())
                if self._sessions is None:
                    self._sessions = self._start_on_tasks() if self._home == NOTEBOOK else self._start_here()

    def end_call(self, function: str) -> None:
        self._under_way.discard(threading.get_ident())
        if self._calls[function] >= SAMPLED_CALLS and not self._under_way:
            self.stop()

    def stop(self) -> None:
        with self._lock:
            sessions, self._sessions = self._sessions or {}, None
            records = {}
            with client.unslowed() if sessions else contextlib.nullcontext():
                # The servers come last, so that they have all of any call that its worker has.
                for task in sorted(sessions, key=lambda task: split_name(task)[0] == "ps"):
                    with contextlib.suppress(profiler.NotRecorded):
                        records[task] = self._record_of(task, sessions[task])
            if sessions and len(records) == len(sessions):
                self._records.append(records)

    def close(self) -> None:
        """Ends the sessions without waiting for their records."""
        sessions, self._sessions = self._sessions or {}, None
        for session in sessions.values():
            with logfilter.diverted():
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

    def _start_here(self) -> dict[str, profiler.LocalSession | profiler.RemoteSession]:
        if not profiler.warnings_about_collectives():
            with contextlib.suppress(Error), logfilter.diverted():  # another profile is running
                return {self._home: profiler.LocalSession(_LONGEST)}
        return {}

    def _start_on_tasks(self) -> dict[str, profiler.LocalSession | profiler.RemoteSession]:
        cluster = api.running_cluster()
        tasks = [task for task in (cluster.tasks if cluster else ()) if task.state in ("idle", "busy")]
        sessions = {task.name: profiler.RemoteSession(task.address, task.device) for task in tasks}
        with client.unslowed():
            starts = [threads.in_background("sample", partial(s.start, _LONGEST, _TIMEOUT)) for s in sessions.values()]
            for started in starts:
                started.exception()
        return dict(sessions)

    def _record_of(self, task: str, session: profiler.LocalSession | profiler.RemoteSession) -> bytes:
        with contextlib.closing(session), logfilter.diverted():
            if isinstance(session, profiler.LocalSession):
                return session.stop()
            record = session.stop(_TIMEOUT)
        self.fetched[task] += len(record)
        return record


def stop_all() -> None:
    """Frees the profiler, which records one session at a time."""
    for sampler in list(_samplers):
        sampler.stop()
