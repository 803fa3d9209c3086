"""Where the variables made in a device scope go, and where a Keras layer's were meant to go."""

import contextlib
import functools
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from .._client.client import client
from .._launch.tasks import TaskInstance
from .._spec.names import device_of, task_of
from .._tf import devices, keras, resources, strategies, tensors
from .inventory import bytes_by_task

_turns: weakref.WeakKeyDictionary[TaskInstance, int] = weakref.WeakKeyDictionary()
_layer_devices: dict[int, tuple[weakref.ref[Any], tuple[str, ...]]] = {}
_spread_handles: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # by id
_thread = threading.local()


def _targets() -> tuple[str, ...]:
    """The devices over which this thread now spreads variables."""
    return getattr(_thread, "targets", ())


@contextlib.contextmanager
def spread(tasks: list[str], balance: str) -> Iterator[None]:
    """Spreads new variables over the tasks, unless an inner ``tf.device`` names another task. Updates follow them.

    ``replica_device_setter`` does this for graphs, and refuses to do it eagerly.
    """
    around = task_of(devices.requested())
    _place_updates()

    def create(next_creator: Callable[..., Any], **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with tf.init_scope():
            requested = devices.requested()
        if task_of(requested) != around or getattr(_thread, "choosing", False) or kwargs.get("colocate_with"):
            return next_creator(**kwargs)
        weight = keras.maker_of_variable().slot_of
        device = weight.device if weight is not None else f"{device_of(_choose(tasks, balance))}/device:CPU:0"
        _thread.choosing = True  # an outer scope of this kind is called next
        try:
            with tf.device(device):
                variable = next_creator(**kwargs)
        finally:
            _thread.choosing = False
        _spread_handles.update({id(handle): handle for handle in resources.handles_in(variable)})
        return variable

    before, _thread.targets = _targets(), tuple(map(device_of, tasks))
    try:
        with tf.variable_creator_scope(create):
            yield
    finally:
        _thread.targets = before


@functools.cache
def _place_updates() -> None:
    def is_covered(weight: Any) -> bool:
        if (handle := resources.handle_of(weight)) is None:
            return False
        return id(handle) in _spread_handles or task_of(handle.device) in map(task_of, _targets())

    strategies.update_beside_weights(is_covered)


def _choose(tasks: list[str], balance: str) -> str:
    with tf.init_scope():
        graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
    if graph:
        loads: Counter[str] = Counter()
        for variable in graph.get_collection(tf.compat.v1.GraphKeys.GLOBAL_VARIABLES):
            nbytes = tensors.size_of(variable.shape, variable.dtype) or 1
            loads[task_of(variable.device)] += nbytes if balance == "size" else 1
        return min(tasks, key=loads.__getitem__)
    if balance == "size":
        return min(tasks, key=bytes_by_task().__getitem__)
    # Whichever has waited longest, so that the turn carries on from cell to cell.
    task = min(tasks, key=lambda name: _turns.get(client.latest[name], 0))
    _turns[client.latest[task]] = max(_turns.values(), default=0) + 1
    return task


def watch_layers() -> contextlib.AbstractContextManager[None]:
    """Notes the devices under which each Keras layer is constructed. Its weights land where it is built."""

    def note(layer: Any) -> None:
        key = id(layer)
        if key not in _layer_devices and (wanted := _targets() or tuple(filter(None, [devices.requested()]))):
            _layer_devices[key] = weakref.ref(layer, lambda _: _layer_devices.pop(key, None)), wanted

    return keras.watch_constructors(note)


def devices_meant_for(layer: Any) -> tuple[str, ...]:
    """Where a layer's variables would have gone, had its constructor made them. Empty if that was not seen."""
    return _layer_devices.get(id(layer), (None, ()))[1]
