"""Records the notebook and every task at once."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from .._client.client import client
from .._cluster import api
from .._cluster.cluster import DEFAULT_PAUSE, Task, Tasks
from .._errors import Error
from .._launch.network import recording_settings
from .._spec.names import NOTEBOOK, abbreviate_by
from .._spec.options import require_seconds
from .._util import duration_text, listing, log, logfilter, threads
from .findings import TableUse
from .links import TrafficRecorder, link_uses, with_estimated_sizes
from .result import Profile
from .spans import spans_of

if TYPE_CHECKING:
    from .._tf.profiler import RemoteSession
    from .._tf.xplane import Trace

DEFAULT_LIMIT = 30.0
_START_TIMEOUT = 5.0
_STOP_TIMEOUT = DEFAULT_PAUSE + 5


@contextlib.contextmanager
def profile(on: Tasks = None, *, limit: float = DEFAULT_LIMIT) -> Iterator[Profile]:
    """Profiles the notebook and tasks, by default all of them, while the ``with`` block runs.

    Only the first `limit` seconds are recorded, since each op's record stays in its task's memory until the end.
    The profile is complete after the block, also one that raised.
    """
    __tracebackhide__ = True
    require_seconds("limit", limit)
    cluster = api.running_cluster() if on is None else api.current()
    tasks = cluster.select("all" if on is None else on) if cluster else []
    client.open()
    result = Profile()
    with contextlib.closing(_ProfileRecorder(float(limit))) as recorder, recording_settings(client.network) as slowed:
        with client.unslowed():
            recorder.start(tasks)
        try:
            with recorder.calls.recording():
                yield result
        except KeyboardInterrupt:
            recorder.is_interrupted = True
            raise
        finally:
            words = slowed()
            with client.unslowed():
                recorder.finish(result)
            result.notes[:0] = filter(None, [words])


class _ProfileRecorder:
    """The profiler sessions of the notebook and the tasks, which start and stop together."""

    def __init__(self, limit: float) -> None:
        from .._placement import sampling
        from .._tf.profiler import LocalSession
        from .functions import CallRecorder

        sampling.stop_all()
        self.calls = CallRecorder()
        self.is_interrupted = False
        self._limit = limit
        self._traffic: TrafficRecorder | None = None
        self._length = limit + _START_TIMEOUT  # the first to start may have to wait for the last
        self._remote: dict[str, RemoteSession] = {}
        self._missing: dict[str, str] = {}  # why, by task
        self._notes: list[str] = []
        self._began = 0
        with logfilter.diverted():
            self._local = LocalSession(self._length)

    def start(self, tasks: list[Task]) -> None:
        from .._tf.profiler import START_DELAY, NotRecorded, RemoteSession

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
        time.sleep(START_DELAY)
        self._traffic = TrafficRecorder(client.network, self._limit)
        self._began = time.time_ns()

    def finish(self, result: Profile) -> None:
        from .._tf import xplane
        from .._tf.profiler import Ended, NotRecorded, warnings_about_collectives

        assert self._traffic
        ended = time.time_ns()
        self._traffic.stop()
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
                found[name] = self._align_clock(name, xplane.read(threads.result_of(stopped)))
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
        self._notes += [f"Left out: {names}, which {why}." for why, names in abbreviate_by(self._missing).items()]
        end = max(end, self._began + 1000)
        tables = self._read_functions(found, result)
        spans, seconds = spans_of(found, self._began, end), (end - self._began) / 1e9
        if (traffic := self._traffic.traffic) is not None:
            spans = with_estimated_sizes(spans, traffic)
            rates = {task: link.rate for task, link in (self._traffic.links or {}).items()}
            result.links = link_uses(list(found), traffic, rates, seconds)
        if (cautions := warnings_about_collectives()) and (lost_a_task or any(span.in_collective for span in spans)):
            self._notes += cautions
        result._fill(list(found), spans, seconds, self._notes, tables)

    def _read_functions(self, traces: dict[str, Trace], result: Profile) -> list[TableUse]:
        """Gives the traces' transfers their sizes, and the profile its step. Returns how its tables were used."""
        from .._placement.measured_sizes import RecordedCalls
        from .functions import table_uses
        from .training import size_collectives, step_of

        assert self._traffic
        tables: list[TableUse] = []
        try:
            size_collectives(traces)
            # Placing a function calls every task.
            if self.is_interrupted or any(client.is_silent(instance) for instance in client.latest.values()):
                raise Error("The profile was interrupted, or a task did not answer at its end.", "Take another.")
            functions = self.calls.placed(RecordedCalls(traces))
            tables = list(table_uses(functions))
            result._step = step_of(traces, functions, self._traffic.links)
        except Error as error:
            result._step = Error(error.cause, error.fix)  # with no traceback, which would keep the traces alive
        except Exception as error:  # the timeline must not be lost for that
            log.debug("Reading the profile's functions failed", exc_info=True)
            self._notes.append(f"Some sizes are missing, because tfnb failed to read a function: {error!r}")
            result._step = Error(self._notes[-1])
        return tables

    def _align_clock(self, name: str, trace: Trace) -> Trace:
        """Shifts a task's trace onto the notebook's clock, if the two differ.

        They do if the trace begins before it was asked for, or ends after it arrived.
        """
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
        if self._traffic:
            self._traffic.stop()
        with logfilter.diverted():
            self._local.stop()
        for session in self._remote.values():
            session.close()
