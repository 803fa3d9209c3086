"""`AsyncResult`: one request, running on several tasks at once, and the waits for it."""

import contextlib
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from .._client.client import client
from .._engine import serialize
from .._engine.protocol import Request
from .._errors import Error, TaskError
from .._launch.network import slowed_words
from .._launch.tasks import INTERRUPT_TIMEOUT, TaskSlot
from .._spec.names import names_of
from .._stacks.analyze import StackTarget, blocked
from .._util import events, interrupts, threads
from . import copies, failure_text
from .metrics import MetricStore
from .pauses import obstacle_words, paused_among
from .request import Outcome, TaskRequest
from .reruns import Origin
from .router import Router

# After one task fails, the others get this long to finish, or to fail in the same way.
_GRACE = 0.5
_ROUNDS_OF_GRACE = 4


class AsyncResult:
    """Code that is running on tasks, from `Cluster.submit` or `Cluster.execute`."""

    __module__ = "tfnb"

    def __init__(
        self, slots: Sequence[TaskSlot], router: Router, origin: Origin, timeout: float | None, capture: bool
    ) -> None:
        self._origin = origin
        self._capture = capture  # its own panes show what the tasks print
        self._joined = False  # a wait has seen its end
        self._abandoned = False  # the user has interrupted it in the foreground
        self._failure_reported = False
        self._metrics = MetricStore()
        self._requests = [TaskRequest(slot, router, self._metrics, self._request_ended) for slot in slots]
        for request in self._requests:
            request.peers = self._requests
        self._stdin = router.stdin
        self._workers = router.collectives.workers
        self._slots = router.slots
        self._paused_at_timeout = self._network_at_timeout = ""
        self._ended: list[TaskRequest] = []  # in the order that they ended: the cause comes before its effects
        self._timeout = timeout
        self._timed_out: list[TaskRequest] = []
        self._timer = threading.Timer(timeout, self._time_out) if timeout else None
        self._settled = threads.Flag()  # all are done, or one has failed

    def _begin(self, request: Request, serialized: serialize.Serialized) -> None:
        if self._timer:
            self._timer.daemon = True
            self._timer.start()
        try:
            for part in self._requests:
                part.send(request, serialized, self._capture)
        except BaseException:
            self._abandoned = True
            for part in self._requests:
                part.interrupt() if part.is_sent else part.lose("never got the request")
            self._joined = self.done
            raise

    @property
    def done(self) -> bool:
        """Whether every task has ended its part, well or badly."""
        return all(request.outcome for request in self._requests)

    @property
    def _has_failed(self) -> bool:
        return bool(self._timed_out) or any(request.outcome is not Outcome.DONE for request in self._ended)

    @property
    def _was_only_interrupted(self) -> bool:
        """Whether all that went wrong is an interrupt that the user has already seen."""
        return self._abandoned and not any(r.outcome is Outcome.FAILED or (r.loss and r.is_sent) for r in self._ended)

    def _is_settled(self) -> bool:
        """Whether a wait is over. One that follows a reported failure lasts until the rest have ended."""
        return self.done if self._failure_reported else self._settled.is_set()

    def interrupt(self) -> None:
        """Raises KeyboardInterrupt on the tasks that are still running."""
        interrupt(self._requests)

    def wait(self, timeout: float | None = None) -> dict[str, Any]:
        """The results by task name. Raises as soon as one task fails, and leaves the others running."""
        join([self], timeout)
        return copies.values_of(self._requests)

    def finish(self) -> dict[str, Any]:
        """Like `wait`, but as a foreground cell waits: an error or an interrupt stops the code on every task."""
        with interrupts.Deferred(), self._in_foreground():
            while not self._settled.wait(0.02):
                self._stdin.serve(self._requests)
            if self._has_failed and not self._timed_out:
                self._allow_grace()
            # A death is different: the other tasks are meant to carry on.
            if any(request.outcome is Outcome.FAILED for request in self._ended):
                interrupt(self._requests)
        return self.wait()

    @contextlib.contextmanager
    def _in_foreground(self) -> Iterator[None]:
        """Passes the user's interrupt on to the tasks."""
        try:
            with _attending([self]):
                yield
        except KeyboardInterrupt:
            self._abandoned = True
            interrupt(self._requests)
            self._joined = self.done
            for line in failure_text.stopping_tasks(self._requests):
                events.notify(line)
            raise

    def _report(self) -> list[str]:
        """What went wrong, as lines. Those that give a fix are `failure_text.Fix`."""
        overdue = self._timed_out
        headline = [f"{failure_text.names(overdue)} ran past the timeout of {self._timeout:g} s."] if overdue else []
        headline += filter(None, [self._paused_at_timeout, self._network_at_timeout])
        return [*headline, *failure_text.describe(self._ended, self._requests)]

    def _stack_targets(self) -> list[StackTarget]:
        """Its tasks, and the workers that its collectives would wait for in vain."""
        inside = {request.slot for request in self._requests}
        absent = [slot.name for slot in self._workers if slot not in inside and not slot.instance.busy]
        return [*map(self._target, self._requests), *(StackTarget(n, None, "is not running this cell") for n in absent)]

    def _target(self, request: TaskRequest) -> StackTarget:
        if request.outcome:
            endings = {Outcome.DONE: "has finished", Outcome.INTERRUPTED: "was interrupted"}
            return StackTarget(request.slot.name, None, request.loss or endings.get(request.outcome, "has failed"))
        if request.instance.paused or self._stdin.is_waiting(request):
            return StackTarget(request.slot.name, None, "is paused" if request.instance.paused else "is at a prompt")
        return request.slot.stack_target()

    def _allow_grace(self) -> None:
        for _ in range(_ROUNDS_OF_GRACE):
            count = len(self._ended)
            if threads.wait_until(lambda: self.done, _GRACE) or len(self._ended) == count:
                return

    def _request_ended(self, request: TaskRequest) -> None:
        self._ended.append(request)
        if self.done and self._timer:
            self._timer.cancel()
        if self.done or request.outcome in (Outcome.FAILED, Outcome.LOST):
            self._settled.set()

    def _time_out(self) -> None:
        if paused := paused_among(self._slots):
            self._paused_at_timeout = f"Paused at that moment: {names_of(paused)}"
        self._network_at_timeout = slowed_words(client.network.describe() if client.network else "")
        self._timed_out = [request for request in self._requests if not request.outcome]
        interrupt(self._requests)
        self._settled.set()


@contextlib.contextmanager
def _attending(results: Sequence[AsyncResult]) -> Iterator[None]:
    requests = [request for result in results for request in result._requests]
    try:
        for request in requests:
            request.attended = True
        yield
    finally:
        for request in requests:
            request.attended = False


def join(results: Sequence[AsyncResult], timeout: float | None, *, repeat_interrupts: bool = True) -> None:
    """Waits until every result has ended, or one has failed."""

    def has_failed(result: AsyncResult) -> bool:
        return result._has_failed and (repeat_interrupts or not result._was_only_interrupted)

    def is_over() -> bool:
        for result in results:
            result._stdin.serve(result._requests)
        settled = [result for result in results if result._is_settled()]
        return len(settled) == len(results) or any(map(has_failed, settled))

    with _attending(results):
        in_time = threads.wait_until(is_over, math.inf if timeout is None else timeout)
    if not in_time:
        running = failure_text.names(r for result in results for r in result._requests if not r.outcome)
        raise Error(
            f"The wait timed out after {timeout:g} s, with {running} still running.",
            obstacle_words(results[0]._slots) or f"Wait again, or stop the work with: %tfcluster interrupt {running}",
        )
    failed = [result for result in results if has_failed(result) and result._is_settled()]
    for result in results:
        result._joined = result.done
        result._failure_reported |= result in failed
    if failed:
        lines = [line for result in failed for line in result._report()]
        fixes = [line for line in lines if isinstance(line, failure_text.Fix)]
        causes = [line for line in lines if not isinstance(line, failure_text.Fix)]
        raise TaskError("\n".join(causes), "\n".join(fixes), message="\n".join(lines))


def interrupt(requests: Sequence[TaskRequest]) -> None:
    """Interrupts the requests. Returns when all have ended, or it is known why the rest have not."""
    for request in requests:
        request.interrupt()
    threads.wait_until(lambda: all(request.outcome for request in requests), INTERRUPT_TIMEOUT)
    running = [request for request in requests if not request.outcome]
    names = threads.uninterrupted("stacks", blocked, [r.slot.stack_target() for r in running]) if running else []
    for request in running:
        request.instance.is_blocked = not request.outcome and request.slot.name in names
        request.slot.announce()
