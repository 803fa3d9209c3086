"""TF1 sessions: their calls to a master, the variables that they touch, the wait for the chief, and traced runs."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.client.session import BaseSession
from tensorflow.python.eager import context
from tensorflow.python.training.session_manager import SessionManager

from .._patches.catalogue import MASTER_ADDRESS, MASTER_CALLS, SESSION_RUNS, SHARED_VARIABLES
from .errors import is_swallowed_interrupt
from .tensors import size_of

_DEVICE = re.compile(r"/job:.*/device:\w+:\d+")


def wrap_master_calls(
    scope: Callable[[str], AbstractContextManager[None]], master_is_gone: Callable[[str], bool]
) -> None:
    """Runs each call under ``scope(target)``. Closing a session whose master is gone does nothing."""

    def call(original: Any, self: Any, *args: Any) -> Any:
        try:
            with scope(_target_of(self)):
                return original(self, *args)
        except RuntimeError as error:
            if is_swallowed_interrupt(error):
                raise KeyboardInterrupt from None
            raise

    def close(original: Any, self: Any) -> None:
        # __del__ closes even a session whose constructor failed.
        if getattr(self, "_closed", True) or master_is_gone(_target_of(self)):
            self._closed = True
        else:
            call(original, self)

    MASTER_CALLS.wrap(BaseSession, "_do_call", call)
    MASTER_CALLS.wrap(BaseSession, "list_devices", call)
    MASTER_CALLS.wrap(BaseSession, "close", close)


def _target_of(session: Any) -> str:
    target = getattr(session, "_target", None) or b""
    return target.decode() if isinstance(target, bytes) else target


def reroute_masters(route: Callable[[str], str]) -> None:
    """Makes a new session connect to ``route(target)``. It still shows its target as it was given."""

    def init(original: Any, self: Any, target: Any = "", *args: Any, **kwargs: Any) -> None:
        given = target.decode() if isinstance(target, bytes) else target
        routed = route(given) if isinstance(given, str) else given
        original(self, target if routed == given else routed, *args, **kwargs)
        if routed != given:
            self._target = given.encode()

    MASTER_ADDRESS.wrap(BaseSession, "__init__", init)


def before_session_runs(callback: Callable[[Any, list[Any]], None]) -> None:
    """Calls back with the session, and the ops that a run is about to ask for."""

    def do_run(original: Any, self: Any, handle: Any, target_list: Any, fetch_list: Any, *args: Any) -> Any:
        callback(self, [*target_list, *(tensor.op for tensor in fetch_list)])
        return original(self, handle, target_list, fetch_list, *args)

    SHARED_VARIABLES.wrap(BaseSession, "_do_run", do_run)


def needed_by(wanted: list[Any]) -> set[Any]:
    """The ops in `wanted`, and all that they depend on."""
    needed, todo = set(), list(wanted)
    while todo:
        # Asking whether a variable is initialised does not use its value.
        if (op := todo.pop()) not in needed and op.type not in ("VarIsInitializedOp", "IsVariableInitialized"):
            needed.add(op)
            todo += [*op.control_inputs, *(tensor.op for tensor in op.inputs)]
    return needed


def before_waiting_for_the_chief(wait: Callable[[Any, Callable[[], list[str]], float], None]) -> None:
    """Calls ``wait(graph, uninitialized_names, seconds)`` ahead of TensorFlow's own wait, which polls every
    30 seconds and says nothing."""

    def wait_for_session(
        original: Any, self: Any, master: str, config: Any = None, max_wait_secs: float | None = None
    ) -> Any:
        report = self._ready_op if self._ready_for_local_init_op is None else self._ready_for_local_init_op
        if report is not None and report.dtype == tf.string:
            with tf.compat.v1.Session(master, self._graph, config) as session:
                seconds = float("inf") if max_wait_secs is None else max_wait_secs
                wait(self._graph, lambda: [name.decode() for name in session.run(report)], seconds)
            # The time is spent: it is either ready now, or overdue.
            max_wait_secs = max_wait_secs and 0
        return original(self, master, config, max_wait_secs)

    SHARED_VARIABLES.wrap(SessionManager, "wait_for_session", wait_for_session)


@contextlib.contextmanager
def v2_behavior_restored() -> Iterator[None]:
    """Undoes a ``disable_v2_behavior()`` in the block, which TensorFlow allows only at program start."""
    was_eager = context.default_execution_mode == context.EAGER_MODE
    try:
        yield
    finally:
        if was_eager and context.default_execution_mode != context.EAGER_MODE:
            context.default_execution_mode = context.EAGER_MODE
            context.context()._thread_local_data.is_eager = True
            tf.compat.v1.enable_v2_behavior()


@dataclass(frozen=True)
class SessionRun:
    """One call of ``Session.run``, with its partitions and its trace."""

    graph: Any
    key: tuple[Any, ...]  # equal for runs that TensorFlow partitions alike
    client_values: dict[str, Any]  # by tensor, fed or fetched
    trace: Any  # its RunMetadata, which has the partitions

    @functools.cached_property
    def executions(self) -> dict[str, list[dict[int, int | None]]]:
        """By node: each time it ran, the bytes of its outputs."""
        executions: dict[str, list[dict[int, int | None]]] = {}
        for device in self.trace.step_stats.dev_stats:
            # The profiler's own records come under other names, such as /host:CPU.
            for stats in device.node_stats if _DEVICE.fullmatch(device.device) else ():
                tensors = ((output.slot, output.tensor_description) for output in stats.output)
                sizes = {slot: size_of(tf.TensorShape(t.shape), tf.as_dtype(t.dtype)) for slot, t in tensors if t.dtype}
                executions.setdefault(stats.node_name, []).append(sizes)
        return executions


def watch_runs(
    ran: Callable[[SessionRun], None], failed: Callable[[Exception, Any], None]
) -> AbstractContextManager[None]:
    """Calls `ran` after each of this thread's runs, or `failed` with the error and the graph of one that raised."""

    def do_run(
        original: Any, session: Any, handle: Any, targets: Any, fetches: Any, feeds: Any, options: Any, metadata: Any
    ) -> Any:
        if handle is not None:  # partial_run takes no options
            return original(session, handle, targets, fetches, feeds, options, metadata)
        with contextlib.ExitStack() as stack:
            options = _buffer(stack, _with_tracing(options, is_remote=bool(session.sess_str)))
            metadata = metadata or _buffer(stack, b"")
            try:
                results = original(session, handle, targets, fetches, feeds, options, metadata)
            except tf.errors.OpError as error:
                failed(error, session.graph)
                raise
            trace = tf.compat.v1.RunMetadata.FromString(pywrap_tf_session.TF_GetBuffer(metadata))
        values = {tensor.deref().name: value for tensor, value in feeds.items()}
        values |= {tensor.name: value for tensor, value in zip(fetches, results, strict=True)}
        key = (session, len(feeds), *values, *(op.name for op in targets))
        ran(SessionRun(session.graph, key, values, trace))
        return results

    return SESSION_RUNS.scoped(BaseSession, "_do_run", do_run)


def _with_tracing(buffer: Any, is_remote: bool) -> bytes:
    options = tf.compat.v1.RunOptions.FromString(pywrap_tf_session.TF_GetBuffer(buffer) if buffer else b"")
    # Tasks report nothing below the full level, which also starts their profilers.
    options.trace_level = max(options.trace_level, options.FULL_TRACE if is_remote else options.SOFTWARE_TRACE)
    options.output_partition_graphs = True
    return options.SerializeToString()


def _buffer(stack: contextlib.ExitStack, content: bytes) -> Any:
    buffer = pywrap_tf_session.TF_NewBufferFromString(content) if content else pywrap_tf_session.TF_NewBuffer()
    stack.callback(pywrap_tf_session.TF_DeleteBuffer, buffer)
    return buffer
