"""A partitioned graph, joined up again: each node's device, and each tensor that is sent between devices."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf
from tensorflow.python.grappler.item import Item

from .origins import Origin, Origins
from .tensors import size_of

Spec = tuple[Any, Any, bool]  # an argument's shape and dtype, or its variable's if the flag is set

_SENDS, _RECEIVES = ("_Send", "_HostSend"), ("_Recv", "_HostRecv")
_SIGNAL = re.compile(r"/ctrl/_\d+$")  # an empty constant that carries a control edge
_BRANCH = re.compile(r"/(?:then|else|branch\d+)/_\d+/")


@dataclass(eq=False, slots=True)
class Node:
    """One node of a partitioned graph, on its device."""

    definition: Any
    name: str
    type: str
    device: str
    origin: Origin | None  # the op that it came from, if the user's code made one
    inputs: list[tuple[Node, int]] = field(default_factory=list)
    followers: list[Node] = field(default_factory=list)  # by data or control edges
    in_loop: bool = False
    in_branch: bool = False

    @property
    def argument(self) -> int | None:
        """Which of a function's arguments it is."""
        return self.definition.attr["index"].i if self.type == "Arg" else None

    @property
    def client_tensor(self) -> str | None:
        """The name of the tensor, if a session is fed here or fetches from here."""
        return self.definition.attr["tensor_name"].s.decode() if self.type in ("Send", "Recv") else None

    @property
    def is_handle(self) -> bool:
        if self.type == "Arg":
            return self.definition.attr["T"].type == tf.resource.as_datatype_enum
        return self.type == "VarHandleOp"

    @property
    def takes_reference(self) -> bool:
        """Whether it works in place on one of TF1's reference variables."""
        return bool(self.origin and any(argument.is_ref for argument in self.origin.op.op_def.input_arg))

    @property
    def constant(self) -> Any:
        """Its value, if it is a constant."""
        return tf.make_ndarray(self.definition.attr["value"].tensor) if self.type == "Const" else None

    def attribute(self, name: str) -> int:
        """An integer attribute; 0 if it has none of that name."""
        return self.definition.attr[name].i if name in self.definition.attr else 0

    def takers(self, output: int | None = None) -> list[Node]:
        """The nodes that take that output; by default, any."""
        return [
            node
            for node in dict.fromkeys(self.followers)
            if any(source is self and output in (None, index) for source, index in node.inputs)
        ]

    @property
    def is_compiled(self) -> bool:
        return "_XlaMustCompile" in self.definition.attr and self.definition.attr["_XlaMustCompile"].b

    @property
    def variable_spec(self) -> tuple[Any, Any] | None:
        """The shape and dtype of a TF1 graph's variable."""
        if self.type not in ("VarHandleOp", "VariableV2", "Variable"):
            return None
        attributes = self.definition.attr
        return tf.TensorShape(attributes["shape"].shape), tf.as_dtype(attributes["dtype"].type)


@dataclass(eq=False)
class Send:
    """One output of a node that is sent to another device."""

    node: Node
    output: int
    destination: str
    consumers: list[Node] = field(default_factory=list)

    @property
    def key(self) -> tuple[str, int, str]:
        """What it has in common with the same send in another caller's copy of the graph."""
        return self.node.name, self.output, min((node.name for node in self.consumers), default="")


class PlacedGraph:
    """The partitions of a graph as one graph, with each pair of send and receive nodes turned into a `Send`."""

    def __init__(self, partitions: Sequence[Any], origins: Origins) -> None:
        self.origins = origins
        self.nbytes = sum(partition.ByteSize() for partition in partitions)  # of the definitions
        self._inferred: dict[Any, dict[str, Any]] = {}
        self._by_name: dict[str, Node] = {}
        senders, receivers = {}, {}
        for definition in (definition for partition in partitions for definition in partition.node):
            name, op = definition.name, definition.op
            if op in _SENDS + _RECEIVES and not definition.attr["client_terminated"].b:
                if op in _SENDS:
                    senders[definition.attr["tensor_name"].s] = definition
                else:
                    receivers[name] = definition
            else:
                kind = re.sub(r"^_(?:Mkl(?:Native)?)?", "", op) if op[0] == "_" else op
                self._by_name[name] = Node(definition, name, kind, definition.device, origins.exactly(name))
        sends = {
            name: Send(*self._output(senders[receiver.attr["tensor_name"].s].input[0]), receiver.device)
            for name, receiver in receivers.items()
        }
        self.nodes = sorted(self._by_name.values(), key=self.order)  # partitions come in no fixed order
        self._connect(sends)
        self.sends = [
            send for send in sends.values() if send.node.type != "LoopCond" and not _SIGNAL.search(send.node.name)
        ]
        self.sends.sort(key=lambda send: (self.order(send.node), send.output, send.destination))
        self._mark_control_flow()

    def order(self, node: Node) -> tuple[int, str]:
        """A key that sorts nodes in the order of tracing."""
        origin = node.origin or self.origins.nearest(node.name)
        return origin.position if origin else -1, node.name

    def _output(self, reference: str) -> tuple[Node, int]:
        name, _, index = reference.partition(":")
        return self._by_name[name], int(index or 0)

    def _connect(self, sends: dict[str, Send]) -> None:
        for node in self.nodes:
            for reference in node.definition.input:
                is_data, reference = reference[0] != "^", reference.lstrip("^")
                send = sends.get(reference.partition(":")[0])
                source = (send.node, send.output) if send else self._output(reference)
                source[0].followers.append(node)
                if is_data:
                    node.inputs.append(source)
                    if send:
                        send.consumers.append(node)

    def _mark_control_flow(self) -> None:
        for node in _downstream([node for node in self.nodes if node.type in ("Enter", "RefEnter")], until="Exit"):
            node.in_loop = True
        for node in _downstream([node for node in self.nodes if node.type == "Switch" and not node.in_loop], "Merge"):
            node.in_branch = True
        for node in self.nodes:
            node.in_branch = node.in_branch or bool(_BRANCH.search(node.name))

    def sizer(self, arguments: Sequence[Spec]) -> Sizer:
        return Sizer(self, arguments)

    def inferred_shapes(self, arguments: Sequence[Spec]) -> dict[str, Any]:
        key = tuple(None if shape.rank is None else tuple(shape) for shape, _, _ in arguments)
        if key not in self._inferred:
            self._inferred[key] = self._infer_shapes(arguments)
        return self._inferred[key]

    def _infer_shapes(self, arguments: Sequence[Spec]) -> dict[str, Any]:
        """Runs TensorFlow's own shape inference, given the shapes that the trace left open."""
        meta = tf.compat.v1.MetaGraphDef()
        for node in self.nodes:
            if node.type == "Retval":
                continue
            if node.argument is None:
                copy = meta.graph_def.node.add()
                copy.CopyFrom(node.definition)
                copy.input[:] = [f"{source.name}:{output}" for source, output in node.inputs]
                copy.attr.pop("_class", None)
            else:
                _add_placeholder(meta.graph_def, node.name, *arguments[node.argument])
        meta.collection_def["train_op"].node_list.value.extend(node.name for node in meta.graph_def.node)
        try:
            return Item(meta).GetOpProperties()
        except (tf.errors.OpError, ValueError):
            return {}


class Sizer:
    """The shapes and bytes of a graph's tensors, in a call with given arguments."""

    def __init__(self, graph: PlacedGraph, arguments: Sequence[Spec]) -> None:
        self._graph, self._arguments = graph, arguments

    def __call__(self, node: Node, output: int) -> int | None:
        """The bytes of a node's output; None if they depend on the data."""
        shape, dtype = self.spec(node, output)
        return None if dtype is None else size_of(shape, dtype)

    def spec(self, node: Node, output: int) -> tuple[Any, Any]:
        """Its shape and dtype, as far as they are known."""
        shape, dtype = tf.TensorShape(None), None
        if node.origin and output < len(outputs := node.origin.op.outputs):
            shape, dtype = outputs[output].shape, outputs[output].dtype
            if shape.is_fully_defined() or dtype in (tf.string, tf.variant, tf.resource):
                return shape, dtype
        if node.type == "Const":
            value = node.definition.attr["value"].tensor
            return tf.TensorShape(value.tensor_shape), tf.as_dtype(value.dtype)
        properties = self._inferred.get(node.name, ())
        if output >= len(properties) or properties[output].shape.unknown_rank:
            return shape, dtype
        sizes = [dimension.size if dimension.size >= 0 else None for dimension in properties[output].shape.dim]
        return tf.TensorShape(sizes), tf.as_dtype(properties[output].dtype)

    @functools.cached_property
    def _inferred(self) -> dict[str, Any]:
        return self._graph.inferred_shapes(self._arguments)


def _add_placeholder(graph: Any, name: str, shape: Any, dtype: Any, is_variable: bool) -> None:
    source = graph.node.add(
        name=name if is_variable else f"{name}/fed", op="VarHandleOp" if is_variable else "Placeholder"
    )
    source.attr["shape"].shape.CopyFrom(shape.as_proto())
    source.attr["dtype"].type = dtype.as_datatype_enum
    if not is_variable:  # inference takes no placeholder's word for its shape
        shaped = graph.node.add(name=name, op="EnsureShape", input=[source.name])
        shaped.attr["shape"].CopyFrom(source.attr["shape"])
        shaped.attr["T"].CopyFrom(source.attr["dtype"])


def _downstream(starts: list[Node], until: str) -> set[Node]:
    """`starts` and what depends on them, short of nodes of type `until`."""
    reached, pending = set(starts), list(starts)
    while pending:
        for node in pending.pop().followers:
            if node not in reached and node.type != until:
                reached.add(node)
                pending.append(node)
    return reached
