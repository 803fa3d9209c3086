"""Makes ``float(optimizer.learning_rate)`` work, which callbacks often do. TensorFlow's wrapped variables refuse it."""

from typing import Any

import keras

from .._patches.catalogue import KERAS_NUMBERS
from .conditions import is_repaired


def install() -> None:
    KERAS_NUMBERS.wrap(keras.Variable, "__float__", lambda original, self: _convert(original, self, float))
    KERAS_NUMBERS.wrap(keras.Variable, "__int__", lambda original, self: _convert(original, self, int))


def _convert(original: Any, variable: Any, kind: type) -> Any:
    if variable.ndim or not is_repaired(getattr(variable.value, "_distribute_strategy", None)):
        return original(variable)
    return kind(variable.numpy())
