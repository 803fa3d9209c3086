"""The live variables of this process, on whichever task. No value is fetched."""

from __future__ import annotations

import gc
import sys
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .._client.client import client
from .._errors import Error
from .._spec.names import NOTEBOOK, split_name, task_of
from .._util.namespace import notebook_name, user_namespace
from .entries import Variable

if TYPE_CHECKING:
    from .._client.variables import VariableRecord

SESSION_MASTER = "the session's master"


def variables(within: object = None, *, name: str = "") -> list[Variable]:
    """Every live variable, or those inside a model, an optimizer, a list or the like.

    Each has its ``name`` in the notebook, ``task``, ``shape``, ``dtype``, ``nbytes``, and whether it was ``lost``
    with its task. Variables of task cells and of TF1 graphs are not listed. `name` is what to call `within`.
    """
    __tracebackhide__ = True
    if within is not None or name:
        return _variables_in(within, name or notebook_name(within) or type(within).__name__)
    if "tensorflow" not in sys.modules:
        return []
    gc.collect()  # a model that was replaced lingers in its own reference cycles
    named = _named(user_namespace())
    registered = [variable for record in records() if (variable := record.variable()) is not None]
    # Those made before tfnb was loaded are known only by name.
    everything = {id(v.handle): v for v in registered} | {key: v for key, (_, v) in named.items()}
    return [_describe(variable, named.get(key, ("",))[0]) for key, variable in everything.items()]


def _variables_in(holder: object, name: str) -> list[Variable]:
    found = _named({"it": holder}) if "tensorflow" in sys.modules else {}
    if not found:
        raise Error(
            f"`{name}` holds no variables.",
            "Name a variable, a model, an optimizer, or a list of them. A Keras layer has none until it is built.",
        )
    return [_describe(variable, name + path.removeprefix("it")) for path, variable in found.values()]


def made_since(earlier: list[VariableRecord]) -> list[Variable]:
    """The live variables that were not among `earlier`, a former result of `records`."""
    known = set(map(id, earlier))
    new = [variable for record in records() if id(record) not in known and (variable := record.variable()) is not None]
    if not new:
        return []
    named = _named(user_namespace())
    return [_describe(variable, named.get(id(variable.handle), ("",))[0]) for variable in new]


def graph_variables(graph: Any) -> list[Variable]:
    """The variables of a TF1 graph. One that names no task lands on the master of whichever session runs it."""
    return [
        describe(v.op.name, task_of(v.device) if "job:" in v.device else SESSION_MASTER, v.shape, v.dtype)
        for v in graph.get_collection("variables") + graph.get_collection("local_variables")
    ]


def records() -> list[VariableRecord]:
    return client.variables.records() if client.variables else []


def record_of(handle: Any) -> VariableRecord | None:
    return client.variables.record_of(handle) if client.variables else None


def bytes_by_task() -> Counter[str]:
    loads: Counter[str] = Counter()
    for record in records():
        if not record.is_lost:
            loads[record.task] += record.nbytes or 1
    return loads


def cluster_tasks() -> list[str]:
    """The names of the running cluster's tasks, dead ones included."""
    return sorted((name for name in client.cluster if name in client.latest), key=task_order)


def task_order(task: str) -> tuple[int, str, int]:
    """A sort key: the notebook, then the tasks that compute, then the parameter servers."""
    if task == NOTEBOOK or ":" not in task:
        return 0, task, 0
    job, index = split_name(task)
    return (2 if job == "ps" else 1), job, index


def describe(name: str, task: str, shape: Any, dtype: Any, lost: bool = False) -> Variable:
    from .._tf import tensors

    sizes = None if shape.rank is None else tuple(shape)
    return Variable(name, task, sizes, dtype.base_dtype.name, tensors.size_of(shape, dtype), lost)


def _describe(variable: Any, name: str) -> Variable:
    record = record_of(variable.handle)
    task = record.task if record else task_of(variable.device)
    lost = bool(record and record.is_lost)
    return describe(name or variable.name.partition(":")[0], task, variable.shape, variable.dtype, lost)


def _named(namespace: Mapping[str, Any]) -> dict[int, tuple[str, Any]]:
    from .._client.variables import named_variables  # it imports TensorFlow

    return named_variables(namespace)
