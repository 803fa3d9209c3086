"""Records the notebook and every task at once."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from .._client.client import client
from .._cluster import api
from .._cluster.executor import require_seconds
from .._spec.names import NOTEBOOK, abbreviate
from .._util import logfilter, threads
from .._util.text import duration_text, listing
from .result import Profile
from .spans import spans_of

if TYPE_CHECKING:
    from .._tf.profiler import RemoteSession
    from .._tf.xplane import Trace

DEFAULT_LIMIT = 30.0
_START_TIMEOUT = 5.0
_STOP_TIMEOUT = api.DEFAULT_PAUSE + 5
_SETTLING = 0.02  # a task's profiler is taken a moment before it records


@contextlib.contextmanager
def profile(on: api.Tasks = None, *, limit: float = DEFAULT_LIMIT) -> Iterator[Profile]:
    """Profiles the notebook and tasks, by default all of them, while the ``with`` block runs.

    Only the first `limit` seconds are recorded, since each op's record stays in its task's memory until the end.
    The profile is complete after the block, also one that raised.
    """
    __tracebackhide__ = True
    require_seconds("limit", limit)
    cluster = api.running_cluster() if on is None else api.current()
    tasks = [cluster[slot.name] for slot in cluster._select("all" if on is None else on)] if cluster else []
    client.open()
    result = Profile()
    with contextlib.closing(_Recording(float(limit))) as recording:
        recording.start(tasks)
        try:
            yield result
        finally:
            recording.finish(result)


class _Recording:
    def __init__(self, limit: float) -> None:
        from .._tf.profiler import LocalSession

        self._limit = limit
        self._length = limit + _START_TIMEOUT  # the first to start may have to wait for the last
        self._remote: dict[str, RemoteSession] = {}
        self._missing: dict[str, str] = {}  # why, by task
        self._notes: list[str] = []
        self._began = 0
        with logfilter.diverted():
            self._local = LocalSession(self._length)

    def start(self, tasks: list[api.Task]) -> None:
        from .._tf.profiler import NotRecorded, RemoteSession

        for task in tasks:
            if task.state in ("idle", "busy"):
                self._remote[task.name] = RemoteSession(task.address, task.device)
            else:
                self._missing[task.name] = f"was {task.state}"
        starts = {
            name: threads.in_background("profile", partial(session.start, self._length, _START_TIMEOUT))
            for name, session in self._remote.items()
        }
        for name, started in starts.items():
            try:
                threads.result_of(started)
            except NotRecorded as reason:
                self._missing[name] = str(reason)
                self._remote.pop(name).close()
        time.sleep(_SETTLING)
        self._began = time.time_ns()

    def finish(self, result: Profile) -> None:
        from .._tf import xplane
        from .._tf.profiler import Ended, NotRecorded, warnings_about_collectives

        ended = time.time_ns()
        stops = {
            name: threads.in_background("profile", partial(session.stop, _STOP_TIMEOUT))
            for name, session in self._remote.items()
        }
        with logfilter.diverted():
            local = self._local.stop()
        found = {NOTEBOOK: xplane.read(local)}
        lost_a_task = False
        for name, stopped in stops.items():
            try:
                found[name] = self._on_our_clock(name, xplane.read(threads.result_of(stopped)))
            except NotRecorded as reason:
                self._missing[name] = str(reason)
                lost_a_task |= isinstance(reason, Ended)
        end = min(ended, self._began + round(self._limit * 1e9))
        if end < ended:
            self._notes.append(
                f"Only the first {duration_text(self._limit)} of {duration_text((ended - self._began) / 1e9)} "
                "were recorded. For more, raise --limit."
            )
        if traced := sorted({name for trace in found.values() for name in trace.traced}):
            self._notes.append(f"This includes the tracing of {listing(traced)}, which a second run would not repeat.")
        for reason_text in dict.fromkeys(self._missing.values()):
            names = abbreviate(name for name, why in self._missing.items() if why == reason_text)
            self._notes.append(f"Left out: {names}, which {reason_text}.")
        end = max(end, self._began + 1000)
        spans = spans_of(found, self._began, end)
        if (cautions := warnings_about_collectives()) and (lost_a_task or any(span.in_collective for span in spans)):
            self._notes += cautions
        result._fill(list(found), spans, (end - self._began) / 1e9, self._notes)

    def _on_our_clock(self, name: str, trace: Trace) -> Trace:
        """A trace that begins before it was asked for, or ends after it came, is from a host with another clock."""
        session = self._remote[name]
        most_ahead, least_ahead = trace.start - session.start_sent, trace.stop - session.answered
        if trace.stop - trace.start < self._length * 1e9:  # so it ended on request
            most_ahead = min(most_ahead, trace.stop - session.stop_sent)
        if not least_ahead <= 0 <= most_ahead:
            trace.shift(-most_ahead)
            self._notes.append(
                f"The clock of {name} is {duration_text(abs(most_ahead) / 1e9)} "
                f"{'ahead' if most_ahead > 0 else 'behind'}, by estimate; its row is shifted to match."
            )
        return trace

    def close(self) -> None:
        with logfilter.diverted():
            self._local.stop()
        for session in self._remote.values():
            session.close()
