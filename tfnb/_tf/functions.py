"""Taking a ``tf.function`` apart, so that it can be pickled after it was traced."""

import types
from typing import Any

import tensorflow as tf
from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function
from tensorflow.python.eager.polymorphic_function.tf_method_target import TfMethodTarget
from tensorflow.python.util import tf_export


def reduce_function(value: Any) -> Any:
    """A pickle reduction that leaves the traces behind; NotImplemented for anything but TensorFlow's functions."""
    if type(value) is types.FunctionType:
        return _reduce_api_function(value)
    if type(value) is not Function:
        return NotImplemented
    options = {
        "input_signature": value.input_signature,
        "autograph": value._autograph,
        "jit_compile": value._jit_compile,
        "reduce_retracing": value._reduce_retracing,
    }
    # The body comes as state, so that a function that calls itself finds its wrapper already made.
    return _empty_function, (), (_body(value), options), None, None, _fill_function


def _reduce_api_function(function: types.FunctionType) -> Any:
    """Finds a function by its public name. Its module may hold another under its own, with or without dispatch."""
    if "_tf_api_names" in vars(function):
        name = tf_export.get_canonical_name_for_symbol(function, add_prefix_to_v1_names=True)
        if name and tf_export.get_symbol_from_name(name) is function:
            return tf_export.get_symbol_from_name, (name,)
    return NotImplemented


def _body(function: Any) -> Any:
    """The Python function. That of a method holds its object only by a weak reference, so it is bound afresh."""
    method: Any = getattr(function.python_function, "__wrapped__", None)
    if type(getattr(method, "__self__", None)) is TfMethodTarget:
        return types.MethodType(method.__func__, method.__self__.target)
    return function.python_function


def _empty_function() -> Any:
    return Function.__new__(Function)


def _fill_function(function: Any, state: tuple[Any, dict[str, Any]]) -> None:
    python_function, options = state
    function.__setstate__(tf.function(python_function, **options).__getstate__())
