"""Metrics' results over all replicas, inside a step of all-reduce. There, Keras reads only the replica's own sums."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from . import variables


class MetricTotals:
    """The totals of a model's metrics, as one replica has them during one step."""

    def __init__(self, model: Any) -> None:
        self._variables = [variable for variable in variables.of_metrics(model) if variable.aggregation == "sum"]
        self._totals: list[Any] = []
        self._graph: Any = None  # in which the totals are valid
        self._results: list[Any] = []
        self._is_reading = False

    def forget(self) -> None:
        self._graph = None

    def result(self, compute: Callable[[], Any]) -> Any:
        """Calls a metric's ``result`` on the totals. One collective serves all metrics, until one is updated."""
        if self._is_reading:
            return compute()
        if self._graph is not (graph := tf.compat.v1.get_default_graph()):
            self._totals = all_reduce_packed([tf.convert_to_tensor(variable._value) for variable in self._variables])
            self._graph = graph
        self._is_reading = True
        try:
            with variables.holding(zip(self._variables, self._totals, strict=True)):
                result = compute()
        finally:
            self._is_reading = False
        self._results += tf.nest.flatten(result)
        return result

    def is_result(self, value: Any) -> bool:
        return any(value is result for result in self._results)


def all_reduce_packed(tensors: Sequence[Any]) -> list[Any]:
    """Each small tensor's sum over the replicas, by one collective."""
    if not tensors:
        return []
    total = tf.distribute.get_replica_context().all_reduce("sum", pack(tensors))
    return unpack(total, tensors)


def pack(tensors: Sequence[Any]) -> Any:
    return tf.concat([tf.zeros([0], tf.float64), *(tf.reshape(tf.cast(t, tf.float64), [-1]) for t in tensors)], 0)


def unpack(vector: Any, like: Sequence[Any]) -> list[Any]:
    parts = tf.split(vector, [item.shape.num_elements() for item in like]) if like else []
    return [tf.cast(tf.reshape(part, item.shape), item.dtype) for part, item in zip(parts, like, strict=True)]
