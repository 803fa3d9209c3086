"""Watching what one thread executes eagerly."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.distribute.coordinator import cluster_coordinator
from tensorflow.python.eager import context, core
from tensorflow.python.eager.polymorphic_function.atomic_function import AtomicFunction
from tensorflow.python.framework import constant_op, op_callbacks, ops

from .._patches.catalogue import FAST_PATH, FUNCTION_CALLS, SCHEDULED_FUNCTIONS, TRANSFERS
from .resources import is_eager_tensor

_HIDDEN_BY_FAST_PATH = (tf.Variable, np.ndarray, list, tuple)
_SHORT_LIST = 16


class Listener(Protocol):
    """The receiver of the events that `watch` sees."""

    def ran(self, op_type: str, scope: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> None: ...
    def converted(self, value: Any, tensor: Any) -> None: ...
    def copied(self, tensor: Any, copy: Any) -> None: ...
    def fetched(self, tensor: Any, array: Any) -> None: ...
    def called(self, function: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None: ...
    def call_failed(self, error: Exception, function: Any) -> None: ...
    def called_elsewhere(self) -> None: ...
    def scheduled(self) -> None: ...
    def callback_failed(self, error: Exception) -> None: ...  # one of the methods above raised


@contextlib.contextmanager
def watch(listener: Listener) -> Iterator[None]:
    """Tells the listener of each event after it happened. What the listener itself runs is not reported."""
    hooks = _Hooks(listener)
    with (
        FAST_PATH.scoped(pywrap_tfe, "TFE_Py_FastPathExecute", hooks.fast_path),
        TRANSFERS.scoped(constant_op, "convert_to_eager_tensor", hooks.convert),
        TRANSFERS.scoped(ops._EagerTensorBase, "_copy_nograd", hooks.copy),
        TRANSFERS.scoped(ops._EagerTensorBase, "_numpy", hooks.fetch),
        FUNCTION_CALLS.scoped(AtomicFunction, "call_flat", hooks.call, any_thread=True),
        SCHEDULED_FUNCTIONS.scoped(cluster_coordinator.Cluster, "schedule", hooks.schedule),
    ):
        # Outside eager mode, TensorFlow would route only the fast path's ops to the callback.
        with context.eager_mode():
            op_callbacks.add_op_callback(hooks.op)
        try:
            yield
        finally:
            with context.eager_mode():
                op_callbacks.remove_op_callback(hooks.op)


class _Hooks:
    """The hooks of one `watch` block, which turn TensorFlow's calls into a listener's events."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._thread = threading.get_ident()
        self._notifying = False
        self._functions: set[str] = set()

    def _notify(self, event: Callable[..., None], *details: Any) -> None:
        if not self._notifying:
            self._notifying = True
            try:
                event(*details)
            except Exception as error:  # watching must not change how the user's code ends
                self._listener.callback_failed(error)
            finally:
                self._notifying = False

    def op(self, op_type: str, inputs: Any, _: Any, outputs: Any, op_name: Any = None, graph: Any = None) -> None:
        op_type = tf.compat.as_str(op_type)  # bytes, off the fast path
        if graph is None and op_type not in self._functions:
            tensors = [tensor for tensor in inputs if is_eager_tensor(tensor)]
            self._notify(self._listener.ran, op_type, context.context().scope_name, tensors, outputs or ())

    def fast_path(self, original: Any, *args: Any) -> Any:
        # It reads variables and uploads arrays with no callback. Every op has a slow path that does the same.
        for arg in args:
            items = arg if type(arg) in (list, tuple) else (arg,)
            if len(items) > _SHORT_LIST or any(isinstance(item, _HIDDEN_BY_FAST_PATH) for item in items):
                raise core._FallbackException
        return original(*args)

    def convert(self, original: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        tensor = original(value, *args, **kwargs)
        if tensor is not value:
            self._notify(self._listener.converted, value, tensor)
        return tensor

    def copy(self, original: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        copy = original(tensor, *args, **kwargs)
        self._notify(self._listener.copied, tensor, copy)
        return copy

    def fetch(self, original: Any, tensor: Any) -> Any:
        array = original(tensor)
        self._notify(self._listener.fetched, tensor, array)
        return array

    def call(self, original: Any, function: Any, *inputs: Any) -> Any:
        if not tf.executing_eagerly():
            return original(function, *inputs)
        if threading.get_ident() != self._thread:
            self._listener.called_elsewhere()
            return original(function, *inputs)
        self._functions.add(function.name.decode())
        try:
            outputs = original(function, *inputs)
        except tf.errors.OpError as error:
            self._notify(self._listener.call_failed, error, function)
            raise
        self._notify(self._listener.called, function, inputs, outputs or ())
        return outputs

    def schedule(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        self._notify(self._listener.scheduled)
        return original(*args, **kwargs)
