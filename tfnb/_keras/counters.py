"""Makes additions to a Keras variable on a ps atomic. Keras's own lose what other workers add meanwhile."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common.stateless_scope import in_stateless_scope

from .._patches.catalogue import KERAS_ADDITIONS
from . import reports
from .conditions import is_on_a_ps

_SIGNS = {"AddV2": 1, "Add": 1, "BiasAdd": 1, "Sub": -1}


def install() -> None:
    KERAS_ADDITIONS.wrap(keras.Variable, "assign_add", lambda original, self, value: _add(original, self, value, 1))
    KERAS_ADDITIONS.wrap(keras.Variable, "assign_sub", lambda original, self, value: _add(original, self, value, -1))
    KERAS_ADDITIONS.wrap(keras.Variable, "_direct_assign", _assign)


@contextlib.contextmanager
def checking_sums(metric_variables: Sequence[Any]) -> Iterator[None]:
    """Warns if the block, as it is traced, does something to one of those variables other than add to it."""
    sums = {id(variable) for variable in metric_variables if variable.aggregation == "sum"}

    def assign(original: Any, variable: Any, value: Any) -> None:
        if id(variable) in sums and tf.is_symbolic_tensor(value) and _terms_added_to(variable._value, value) is None:
            reports.warn(
                f"The metric's variable {variable.path!r} is assigned a value, but a strategy can only add up what "
                "workers add to it, so the metric may be wrong. Keep sums in it, with assign_add."
            )
        original(variable, value)

    with KERAS_ADDITIONS.scoped(keras.Variable, "_direct_assign", assign, any_thread=True):
        yield


def _add(original: Any, variable: Any, value: Any, sign: int) -> Any:
    if in_stateless_scope() or not is_on_a_ps(variable):
        return original(variable, value)
    _add_atomically(variable, keras.ops.convert_to_tensor(value, variable._dtype), sign)
    return tf.convert_to_tensor(variable._value)


def _assign(original: Any, variable: Any, value: Any) -> None:
    """Takes ``v.assign(v + x)``, which is how most of Keras's metrics count, for an addition."""
    if tf.is_symbolic_tensor(value) and is_on_a_ps(variable) and (terms := _terms_added_to(variable._value, value)):
        for term, sign in terms:
            _add_atomically(variable, term, sign)
    else:
        original(variable, value)


def _add_atomically(variable: Any, term: Any, sign: int) -> None:
    reports.announce()
    target = variable._value
    term = tf.cast(term, target.dtype)
    if term.shape != target.shape:
        term = tf.broadcast_to(term, target.shape)
    (target.assign_add if sign > 0 else target.assign_sub)(term, read_value=False)


def _terms_added_to(variable: Any, value: Any) -> list[tuple[Any, int]] | None:
    """The terms and signs by which `value` differs from a read of the variable; None if it is no such sum."""
    op = value.op
    if op.type == "ReadVariableOp":
        return [] if _is_handle_of(variable, op.inputs[0]) else None
    if op.type in ("Identity", "Cast"):
        return _terms_added_to(variable, op.inputs[0])
    if op.type in _SIGNS:
        first, second = op.inputs
        if (terms := _terms_added_to(variable, first)) is not None:
            return [*terms, (second, _SIGNS[op.type])]
        if _SIGNS[op.type] > 0 and (terms := _terms_added_to(variable, second)) is not None:
            return [*terms, (first, 1)]
    return None


def _is_handle_of(variable: Any, tensor: Any) -> bool:
    handle = getattr(variable, "handle", None)
    while tensor is not handle and tf.is_symbolic_tensor(tensor):
        tensor = next((outer for outer, inner in getattr(tensor.graph, "captures", ()) if inner is tensor), None)
    return tensor is not None and tensor is handle
