"""ClusterCoordinator's handling of failures, which tfnb informs with what it knows of each task."""

import _thread
import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import tensorflow as tf
from tensorflow.python.distribute.coordinator import cluster_coordinator as coordination

from .._patches.catalogue import COORDINATOR_DESTRUCTOR, COORDINATOR_FAILURES, COORDINATOR_LOG
from .._util.hints import EXHAUSTED_DATASET
from .errors import append_to_message

_FAILURES = (tf.errors.OpError, coordination.ClosureInputError, coordination.ClosureAbortedError, TypeError)
_DRAIN_TIMEOUT = 5
_EXPLAINED = "_tfnb_explained"
_ONLY_REPLICA = "then broadcast to ('/replica:0/device:CPU:0',)"
_SHUTDOWN_MESSAGES = (
    "ClusterCoordinator destructor",
    "Stopping cluster, starting with",
    "Stopping the failure hand",
    "Stopping workers",
    "Stopping queue",
    "Start cancelling remote resource-building",
)


class TaskMonitor(Protocol):
    """A source of facts about the tasks of one coordinator. Workers go by their device names."""

    def fatal_error(self, cause: BaseException | None = None) -> Exception | None:
        """The error to give the user if the cluster has stopped, or a parameter server has failed."""

    def worker_is_lost(self, worker: str, cause: BaseException | None = None) -> bool: ...

    def await_worker(self, worker: str, wanted: Callable[[], bool]) -> None: ...


def supervise(new_monitor: Callable[[], TaskMonitor]) -> None:
    """Makes each new coordinator ask a monitor of its own which task has failed.

    TensorFlow tells failures apart by the text of gRPC's errors, which a detached task does not produce,
    and keeps every failed worker waiting until all are back.
    """

    def init(original: Any, self: Any, strategy: Any) -> None:
        self._tfnb_monitor = new_monitor()
        original(self, strategy)

    COORDINATOR_FAILURES.wrap(coordination.Cluster, "__init__", init)
    COORDINATOR_FAILURES.wrap(coordination.WorkerPreemptionHandler, "wait_on_failure", _wait_on_failure)
    COORDINATOR_FAILURES.wrap(coordination.Closure, "execute_on", _execute_on)
    for name in ("schedule", "join", "done"):
        COORDINATOR_FAILURES.wrap(coordination.Cluster, name, _fail_early)
    COORDINATOR_DESTRUCTOR.wrap(coordination.ClusterCoordinator, "__del__", _delete_on_a_new_thread)
    log = tf.get_logger()
    COORDINATOR_LOG.apply(
        "tensorflow.get_logger().filters", lambda: log.addFilter(_should_log), lambda: log.removeFilter(_should_log)
    )


def _execute_on(original: Any, self: Any, worker: Any) -> None:
    # Soft placement would run the function in the notebook, rather than fail.
    monitor = worker._cluster._tfnb_monitor
    if monitor.fatal_error() or monitor.worker_is_lost(worker.device_name):
        raise tf.errors.UnavailableError(None, None, f"{worker.device_name} can't run functions now.")
    try:
        original(self, worker)
    except tf.errors.OutOfRangeError as error:
        if "End of sequence" in error.message:
            append_to_message(error, f"tfnb: {EXHAUSTED_DATASET}")
        raise


@contextlib.contextmanager
def _wait_on_failure(
    original: Any,
    self: Any,
    on_failure_fn: Any = None,
    on_transient_failure_fn: Any = None,
    on_recovery_fn: Any = None,
    worker_device_name: str = "(unknown)",
) -> Iterator[None]:
    monitor = self._cluster._tfnb_monitor
    try:
        yield
    except _FAILURES as error:
        lost = monitor.worker_is_lost(worker_device_name, error)
        if fatal := monitor.fatal_error(error):
            vars(fatal)[_EXPLAINED] = True
            raise fatal from None
        if not lost or not on_failure_fn:
            with original(self, on_failure_fn, on_transient_failure_fn, on_recovery_fn, worker_device_name):
                raise
            return
        on_failure_fn(error)
        monitor.await_worker(worker_device_name, lambda: self._should_preemption_thread_run)
        if on_recovery_fn:
            on_recovery_fn()


def _fail_early(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
    if fatal := self._tfnb_monitor.fatal_error():
        # The queue holds an error of its own, which must not surface after the recovery.
        with contextlib.suppress(*_FAILURES):
            self.closure_queue.wait(_DRAIN_TIMEOUT)
        raise fatal
    return original(self, *args, **kwargs)


def _delete_on_a_new_thread(original: Any, self: Any) -> None:
    # The destructor logs and takes locks. Garbage collection on the kernel's output thread would hang every cell.
    with contextlib.suppress(RuntimeError, AttributeError):  # Python is exiting
        _thread.start_new_thread(original, (self,))  # threading.Thread takes locks too


def _should_log(record: logging.LogRecord) -> bool:
    if record.levelno == logging.INFO and str(record.msg).startswith(_SHUTDOWN_MESSAGES):
        return False  # an old coordinator's, in whichever cell collects garbage
    if record.levelno == logging.INFO and _ONLY_REPLICA in str(record.msg):
        return False  # one line for each weight, in the midst of fit's progress bar
    # TensorFlow logs a failed ps once for each function in the queue, and then raises the same words.
    return not any(isinstance(part, tf.errors.OpError) and _EXPLAINED in vars(part) for part in record.args or ())
