"""This process's variables: where each lives, and what the user would call it, such as ``model/dense/kernel``."""

import contextlib
import itertools
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .._launch.tasks import TaskInstance
from .._spec.names import task_of
from .._tf import keras, resources, tensors
from .._util.namespace import name_where

_MOST_ABANDONED = 1000
_DEEPEST = 8
_MOST_ITEMS = 2000
_DATA = (int, float, str, bytes)
_IPYTHONS_OWN = ("In", "Out")


@dataclass(frozen=True)
class VariableRecord:
    """What was known of a variable when it was made. Reading its fields calls no TensorFlow."""

    variable: weakref.ref[Any]
    task: str
    nbytes: int | None
    home: TaskInstance | None  # None in this process

    @property
    def name(self) -> str:
        """Its name in the notebook, or else TensorFlow's name for it."""
        variable = self.variable()
        if variable is None or (handle := resources.handle_of(variable)) is None:
            return "Variable"
        return name_where(lambda value: resources.handle_of(value) is handle) or variable.name.split(":")[0]

    @property
    def is_lost(self) -> bool:
        return bool(self.home and self.home.exit_reason)


class VariableRegistry:
    """The records of all variables that were made since tfnb was loaded, and are still referred to."""

    def __init__(self, latest: Mapping[str, TaskInstance]) -> None:
        self._latest = latest
        self._records: dict[int, VariableRecord] = {}
        self._abandoned: deque[Any] = deque(maxlen=_MOST_ABANDONED)
        resources.on_variable_created(self._record)
        keras.note_makers()

    def _record(self, variable: Any) -> None:
        key = id(resources.handle_of(variable))
        if key in self._records:
            return
        reference = weakref.ref(variable, lambda _: self._records.pop(key, None))
        task = task_of(variable.device)
        home = self._latest.get(task)
        nbytes = tensors.size_of(variable.shape, variable.dtype)
        self._records[key] = VariableRecord(reference, task, nbytes, home)

    def records(self) -> list[VariableRecord]:
        """All of them, oldest first; those of local and lost variables too."""
        return list(self._records.copy().values())

    def record_of(self, handle: Any) -> VariableRecord | None:
        return self._records.get(id(handle))

    def find(self, value: Any) -> VariableRecord | None:
        """The record of a variable, given the variable or its handle."""
        return self.record_of(value if resources.is_eager_tensor(value) else resources.handle_of(value))

    def abandon(self, home: TaskInstance) -> None:
        """Keeps the handles of a dead task's variables: TensorFlow logs an error for each one that it frees."""
        lost = (record.variable() for record in self.records() if record.home is home)
        self._abandoned.extend(map(resources.handle_of, lost))

    def names_on(self, home: TaskInstance) -> list[str]:
        return [record.name for record in self.records() if record.home is home]


def named_variables(namespace: Mapping[str, Any]) -> dict[int, tuple[str, Any]]:
    """The shortest path to each variable that the names lead to, and the variable; by the id of its handle."""
    found: dict[int, tuple[str, Any]] = {}
    seen: dict[int, Any] = {}
    names = (name for name in list(namespace) if not name.startswith("_") and name not in _IPYTHONS_OWN)
    pending = deque((name, namespace[name], 0) for name in names)
    while pending:
        name, value, depth = pending.popleft()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if parts := list(resources.parts_of(value)):
            pending.extendleft((name + suffix, part, depth) for suffix, part in reversed(parts))
        elif (handle := resources.handle_of(value)) is not None:
            found.setdefault(id(handle), (name, value))
        elif depth < _DEEPEST:
            pending.extend((name + suffix, child, depth + 1) for suffix, child in _children(value))
    return found


def _children(value: Any) -> Iterator[tuple[str, Any]]:
    # type(), not isinstance(): that would wake lazy proxies by asking for their __class__.
    kind = type(value)
    if issubclass(kind, list | tuple):
        if value and type(value[0]) not in _DATA:
            yield from ((f"[{index}]", item) for index, item in enumerate(value[:_MOST_ITEMS]))
    elif issubclass(kind, dict):
        items = itertools.islice(value.items(), _MOST_ITEMS)
        yield from ((f"[{key!r}]", item) for key, item in items if type(key) in _DATA and type(item) not in _DATA)
    elif keras.is_keras(value):
        yield from _keras_children(value)
    elif resources.is_trackable(value) or kind.__module__ in ("__main__", "types"):
        attributes = getattr(value, "__dict__", {})
        yield from ((f".{name}", item) for name, item in attributes.items() if not name.startswith(("_self", "__")))


def _keras_children(value: Any) -> Iterator[tuple[str, Any]]:
    with contextlib.suppress(AttributeError, TypeError, ValueError):  # not built yet, or no holder of variables
        for variable in value.variables() if callable(value.variables) else value.variables:
            path = getattr(variable, "path", None) or variable.name.partition(":")[0]
            # A layer's own name is not repeated, nor those of the models around it.
            yield f"/{f'/{path}'.partition(f'/{value.name}/')[2] or path}", variable
        yield from ((f"/{variable.path}", variable) for variable in value.metrics_variables)
    if optimizer := getattr(value, "__dict__", {}).get("optimizer"):
        yield ".optimizer", optimizer
