"""Taking a ``tf.function`` apart, so that it can be pickled after it was traced."""

from typing import Any

import tensorflow as tf
from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function


def reduce_function(value: Any) -> Any:
    """A pickle reduction that leaves the traces behind; NotImplemented for anything but a tf.function."""
    if type(value) is not Function:
        return NotImplemented
    options = {
        "input_signature": value.input_signature,
        "autograph": value._autograph,
        "jit_compile": value._jit_compile,
        "reduce_retracing": value._reduce_retracing,
    }
    # The body comes as state, so that a function that calls itself finds its wrapper already made.
    return _empty_function, (), (value.python_function, options), None, None, _fill_function


def _empty_function() -> Any:
    return Function.__new__(Function)


def _fill_function(function: Any, state: tuple[Any, dict[str, Any]]) -> None:
    python_function, options = state
    function.__setstate__(tf.function(python_function, **options).__getstate__())
