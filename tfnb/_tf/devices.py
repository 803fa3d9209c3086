"""The device scope in force, and the devices that there are."""

import contextlib
import functools
from collections.abc import Iterator

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import ops


def requested() -> str:
    """The device that the open scopes ask for, eagerly or in a graph; empty if none does."""
    if tf.executing_eagerly():
        return context.context().device_name
    spec = tf.DeviceSpec()
    for scope in reversed(list(ops.get_default_graph()._device_function_stack.peek_objs())):
        if scope.function is None:  # tf.device(None)
            spec = tf.DeviceSpec()
        elif isinstance(scope._device_name_or_function, str):
            spec = spec.make_merged_spec(tf.DeviceSpec.from_string(scope._device_name_or_function))
    return spec.to_string()


@functools.lru_cache(maxsize=1024)
def merged(outer: str, inner: str) -> str:
    """The device that two nested scopes ask for together."""
    if not (outer and inner):
        return outer or inner
    return tf.DeviceSpec.from_string(outer).make_merged_spec(tf.DeviceSpec.from_string(inner)).to_string()


@functools.lru_cache(maxsize=4096)
def satisfies(device: str, request: str) -> bool:
    """Whether a device has every part that the request names."""
    have, want = tf.DeviceSpec.from_string(device), tf.DeviceSpec.from_string(request)
    parts = ("job", "task", "device_type", "device_index")
    return all(getattr(want, part) in (None, getattr(have, part)) for part in parts)


def existing() -> list[str]:
    """The full names of all devices, with this process's first."""
    current = context.context()
    current.ensure_initialized()
    return list(current.devices())


def resolve(request: str) -> str:
    """The device that a request leads to, for an op or a call that has no tensor to show it."""
    task = request.partition("/device:")[0]
    return next(device for wish in (request, task, "") for device in existing() if satisfies(device, wish))


@contextlib.contextmanager
def strict() -> Iterator[None]:
    """Turns soft placement off. The public getter can't tell "on" from "never set", which graphs treat as off."""
    current = context.context()
    before, effective = current._soft_device_placement, current.soft_device_placement
    current.soft_device_placement = False
    try:
        yield
    finally:
        current.soft_device_placement = effective if before is not None else True
        current._soft_device_placement = before
