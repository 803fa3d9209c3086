"""Pickles variables and lookup tables as plain copies, with no op that waits for another worker."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python.distribute.ps_values import DistributedTable
from tensorflow.python.distribute.sharded_variable import ShardedVariable
from tensorflow.python.distribute.values import DistributedVariable
from tensorflow.python.ops.resource_variable_ops import ResourceVariable
from tensorflow.python.trackable.data_structures import _DictWrapper, _TupleWrapper

from .sharded import PartitionedVariable


class Part(NamedTuple):
    """The copy of one worker's part of a variable that is combined across workers only when it is read."""

    variable: Any
    workers: int


class Copies:
    """The variables that one unpickling makes, or finds already there, by their keys at the sender."""

    def __init__(self, held: Mapping[str, Any]) -> None:
        self.variables = dict(held)
        self.parts: list[Part] = []
        self._suffix = uuid.uuid4().hex[:8]

    def new_key(self, key: str) -> str:
        """The key by which an optimizer knows the copy. The sender's own could be another variable's here."""
        return key_of(self.variables[key]) if key in self.variables else f"{key}_{self._suffix}"

    def variable(self, key: str, value: Any, options: dict[str, Any], workers: int) -> Any:
        if key not in self.variables:
            with tf.init_scope():
                variable = ResourceVariable(value, **options)
            variable._unique_id = self.new_key(key)
            self.variables[key] = variable
            if workers > 1:
                self.parts.append(Part(variable, workers))
        return self.variables[key]


def key_of(variable: Any) -> str:
    return variable._unique_id


def is_variable(value: Any) -> bool:
    """Whether it is a variable with a value of its own, and not a wrapper of others."""
    if type(value) is PartitionedVariable:  # Keras takes it for one variable, and its copy is one
        return True
    return issubclass(type(value), tf.Variable) and type(value) is not ShardedVariable and not _casts(value)


def describe(variable: Any) -> tuple[str, Any, dict[str, Any], int]:
    """The arguments of `Copies.variable`."""
    if type(variable) is PartitionedVariable:
        first = variable.parts[0]
        options = {"name": first.name.rpartition("/part_")[0], "dtype": first.dtype, "trainable": first.trainable}
        return key_of(variable), variable.numpy(), options, 1
    options = {
        "name": variable.name.rpartition(":")[0],
        "dtype": variable.dtype.base_dtype,
        "shape": variable.shape,
        "trainable": variable.trainable,
        "constraint": variable.constraint,
        "synchronization": variable.synchronization,
        "aggregation": variable.aggregation,
    }
    if not isinstance(variable, DistributedVariable):
        return key_of(variable), variable.numpy(), options, 1
    # Reading the variable itself may start a collective, which the other workers would never join.
    local = variable._values
    if variable.synchronization != tf.VariableSynchronization.ON_READ:
        return key_of(variable), local[0].numpy(), options, 1
    workers = variable.distribute_strategy.num_replicas_in_sync // len(local)
    return key_of(variable), _combined([replica.numpy() for replica in local], variable), options, workers


def combine(copies: Sequence[Copies]) -> list[str]:
    """Gives each part the value of the whole, if every worker sent the same parts. Else returns the parts' names."""
    senders = [copy.parts for copy in copies if copy.parts]
    layouts = {tuple((p.variable.name, str(p.variable.shape), p.workers) for p in parts) for parts in senders}
    if len(layouts) != 1 or any(part.workers != len(senders) for part in senders[0]):
        return list(dict.fromkeys(part.variable.name.rpartition(":")[0] for parts in senders for part in parts))
    for parts in zip(*senders, strict=True):
        whole = _combined([part.variable.numpy() for part in parts], parts[0].variable)
        for part in parts:
            part.variable.assign(whole)
    return []


def _combined(values: list[Any], variable: Any) -> Any:
    if variable.aggregation not in (tf.VariableAggregation.SUM, tf.VariableAggregation.MEAN):
        return values[0]
    function = np.sum if variable.aggregation == tf.VariableAggregation.SUM else np.mean
    return function(values, axis=0).astype(values[0].dtype)


def reduce_resource(value: Any) -> Any:
    """A pickle reduction for a table, or a wrapper of variables or containers; NotImplemented for anything else."""
    kind = type(value)
    if kind in (_DictWrapper, _TupleWrapper):  # their own reductions give a plain dict or tuple
        return _tracked, (value.__wrapped__,)
    if kind is ShardedVariable:
        return ShardedVariable, (list(value.variables), value.name)
    if issubclass(kind, tf.Variable) and _casts(value):
        return _casting, (value._variable,)
    if issubclass(kind, DistributedTable):  # as made under ParameterServerStrategy
        return reduce_resource(value._coordinator_instance)
    if kind is tf.lookup.StaticHashTable:
        if type(value._initializer).__name__ == "NullInitializer":  # of a Keras layer that has no vocabulary yet
            return kind, (value._initializer, value._default_value)
        return _static_table, (*_entries(value), value._default_value)
    if kind is tf.lookup.experimental.MutableHashTable:
        return _mutable_table, (*_entries(value), value._default_value)
    if issubclass(kind, tf.Tensor) and not hasattr(value, "numpy"):
        raise TypeError("it holds a tensor of a graph, which has no value")
    if issubclass(kind, tf.Tensor) and value.dtype in (tf.resource, tf.variant):
        raise TypeError("it holds a dataset, an iterator or another resource that only its own process can use")
    return NotImplemented


def _tracked(container: Any) -> Any:
    return _DictWrapper(container) if isinstance(container, dict) else _TupleWrapper(container)


def _casts(variable: Any) -> bool:
    """Whether it is tf-keras's wrapper for mixed precision."""
    return type(variable).__name__.startswith("AutoCast")


def _casting(variable: Any) -> Any:
    from tf_keras.src.mixed_precision.autocast_variable import create_autocast_variable

    return create_autocast_variable(variable)


def _entries(table: Any) -> tuple[Any, Any]:
    keys, values = table.export()
    order = np.argsort(keys.numpy())  # so that equal tables have equal digests
    return tf.gather(keys, order), tf.gather(values, order)


def _static_table(keys: Any, values: Any, default: Any) -> Any:
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)


def _mutable_table(keys: Any, values: Any, default: Any) -> Any:
    table = tf.lookup.experimental.MutableHashTable(keys.dtype, values.dtype, default)
    table.insert(keys, values)
    return table
