"""TensorFlow's runtime: its release, its first initialisation, and the definition of its cluster."""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context, executor
from tensorflow.python.profiler import trace

from .._patches.catalogue import FIRST_INITIALIZATION, SET_SERVER_DEF, UPDATE_SERVER_DEF
from .._util import interrupts, versions

Jobs = Mapping[str, Mapping[int, str]]

_set_server_def = context.Context.set_server_def
_update_server_def = context.Context.update_server_def
# With any other value, tasks drop the variables of a client that stays silent, as a sleeping laptop does.
_KEEP_ALIVE_FOR_EVER = 0
_thread = threading.local()


def is_initialized() -> bool:
    current = context.context_safe()
    return bool(current and current._initialized)


def initialize() -> None:
    context.ensure_initialized()


def has_server() -> bool:
    """Whether this process already belongs to a cluster."""
    current = context.context_safe()
    return bool(current and (current._server_def or current._collective_ops_server_def))


def wrap_first_initialization(wrapper: Callable[[Callable[[], None]], None]) -> None:
    """Calls ``wrapper(initialize)`` when TensorFlow first needs its runtime, in place of ``initialize()``.

    Other threads that need the runtime wait until the wrapper has returned.
    """
    lock, has_begun = threading.RLock(), False

    def ensure_initialized(original: Any, self: Any) -> None:
        nonlocal has_begun
        with interrupts.Deferred(), lock:
            if has_begun:
                original(self)
                return
            has_begun = True
            try:
                wrapper(lambda: original(self))
            except KeyboardInterrupt:
                has_begun = False  # the next op tries again
                raise
            finally:
                if has_begun:
                    layer.remove()

    layer = FIRST_INITIALIZATION.wrap(context.Context, "ensure_initialized", ensure_initialized)


def server_def(jobs: Jobs, job: str, index: int) -> Any:
    return tf.train.ServerDef(
        cluster=tf.train.ClusterSpec({name: dict(tasks) for name, tasks in jobs.items()}).as_cluster_def(),
        job_name=job,
        task_index=index,
        protocol="grpc",
        default_session_config=context.context().config,
    )


def start_client(job: str, address: str) -> None:
    """Starts this process's own server. A second call would make older remote variables segfault."""
    _set_server_def(context.context(), server_def({job: {0: address}}, job, 0), _KEEP_ALIVE_FOR_EVER)


def update_client(jobs: Jobs, job: str) -> None:
    """Makes `jobs` the cluster. Tasks that were in it before keep their variables."""
    _update_server_def(context.context(), server_def(jobs, job, 0), _KEEP_ALIVE_FOR_EVER)
    context._device_parsing_cache.clear()


def can_call(task_device: str) -> bool:
    """Whether a call to that task gets through now. It waits for the answer with the GIL held."""
    try:
        return bool(context.check_alive(task_device))
    except tf.errors.OpError:
        return False


def use_own_executor() -> None:
    """Takes this thread off the shared executor, whose remote ops an update would wait for."""
    current = context.context()
    if not hasattr(_thread, "executor") and not current.is_async():
        current.executor = _thread.executor = executor.new_executor(enable_async=False)


def await_shared_executor() -> None:
    """Waits for other threads' remote ops. An update does so too, but holds a lock that local ops need."""
    with contextlib.suppress(tf.errors.OpError):
        context.context().executor.wait()


def intercept_cluster_changes(on_set: Callable[[Jobs], None], on_update: Callable[[Jobs], None]) -> None:
    """Replaces all calls that define the cluster, except this module's. The hooks get the other jobs asked for."""

    def change(hook: Callable[[Jobs], None], _: Any, self: Any, server_def: Any, keep_alive_secs: int = 0) -> None:
        hook({job.name: dict(job.tasks) for job in server_def.cluster.job if job.name != server_def.job_name})

    SET_SERVER_DEF.wrap(context.Context, "set_server_def", functools.partial(change, on_set))
    UPDATE_SERVER_DEF.wrap(context.Context, "update_server_def", functools.partial(change, on_update))


def release() -> versions.Release:
    return versions.release_of(tf.__version__)[:2]


def may_be_profiled() -> bool:
    """Whether a profiler is recording this process. TensorFlow 2.19 can't tell of one that another process started."""
    return trace.enabled() if callable(trace.enabled) else True


@functools.cache
def warn_once_if_untested() -> None:
    if problem := versions.untested_tensorflow(tf.__version__):
        warnings.warn(f"{problem.cause} {problem.fix}", stacklevel=1)
