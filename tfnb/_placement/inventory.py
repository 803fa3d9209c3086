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
from .report import Variable

if TYPE_CHECKING:
    from .._client.variables import VariableRecord


def variables(within: object = None) -> list[Variable]:
    """Every live variable, or those inside a model, an optimizer, a list or the like.

    Each has its ``name`` in the notebook, ``task``, ``shape``, ``dtype``, ``nbytes``, and whether it was ``lost``
    with its task. Variables of task cells and of TF1 graphs live in other worlds, and are not listed.
    """
    __tracebackhide__ = True
    if within is not None:
        return variables_in(within, notebook_name(within) or type(within).__name__)
    if "tensorflow" not in sys.modules:
        return []
    gc.collect()  # a model that was replaced lingers in its own reference cycles
    named = _named(user_namespace())
    from .._tf import resources

    registered = [variable for record in records() if (variable := record.variable()) is not None]
    # Those made before tfnb was loaded are known only by name.
    everything = {id(resources.handle_of(v)): v for v in [*registered, *(v for _, v in named.values())]}
    return [_describe(variable, named.get(key, ("",))[0]) for key, variable in everything.items()]


def variables_in(holder: object, name: str) -> list[Variable]:
    found = _named({"it": holder}) if "tensorflow" in sys.modules else {}
    if not found:
        raise Error(
            f"`{name}` holds no variables.",
            "Name a variable, a model, an optimizer, or a list of them. A Keras layer has none until it is built.",
        )
    return [_describe(variable, name + path.removeprefix("it")) for path, variable in found.values()]


def made_since(earlier: list[VariableRecord]) -> list[Variable]:
    """Those that are alive now, and were not among ``births()`` then."""
    known = set(map(id, earlier))
    new = [variable for record in records() if id(record) not in known and (variable := record.variable()) is not None]
    if not new:
        return []
    from .._tf import resources

    named = _named(user_namespace())
    return [_describe(variable, named.get(id(resources.handle_of(variable)), ("",))[0]) for variable in new]


def graph_variables(graph: Any) -> list[Variable]:
    """Of a TF1 graph. One that names no task lands on the master of whichever session runs it."""
    return [
        describe(v.op.name, task_of(v.device) if "job:" in v.device else "the session's master", v.shape, v.dtype)
        for v in graph.get_collection("variables") + graph.get_collection("local_variables")
    ]


def records() -> list[VariableRecord]:
    return client.variables.records() if client.variables else []


def bytes_by_task() -> Counter[str]:
    loads: Counter[str] = Counter()
    for record in records():
        if not record.is_lost:
            loads[record.task] += record.nbytes or 1
    return loads


def cluster_tasks() -> list[str]:
    """Of the running cluster, dead ones included."""
    return sorted((name for name in client.cluster if name in client.latest), key=task_order)


def task_order(task: str) -> tuple[int, str, int]:
    """The notebook, then the tasks that compute, then those that store."""
    if task == NOTEBOOK or ":" not in task:
        return 0, task, 0
    job, index = split_name(task)
    return (2 if job == "ps" else 1), job, index


def describe(name: str, task: str, shape: Any, dtype: Any, lost: bool = False) -> Variable:
    from .._tf import tensors

    sizes = None if shape.rank is None else tuple(shape)
    return Variable(name, task, sizes, dtype.base_dtype.name, tensors.size_of(shape, dtype), lost)


def _describe(variable: Any, name: str) -> Variable:
    record = client.variables.record_of(variable.handle) if client.variables else None
    task = record.task if record else task_of(variable.device)
    lost = bool(record and record.is_lost)
    return describe(name or variable.name.partition(":")[0], task, variable.shape, variable.dtype, lost)


def _named(namespace: Mapping[str, Any]) -> dict[int, tuple[str, Any]]:
    from .._client.variable_names import named_variables  # it imports TensorFlow

    return named_variables(namespace)
