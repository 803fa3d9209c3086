"""Timed additions of a vector to a variable. They need TensorFlow's servers, and nothing else of a task."""

import gc
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from .._errors import Error
from .._util import logfilter

_WARM_UPS = 2
_ENOUGH_SECONDS = 0.1  # quick additions are repeated beyond their rounds, up to this


class Addition:
    """The timed op: ``total += vector``, in int32. The vector counts up, so a lost or misplaced part spoils the sum."""

    def __init__(self, source: str, destination: str) -> None:
        self._source, self._destination = f"{source}/device:CPU:0", f"{destination}/device:CPU:0"
        self._vector, self._total = _variable_on(self._source), _variable_on(self._destination)
        self._length = self._count = 0
        number = tf.TensorSpec([], tf.int32)
        self._fill = _traced(self._fill_graph, number)
        self._add = _traced(self._add_graph)
        self._is_right = _traced(self._check_graph, number)

    def resize(self, length: int) -> None:
        """Refills both variables. A length of 0 frees their memory at once, whoever still holds this object."""
        self._fill(tf.constant(length))
        self._length, self._count = length, 0

    def close(self) -> None:
        # TensorFlow logs that it can't release a function's remote parts, whenever the function is collected.
        with logfilter.diverted():
            vars(self).clear()
            gc.collect()

    def seconds(self, rounds: int, fetch: bool) -> list[float]:
        """The time of each addition. With `fetch`, the sum comes to this process as a NumPy array."""
        times: list[float] = []
        fetched = None
        while len(times) < _WARM_UPS + rounds or sum(times[_WARM_UPS:]) < _ENOUGH_SECONDS:
            fetched = None  # so that two are never held at once
            began = time.perf_counter()
            self._add()
            # Not as the function's result, which TensorFlow would route through the caller and back.
            fetched = self._total.numpy() if fetch else None
            times.append(time.perf_counter() - began)
            self._count += 1
        right = bool(self._is_right(tf.constant(self._count)))
        if fetched is not None:
            right &= np.array_equal(fetched, np.arange(self._length, dtype=np.int32) * np.int32(self._count))
        if not right:
            raise Error(
                f"The sum on {self._destination} is wrong after {self._count} additions of {self._length:,} numbers.",
                "Suspect the memory of the hosts or the network between them, and don't train there until you know.",
            )
        return times[_WARM_UPS:]

    def _fill_graph(self, length: Any) -> None:
        with tf.device(self._source):
            self._vector.assign(tf.range(length), read_value=False)
        with tf.device(self._destination):
            self._total.assign(tf.zeros([length], tf.int32), read_value=False)

    def _add_graph(self) -> None:
        with tf.device(self._destination):
            self._total.assign_add(self._vector, read_value=False)

    def _check_graph(self, count: Any) -> Any:
        with tf.device(self._destination):
            total = self._total.read_value()
            return tf.reduce_all(total == tf.range(tf.size(total)) * count)


def _variable_on(device: str) -> Any:
    with tf.device(device):
        return tf.Variable(tf.zeros([0], tf.int32), shape=[None], trainable=False, name="tfbench")


def _traced(function: Callable[..., Any], *signature: Any) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(*signature)
