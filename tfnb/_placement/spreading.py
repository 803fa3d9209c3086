"""New variables spread over tasks: what ``replica_device_setter`` does for graphs, and refuses to do eagerly."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from .._client.client import client
from .._launch.instance import Incarnation
from .._spec.names import device_of, task_of
from .._tf import devices, keras, tensors
from .inventory import bytes_by_task

_turns: weakref.WeakKeyDictionary[Incarnation, int] = weakref.WeakKeyDictionary()
_thread = threading.local()


def targets() -> tuple[str, ...]:
    """The devices over which this thread now spreads variables."""
    return getattr(_thread, "targets", ())


@contextlib.contextmanager
def spread(tasks: list[str], balance: str) -> Iterator[None]:
    """An inner ``tf.device`` that names another task overrules it."""
    around = task_of(devices.requested())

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
                return next_creator(**kwargs)
        finally:
            _thread.choosing = False

    before, _thread.targets = targets(), tuple(map(device_of, tasks))
    try:
        with tf.variable_creator_scope(create):
            yield
    finally:
        _thread.targets = before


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
