"""Looking inside the objects that hold variables, without running any of their code."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tensorflow.python.distribute.ps_values import AggregatingVariable, CachingVariable
from tensorflow.python.distribute.sharded_variable import ShardedVariableMixin
from tensorflow.python.distribute.values import DistributedVariable
from tensorflow.python.trackable.base import Trackable
from tensorflow.python.trackable.data_structures import List, _DictWrapper, _TupleWrapper


def is_trackable(value: object) -> bool:
    return issubclass(type(value), Trackable)


def parts_of(value: Any) -> Iterator[tuple[str, Any]]:
    """What a wrapper of variables stands for, each with a suffix for the wrapper's name."""
    kind = type(value)
    if issubclass(kind, ShardedVariableMixin):
        yield from ((f".variables[{index}]", shard) for index, shard in enumerate(value._variables))
    elif issubclass(kind, DistributedVariable):
        yield from ((f".values[{index}]", replica) for index, replica in enumerate(value._values))
    elif issubclass(kind, AggregatingVariable | CachingVariable):
        yield "", value._v
    elif issubclass(kind, List):
        yield "", value._storage
    elif issubclass(kind, _DictWrapper | _TupleWrapper):
        yield "", value.__wrapped__
    elif kind.__module__.startswith("keras.") and "_value" in getattr(value, "__dict__", ()):
        yield "", value._value
