"""Gets the placed graph of a call, and asks TensorFlow only once for all the workers that make the same call."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from .._spec.names import NOTEBOOK, split_name, task_of
from .._tf import devices, instantiation, tensors
from .._tf.origins import Origins
from .._tf.partitions import PlacedGraph, Spec


class _Answer(NamedTuple):
    """TensorFlow's partitions for one caller."""

    caller: str
    inputs: list[str]  # their devices
    partitions: list[Any]


class Placer:
    """A cache of placed graphs."""

    def __init__(self) -> None:
        self._graphs: dict[Hashable, PlacedGraph] = {}
        self._origins: dict[str, Origins] = {}
        self._answers: dict[str, _Answer] = {}

    def origins_of(self, function: Any) -> Origins:
        if function.name not in self._origins:
            self._origins[function.name] = Origins(function.graph)
        return self._origins[function.name]

    def place(self, function: Any, inputs: Sequence[Any], caller: str, scope: str) -> PlacedGraph:
        """Raises OpError if TensorFlow does not tell."""
        key = (function.name, scope, *(tensor.device for tensor in inputs))
        if key not in self._graphs:
            partitions = self._from_a_peer(function, inputs, caller) or self._ask(function, inputs, caller, scope)
            self._graphs[key] = PlacedGraph(partitions, self.origins_of(function))
        return self._graphs[key]

    def _ask(self, function: Any, inputs: Sequence[Any], caller: str, scope: str) -> list[Any]:
        with tf.device(None), tf.device(scope or None):
            partitions = instantiation.partitions(function, inputs, instantiation.Swap(caller, devices.existing()[0]))
        if not partitions:
            raise tf.errors.InternalError(None, None, "it gave no partitions")
        self._answers[function.name] = _Answer(caller, [tensor.device for tensor in inputs], partitions)
        return partitions

    def _from_a_peer(self, function: Any, inputs: Sequence[Any], caller: str) -> list[Any] | None:
        if not (answer := self._answers.get(function.name)):
            return None
        swap, tasks = instantiation.Swap(caller, answer.caller), {task_of(caller), task_of(answer.caller)}
        if NOTEBOOK in tasks or len(jobs := {split_name(task)[0] for task in tasks}) > 1:
            return None
        names_a_peer = f"job:{jobs.pop()}"
        if (
            swap(caller) != answer.caller
            or [swap(tensor.device) for tensor in inputs] != answer.inputs
            or any(names_a_peer in origin.requested for origin in self.origins_of(function).inside())
        ):
            return None
        return instantiation.for_another_caller(answer.partitions, swap)


def specs_of(inputs: Sequence[Any]) -> list[Spec]:
    behind = (tensors.variable_behind(tensor) if tensor.dtype == tf.resource else None for tensor in inputs)
    return [(*spec, True) if spec else (it.shape, it.dtype, False) for it, spec in zip(inputs, behind, strict=True)]
