"""One request, running on several tasks at once."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from .._engine import requests, serialize
from .._errors import Error, TaskError
from .._util import events, threads
from . import failure_text
from .members import TaskSlot
from .metrics import MetricStore
from .request import INTERRUPT_TIMEOUT, Outcome, TaskRequest
from .router import Router

# After one task fails, the others get this long to finish, or to fail in the same way.
_GRACE = 0.5
_ROUNDS_OF_GRACE = 4


class AsyncResult:
    """Code that is running on tasks. `wait` gives its results."""

    def __init__(self, slots: Sequence[TaskSlot], router: Router, timeout: float | None, claims_output: bool) -> None:
        self.claims_output = claims_output  # a pane of its own shows what the tasks print
        self.joined = False
        self.failure_reported = False
        self.curves = MetricStore()
        self.calls = [TaskRequest(slot, router, self.curves, self._call_ended) for slot in slots]
        for call in self.calls:
            call.peers = self.calls
        self.ended: list[TaskRequest] = []  # in the order that they ended: the cause comes before its effects
        self.stdin = router.stdin
        self._timeout = timeout
        self._timed_out: list[TaskRequest] = []
        self._timer = threading.Timer(timeout, self._time_out) if timeout else None
        self._settled = threads.Flag()

    def begin(self, request: requests.Request, serialized: serialize.Serialized) -> None:
        if self._timer:
            self._timer.daemon = True
            self._timer.start()
        try:
            for call in self.calls:
                call.send(request, serialized, self.claims_output)
        except BaseException:
            self.interrupt()
            raise

    @property
    def done(self) -> bool:
        """Whether every task has ended its part, well or badly."""
        return all(call.outcome for call in self.calls)

    def interrupt(self) -> None:
        """Raises KeyboardInterrupt on the tasks that are still running."""
        interrupt_calls(self.calls)

    def wait(self, timeout: float | None = None) -> dict[str, Any]:
        """The results by task name. Raises as soon as one task fails, and leaves the others running."""
        join([self], timeout)
        return {call.slot.name: serialize.unpack(call.result) if call.result else None for call in self.calls}

    def finish(self) -> dict[str, Any]:
        """Waits as a foreground cell does: an error or an interrupt stops the code on every task."""
        with self.in_foreground():
            self.settle()
            if self.has_failed and not self._timed_out:
                self._allow_grace()
            # A death is different: the survivors are meant to carry on.
            if any(call.outcome is Outcome.FAILED for call in self.ended):
                self.interrupt()
        return self.wait()

    @contextlib.contextmanager
    def in_foreground(self) -> Iterator[None]:
        """Passes the user's interrupt on to the tasks."""
        try:
            with _attending([self]):
                yield
        except KeyboardInterrupt:
            self.interrupt()
            self.joined = self.done
            for trouble in failure_text.troubles(self.calls):
                events.publish(events.Notice(trouble))
            raise

    def settle(self, timeout: float | None = None) -> bool:
        """Waits until all tasks are done, or one has failed. False if `timeout` came first."""
        if timeout is not None:
            return self._settled.wait(timeout)
        while not self._settled.wait(0.02):
            self.stdin.serve(self.calls)
        return True

    @property
    def has_failed(self) -> bool:
        return bool(self._timed_out) or any(call.outcome is not Outcome.DONE for call in self.ended)

    def report(self) -> str:
        overdue = self._timed_out
        headline = [f"{failure_text.names(overdue)} ran past the timeout of {self._timeout:g} s."] if overdue else []
        return "\n".join([*headline, failure_text.describe(self.ended, self.calls)]).rstrip()

    def is_settled(self) -> bool:
        """Whether a wait is over. One that follows a reported failure lasts until the rest have ended."""
        return self.done if self.failure_reported else self._settled.is_set()

    def _allow_grace(self) -> None:
        for _ in range(_ROUNDS_OF_GRACE):
            count = len(self.ended)
            if threads.wait_until(lambda: self.done, _GRACE) or len(self.ended) == count:
                return

    def _call_ended(self, call: TaskRequest) -> None:
        self.ended.append(call)
        if self.done and self._timer:
            self._timer.cancel()
        if self.done or call.outcome in (Outcome.FAILED, Outcome.LOST):
            self._settled.set()

    def _time_out(self) -> None:
        self._timed_out = [call for call in self.calls if not call.outcome]
        self.interrupt()
        self._settled.set()


@contextlib.contextmanager
def _attending(runs: Sequence[AsyncResult]) -> Iterator[None]:
    calls = [call for run in runs for call in run.calls]
    try:
        for call in calls:
            call.attended = True
        yield
    finally:
        for call in calls:
            call.attended = False


def join(runs: Sequence[AsyncResult], timeout: float | None) -> None:
    """Waits until every run has ended, or one has failed."""

    def over() -> bool:
        for run in runs:
            run.stdin.serve(run.calls)
        settled = [run for run in runs if run.is_settled()]
        return len(settled) == len(runs) or any(run.has_failed for run in settled)

    with _attending(runs):
        in_time = threads.wait_until(over, math.inf if timeout is None else timeout)
    if not in_time:
        running = failure_text.names(call for run in runs for call in run.calls if not call.outcome)
        raise Error(
            f"The wait timed out after {timeout:g} s, with {running} still running.",
            f"Wait again, or stop the work with: %tfcluster interrupt {running}",
        )
    failed = [run for run in runs if run.has_failed and run.is_settled()]
    for run in runs:
        run.joined = run.done
        run.failure_reported |= run in failed
    if failed:
        raise TaskError("\n".join(run.report() for run in failed))


def interrupt_calls(calls: Sequence[TaskRequest]) -> None:
    """Returns when all have ended, or the rest count as stuck."""
    for call in calls:
        call.interrupt()
    threads.wait_until(lambda: all(call.outcome for call in calls), INTERRUPT_TIMEOUT)
    for call in calls:
        if not call.outcome:
            call.slot.announce()
