"""Watching what one thread executes eagerly, and what it has a coordinator execute."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.distribute.coordinator import cluster_coordinator
from tensorflow.python.eager import context, core
from tensorflow.python.eager.polymorphic_function.atomic_function import AtomicFunction
from tensorflow.python.framework import constant_op, op_callbacks, ops
from tensorflow.python.ops import collective_ops

from .._patches.catalogue import EAGER_COLLECTIVES, FAST_PATH, FUNCTION_CALLS, SCHEDULED_FUNCTIONS, TRANSFERS
from .resources import is_eager_tensor

_HIDDEN_BY_FAST_PATH = (tf.Variable, np.ndarray, list, tuple)
_SHORT_LIST = 16

_thread = threading.local()


class Listener(Protocol):
    """The receiver of the events that `watch` sees."""

    def ran(
        self, op_type: str, scope: str, inputs: Sequence[Any], outputs: Sequence[Any], attributes: Sequence[Any]
    ) -> None: ...
    def converted(self, value: Any, tensor: Any) -> None: ...
    def copied(self, tensor: Any, copy: Any) -> None: ...
    def fetched(self, tensor: Any, array: Any) -> None: ...
    def calling(self, function: Any) -> None: ...
    def called(self, function: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None: ...
    def call_failed(self, error: BaseException, function: Any) -> None: ...
    def called_elsewhere(self) -> None: ...
    def scheduled(self) -> object: ...  # its result is given to `running`, on the coordinator's thread
    def running(self, scheduled: object) -> contextlib.AbstractContextManager[None]: ...
    def callback_failed(self, error: Exception) -> None: ...  # one of the methods above raised


@contextlib.contextmanager
def watch(listener: Listener) -> Iterator[None]:
    """Tells the listener of each event after it happened. What a listener itself runs is not reported."""
    hooks = _Hooks(listener)
    with (
        FAST_PATH.scoped(pywrap_tfe, "TFE_Py_FastPathExecute", hooks.fast_path, any_thread=True),
        TRANSFERS.scoped(constant_op, "convert_to_eager_tensor", hooks.convert, any_thread=True),
        TRANSFERS.scoped(ops._EagerTensorBase, "_copy_nograd", hooks.copy, any_thread=True),
        TRANSFERS.scoped(ops._EagerTensorBase, "_numpy", hooks.fetch, any_thread=True),
        FUNCTION_CALLS.scoped(AtomicFunction, "call_flat", hooks.call, any_thread=True),
        SCHEDULED_FUNCTIONS.scoped(cluster_coordinator.Closure, "__init__", hooks.schedule),
        SCHEDULED_FUNCTIONS.scoped(cluster_coordinator.Closure, "execute_on", hooks.execute, any_thread=True),
        EAGER_COLLECTIVES.scoped(collective_ops, "all_reduce_v2", hooks.collective, any_thread=True),
        EAGER_COLLECTIVES.scoped(collective_ops, "all_gather_v2", hooks.collective, any_thread=True),
        contextlib.closing(hooks),
        hooks.on_this_thread(),
    ):
        yield


def watch_calls(called: Callable[[Any, Sequence[Any]], None]) -> contextlib.AbstractContextManager[None]:
    """Calls back with each function that any thread calls eagerly, and its inputs."""

    def call(original: Any, function: Any, *inputs: Any) -> Any:
        if tf.executing_eagerly():
            called(function, inputs)
        return original(function, *inputs)

    return FUNCTION_CALLS.scoped(AtomicFunction, "call_flat", call, any_thread=True)


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """Keeps what this thread runs in the block from every listener."""
    before, _thread.is_unwatched = _is_unwatched(), True
    try:
        yield
    finally:
        _thread.is_unwatched = before


def _is_unwatched() -> bool:
    return getattr(_thread, "is_unwatched", False)


def definition_bytes(names: Collection[str]) -> int:
    """The size of those functions' definitions, which the runtime sends to every task."""
    nbytes = 0
    for name in names:
        with contextlib.suppress(tf.errors.NotFoundError):  # collected meanwhile
            nbytes += context.context().get_function_def(name).ByteSize()
    return nbytes


def function_names() -> set[str]:
    current = context.context()
    return current.list_function_names() if current._initialized else set()


class _Hooks:
    """The hooks of one `watch` block, which turn TensorFlow's calls into a listener's events."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._threads: set[int] = set()
        self._lock = threading.RLock()  # a listener gets one event at a time
        self._is_closed = False
        self._functions: set[str] = set()
        self._closures: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()

    @contextlib.contextmanager
    def on_this_thread(self) -> Iterator[None]:
        # Outside eager mode, TensorFlow would route only the fast path's ops to the callback.
        with context.eager_mode():
            op_callbacks.add_op_callback(self.op)
        self._threads.add(threading.get_ident())
        try:
            yield
        finally:
            self._threads.discard(threading.get_ident())
            with context.eager_mode():
                op_callbacks.remove_op_callback(self.op)

    def close(self) -> None:
        """Drops the events of a coordinator's calls that outlast the block."""
        with self._lock:
            self._is_closed = True

    def _is_watched(self) -> bool:
        return threading.get_ident() in self._threads

    def _notify(self, event: Callable[..., Any], *details: Any) -> Any:
        if _is_unwatched():
            return None
        with unwatched(), self._lock:
            try:
                return None if self._is_closed else event(*details)
            except Exception as error:  # watching must not change how the user's code ends
                return self._listener.callback_failed(error)

    def op(
        self, op_type: str, inputs: Any, attributes: Any, outputs: Any, op_name: Any = None, graph: Any = None
    ) -> None:
        op_type = tf.compat.as_str(op_type)  # bytes, off the fast path
        if graph is None and op_type not in self._functions:
            tensors = [tensor for tensor in inputs if is_eager_tensor(tensor)]
            scope = context.context().scope_name
            self._notify(self._listener.ran, op_type, scope, tensors, outputs or (), attributes or ())

    def fast_path(self, original: Any, *args: Any) -> Any:
        # It reads variables and uploads arrays with no callback. Every op has a slow path that does the same.
        for arg in args if self._is_watched() else ():
            items = arg if type(arg) in (list, tuple) else (arg,)
            if len(items) > _SHORT_LIST or any(isinstance(item, _HIDDEN_BY_FAST_PATH) for item in items):
                raise core._FallbackException
        return original(*args)

    def convert(self, original: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        tensor = original(value, *args, **kwargs)
        if tensor is not value and self._is_watched():
            self._notify(self._listener.converted, value, tensor)
        return tensor

    def copy(self, original: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        copy = original(tensor, *args, **kwargs)
        if self._is_watched():
            self._notify(self._listener.copied, tensor, copy)
        return copy

    def fetch(self, original: Any, tensor: Any) -> Any:
        array = original(tensor)
        if self._is_watched():
            self._notify(self._listener.fetched, tensor, array)
        return array

    def call(self, original: Any, function: Any, *inputs: Any) -> Any:
        if not tf.executing_eagerly():
            return original(function, *inputs)
        if not self._is_watched():
            self._notify(self._listener.called_elsewhere)
            return original(function, *inputs)
        self._functions.add(function.name.decode())
        self._notify(self._listener.calling, function)
        try:
            outputs = original(function, *inputs)
        except BaseException as error:
            self._notify(self._listener.call_failed, error, function)
            raise
        self._notify(self._listener.called, function, inputs, outputs or ())
        return outputs

    def collective(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        is_unseen = tf.executing_eagerly() and self.op not in context.context().op_callbacks
        with self.on_this_thread() if is_unseen else contextlib.nullcontext():
            return original(*args, **kwargs)

    def schedule(self, original: Any, closure: Any, *args: Any, **kwargs: Any) -> None:
        original(closure, *args, **kwargs)
        self._closures[closure] = self._notify(self._listener.scheduled)

    def execute(self, original: Any, closure: Any, worker: Any) -> None:
        with self._listener.running(self._closures.get(closure)), self.on_this_thread():
            original(closure, worker)
