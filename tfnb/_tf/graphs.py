"""TF1 programs on a task: the variables that a session touches, and a worker's wait for the chief."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.client.session import BaseSession
from tensorflow.python.eager import context
from tensorflow.python.training.session_manager import SessionManager


def before_session_runs(callback: Callable[[Any, list[Any]], None]) -> None:
    """Calls back with the session, and the ops that a run is about to ask for."""
    original = BaseSession._do_run

    @functools.wraps(original)
    def do_run(self: Any, handle: Any, target_list: Any, fetch_list: Any, *args: Any) -> Any:
        callback(self, [*target_list, *(tensor.op for tensor in fetch_list)])
        return original(self, handle, target_list, fetch_list, *args)

    BaseSession._do_run = do_run


def needed_by(wanted: list[Any]) -> set[Any]:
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
    original = SessionManager.wait_for_session

    @functools.wraps(original)
    def wait_for_session(self: Any, master: str, config: Any = None, max_wait_secs: float | None = None) -> Any:
        report = self._ready_op if self._ready_for_local_init_op is None else self._ready_for_local_init_op
        if report is not None and report.dtype == tf.string:
            with tf.compat.v1.Session(master, self._graph, config) as session:
                seconds = float("inf") if max_wait_secs is None else max_wait_secs
                wait(self._graph, lambda: [name.decode() for name in session.run(report)], seconds)
            # The time is spent: it is either ready now, or overdue.
            max_wait_secs = max_wait_secs and 0
        return original(self, master, config, max_wait_secs)

    SessionManager.wait_for_session = wait_for_session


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
