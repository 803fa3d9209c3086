"""Runs calls on whichever of a ParameterServerStrategy's workers is free, and hands back results as they come."""

import atexit
import contextlib
import functools
import queue
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.python.eager import context
from tensorflow.python.ops.resource_variable_ops import BaseResourceVariable

from .._util import interrupts

Result = TypeVar("Result")

_POLL = 0.05
_EXIT_TIMEOUT = 5
_CALLS_A_WORKER = 2  # one that runs, and one that waits, so that no worker is idle
_THREADS = ("WorkerClosureProcessingLoop", "WorkerPreemptionHandler")

_coordinators: weakref.WeakSet[Any] = weakref.WeakSet()


class Calls(Generic[Result]):
    """Calls that are under way. One whose worker is lost runs again on another, and still has one result."""

    def __init__(self, strategy: Any) -> None:
        self._coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
        self._results: queue.SimpleQueue[Result] = queue.SimpleQueue()
        self._is_cancelled = False
        self.capacity = _CALLS_A_WORKER * strategy.extended._num_workers
        self.pending = 0  # started, and not yet taken
        stop_at_exit(strategy)

    def start(self, call: Callable[[], Result]) -> None:
        """Has a thread of the coordinator make the call, in a worker's device scope. It must fetch its result."""

        def run() -> None:
            try:
                if not self._is_cancelled:
                    self._results.put(call())
            except tf.errors.OpError:
                if not self._is_cancelled:  # else the coordinator would raise it in someone else's call
                    raise

        self._coordinator._cluster.schedule(run, (), {})
        self.pending += 1

    def has_result(self) -> bool:
        return not self._results.empty()

    def take(self) -> Result:
        """Waits for the next result. Raises the error of a call that failed."""
        while True:
            with contextlib.suppress(queue.Empty), interrupts.Allowed():
                result = self._results.get(timeout=_POLL)
                self.pending -= 1
                return result
            if self._coordinator.done() and self._results.empty():
                raise tf.errors.CancelledError(None, None, "The coordinator cancelled a step after another's error.")

    def cancel(self) -> None:
        """Drops the calls that have not begun, and the errors of those that have."""
        self._is_cancelled = True


@contextlib.contextmanager
def tracing_for_workers(strategy: Any) -> Iterator[None]:
    """The scope in which ``ClusterCoordinator.schedule`` traces a function."""
    with strategy.scope():
        strategy.extended._being_scheduled = True
        try:
            yield
        finally:
            strategy.extended._being_scheduled = False


def local_variable(value: Any) -> Any:
    """A variable that lasts for one call of the function that is being traced, on the worker that runs it."""
    handle = tf.raw_ops.VarHandleOp(dtype=value.dtype, shape=value.shape, shared_name=context.anonymous_name())
    tf.raw_ops.AssignVariableOp(resource=handle, value=value)
    return BaseResourceVariable(trainable=False, shape=value.shape, dtype=value.dtype, handle=handle, handle_name="sum")


def array_of(text: bytes) -> Any:
    """A serialized tensor's value, without the cost of an op."""
    return tf.make_ndarray(TensorProto.FromString(text))


def stop_at_exit(strategy: Any) -> None:
    """Ends the coordinator's threads before Python does. One that is inside TensorFlow then would abort the process."""
    _register()
    _coordinators.add(tf.distribute.coordinator.ClusterCoordinator(strategy))


@functools.cache
def _register() -> None:
    atexit.register(_stop_coordinators)


def _stop_coordinators() -> None:
    for coordinator in _coordinators:
        # Its recovery holds this lock while it waits for a dead worker, which may never return.
        recovery = coordinator._cluster.failure_handler._cluster_update_lock
        if not recovery.acquire(timeout=_EXIT_TIMEOUT):
            return
        recovery.release()
        coordinator._cluster.stop()
    for thread in threading.enumerate():
        if thread.name.startswith(_THREADS):
            thread.join(_EXIT_TIMEOUT)
