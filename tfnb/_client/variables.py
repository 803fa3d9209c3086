"""This process's live variables, and which life of which task each remote one belongs to."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._launch.instance import Incarnation
from .._spec.names import task_of
from .._tf import keras, resources, tensors
from .._util.namespace import name_where

_MOST_ABANDONED = 1000


@dataclass(frozen=True)
class Remote:
    variable: weakref.ref[Any]
    home: Incarnation

    @property
    def name(self) -> str:
        """Its name in the notebook, or else TensorFlow's name for it."""
        variable = self.variable()
        handle = resources.handle_of(variable)
        if handle is None:
            return "Variable"
        return name_where(lambda value: resources.handle_of(value) is handle) or variable.name.split(":")[0]  # type: ignore[union-attr]


@dataclass(frozen=True)
class VariableRecord:
    """What was known of a variable when it was made. Reading it calls no TensorFlow."""

    variable: weakref.ref[Any]
    task: str
    nbytes: int | None
    home: Incarnation | None  # None in this process
    layer: weakref.ref[Any] | None
    slot_of: weakref.ref[Any] | None  # the handle of an optimizer slot's weight

    @property
    def is_lost(self) -> bool:
        return bool(self.home and self.home.exit_reason)


class VariableRegistry:
    def __init__(self, latest: Mapping[str, Incarnation]) -> None:
        self._latest = latest
        self._by_handle: dict[int, Remote] = {}
        self._records: dict[int, VariableRecord] = {}
        self._abandoned: deque[Any] = deque(maxlen=_MOST_ABANDONED)
        resources.on_variable_created(self._record)

    def _record(self, variable: Any) -> None:
        key = id(resources.handle_of(variable))
        if key in self._records:
            return
        reference = weakref.ref(variable, lambda _: self._forget(key))
        layer, slot_of = (None if thing is None else weakref.ref(thing) for thing in keras.maker_of_variable())
        task = task_of(variable.device)
        home = self._latest.get(task)
        nbytes = tensors.size_of(variable.shape, variable.dtype)
        self._records[key] = VariableRecord(reference, task, nbytes, home, layer, slot_of)
        if home:
            self._by_handle[key] = Remote(reference, home)

    def _forget(self, key: int) -> None:
        self._by_handle.pop(key, None)
        self._records.pop(key, None)

    def records(self) -> list[VariableRecord]:
        """Of the variables that are still referred to, local and lost ones too, oldest first."""
        return list(self._records.copy().values())

    def record_of(self, handle: Any) -> VariableRecord | None:
        return self._records.get(id(handle))

    def find(self, value: Any) -> Remote | None:
        """The record of a variable, given the variable or its handle."""
        handle = value if resources.is_eager_tensor(value) else resources.handle_of(value)
        return self._by_handle.get(id(handle))

    def abandon(self, home: Incarnation) -> None:
        """Keeps the handles of a dead task's variables: TensorFlow logs an error for each one that it frees."""
        lost = (remote.variable() for remote in self._by_handle.copy().values() if remote.home is home)
        self._abandoned.extend(map(resources.handle_of, lost))

    def names_on(self, home: Incarnation) -> list[str]:
        return [remote.name for remote in self._by_handle.copy().values() if remote.home is home]
