"""Trains Keras variables that a ``variable_partitioner`` has split. To Keras, each stays one variable."""

import contextvars
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.tensorflow.optimizer import TFOptimizer

from .._patches.catalogue import KERAS_PARTITIONS, PARTITIONED_GRADIENTS
from .._tf import strategies
from .._tf.sharded import PartitionedVariable, as_partitioned, whole_of
from . import reports
from .conditions import is_repaired
from .variables import holding

# They update each element by itself, so each ps can update its own part. Others, such as Lamb, need the whole.
_ELEMENTWISE = ("SGD", "Adam", "Adadelta", "Adagrad", "Adamax", "Ftrl", "Lion", "Nadam", "RMSprop")

_slot_of: contextvars.ContextVar[PartitionedVariable | None] = contextvars.ContextVar("slot_of", default=None)
_has_partitions = False


def install() -> None:
    KERAS_PARTITIONS.wrap(keras.Variable, "_initialize", _initialize)


def _install_for_training() -> None:
    global _has_partitions
    if not _has_partitions:
        _has_partitions = True
        PARTITIONED_GRADIENTS.wrap(tf.GradientTape, "gradient", _gradient)
        PARTITIONED_GRADIENTS.wrap(tf.distribute.StrategyExtended, "update", _update_whole)
        KERAS_PARTITIONS.wrap(TFOptimizer, "add_variable_from_reference", _add_slot)
        KERAS_PARTITIONS.wrap(TFOptimizer, "_distributed_tf_update_step", _update)
        KERAS_PARTITIONS.wrap(TFOptimizer, "_apply_weight_decay", _decay)
        KERAS_PARTITIONS.wrap(TFOptimizer, "_var_key", _key)


def _partitioned(variable: Any) -> PartitionedVariable | None:
    value = variable._value if isinstance(variable, keras.Variable) else variable
    return value if isinstance(value, PartitionedVariable) else None


def _initialize(original: Any, variable: Any, value: Any) -> None:
    strategy = tf.distribute.get_strategy()
    if not (strategies.has_parameter_servers(strategy) and is_repaired(strategy)):
        original(variable, value)
    elif (weight := _slot_of.get()) is not None:
        variable._value = weight.another(value, variable.name)
    elif variable.synchronization == "on_read" or not keras.backend.is_float_dtype(variable._dtype):
        with strategies.unpartitioned(strategy):  # a metric's sums, a counter or a seed
            original(variable, value)
    else:
        original(variable, value)
        variable._value = as_partitioned(variable._value)
        if _partitioned(variable) is not None:
            reports.announce()
            _install_for_training()


def _gradient(original: Any, tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any) -> Any:
    flat = tf.nest.flatten(sources)
    wholes = [_partitioned(source) for source in flat]
    if all(whole is None for whole in wholes):
        return original(tape, target, sources, *args, **kwargs)
    parts = [source if whole is None else list(whole.parts) for source, whole in zip(flat, wholes, strict=True)]
    found = zip(wholes, original(tape, target, parts, *args, **kwargs), strict=True)
    return tf.nest.pack_sequence_as(sources, [g if whole is None else whole.join(g) for whole, g in found])


def _add_slot(original: Any, optimizer: Any, reference_variable: Any, *args: Any, **kwargs: Any) -> Any:
    if (weight := _partitioned(reference_variable)) is None:
        return original(optimizer, reference_variable, *args, **kwargs)
    token = _slot_of.set(weight)
    try:
        with tf.init_scope():
            return super(TFOptimizer, optimizer).add_variable_from_reference(reference_variable, *args, **kwargs)
    finally:
        _slot_of.reset(token)


def _update(original: Any, optimizer: Any, distribution: Any, grads_and_vars: Any, learning_rate: Any) -> None:
    author = type(optimizer).update_step
    is_elementwise = any(author is getattr(keras.optimizers, name).update_step for name in _ELEMENTWISE)
    slots = [(slot, whole.parts) for slot in optimizer.variables if (whole := _partitioned(slot)) is not None]
    for gradient, variable in grads_and_vars:
        if not is_elementwise or (whole := _partitioned(variable)) is None:
            original(optimizer, distribution, [(gradient, variable)], learning_rate)
            continue
        for index, pair in enumerate(zip(whole.split(gradient), whole.parts, strict=True)):
            with holding([(slot, parts[index]) for slot, parts in slots if index < len(parts)]):
                original(optimizer, distribution, [pair], learning_rate)


def _update_whole(
    original: Any, extended: Any, var: Any, fn: Any, args: Any = (), kwargs: Any = None, group: bool = True
) -> Any:
    """Runs the update on the worker, since the variable has no one device."""
    if (whole := _partitioned(var)) is None:
        return original(extended, var, fn, args, kwargs, group)
    return fn(whole, *args, **(kwargs or {}))


def _decay(original: Any, optimizer: Any, variables: Any) -> None:
    parts = [[variable] if (whole := _partitioned(variable)) is None else whole.parts for variable in variables]
    original(optimizer, [part for listed in parts for part in listed])


def _key(original: Any, optimizer: Any, variable: Any) -> Any:
    return original(optimizer, whole if isinstance(whole := whole_of(variable), PartitionedVariable) else variable)
