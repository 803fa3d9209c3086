"""Variables and other stateful resources of this process, and the objects that hold them."""

import contextlib
import functools
import gc
import itertools
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.distribute.ps_values import AggregatingVariable, CachingVariable
from tensorflow.python.distribute.sharded_variable import ShardedVariableMixin
from tensorflow.python.distribute.values import DistributedVariable
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function import atomic_function
from tensorflow.python.framework import ops
from tensorflow.python.ops import lookup_ops, resource_variable_ops
from tensorflow.python.trackable.base import Trackable
from tensorflow.python.trackable.data_structures import List, _DictWrapper, _TupleWrapper
from tensorflow.python.trackable.resource import CapturableResource

from .._patches.catalogue import DELETIONS, VARIABLE_CREATION

_Variable = resource_variable_ops.BaseResourceVariable
_FRAMES_TO_THE_MAKER = 12
_TABLES = (lookup_ops.StaticHashTable, lookup_ops.MutableHashTable)


def on_variable_created(callback: Callable[[Any], None]) -> None:
    """Calls back with every eager variable made from now on, inside a ``tf.function`` too."""

    def init(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        # Each assign() returns an _UnreadVariable, another object for the same variable.
        is_alias = isinstance(self, resource_variable_ops._UnreadVariable)
        if is_eager_tensor(self._handle) and not is_alias and not is_joining_shards():
            callback(self)

    VARIABLE_CREATION.wrap(_Variable, "__init__", init)


def is_joining_shards() -> bool:
    """Whether this thread is constructing a ShardedVariable.

    That makes one more variable, of the whole shape, which stands for it in a SavedModel and never holds a value.
    """
    callers = itertools.islice(traceback.walk_stack(sys._getframe()), _FRAMES_TO_THE_MAKER)
    return any(frame.f_code is ShardedVariableMixin.__init__.__code__ for frame, _ in callers)


def intercept_deletions(handler: Callable[[str | None, Callable[[], None]], None]) -> None:
    """Calls ``handler(device, delete)`` in place of the destructors that call tasks.

    A queue's or a summary writer's has its device. A function's calls every task, and has None.
    """

    # As TensorFlow's own do, for an object that was never finished and for Python's exit, which clears the globals.
    ignoring = contextlib.suppress(AttributeError, TypeError)

    def delete(original: Any, self: Any, has_device: bool) -> None:
        with ignoring:
            handler(self._handle.device if has_device else None, lambda: original(self))

    DELETIONS.wrap(resource_variable_ops.EagerResourceDeleter, "__del__", functools.partial(delete, has_device=True))
    DELETIONS.wrap(atomic_function.AtomicFunction, "__del__", functools.partial(delete, has_device=False))


def is_eager_tensor(value: object) -> bool:
    return type(value) is ops.EagerTensor


def handle_of(value: Any) -> Any | None:
    """The eager handle of a TensorFlow or Keras variable; None for anything else."""
    if type(value).__module__.startswith("keras."):
        value = getattr(value, "__dict__", {}).get("_value")
    handle = value.__dict__.get("_handle") if issubclass(type(value), _Variable) else None
    return handle if is_eager_tensor(handle) else None


def handles_in(value: Any) -> list[Any]:
    """The eager handles of a variable: one, or one for each of its parts or copies."""
    if parts := [part for _, part in parts_of(value)]:
        return [handle for part in parts for handle in handles_in(part)]
    return [] if (handle := handle_of(value)) is None else [handle]


def is_made_by_a_strategy(variable: Any) -> bool:
    """Whether a distribution strategy made the TensorFlow variable."""
    return getattr(variable, "_distribute_strategy", None) is not None


@contextlib.contextmanager
def carried_over() -> Iterator[list[Any]]:
    """Keeps variables and lookup tables working across the start of this process's server. Yields what is lost.

    That start empties the runtime's register of resources. An older variable still reads, but ``assign``
    silently writes elsewhere; other resources stop working. So each gets a new handle with its old contents,
    and so does every traced function that captured the old one.
    """
    # type(), not isinstance(): that would load lazy proxies by asking for their __class__.
    by_type: dict[type, list[Any]] = {}
    for thing in gc.get_objects():
        by_type.setdefault(type(thing), []).append(thing)

    def instances(*kinds: type) -> list[Any]:
        return [thing for kind, things in by_type.items() if issubclass(kind, kinds) for thing in things]

    with context.eager_mode():
        tables = [table for table in instances(*_TABLES) if is_eager_tensor(_resource_handle(table))]
        contents = [table.export() for table in tables]
        others = instances(CapturableResource, tf.queue.QueueBase, tf.summary.SummaryWriter)
        yield [x for x in others if not isinstance(x, _TABLES) and is_eager_tensor(_resource_handle(x))]
        # The old handle stays in the value, so that its id is not reused while this runs.
        renewed: dict[int, tuple[Any, Any]] = {}
        for variable in instances(_Variable):
            if (old := handle_of(variable)) is not None:
                if id(old) not in renewed:
                    with tf.device(variable.device):
                        renewed[id(old)] = (old, _copy_of(variable)._handle)
                variable._handle = renewed[id(old)][1]
        for table, (keys, values) in zip(tables, contents, strict=True):
            old, table._resource_handle = table._resource_handle, table._create_resource()
            tf.raw_ops.LookupTableImportV2(table_handle=table._resource_handle, keys=keys, values=values)
            renewed[id(old)] = (old, table._resource_handle)
    _replace_captures(instances(tf.types.experimental.ConcreteFunction), renewed)


def _copy_of(variable: Any) -> Any:
    value = tf.raw_ops.ReadVariableOp(resource=variable._handle, dtype=variable.dtype)
    return resource_variable_ops.ResourceVariable(value, shape=variable.shape)


def _resource_handle(resource: Any) -> Any:
    attributes = vars(resource)
    names = ("_resource_handle_value", "_queue_ref", "_resource")
    return next((attributes[name] for name in names if name in attributes), None)


def _replace_captures(functions: list[Any], renewed: dict[int, tuple[Any, Any]]) -> None:
    def current(tensor: Any) -> Any:
        return renewed[id(tensor)][1] if id(tensor) in renewed else tensor

    for function in functions:
        function._captured_inputs = [current(tensor) for tensor in function._captured_inputs]
        captures = function.graph.function_captures.by_val_external
        for key, tensor in list(captures.items()):
            captures[key] = current(tensor)


def is_trackable(value: object) -> bool:
    return issubclass(type(value), Trackable)


def parts_of(value: Any) -> Iterator[tuple[str, Any]]:
    """The variables or containers inside a wrapper, each with a suffix for the wrapper's name."""
    kind = type(value)
    if issubclass(kind, ShardedVariableMixin):
        yield from ((f".variables[{index}]", shard) for index, shard in enumerate(value._variables))
    elif issubclass(kind, DistributedVariable):
        copies = value._values
        yield from ((f".values[{index}]" if len(copies) > 1 else "", copy) for index, copy in enumerate(copies))
    elif issubclass(kind, AggregatingVariable | CachingVariable):
        yield "", value._v
    elif issubclass(kind, List):
        yield "", value._storage
    elif issubclass(kind, _DictWrapper | _TupleWrapper):
        yield "", value.__wrapped__
    elif kind.__module__.startswith("keras.") and "_value" in getattr(value, "__dict__", ()):
        yield "", value._value
