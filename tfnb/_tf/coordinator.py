"""ClusterCoordinator's handling of failures, which tfnb informs with what it knows of each task."""

from __future__ import annotations

import _thread
import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import tensorflow as tf
from tensorflow.python.distribute.coordinator import cluster_coordinator as coordination

_FAILURES = (tf.errors.OpError, coordination.ClosureInputError, coordination.ClosureAbortedError, TypeError)
_DRAIN_TIMEOUT = 5
_EXPLAINED = "_tfnb_explained"
_FAREWELLS = (
    "ClusterCoordinator destructor",
    "Stopping cluster, starting with",
    "Stopping the failure hand",
    "Stopping workers",
    "Stopping queue",
    "Start cancelling remote resource-building",
)


class Watch(Protocol):
    """What is known of the tasks of one coordinator. Workers go by their device names."""

    def fatal_error(self, cause: BaseException | None = None) -> Exception | None:
        """The error to give the user if the cluster has stopped, or a parameter server has failed."""

    def worker_is_lost(self, worker: str, cause: BaseException | None = None) -> bool: ...

    def await_worker(self, worker: str, wanted: Callable[[], bool]) -> None: ...


def supervise(new_watch: Callable[[], Watch]) -> None:
    """TensorFlow tells failures apart by the text of gRPC's errors, which a detached task does not produce,
    and keeps every failed worker waiting until all are back."""
    cluster, handler = coordination.Cluster, coordination.WorkerPreemptionHandler
    init, wait_on_failure, execute_on = cluster.__init__, handler.wait_on_failure, coordination.Closure.execute_on

    def __init__(self: Any, strategy: Any) -> None:
        self._tfnb_watch = new_watch()
        init(self, strategy)

    def checked_execute_on(self: Any, worker: Any) -> None:
        # Soft placement would run the function in the notebook, rather than fail.
        watch = worker._cluster._tfnb_watch
        if watch.fatal_error() or watch.worker_is_lost(worker.device_name):
            raise tf.errors.UnavailableError(None, None, f"{worker.device_name} can't run functions now.")
        execute_on(self, worker)

    @contextlib.contextmanager
    def informed_wait(
        self: Any,
        on_failure_fn: Any = None,
        on_transient_failure_fn: Any = None,
        on_recovery_fn: Any = None,
        worker_device_name: str = "(unknown)",
    ) -> Iterator[None]:
        watch = self._cluster._tfnb_watch
        try:
            yield
        except _FAILURES as error:
            lost = watch.worker_is_lost(worker_device_name, error)
            if fatal := watch.fatal_error(error):
                vars(fatal)[_EXPLAINED] = True
                raise fatal from None
            if not lost or not on_failure_fn:
                with wait_on_failure(self, on_failure_fn, on_transient_failure_fn, on_recovery_fn, worker_device_name):
                    raise
                return
            on_failure_fn(error)
            watch.await_worker(worker_device_name, lambda: self._should_preemption_thread_run)
            if on_recovery_fn:
                on_recovery_fn()

    cluster.__init__, handler.wait_on_failure = __init__, informed_wait
    coordination.Closure.execute_on = checked_execute_on
    for name in ("schedule", "join", "done"):
        setattr(cluster, name, _failing_early(getattr(cluster, name)))
    coordination.ClusterCoordinator.__del__ = _on_a_new_thread(coordination.ClusterCoordinator.__del__)
    tf.get_logger().addFilter(_is_news)


def _is_news(record: logging.LogRecord) -> bool:
    if record.levelno == logging.INFO and str(record.msg).startswith(_FAREWELLS):
        return False  # an old coordinator's, in whichever cell collects garbage
    # TensorFlow logs a failed ps once for each function in the queue, and then raises the same words.
    return not any(isinstance(part, tf.errors.OpError) and _EXPLAINED in vars(part) for part in record.args or ())


def _on_a_new_thread(destructor: Callable[[Any], None]) -> Callable[[Any], None]:
    """It logs and takes locks. Garbage collection on the kernel's output thread would hang every cell on those."""

    def __del__(self: Any) -> None:
        with contextlib.suppress(RuntimeError, AttributeError):  # Python is exiting
            _thread.start_new_thread(destructor, (self,))  # threading.Thread takes locks too

    return __del__


def _failing_early(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def checked(self: Any, *args: Any, **kwargs: Any) -> Any:
        if fatal := self._tfnb_watch.fatal_error():
            # The queue holds an error of its own, which must not surface after the recovery.
            with contextlib.suppress(*_FAILURES):
                self.closure_queue.wait(_DRAIN_TIMEOUT)
            raise fatal
        return method(self, *args, **kwargs)

    return checked
