"""Asking TensorFlow how it places a traced function, without running it.

TensorFlow reveals a function's partitions only at its first call, and only to the process that calls it. So a
renamed copy is called with too few outputs: that is refused after placing, optimising and partitioning, and
before running. For a function that a task calls, the copy has that task's devices and this process's swapped.
"""

import contextlib
import functools
import itertools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import function_pb2
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context

from .._util import interrupts, logfilter
from .devices import existing
from .errors import is_swallowed_interrupt
from .tensors import variable_behind

_REFUSAL = "but *num_retvals is 0"
_copies = itertools.count()
# Asking takes nearly as long as a function's first call, so the answers are kept for as long as its graph lives.
_known: weakref.WeakKeyDictionary[Any, dict[Any, list[Any]]] = weakref.WeakKeyDictionary()


class Swap:
    """A function that exchanges two tasks in device strings, whole or partial."""

    def __init__(self, caller: str, own: str) -> None:
        self._tasks = tf.DeviceSpec.from_string(caller), tf.DeviceSpec.from_string(own)
        self.needed = len({(task.job, task.task) for task in self._tasks}) > 1
        self._known: dict[str, str] = {}

    def __call__(self, device: str) -> str:
        if device not in self._known:
            self._known[device] = self._swapped(device) if self.needed else device
        return self._known[device]

    def _swapped(self, device: str) -> str:
        spec = tf.DeviceSpec.from_string(device)
        if spec.job is not None or spec.task is not None:
            for one, other in (self._tasks, self._tasks[::-1]):
                if spec.job in (None, one.job) and spec.task in (None, one.task):
                    return spec.replace(job=other.job, task=other.task).to_string()
        return device


def is_compiled(function: Any) -> bool:
    attributes = function.cached_definition.attr
    return "_XlaMustCompile" in attributes and attributes["_XlaMustCompile"].b


def partitions(function: Any, inputs: Sequence[Any], swap: Swap) -> list[Any]:
    """A GraphDef for each device, whose nodes have the devices of the real call. Raises OpError."""
    current = context.context()
    settings = (current.function_call_options.config_proto_serialized, current.soft_device_placement)
    key = (current.device_name, *current.devices(), *settings, *(tensor.device for tensor in inputs))
    known = _known.setdefault(function.graph, {})
    if (function.name, key) not in known:
        with interrupts.Deferred():
            known[function.name, key] = _ask(function, inputs, swap)
    return known[function.name, key]


def for_another_caller(graphs: Sequence[Any], swap: Swap) -> list[Any]:
    """Copies of `partitions`' result, with two tasks exchanged."""
    copies = [type(graph).FromString(graph.SerializeToString()) for graph in graphs]
    for node in (node for graph in copies for node in graph.node):
        node.device = swap(node.device)
    return copies


def _ask(function: Any, inputs: Sequence[Any], swap: Swap) -> list[Any]:
    if not _short_calls_are_refused():
        raise tf.errors.UnimplementedError(None, None, "this release of TensorFlow would run the function again")
    current = context.context()
    suffix = f"_tfnb{next(_copies)}"
    copies = _copy_definitions(function.cached_definition, suffix, swap)
    _add_output(copies[-1])
    with contextlib.ExitStack() as stack:
        stack.enter_context(logfilter.diverted())  # TensorFlow logs that it can't release the remote parts
        for definition in copies:
            current.add_function_def(definition)
            stack.callback(current.remove_function, definition.signature.name)
        device = swap(current.device_name)
        stack.enter_context(tf.device(None))
        arguments = [_placeholder_for(tensor, swap) for tensor in inputs] if swap.needed else list(inputs)
        graphs = _instantiate(copies[-1].signature.name, arguments, device)
    return for_another_caller(graphs, swap) if swap.needed else graphs


@functools.cache
def _short_calls_are_refused() -> bool:
    """Whether a call with too few outputs is refused. It tries a harmless function, so the user's never runs twice."""
    current = context.context()
    definition = function_pb2.FunctionDef()
    definition.signature.name = "tfnb_probe"
    _add_output(definition)
    current.add_function_def(definition)
    try:
        return _REFUSAL in _call_with_no_outputs("", definition.signature.name, [], None)
    finally:
        current.remove_function(definition.signature.name)


def _call_with_no_outputs(device: str, name: str, arguments: list[Any], attributes: Any) -> str:
    """The text of the call's error, if it has one."""
    try:
        pywrap_tfe.TFE_Py_Execute(context.context()._handle, device, name, arguments, attributes, 0)
    except Exception as error:
        if is_swallowed_interrupt(error):
            raise KeyboardInterrupt from None
        return str(error)
    return ""


def _instantiate(name: str, arguments: list[Any], device: str) -> list[Any]:
    current = context.context()
    options = current.function_call_options
    config = tf.compat.v1.ConfigProto.FromString(options.config_proto_serialized)
    # Fusing never crosses devices, and would hide the user's ops under names that differ between processors.
    rewrites = config.graph_options.rewrite_options
    rewrites.remapping = rewrites.OFF
    attributes = ("executor_type", options.executor_type or "", "config_proto", config.SerializeToString())
    tf.raw_ops.NoOp()  # an op's own first run would add its graph to those collected
    current.enable_graph_collection()
    try:
        if (error := _call_with_no_outputs(device, name, arguments, attributes)) and _REFUSAL not in error:
            raise tf.errors.InternalError(None, None, error)
    finally:
        tf.raw_ops.NoOp()  # the graphs are handed over when the next op ends
        collected = current.export_run_metadata()
        current.disable_graph_collection()
    # A coordinator's threads may have had functions of their own placed meanwhile.
    own = (function for function in collected.function_graphs if _has_added_output(function.pre_optimization_graph))
    return [graph for function in itertools.islice(own, 1) for graph in function.partition_graphs]


def _has_added_output(graph: Any) -> bool:
    return any(node.name == "tfnb_output" for node in graph.node)


def _copy_definitions(root: Any, suffix: str, swap: Swap) -> list[Any]:
    """Renamed copies of a function, which comes last, and of those that it calls if their devices change."""
    current = context.context()
    copies: list[Any] = []
    renamed: set[str] = set()

    def copy_of(definition: Any) -> None:
        copy = type(definition)()
        copy.CopyFrom(definition)
        copy.signature.name += suffix
        for node in copy.node_def if swap.needed else ():
            node.device = swap(node.device)
            for callee in _callees(node):
                if callee.name not in renamed and current.has_function(callee.name):
                    renamed.add(callee.name)
                    copy_of(current.get_function_def(callee.name))
                if callee.name in renamed:
                    callee.name += suffix
        copies.append(copy)

    copy_of(root)
    return copies


def _callees(node: Any) -> Iterator[Any]:
    for value in node.attr.values():
        if value.HasField("func"):
            yield value.func
        elif value.HasField("list"):
            yield from value.list.func


def _add_output(definition: Any) -> None:
    """Adds a constant output. A function with none would accept a call that asks for none, and run."""
    node = definition.node_def.add(name="tfnb_output", op="Const")
    node.attr["dtype"].type = tf.bool.as_datatype_enum
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(False))
    definition.signature.output_arg.add(name="tfnb_result", type=tf.bool.as_datatype_enum)
    definition.ret["tfnb_result"] = "tfnb_output:output:0"


def _placeholder_for(tensor: Any, swap: Swap) -> Any:
    """An argument of the same type on the swapped device. Placement does not look at values."""
    device = swap(tensor.device)
    own = tensor.device.partition("/device:")[0] == existing()[0].partition("/device:")[0]
    # A plain tensor of this process is copied to the caller before the call; here, it is there already.
    if device == tensor.device or (own and tensor.dtype != tf.resource):
        return tensor
    with tf.device(device):
        if tensor.dtype == tf.resource:
            shape, dtype = variable_behind(tensor) or ([], tf.float32)
            return tf.raw_ops.VarHandleOp(shape=shape, dtype=dtype, shared_name=context.anonymous_name())
        return tf.raw_ops.OptionalNone() if tensor.dtype == tf.variant else tf.constant([], tensor.dtype)
