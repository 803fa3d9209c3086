"""Reads from a traced loss whether it adds up over the batch's rows, or averages."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

_ADDITIONS = ("AddV2", "Add", "AddN", "Sub", "Neg", "Identity", "Cast", "Pack")
_SCALINGS = ("Mul", "RealDiv", "DivNoNan")


def terms(loss: Any) -> set[bool]:
    """For the terms of the loss, whether they are sums over rows: ``{True}``, ``{False}``, or both."""
    return set(_terms(loss)) if tf.is_symbolic_tensor(loss) else {False}


def _terms(tensor: Any) -> Iterator[bool]:
    op = tensor.op
    varying = [operand for operand in op.inputs if tf.get_static_value(operand) is None]
    if tensor.shape.rank and tensor.shape[0] is None:  # a gradient sums over the rows that its target has
        yield True
    elif op.type in (*_ADDITIONS, "Sum") or (op.type in _SCALINGS and len(varying) == 1):
        for operand in op.inputs[:1] if op.type == "Sum" else varying:
            yield from _terms(operand)
    elif op.type != "Const":
        yield False
