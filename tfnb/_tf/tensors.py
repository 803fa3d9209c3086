"""What can be known of a tensor or a variable's handle without fetching it."""

from typing import Any

import tensorflow as tf
from tensorflow.python.framework import ops


def serial_of(tensor: Any) -> int:
    """The tensor's serial number, which unlike its id() is never reused."""
    return tensor._id


def next_serial() -> int:
    return ops.uid()


def size_of(shape: Any, dtype: Any) -> int | None:
    """A tensor's size in bytes; None if that depends on the data."""
    elements = shape.num_elements()
    if elements is None or dtype.base_dtype in (tf.string, tf.variant, tf.resource):
        return None
    return elements * dtype.size


def variable_behind(handle: Any) -> tuple[Any, Any] | None:
    """The shape and dtype of a handle's variable; None for another kind of resource."""
    data = handle._handle_data
    if not data or not data.shape_and_type:
        return None
    return tf.TensorShape(data.shape_and_type[0].shape), tf.as_dtype(data.shape_and_type[0].dtype)


def name_of(handle: Any) -> str:
    """TensorFlow's name for the handle's variable; empty until that is fully made."""
    return vars(handle).get("_name", "").partition(":")[0]


def contents_of(tensor: Any) -> Any:
    """A local tensor as an array, without a copy."""
    return tensor._numpy()
