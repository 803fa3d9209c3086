"""Chooses how a pickler takes each of TensorFlow's and Keras's objects apart."""

from collections.abc import Callable
from typing import Any

from . import variable_copies
from .functions import reduce_function
from .keras_copies import KerasReducer


class Reducer:
    """The reductions of one pickler. `reduce_variable` gets the arguments of `variable_copies.Copies.variable`."""

    def __init__(self, reduce_variable: Callable[..., Any], for_digest: bool = False) -> None:
        self.keras = KerasReducer(for_digest)
        self._reduce_variable = reduce_variable

    def reduce(self, value: Any) -> Any:
        if variable_copies.is_variable(value):
            return self._reduce_variable(*variable_copies.describe(value))
        for reduce in (reduce_function, variable_copies.reduce_resource, self.keras.reduce):
            if (reduction := reduce(value)) is not NotImplemented:
                return reduction
        return NotImplemented
